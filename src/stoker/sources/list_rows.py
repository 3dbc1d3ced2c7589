"""Works out how the lines of a list are laid out, and splits each into a path and its labels' text."""

import csv
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path

from stoker.core.errors import FormatError, printable
from stoker.sources.list_labels import is_number
from stoker.sources.names import IMAGE_SUFFIXES, has_image_suffix
from stoker.sources.text import LineError, as_file_name, at_line, has_raw_bytes

_DELIMITERS = "\t,;|"
_LONGEST_PREAMBLE = 20
_LABEL_HEADINGS = ("label", "labels", "class", "target", "category", "classid", "classname", "labelid", "y")
_COUNTER_HEADINGS = ("", "id", "idx", "index", "no", "row", "unnamed0")
_SUFFIX_THEN_BLANK = re.compile(f"(?:{'|'.join(map(re.escape, IMAGE_SUFFIXES))})(?=\\s|$)", re.IGNORECASE)
_QUOTED = re.compile(r"""(["'])(.+?)\1(?:\s+(.*))?""")

Line = tuple[int, str]


@dataclass(frozen=True)
class _Layout:
    delimiter: str | None  # None for blanks
    path_column: int = 0


class Rows:
    """Iterates over (line number, path, the cells of the label)."""

    def __init__(self, path: Path, lines: Iterator[Line], root: str, label: str | list[str] | None) -> None:
        self._path, self._root = path, root
        self._literal_backslashes: bool | None = None
        self._width: int | None = None  # the number of labels in the first row
        self._lines = (line for line in lines if not self._is_comment(line[1]))
        preamble, self._first, self._layout = self._find_first_row()
        self.decimal_comma = self._layout.delimiter == ";"
        try:
            self._columns, self._column_count = self._choose_columns(preamble, label)
        except LineError as error:
            raise at_line(path, self._first[0], error) from None

    def __iter__(self) -> Iterator[tuple[int, str, list[str]]]:
        split: Callable[[str], tuple[str, list[str]]] = (
            self._split_table if self._layout.delimiter else self._split_plain
        )
        for number, line in chain([self._first], self._lines):
            try:
                name, cells = split(line)
                if name or cells:
                    yield number, as_file_name(self._checked(name)), cells
            except LineError as error:
                raise at_line(self._path, number, error) from None

    def exists(self, name: str) -> bool:
        return any(
            os.path.isfile(os.path.join(self._root, as_file_name(spelling)))
            for spelling in {name, name.replace("\\", "/")}
        )

    def _is_comment(self, line: str) -> bool:
        if not line.lstrip().startswith("#"):
            return False
        starts = (line[: match.end()].strip() for match in re.finditer(r"\.\w+", line[:4096]))
        return not any(map(self.exists, starts))  # a file's name may start with #

    def _find_first_row(self) -> tuple[list[Line], Line, _Layout]:
        """What comes before the first line that names an image is a title or a header."""
        preamble: list[Line] = []
        for number, line in self._lines:
            if len(preamble) > _LONGEST_PREAMBLE:
                break
            if layout := self._layout_of(line):
                return preamble, (number, line), layout
            if re.match(r"\S*(/\S+|\.[A-Za-z]\w{1,4})[\s,;|]+-?\d+\s*$", line):
                raise at_line(
                    self._path, number, f"{line!r:.200} looks like a sample, but names no file in {self._root}."
                )
            preamble.append((number, line))
        if not preamble:
            raise FormatError(printable(f"{self._path} lists no images."))
        raise at_line(
            self._path,
            preamble[0][0],
            f"no line from here on names an image file; this one is {preamble[0][1]!r:.200}. A line is a path, "
            f"then its labels. Relative paths start at {self._root}, or at root=.",
        )

    def _layout_of(self, line: str) -> _Layout | None:
        """The disk is asked before the names' endings, since "a,b.jpg" may be one name."""
        tables = []
        for delimiter in _DELIMITERS:
            try:
                cells = _cells(line, delimiter) if delimiter in line else []
            except LineError:
                continue
            tables += [(_Layout(delimiter, column), cell) for column, cell in enumerate(cells[:100]) if cell]
        try:
            plain = [(_Layout(None), self._split_blanks(line)[0])]
        except LineError:
            plain = []
        for is_image in (self.exists, has_image_suffix):
            for layout, name in tables + plain:
                if is_image(name):
                    return layout
        return None

    def _choose_columns(self, preamble: list[Line], label: str | list[str] | None) -> tuple[list[int] | None, int]:
        """The columns of the label, or None for all after the path; and how many columns the header has."""
        delimiter, path_column = self._layout.delimiter, self._layout.path_column
        split = partial(_cells, delimiter=delimiter) if delimiter else str.split
        name, cells = self._split_blanks(self._first[1]) if delimiter is None else ("", _trimmed(split(self._first[1])))
        count = len(cells) + (delimiter is None)
        name = name or cells[path_column]
        for number, line in preamble:
            if not has_image_suffix(name) and is_number(re.split(r"[\s,;|]+", line.strip())[-1]):
                raise at_line(self._path, number, f"{line!r:.200} is no header, and names no file in {self._root}.")
        headers = [_trimmed(split(line)) for _, line in preamble]
        header = next((cells for cells in reversed(headers) if cells), [])
        header = header if len(header) == count or (delimiter and len(header) > count) else []

        if label is not None:
            wanted = [label] if isinstance(label, str) else list(label)
            if missing := [heading for heading in wanted if heading not in header]:
                raise LineError(
                    f"label={missing[0]!r} names no column; "
                    + (f"there are {header}." if header else "there is no header.")
                )
            return [header.index(heading) for heading in wanted], len(header)
        if not header:
            if path_column > 0 and count != 2:
                raise LineError(
                    f"the path is in column {path_column + 1}, so it is unclear which are labels. Add a header."
                )
            return ([0], 2) if path_column > 0 else (None, 0)

        plain = [re.sub(r"[\W_]", "", heading.lower()) for heading in header]
        others = [i for i in range(len(header)) if i != path_column]
        named = [i for i in others if plain[i] in _LABEL_HEADINGS]
        others = [i for i in others if i > path_column or plain[i] not in _COUNTER_HEADINGS]
        if len(named) == 1 and (plain[named[0]] != "y" or "x" not in plain):
            return named, len(header)
        values = cells if delimiter else [name, *cells]
        numeric = all(i < len(values) and is_number(values[i].replace(",", ".")) for i in others)
        if len(others) > 1 and (not numeric or len(named) > 1 or others[0] < path_column):
            raise LineError(
                f"it is unclear which of the columns {[header[i] for i in others]} make the label, since they "
                "are not all numbers that follow the path. Give label=, with one name or several."
            )
        return others, len(header)

    def _split_table(self, line: str) -> tuple[str, list[str]]:
        delimiter = self._layout.delimiter or ""
        if delimiter == "\t" and "\t" not in line and self._layout.path_column == 0:
            return self._split_plain(line)  # typed by hand, with tabs in some lines and spaces in others
        cells = _trimmed(_cells(line, delimiter))
        if not cells:
            return "", []
        if self._columns is None:
            return cells[0], [cell for cell in cells[1:] if cell] if delimiter == "\t" else cells[1:]
        return self._by_header(cells)

    def _split_plain(self, line: str) -> tuple[str, list[str]]:
        name, cells = self._split_blanks(line)
        if self._width is None:
            self._width = len(cells)
        return (name, cells) if self._columns is None else self._by_header([name, *cells])

    def _by_header(self, cells: list[str]) -> tuple[str, list[str]]:
        if len(cells) > self._column_count:
            raise LineError(f"it has {len(cells)} columns, and the table has {self._column_count}.")
        cells += [""] * (self._column_count - len(cells))
        return cells[self._layout.path_column], [cells[i] for i in self._columns or ()]

    def _split_blanks(self, line: str) -> tuple[str, list[str]]:
        words = line.split()
        if len(words) == 2 and words[1].isdecimal() and has_image_suffix(words[0]):
            return words[0], words[1:]
        line = line.strip()
        if quoted := _QUOTED.fullmatch(line):
            return quoted[2], _label_cells(quoted[3] or "")
        ends = [match.end() for match in _SUFFIX_THEN_BLANK.finditer(line)]
        if len(ends) != 1:
            # Any blank may end the path, so the disk must say.
            ends = ends or [match.start() for match in re.finditer(r"\s+|$", line[:4096])]
            ends = [end for end in ends if self.exists(line[:end])]
            if len(ends) > 1:
                ends = [end for end in ends if len(line[end:].split()) == self._width]
            if len(ends) != 1:
                raise LineError(
                    f"it is unclear where the path ends in {line!r:.200}: no start of it names just one file."
                )
        return line[: ends[0]], _label_cells(line[ends[0] :])

    def _checked(self, name: str) -> str:
        if "\\" in name:
            if self._literal_backslashes is None:
                self._literal_backslashes = os.path.isfile(os.path.join(self._root, name))
            name = name if self._literal_backslashes else name.replace("\\", "/")
        if has_raw_bytes(name) and not self.exists(name):
            western = name.encode(errors="surrogateescape").decode("cp1252", "replace")  # as Excel saves it
            if not self.exists(western):
                raise LineError(f"the path {name!r:.200} is not UTF-8. Give the file's encoding=, such as 'gbk'.")
            name = western
        if not has_image_suffix(name) and not self.exists(name):
            raise LineError(
                f"{name!r:.200} is not an image's name, and no such file is in {self._root}."
                if name
                else "the path is empty."
            )
        return name


def _cells(line: str, delimiter: str) -> list[str]:
    if '"' not in line:
        return [cell.strip() for cell in line.split(delimiter)]
    try:
        return [
            cell.strip()
            for cell in next(csv.reader([line.strip(" ")], delimiter=delimiter, skipinitialspace=True, strict=True))
        ]
    except csv.Error as error:
        raise LineError(f"its quotes do not pair up ({error}).") from None


def _trimmed(cells: list[str]) -> list[str]:
    """Spreadsheets fill short rows with empty cells."""
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _label_cells(text: str) -> list[str]:
    """Numbers are one cell each, and a class name is one cell even if it has blanks."""
    words = text.split()
    if not words or is_number(words[0]):
        return words
    quoted = _QUOTED.fullmatch(text.strip())
    return [quoted[2] if quoted and not quoted[3] else text.strip()]
