"""Reads text files as people save them, a line at a time."""

import codecs
import io
import os
from collections.abc import Iterator
from functools import partial

from stoker.core.errors import ConfigError, FormatError
from stoker.storage.location import Location

LONGEST_LINE = 1 << 20

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


class LineError(Exception):
    """A fault in the line being read. `at_line` makes a `FormatError` of it."""


def at_line(path: object, number: int, problem: object) -> FormatError:
    return FormatError(f"{path}, line {number}: {problem}")


def guess_encoding(path: Location) -> str | None:
    """UTF-8, unless a byte-order mark or the zeros of UTF-16 say otherwise. None if the file is not text."""
    head = path.head[:4096]
    encoding = next((name for mark, name in _MARKS if head.startswith(mark)), None)
    if encoding is None and head.count(0) > len(head) // 8:
        encoding = "utf-16-le" if head[1::2].count(0) > head[::2].count(0) else "utf-16-be"
    text = head.decode(encoding or "utf-8", "ignore")
    is_text = not any(character < " " and character not in "\t\n\r\f\x1a" for character in text[:256])
    return (encoding or "utf-8") if is_text else None


def numbered_lines(path: Location, encoding: str | None = None) -> Iterator[tuple[int, str]]:
    """The lines that are not blank, without their ends. Bytes that are not UTF-8 come as `os.fsdecode` gives them."""
    encoding = encoding or guess_encoding(path) or "utf-8"
    try:
        "".encode(encoding)  # which refuses codecs that are not for text
        errors = "surrogateescape" if codecs.lookup(encoding).name == "utf-8" else "strict"
    except LookupError:
        raise ConfigError(f"encoding={encoding!r} is not one that Python knows.") from None
    number = 0
    with io.TextIOWrapper(path.open(), encoding=encoding, errors=errors) as file:
        try:
            for number, line in enumerate(iter(partial(file.readline, LONGEST_LINE + 1), ""), 1):
                if len(line) > LONGEST_LINE:
                    raise at_line(path, number, f"it is above the limit of {LONGEST_LINE:,} characters.")
                if "\0" in line:
                    raise at_line(path, number, "it holds a NUL byte, so the file is damaged or is not text.")
                # Files joined with `cat` have a byte-order mark in the middle, and DOS ends a file with Ctrl-Z.
                if (line := line.lstrip("\ufeff").rstrip("\n\x1a")) and not line.isspace():
                    yield number, line
        except UnicodeError as error:
            raise at_line(path, number + 1, f"at or after it, the text is not {encoding} ({error}).") from None


def has_raw_bytes(text: str) -> bool:
    return not text.isascii() and any("\udc80" <= character <= "\udcff" for character in text)


def as_file_name(text: str) -> str:
    """Names on disk are taken to be UTF-8, also where the locale says ASCII."""
    return text if text.isascii() else os.fsdecode(text.encode(errors="surrogateescape"))
