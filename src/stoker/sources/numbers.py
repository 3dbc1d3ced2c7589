"""A CSV file of numbers, with a sample on each line."""

import contextlib
import csv
import itertools
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stoker.core.arguments import integer
from stoker.core.errors import ConfigError, FormatError, printable
from stoker.sources.arrays import Arrays
from stoker.sources.list_header import columns_named, headed_as_label
from stoker.sources.list_labels import DecimalMarks, is_number
from stoker.sources.names import has_image_suffix
from stoker.sources.text import LineError, at_line, guess_encoding, numbered_lines
from stoker.storage.location import Location

_LONGEST_PREAMBLE = 20
_COMMENT = re.compile(r"\s*#(?![A-Z/0]+[!?]?\s*([,;\t|]|$))")  # but not a spreadsheet's error, such as #N/A
_NOT_FINITE = re.compile(r"[+-]?(nan|inf)", re.IGNORECASE)
_MISSING = re.compile(r"[?.-]|NA|N/A|null|NULL|None|#[A-Z/0]+[!?]?")
_CHUNK_CHARACTERS = 1 << 20

Line = tuple[int, str]


class Table(NamedTuple):
    values: NDArray[Any]  # int64 if every cell is written as an integer, and else float64
    header: list[str]
    first_line: int


def is_numbers(place: Location) -> bool:
    encoding = guess_encoding(place)
    if encoding is None:
        return False
    for _, line in itertools.islice(_lines(place, encoding), _LONGEST_PREAMBLE):
        words = re.split(r"[\s,;|\"']+", line)
        if any(has_image_suffix(word) or ("/" in word and not _is_title(words)) for word in words):
            return False
        if _mostly_numbers(cells := _split(line, _delimiter(line))):
            return not (place.parent / cells[0]).is_file()  # images may be named by bare numbers
    return False


def open_numbers(
    place: Location,
    *,
    label: str | int | list[Any] | None = None,
    header: bool | None = None,
    shape: Sequence[int] | None = None,
    dtype: Any = None,
    encoding: str | None = None,
    classes: Iterable[str] | None = None,
    color: str | None = None,
) -> Arrays:
    """`label` is a column's name or number, or several. With `shape`, as (H, W) or (H, W, C), a row is an image."""
    values, names, first_line = read_table(place, encoding, header)
    try:
        chosen = _label_columns(label, names, values.shape[1])
    except LineError as error:
        raise at_line(place, first_line, error) from None
    skipped = {*chosen, *([0] if names[:1] in ([""], ["Unnamed: 0"]) else [])}  # pandas numbers its rows there
    data = np.delete(values, list(skipped), axis=1) if skipped else values
    labels = None if not chosen else _narrowed(values[:, chosen[0] if len(chosen) == 1 else chosen], whole=np.int64)
    if shape is not None:
        sides = [integer("shape", side, 1) for side in shape]
        if math.prod(sides) != data.shape[1]:
            raise ConfigError(printable(f"{place}: shape={shape} does not fit rows of {data.shape[1]:,} values."))
        data = data.reshape(-1, *sides)
    if dtype is None:
        are_pixels = data.ndim > 2 and data.min() >= 0 and data.max() <= 255
        data = _narrowed(data, whole=np.uint8 if are_pixels else None)
    else:
        data = as_type(place, data, dtype)
    return Arrays("numbers", place, data, labels, "NHWC", classes, color)


def read_table(file: Location, encoding: str | None = None, header: bool | None = None) -> Table:
    lines = _lines(file, encoding)
    above: list[Line] = []
    for first in itertools.islice(lines, _LONGEST_PREAMBLE + 1):
        delimiter = _delimiter(first[1])
        cells = _split(first[1], delimiter)
        if _mostly_numbers(cells) and not (header and not above) and first[1].lstrip()[:1] not in (",", ";"):
            break
        above.append(first)
    else:
        raise FormatError(f"{file} has no row of numbers in its first {_LONGEST_PREAMBLE} lines.")
    if header is None and not above and len(cells) > 2 and cells == list(map(str, range(len(cells)))):
        raise at_line(file, first[0], "it counts from 0, as pandas's header does. Give header=True or header=False.")
    names = _header(file, above, delimiter, cells, header)
    reader = _Reader(file, delimiter, len(names or cells))
    parts = [reader.parse(chunk) for chunk in _chunks(itertools.chain([first], lines))]
    reader.check_marks()
    return Table(np.concatenate(parts), names, first[0])


def as_type(file: Location, values: NDArray[Any], dtype: Any) -> NDArray[Any]:
    with np.errstate(invalid="ignore"):
        typed: NDArray[Any] = values.astype(dtype)
    if typed.dtype.kind != "f" and (changed := values[typed != values]).size:
        raise FormatError(f"{file}: the value {changed[0]} does not fit in {typed.dtype}.")
    return typed


class _Reader:
    def __init__(self, file: Location, delimiter: str | None, width: int) -> None:
        self._file, self._delimiter, self._width = file, delimiter, width
        self._marks = DecimalMarks()

    def parse(self, lines: list[Line]) -> NDArray[Any]:
        texts = [text for _, text in lines]
        if self._delimiter != ";":
            for dtype in (np.int64, np.float64):
                with contextlib.suppress(ValueError):
                    values = np.loadtxt(texts, dtype, comments=None, delimiter=self._delimiter, ndmin=2)
                    if values.shape == (len(lines), self._width):
                        return values
        rows = [self._row(*line) for line in lines]
        whole = all(type(value) is int and abs(value) < 2**63 for row in rows for value in row)
        return np.array(rows, np.int64 if whole else np.float64)

    def check_marks(self) -> None:
        for number, cell in self._marks.unclear():
            raise at_line(self._file, number, f"the mark in {cell} may stand for decimals or for thousands.")
        if self._marks.are_mixed():
            raise FormatError(f"{self._file} has both points and commas in its numbers.")

    def _row(self, number: int, text: str) -> list[float]:
        cells = _split(text, self._delimiter)
        if len(cells) != self._width:
            raise at_line(self._file, number, f"it has {len(cells)} values, and the table has {self._width} columns.")
        return [self._value(number, column, cell) for column, cell in enumerate(cells, 1)]

    def _value(self, number: int, column: int, cell: str) -> float:
        plain = cell.replace(",", ".").replace("\u2212", "-")
        if not is_number(plain) and not _NOT_FINITE.fullmatch(plain):
            problem = f"{cell!r:.60} is not a number, and every cell must be one" if cell else "it is empty"
            raise at_line(self._file, number, f"column {column}: {problem}.")
        if "," in cell or (self._delimiter == ";" and "." in cell):
            self._marks.note(number, cell)
        return int(plain) if plain.lstrip("+-").isdecimal() and len(plain) < 30 else float(plain)


def _lines(file: Location, encoding: str | None) -> Iterator[Line]:
    """Without comments, and without the empty rows that spreadsheets write."""
    lines = numbered_lines(file, encoding)
    return (line for line in lines if not _COMMENT.match(line[1]) and line[1].strip(' \t,;|"'))


def _chunks(lines: Iterator[Line]) -> Iterator[list[Line]]:
    chunk, size = [], 0
    for line in lines:
        chunk.append(line)
        if (size := size + len(line[1])) > _CHUNK_CHARACTERS:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk


def _delimiter(line: str) -> str | None:
    return next((delimiter for delimiter in ";\t|," if delimiter in line.strip()), None)


def _split(line: str, delimiter: str | None) -> list[str]:
    if delimiter is None:
        return [word.strip('"') for word in line.split()]
    try:
        cells = [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]
    except csv.Error:
        return [line]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _mostly_numbers(cells: list[str]) -> bool:
    return 2 * sum(map(_is_value, cells)) > len([cell for cell in cells if cell])


def _is_value(cell: str) -> bool:
    """A number, or what stands where one is missing."""
    return is_number(cell.replace(",", ".")) or bool(_NOT_FINITE.fullmatch(cell) or _MISSING.fullmatch(cell))


def _is_title(words: list[str]) -> bool:
    return len(words) > 2 and words[0].isalpha()


def _header(file: Location, above: list[Line], delimiter: str | None, row: list[str], wanted: bool | None) -> list[str]:
    """The last line above the numbers, if it has a name for each column. A line that may be a sample is an error."""
    names: list[str] = []
    for number, text in above:
        names = _split(text, delimiter)
        counts = names[1:] == list(map(str, range(len(names) - 1))) and len(names) > 1
        if len(names) >= len(row) and not wanted and not counts and any(map(_is_value, names)):
            column, cell = next((i, cell) for i, cell in enumerate([*names, ""], 1) if not is_number(cell))
            raise at_line(
                file, number, f"column {column}: {cell!r:.60} is not a number. If it is a header, give header=True."
            )
        if wanted is False:
            raise at_line(file, number, f"{text!r:.100} is not a row of numbers.")
    if delimiter and len(names) > 1 and len(names) != len(row):
        raise at_line(
            file, above[-1][0], f"the header has {len(names)} names, and the first row has {len(row)} values."
        )
    return names if len(names) == len(row) else []


def _label_columns(label: Any, header: list[str], width: int) -> list[int]:
    if label is None:
        if len(named := headed_as_label(header)) > 1:
            raise LineError(f"the columns {[header[i] for i in named]} could all be the label. Give label=.")
        return named
    return [
        columns_named("label", one, header)[0]
        if isinstance(one, str)
        else integer("label", one, -width, width - 1) % width
        for one in (label if isinstance(label, list | tuple) else [label])
    ]


def _narrowed(values: NDArray[Any], whole: Any) -> NDArray[Any]:
    """As the type `whole` if all are whole; or else as float32, unless that would change a whole number."""
    is_whole = values == np.round(values)
    if whole and is_whole.all() and np.abs(values).max() < 2.0**63:
        return values.astype(whole)
    with np.errstate(over="ignore"):
        floats = values.astype(np.float32)
    return values if (is_whole & (floats != values)).any() else floats
