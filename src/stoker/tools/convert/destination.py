"""Where a conversion goes. It is made in a hidden folder beside that place, and moved there only when it is whole."""

import contextlib
import json
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stoker.core.atomic import atomic_paths, flush
from stoker.core.errors import ConfigError, StokerError, printable
from stoker.sources.container import CLASSES_FILE
from stoker.tools.convert.writers import LABELS_FILE

_BY_NAME = {"lmdb": "lmdb", "leveldb": "leveldb", ".rec": "recordio", ".tar": "tar"}

# What --overwrite may delete from a folder.
_OWN_FILES = {
    "lmdb": r"(data|lock)\.mdb",
    "leveldb": r"CURRENT|LOCK|LOG(\.old)?|MANIFEST-\d+|\d+\.(log|ldb|sst)",
    "tar": r"shard-\d+\.tar",
    "folder": re.escape(LABELS_FILE) + r"|\d{8,}_.*",
}


@dataclass(frozen=True)
class Destination:
    path: Path
    format: str
    shard_size: int | None
    overwrites: bool

    @staticmethod
    def checked(path: Path, kind: str | None, shard_size: int | None, overwrites: bool) -> "Destination":
        if re.match(r"\w+:/", str(path)):
            raise ConfigError(printable(f"{path}: only a local destination can be written."))
        path = Path(os.path.realpath(path.expanduser()))
        by_name = (name for ending, name in _BY_NAME.items() if path.name.lower().endswith(ending))
        kind = kind or next(by_name, "tar" if shard_size else None)
        if kind is None:
            raise ConfigError(printable(f"The name {path.name!r} does not tell the format. Give --to."))
        if shard_size and kind != "tar":
            raise ConfigError("--shard-size goes with tar.")
        if kind == "recordio" and path.suffix != ".rec":
            raise ConfigError(printable(f"{path} must end in .rec, so that its .idx file is found beside it."))
        destination = Destination(path, kind, shard_size, overwrites)
        destination._check_free()
        return destination

    def check_apart(self, file: str | None) -> None:
        if file and self.overwrites and self.path in (real := Path(os.path.realpath(file)), *real.parents):
            raise ConfigError(printable(f"Overwriting {self.path} would delete {file}, which is being converted."))

    @contextlib.contextmanager
    def draft(self, classes: Sequence[Any] | None) -> Iterator[Path]:
        """Gives the path to write to."""
        try:
            with atomic_paths(self._places) as new:
                yield (place := new / self.path.name)
                if classes:
                    names = place / CLASSES_FILE if place.is_dir() else new / f"{place.name}.{CLASSES_FILE}"
                    names.write_text(json.dumps(list(map(str, classes)), indent=0) + "\n")
                # Or a power cut could leave the name with none of its bytes.
                os.sync() if self.format == "folder" else flush(*filter(Path.is_file, new.rglob("*")))
                self._check_free()
        except OSError as error:
            raise StokerError(printable(f"{self.path} cannot be written: {error.strerror or error}.")) from error

    @property
    def _places(self) -> list[Path]:
        """The dataset itself, and then what goes with it."""
        if self.format not in ("recordio", "tar") or self.shard_size:
            return [self.path]
        idx = [self.path.with_suffix(".idx")] if self.format == "recordio" else []
        return [self.path, self.path.with_name(f"{self.path.name}.{CLASSES_FILE}"), *idx]

    def _check_free(self) -> None:
        is_folder = len(self._places) == 1
        for place in filter(os.path.lexists, self._places):
            if is_folder and place.is_dir() and not any(place.iterdir()):
                continue
            if not self.overwrites:
                raise ConfigError(printable(f"{place} exists. Give --overwrite to replace it."))
            if place.is_dir() != is_folder or (stranger := next(self._strangers(place), None)):
                what = f"holds {stranger}" if place.is_dir() == is_folder else "is of another kind"
                raise ConfigError(printable(f"{place} {what}, so it is no {self.format} dataset to overwrite."))

    def _strangers(self, folder: Path) -> Iterator[str]:
        for inside, _, names in os.walk(folder):
            for name in names:
                own = name == CLASSES_FILE or re.fullmatch(_OWN_FILES[self.format], name)
                if not own or (self.format == "folder" and not (folder / LABELS_FILE).exists()):
                    yield os.path.join(inside, name)
