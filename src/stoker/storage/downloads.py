"""A folder that keeps what has been fetched from URLs, a file for each range. Nothing in it is trusted."""

import contextlib
import os
import zlib
from dataclasses import dataclass
from pathlib import Path

from stoker.core.atomic import atomic_file
from stoker.core.hashes import digest


@dataclass(frozen=True)
class Downloads:
    folder: Path

    def get(self, key: str) -> bytes | None:
        with contextlib.suppress(OSError), open(self._path(key), "rb") as file:
            seal, content = file.read(4), file.read()
            if seal == _seal(key, content):
                return content
        return None

    def put(self, key: str, content: bytes) -> None:
        """A full or read-only disk costs only the next download."""
        with contextlib.suppress(OSError), atomic_file(self._path(key)) as file:
            file.write(_seal(key, content) + content)

    def _path(self, key: str) -> Path:
        name = digest(os.fsencode(key))
        return self.folder / name[:2] / name[2:]


def _seal(key: str, content: bytes) -> bytes:
    return zlib.crc32(content, zlib.crc32(os.fsencode(key))).to_bytes(4, "little")
