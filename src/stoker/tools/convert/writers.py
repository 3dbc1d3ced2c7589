"""A function for each format, which writes records to a path."""

import csv
import errno
import io
import itertools
import json
import os
import re
import shutil
import tarfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stoker.core.errors import ConfigError, printable, warn
from stoker.core.extras import optional
from stoker.plan.sample import Sample
from stoker.sources import recordio_format
from stoker.sources.datum import datum_of, messages
from stoker.sources.names import has_image_suffix, is_hidden

LABELS_FILE = "labels.csv"

_TRANSACTION_BYTES = 64 << 20
_LONGEST_NAME = 150


class Record(NamedTuple):
    key: str
    image: bytes | NDArray[Any]  # a file, or Caffe's planes
    suffix: str
    label: Any
    fields: Sample
    file: str | None = None  # that it was read from


Classes = Sequence[Any] | None


def write_lmdb(path: Path, records: Iterator[Record], count: int, classes: Classes, shard_size: int | None) -> None:
    lmdb, room = optional("lmdb", "convert", "Writing LMDB"), 1 << 20
    try:
        with lmdb.open(str(path), map_size=room, sync=False) as database:
            for pairs in _in_transactions(_datums(records, count)):
                room += sum(2 * len(value) + 8192 for _, value in pairs)  # it is only address space
                database.set_mapsize(room)
                with database.begin(write=True) as transaction:
                    transaction.cursor().putmulti(pairs, append=True)
    except lmdb.Error as error:
        raise _failure(path, f"LMDB cannot write: {error}") from None


def write_leveldb(path: Path, records: Iterator[Record], count: int, classes: Classes, shard_size: int | None) -> None:
    plyvel = optional("plyvel", "convert", "Writing LevelDB")
    try:
        # With no compression, since some builds of Caffe lack Snappy.
        with plyvel.DB(str(path), create_if_missing=True, compression=None, write_buffer_size=_TRANSACTION_BYTES) as db:
            for key, value in _datums(records, count):
                db.put(key, value)
    except plyvel.Error as error:
        raise _failure(path, f"LevelDB cannot write: {error}") from None


def write_recordio(path: Path, records: Iterator[Record], count: int, classes: Classes, shard_size: int | None) -> None:
    with open(path, "xb") as file, open(path.with_suffix(".idx"), "x") as idx:
        for number, record in enumerate(records):
            try:
                header = recordio_format.header_bytes(0 if record.label is None else record.label, number)
            except ConfigError as error:
                raise ConfigError(printable(f"{record.key}: {error} Write tar or LMDB instead.")) from None
            print(number, file.tell(), sep="\t", file=idx)
            file.write(recordio_format.framed(header + bytes(record.image)))


def write_tar(path: Path, records: Iterator[Record], count: int, classes: Classes, shard_size: int | None) -> None:
    if shard_size:
        path.mkdir()
    for shard, numbered in itertools.groupby(enumerate(records), lambda pair: pair[0] // (shard_size or count)):
        with tarfile.open(path / f"shard-{shard:06}.tar" if shard_size else path, "x") as archive:
            for number, record in numbered:
                for suffix, content in _members(record):
                    member = tarfile.TarInfo(f"{_numbered(number, count)}.{suffix}")
                    member.size, member.mode = len(content), 0o644
                    archive.addfile(member, io.BytesIO(content))
                archive.members.clear()  # type: ignore[attr-defined]


def write_folder(path: Path, records: Iterator[Record], count: int, classes: Classes, shard_size: int | None) -> None:
    """A folder for each class, and a list that has every label exactly."""
    path.mkdir()
    folders = dict(enumerate(_class_folders(classes or ())))
    for name in folders.values():
        (path / name).mkdir()
    with open(path / LABELS_FILE, "x", newline="", encoding="utf-8") as file:
        rows, plain = csv.writer(file), True
        for number, record in enumerate(records):
            labels = [] if record.label is None else np.ravel(record.label).tolist()
            folder = ""
            if len(labels) == 1 and type(labels[0]) is int:
                folder = folders.setdefault(labels[0], f"{labels[0]:08}")
                (path / folder).mkdir(exist_ok=True)
            plain &= bool(folder) or not labels
            stem = os.path.basename(record.key)
            stem = stem.rpartition(".")[0] if has_image_suffix(stem) else stem
            name = os.path.join(folder, f"{_numbered(number, count)}_{_safe(stem)}.{record.suffix}")
            (path / name).write_bytes(bytes(record.image))
            rows.writerow([name, *labels])
    if not plain or [folders.get(label) for label in range(len(folders))] != sorted(folders.values()):
        warn(f"The folders alone do not give these labels. Open {LABELS_FILE} in the destination for them.")


WRITERS: dict[str, Callable[[Path, Iterator[Record], int, Classes, int | None], None]] = {
    "lmdb": write_lmdb,
    "leveldb": write_leveldb,
    "recordio": write_recordio,
    "tar": write_tar,
    "folder": write_folder,
}


def _datums(records: Iterable[Record], count: int) -> Iterator[tuple[bytes, bytes]]:
    """With keys as convert_imageset makes them."""
    for number, (key, image, _, label, *_) in enumerate(records):
        value = np.asarray(0 if label is None else label)
        if value.size != 1 or value.item() % 1 != 0 or not -(2**31) <= value.item() < 2**31:
            raise ConfigError(
                printable(f"{key}: a Datum's label is one 32-bit integer, not {label!r:.100}. Write tar.")
            )
        if not isinstance(image, bytes) and image.dtype.kind in "iu":
            recordio_format.exact_floats(image)
        datum = messages().Datum(data=image, encoded=True) if isinstance(image, bytes) else datum_of(image)
        datum.label = int(value.item())
        yield os.fsencode(f"{_numbered(number, count)}_{key}")[:_LONGEST_NAME], datum.SerializeToString()


def _in_transactions(pairs: Iterable[tuple[bytes, bytes]]) -> Iterator[list[tuple[bytes, bytes]]]:
    some, size = [], 0
    for pair in pairs:
        some.append(pair)
        if (size := size + len(pair[1]) + 1024) >= _TRANSACTION_BYTES:
            yield some
            some, size = [], 0
    yield some


def _members(record: Record) -> Iterator[tuple[str, bytes]]:
    yield record.suffix, bytes(record.image)
    if record.label is not None:
        yield "cls", " ".join(map(str, np.ravel(record.label).tolist())).encode()
    for name, value in record.fields.items():
        if isinstance(value, bytes):
            kind, content = "", value
        elif isinstance(value, str) and not name.endswith("json"):
            kind, content = "txt", value.encode()
        elif isinstance(value, np.ndarray):
            np.save(buffer := io.BytesIO(), value)
            kind, content = "npy", buffer.getvalue()
        else:
            kind, content = "json", json.dumps(value, default=str).encode()
        kind = kind or ("bin" if has_image_suffix(f".{name}") or name.lower() == "cls" else "")
        yield _safe(name if name.rpartition(".")[2] == kind or not kind else f"{name}.{kind}"), content


def _class_folders(classes: Sequence[Any]) -> list[str]:
    """The names themselves, where they make folders that sort in their order."""
    names = [_safe(str(name)) for name in classes]
    if names == sorted(set(names)) and not any(map(is_hidden, names)) and LABELS_FILE not in names:
        return names
    return [f"{label:0{len(str(len(names)))}}_{name}" for label, name in enumerate(names)]


def _safe(name: str) -> str:
    """One harmless part of a path."""
    plain = re.sub(r"[^\w ,.'()+=@-]|^\.", "_", name)
    return plain.encode()[:_LONGEST_NAME].decode(errors="ignore") or "_"


def _numbered(number: int, count: int) -> str:
    return f"{number:0{max(8, len(str(count)))}}"


def _failure(path: Path, message: str) -> OSError:
    """These libraries have no errno, and LMDB calls a full disk an input/output error."""
    is_full = shutil.disk_usage(path.parent).free < 1 << 20
    return OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)) if is_full else OSError(message)
