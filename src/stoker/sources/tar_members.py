"""Walks the headers of a tar file.

`tarfile` takes a damaged header for the archive's end, which would drop samples in silence.
"""

import re
import zlib
from collections.abc import Iterator
from typing import BinaryIO

from stoker.core.errors import damaged, warn
from stoker.storage.location import Location

BLOCK = 512

_MOST_ZEROS = 22 * BLOCK  # two blocks end an archive, and tar then fills a record of twenty
_LONGEST_EXTENSION = 1 << 20
_PAX_RECORD = re.compile(rb"([0-9]{1,9}) ([^=]*)=")


def is_tar(place: Location) -> bool:
    return len(place.head) >= BLOCK and _is_header(place.head[:BLOCK])


def members(stream: BinaryIO, file: Location) -> Iterator[tuple[bytes, int, int]]:
    """Each file's name, and the offset and size of its bytes."""
    offset, extended, zeros = 0, dict[bytes, bytes](), 0
    places: dict[bytes, tuple[int, int]] = {}
    while offset < file.size:
        stream.seek(offset)
        header, start = stream.read(BLOCK), offset + BLOCK
        if len(header) < BLOCK and not zeros:
            break
        # Archives may be joined end to end, so blocks of zeros do not end the walk.
        if header.count(0) == len(header):
            offset, zeros = start, zeros + BLOCK
            if zeros > _MOST_ZEROS:
                raise damaged(
                    file, offset - zeros, "there are more zeros than end an archive. Is the download unfinished?"
                )
            continue
        if zeros:
            warn(f"{file}, offset {offset - zeros}: more follows an archive's end. Two were joined, or a part is lost.")
        if not _is_header(header):
            raise damaged(file, offset, "a header's checksum is wrong")
        kind, zeros = header[156:157], 0
        try:
            size = int(extended[b"size"]) if b"size" in extended and kind not in b"xLKg" else _number(header[124:136])
        except ValueError:
            size = -1
        if size < 0 or (kind in b"xLK" and size > _LONGEST_EXTENSION):
            raise damaged(file, offset, "a header has an impossible size")
        size *= kind not in b"15"  # links and folders have no bytes, whatever they say
        if start + size > file.size:
            raise damaged(file, offset, f"the file is cut short at {file.size:,}, within {_text(header[:100])!r}")
        if kind == b"x":
            extended |= _pax(stream.read(size), file, offset)
        elif kind in b"LK":
            extended[b"path" if kind == b"L" else b"linkpath"] = _text(stream.read(size))
        elif kind != b"g":
            prefix = _text(header[345:500]) if header[257:263] == b"ustar\0" else b""
            name = extended.get(b"path") or (prefix and prefix + b"/") + _text(header[:100])
            target = extended.get(b"linkpath") or _text(header[157:257])
            if kind in b"0\x007" and not name.endswith(b"/") and b"GNU.sparse.major" not in extended:
                places[name] = start, size
                yield name, start, size
            elif kind == b"1" and target in places:
                yield name, *places[target]
            elif kind not in b"5V" and not name.endswith(b"/"):
                raise damaged(file, offset, f"{name!r:.200} is a link, or no plain file. Make the archive with tar -h")
            extended = {}
        offset = start + -(-size // BLOCK) * BLOCK
    if not zeros:
        raise damaged(file, min(offset, file.size), "the file is cut short: the zeros that end an archive are missing")


def _is_header(header: bytes) -> bool:
    # The sum of all bytes, with blanks for its own. Adler's checksum starts with the sum of up to 256.
    total = sum(zlib.adler32(part, 0) & 0xFFFF for part in (header[:148], header[156:400], header[400:])) + 8 * ord(" ")
    try:
        return _number(header[148:156]) == total
    except ValueError:
        return False


def _number(field: bytes) -> int:
    return int.from_bytes(field[1:], "big") if field[:1] == b"\x80" else int(_text(field).strip() or b"0", 8)


def _text(field: bytes) -> bytes:
    return field.partition(b"\0")[0]


def _pax(content: bytes, file: Location, offset: int) -> dict[bytes, bytes]:
    values, at = {}, 0
    while at < len(content):
        match = _PAX_RECORD.match(content, at)
        if not match or not match.end() < (end := at + int(match[1])) <= len(content):
            raise damaged(file, offset, "an extended header is malformed")
        values[match[2]], at = content[match.end() : end - 1], end
    return values
