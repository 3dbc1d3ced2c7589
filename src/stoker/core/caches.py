"""The cache folder: where it is, what it holds, and its size cap. All of it is disposable."""

import contextlib
import os
import re
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import platformdirs

from stoker.core.atomic import atomic_file
from stoker.core.errors import ConfigError

# Each kind has a subfolder. Only names of this form are ours: STOKER_CACHE may point at a folder with other things.
KINDS = ("seek", "listings", "indexes")
_OUR_NAME = re.compile(r"[0-9a-f]{32}\.(keys|data|listing|index)|\.?[0-9a-f]{32}\.part")

_DEFAULT_CAP = 10 * 10**9

# Another job's files are safe for this long after it last touched them, so that two jobs do not evict each other.
IDLE_SECONDS = 600


@dataclass(frozen=True)
class CacheFile:
    path: Path
    size: int
    used: float


@dataclass(frozen=True)
class CacheFolder:
    path: Path
    cap: int

    def files(self, kind: str) -> list[CacheFile]:
        found = []
        with contextlib.suppress(OSError), os.scandir(self.path / kind) as entries:
            for entry in entries:
                with contextlib.suppress(OSError):
                    if _OUR_NAME.fullmatch(entry.name) and entry.is_file(follow_symlinks=False):
                        status = entry.stat()
                        found.append(CacheFile(Path(entry.path), status.st_size, status.st_mtime))
        return found

    def make_room(self, wanted: int, keep: Collection[str] = ()) -> int:
        """Evicts idle files, the oldest first, until `wanted` bytes fit under the cap. Returns the bytes that do fit.

        Files with one stem go together, and those with a stem in `keep` stay.
        """
        groups: dict[str, list[CacheFile]] = {}
        for kind in KINDS:
            for file in self.files(kind):
                groups.setdefault(file.path.stem, []).append(file)
        room = self.cap - sum(file.size for group in groups.values() for file in group)
        for used, stem in sorted((max(file.used for file in group), stem) for stem, group in groups.items()):
            if room >= wanted or used > time.time() - IDLE_SECONDS:
                break
            for file in () if stem in keep else groups[stem]:
                with contextlib.suppress(OSError):
                    file.path.unlink()
                    room += file.size
        return max(min(room, wanted), 0)

    def save(self, path: Path, size: int, write: Callable[[BinaryIO], object]) -> None:
        """Makes a file of about `size` bytes in one step, if there is room and the folder can be written to."""
        if size > self.cap or self.make_room(size) < size:
            return
        with contextlib.suppress(OSError), atomic_file(path) as file:
            write(file)

    def clear(self) -> int:
        """Returns the bytes freed. Running jobs carry on."""
        files = [file for kind in KINDS for file in self.files(kind)]
        for file in files:
            file.path.unlink(missing_ok=True)
        return sum(file.size for file in files)


def cache_folder() -> CacheFolder | None:
    """As the environment sets it now; None if caches are off."""
    setting = os.environ.get("STOKER_CACHE", "")
    if setting.strip().lower() == "off":
        return None
    path = os.path.expanduser(setting) if setting else platformdirs.user_cache_dir("stoker")
    return CacheFolder(Path(path).absolute(), _cap(os.environ.get("STOKER_CACHE_SIZE", "")))


def _cap(text: str) -> int:
    if not text.strip():
        return _DEFAULT_CAP
    match = re.fullmatch(r"\s*(\d+(?:\.\d+)?)\s*(?:([kmgt])(i?))?b?\s*", text, re.IGNORECASE)
    if not match:
        raise ConfigError(f"STOKER_CACHE_SIZE is {text!r}. Give a size such as 500MB or 20GB.")
    power = "kmgt".index(match[2].lower()) + 1 if match[2] else 0
    return int(float(match[1]) * (1024 if match[3] else 1000) ** power)
