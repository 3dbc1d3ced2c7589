"""Files and folders behind fsspec URLs: ranged reads, many in flight, with bounded retries."""

import errno
import io
import os
import random
import re
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache, cached_property
from typing import Any, BinaryIO, TypeVar
from urllib.parse import quote, unquote

from stoker._native import MAX_FILE_SIZE
from stoker.core.errors import ConfigError, FormatError, StorageError, damaged, printable
from stoker.core.extras import optional
from stoker.core.threads import Threads
from stoker.storage.downloads import Downloads
from stoker.storage.location import HEAD_SIZE, Location, Span, Status

T = TypeVar("T")

_IN_FLIGHT = 64
_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 10.0
_SILENCE_SECONDS = 30
_STREAM_BUFFER = 1 << 20
_VERSIONS = ("ETag", "etag", "generation", "Content-MD5", "LastModified", "Last-Modified", "mtime", "updated")


def is_url(path: object) -> bool:
    return isinstance(path, str) and re.match(r"(\w+::)*[A-Za-z][\w+.-]*://", path) is not None


class Store:
    """One file system, with the way to reach it. Each process makes a connection of its own."""

    def __init__(self, url: str, options: Mapping[str, Any], retries: int, downloads: Downloads | None) -> None:
        self._url, self._options, self._retries, self.downloads = url, dict(options), retries, downloads
        self.is_web = re.match(r"(\w+::)*https?://", url) is not None
        # By process. A fork keeps its parent's: closing that would take the sockets out of the epoll that they share.
        self._connections: dict[int, Any] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_connections": {}}

    @property
    def fs(self) -> Any:
        if (pid := os.getpid()) not in self._connections:
            self._connections.setdefault(pid, self._connect())
        return self._connections[pid]

    def attempt(self, place: object, request: Callable[[], T]) -> T:
        """Raises an `OSError` for a file that is missing, and a `StorageError` for what is not the file's fault."""
        for attempt in range(self._retries + 1):
            try:
                return request()
            except (ConfigError, FormatError, MemoryError):
                raise
            except Exception as error:
                # fsspec reports every failed HTTP look-up as a missing file, with the truth as its cause.
                cause = error.__cause__ or error if self.is_web else error
                status = getattr(cause, "status", 0)
                if isinstance(cause, FileNotFoundError) or status in (404, 410):
                    raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(place)) from error
                refused = (
                    isinstance(cause, PermissionError) or status in (400, 401, 403) or "Credentials" in repr(cause)
                )
                if refused or attempt == self._retries:
                    why = f"HTTP status {status}" if status else f"{type(cause).__name__}: {_public(str(cause))}"
                    tries = f" after {attempt + 1} tries" if attempt else ""
                    failure = StorageError(printable(f"{place} cannot be read{tries}: {why}"))
                    failure.refused = refused
                    raise failure from None
            time.sleep(min(_FIRST_PAUSE * 2**attempt, _LONGEST_PAUSE) * random.SystemRandom().uniform(0.5, 1))
        raise AssertionError

    def _connect(self) -> Any:
        fsspec, options = optional("fsspec", "remote", "A URL"), dict(self._options)
        if self._url.startswith("s3"):
            optional("s3fs", "s3", "An S3 URL")
        if self._url.startswith("http"):
            timeout = optional("aiohttp", "remote", "An HTTP URL").ClientTimeout
            patience = timeout(sock_connect=_SILENCE_SECONDS, sock_read=_SILENCE_SECONDS)
            options["client_kwargs"] = {"timeout": patience, **options.get("client_kwargs", {})}
            options["headers"] = {"Accept-Encoding": "identity", **options.get("headers", {})}
        try:
            return fsspec.core.url_to_fs(self._url, skip_instance_cache=True, use_listings_cache=False, **options)[0]
        except (ValueError, TypeError, ImportError) as error:
            raise ConfigError(printable(f"{_public(self._url)}: {error}")) from error


class Remote(Location):
    is_remote = True

    def __init__(self, path: str, store: Store) -> None:
        super().__init__(re.sub(r"^(\w+::)+", "", path) if "?" in path else re.sub(r"^(\w+::)+|(?<![:/])/+$", "", path))
        self._store = store

    def __str__(self) -> str:
        return _public(self.path)

    @property
    def name(self) -> str:
        return self._decoded(str(self).rpartition("/")[2])

    @property
    def parent(self) -> "Remote":
        return Remote(
            (self.path.partition("?")[0] if self._store.is_web else self.path).rpartition("/")[0], self._store
        )

    def __truediv__(self, name: str) -> "Remote":
        return Remote(
            name if is_url(name) else f"{self.path}/{quote(name) if self._store.is_web else name}", self._store
        )

    @property
    def identity(self) -> str:
        return self.path

    @cached_property
    def status(self) -> Status:
        info = self._store.attempt(self, lambda: self._store.fs.info(self.path))
        # A web server shows a folder as a page of links.
        is_page = self._store.is_web and info.get("mimetype") == "text/html"
        if info["type"] == "directory" or is_page:
            return Status(True, 0, None)
        if info.get("size") is None:
            raise self._no_ranges()
        versions = [str(info[key]) for key in _VERSIONS if info.get(key)]
        return Status(False, info["size"], f"{info['size']} {versions}" if versions else None)

    def each_child(self) -> Iterator[tuple[str, bool]]:
        fs = self._store.fs
        inside = fs._strip_protocol(self.path).rstrip("/") + "/"
        for entry in self._store.attempt(self, lambda: fs.ls(inside, detail=True)):
            name = entry["name"].removeprefix(inside).removeprefix("./").rstrip("/")
            if name and "/" not in name and not (self._store.is_web and re.search("[?#]", name)):
                yield self._decoded(name), entry["type"] == "directory"

    def matches(self) -> list[Location]:
        fs = self._store.fs
        paths = self._store.attempt(self, lambda: fs.glob(self.path))
        scheme = self.path.partition("://")[0]
        return [Remote(path if is_url(path) else f"{scheme}://{path}", self._store) for path in sorted(paths)]

    def open(self, buffer: int | None = None) -> BinaryIO:
        return io.BufferedReader(_Stream(self), buffer or _STREAM_BUFFER)

    @cached_property
    def head(self) -> bytes:
        return b"" if self.status.is_folder else bytes(self.read(0, min(self.size, HEAD_SIZE)))

    def await_settled(self) -> bool:
        return True

    def pin(self, at_once: bool = True) -> None:
        vars(self).pop("head", None)

    @staticmethod
    def read_all(spans: Sequence[Span]) -> list[memoryview | Exception]:
        return [_read(spans[0])] if len(spans) == 1 else together(_read, spans)

    def _fetch(self, offset: int, size: int | None) -> bytes:
        if size == 0:
            return b""
        if size is not None and size > MAX_FILE_SIZE:
            raise damaged(self, offset, f"a record of {size:,} bytes is above the limit of 1 GiB")
        if size is not None and offset + size > self.size:
            raise damaged(self, offset, f"the file is cut short: it ends at {self.size:,}, within {size:,} bytes")
        downloads = self._store.downloads
        key = f"{self.path} {offset} {size} {None if size is None else self.status}"
        content = downloads.get(key) if downloads else None
        if content is None:
            content = self._store.attempt(self, lambda: self._request(offset, size))
            if downloads:
                downloads.put(key, content)
        return content

    def _request(self, offset: int, size: int | None) -> bytes:
        if size is None:
            return bytes(self._store.fs.cat_file(self.path))
        content: bytes = self._store.fs.cat_file(self.path, start=offset, end=offset + size)
        if len(content) == self.size != size:  # the server passed over the range
            if self.size > 16 * _STREAM_BUFFER:
                raise self._no_ranges()
            return content[offset : offset + size]
        if len(content) != size:
            raise ConnectionError(f"{len(content):,} of {size:,} bytes arrived")
        return content

    def _decoded(self, name: str) -> str:
        return unquote(name) if self._store.is_web else name

    def _no_ranges(self) -> ConfigError:
        return ConfigError(
            printable(f"{self}: the server does not serve byte ranges. Download the file, and open that.")
        )


def together(function: Callable[[Any], T], items: Iterable[Any]) -> list[T]:
    """For calls that wait on the network. They must not call this themselves."""
    return _threads(os.getpid()).map(function, items)


@cache
def _threads(pid: int) -> Threads:
    return Threads(_IN_FLIGHT, "stoker-fetch")


def _read(span: Span) -> memoryview | Exception:
    assert isinstance(span.file, Remote)
    try:
        return memoryview(span.file._fetch(span.offset, span.size))
    except (FileNotFoundError, FormatError) as error:
        return error


def _public(text: str) -> str:
    """Without the password and the signed query that a URL may carry."""
    return re.sub(r"(https?://[^?\s]*)\?[^\s'\"]*", r"\1", re.sub(r"://[^/@\s]*@", "://", text))


class _Stream(io.RawIOBase):
    def __init__(self, file: Remote) -> None:
        self._file, self._at = file, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._at = offset + (0, self._at, self._file.size)[whence]
        return self._at

    def readall(self) -> bytes:
        return b"".join(iter(lambda: self.read(16 * _STREAM_BUFFER), b""))

    def readinto(self, buffer: Any) -> int:
        count = max(min(len(buffer), self._file.size - self._at, MAX_FILE_SIZE), 0)
        buffer[:count] = self._file.read(self._at, count)
        self._at += count
        return count
