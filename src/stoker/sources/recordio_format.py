"""The bytes of MXNet's RecordIO: records in parts, the header before an image, and the .idx file."""

import re
import struct
from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stoker.core.errors import ConfigError, damaged
from stoker.sources.text import at_line, numbered_lines
from stoker.storage.location import Location

MAGIC = struct.pack("<I", 0xCED7230A)
PART = struct.Struct("<4sI")  # the magic; then a kind in 3 bits, above a length in 29
HEADER = struct.Struct("<IfQQ")

_LENGTH_BITS = 29
_WHOLE, _FIRST, _MIDDLE, _LAST = range(4)


class IRHeader(NamedTuple):
    """What comes before an image. With a `flag` above 0, `label` is an array of that many."""

    flag: int
    label: Any
    id: int
    id2: int


def parts_at(stream: BinaryIO, file: Location, offset: int) -> Iterator[tuple[int, int]]:
    """The offset and length of each part of a record. The stream stands at each part's bytes in turn."""
    kinds = (_WHOLE, _FIRST)
    while kinds:
        stream.seek(offset)
        length, kinds = _read_part(stream.read(PART.size), kinds, file, offset, file.size - offset)
        yield offset + PART.size, length
        offset += PART.size + padded(length)


def record_end(stream: BinaryIO, file: Location, offset: int) -> int:
    *_, (start, length) = parts_at(stream, file, offset)
    return start + padded(length)


def payload_at(stream: BinaryIO, file: Location, offset: int, most: int = 1 << 30) -> bytes:
    """A record's bytes, or just about `most` of them."""
    parts = []
    for _, length in parts_at(stream, file, offset):
        parts.append(stream.read(min(length, most)))
        if (most := most - length) <= 0:
            break
    return MAGIC.join(parts)


def payload_in(content: memoryview, file: Location, offset: int) -> tuple[memoryview, int]:
    """The record with which `content` starts, and how many bytes it takes up."""
    parts, at, kinds = [], 0, (_WHOLE, _FIRST)
    while kinds:
        length, kinds = _read_part(content[at : at + PART.size], kinds, file, offset + at, len(content) - at)
        parts.append(content[at + PART.size : at + PART.size + length])
        at += PART.size + padded(length)
    return parts[0] if len(parts) == 1 else memoryview(MAGIC.join(parts)), at


def framed(payload: bytes) -> bytes:
    """A record as it is written. It is cut at each aligned magic, which is left out."""
    if len(payload) >= 1 << _LENGTH_BITS:
        raise ConfigError(f"A record of {len(payload):,} bytes is above RecordIO's limit of 512 MiB.")
    cuts = [match.start() for match in re.finditer(re.escape(MAGIC), payload) if match.start() % 4 == 0]
    kinds = [_FIRST, *[_MIDDLE] * (len(cuts) - 1), _LAST] if cuts else [_WHOLE]
    parts = [payload[start + 4 : stop] for start, stop in zip([-4, *cuts], [*cuts, len(payload)], strict=True)]
    headed = (
        PART.pack(MAGIC, kind << _LENGTH_BITS | len(part)) + part for kind, part in zip(kinds, parts, strict=True)
    )
    return b"".join(headed) + bytes(-len(payload) % 4)


def split_header(payload: bytes | memoryview) -> tuple[IRHeader, int]:
    """The header, and where the image starts. Raises `ValueError`."""
    if len(payload) >= HEADER.size:
        header = IRHeader._make(HEADER.unpack_from(payload))
        if not header.flag:
            return header, HEADER.size
        if len(payload) >= (end := HEADER.size + 4 * header.flag):
            return header._replace(label=np.frombuffer(payload, "<f4", header.flag, HEADER.size).copy()), end
    raise ValueError(f"the record, of {len(payload):,} bytes, does not start with an image's header")


def header_bytes(label: Any, number: int, second_number: int = 0) -> bytes:
    labels = exact_floats(label)
    if labels.ndim == 0:
        return HEADER.pack(0, labels, number, second_number)
    return HEADER.pack(labels.size, 0, number, second_number) + labels.tobytes()


def exact_floats(label: Any) -> NDArray[np.float32]:
    """Fractions are rounded, but a whole number must survive."""
    given = np.asarray(label)
    floats = given.astype("<f4")
    if np.abs(floats).max(initial=0) >= 1 << 24:
        for exact, near in zip(given.ravel().tolist(), floats.ravel().tolist(), strict=True):
            if exact != near and (isinstance(exact, int) or abs(exact) < 2**53):
                raise ConfigError(
                    f"The number {exact} would become {near:.0f}: a float32 is exact only up to 16777216."
                )
    return floats


def read_idx(file: Location) -> Iterator[tuple[int, str, int]]:
    """Each line's number, key and offset."""
    for number, line in numbered_lines(file):
        key, *offset = line.strip().rsplit(None, 1)
        if not offset or not re.fullmatch(r"[0-9]{1,18}", offset[0]):
            raise at_line(file, number, f"{line!r:.100} is not a key, a tab and an offset.")
        yield number, key, int(offset[0])


def padded(length: int) -> int:
    return (length + 3) & ~3


def _read_part(
    head: bytes | memoryview, kinds: tuple[int, ...], file: Location, offset: int, room: int
) -> tuple[int, Any]:
    """A part's length, and the kinds that may follow it within its record."""
    magic, word = PART.unpack(head) if len(head) == PART.size else (MAGIC, kinds[0] << _LENGTH_BITS)
    kind, length = word >> _LENGTH_BITS, word & (1 << _LENGTH_BITS) - 1
    if magic != MAGIC:
        raise damaged(file, offset, f"a record should start here, and there is {magic!r} in place of the magic number")
    if kind not in kinds:
        raise damaged(file, offset, "a part of a record is out of place")
    if PART.size + padded(length) > room:
        cut = offset + room >= file.size
        raise damaged(
            file, offset, "the file is cut short within this record" if cut else "the record runs into the next"
        )
    return length, () if kind in (_WHOLE, _LAST) else (_MIDDLE, _LAST)
