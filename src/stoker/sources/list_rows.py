"""Works out how the lines of a list are laid out, and splits each into a path and its labels' text."""

import csv
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain

from stoker.core.errors import FormatError
from stoker.sources.container import exists, is_folder
from stoker.sources.list_header import find_header, image_column, label_columns
from stoker.sources.list_labels import is_number
from stoker.sources.names import IMAGE_SUFFIXES, VIDEO_SUFFIXES, has_media_suffix
from stoker.sources.text import LineError, as_file_name, at_line, has_raw_bytes
from stoker.storage.location import Location

_DELIMITERS = "\t,;|"
_LONGEST_PREAMBLE = 20
_A = {"image": "an image file", "video": "a video file", "folder": "a folder"}
_SUFFIX_THEN_BLANK = {
    kind: re.compile(f"(?:{'|'.join(map(re.escape, suffixes))})(?=\\s|$)", re.IGNORECASE)
    for kind, suffixes in (("image", IMAGE_SUFFIXES), ("folder", IMAGE_SUFFIXES), ("video", VIDEO_SUFFIXES))
}
_QUOTED = re.compile(r"""(["'])(.+?)\1(?:\s+(.*))?""")

Line = tuple[int, str]


@dataclass(frozen=True)
class _Layout:
    delimiter: str | None  # None for blanks
    path_column: int = 0


class Rows:
    """Iterates over (line number, path, the cells of the label)."""

    def __init__(
        self,
        path: Location,
        lines: Iterator[Line],
        root: Location,
        label: str | list[str] | None,
        image: str | None,
        kind: str,
    ) -> None:
        self._path, self._root, self._kind = path, root, kind
        self._literal_backslashes: bool | None = None
        self._width: int | None = None  # the number of labels in the first row
        self._columns: list[int] | None = None  # those of the label, or None for all after the path
        self._lines = (line for line in lines if not self._is_comment(line[1]))
        preamble, self._first, self._layout = self._find_first_row()
        self.decimal_comma = self._layout.delimiter == ";"
        try:
            self._choose_columns(preamble, label, image)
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
        places = [self._root / as_file_name(spelling) for spelling in {name, name.replace("\\", "/")}]
        return any(map(exists, places)) or (self._kind == "folder" and bool(name) and any(map(is_folder, places)))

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
            raise FormatError(f"{self._path} lists no {self._kind}s.")
        raise at_line(
            self._path,
            preamble[0][0],
            f"no line from here on names {_A[self._kind]}; this one is {preamble[0][1]!r:.200}. A line is a path, "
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
        for is_image in (self.exists, has_media_suffix):
            for layout, name in tables + plain:
                if is_image(name):
                    return layout
        return None

    def _choose_columns(self, preamble: list[Line], label: str | list[str] | None, image: str | None) -> None:
        delimiter, line = self._layout.delimiter, self._first[1]
        if delimiter:
            row, above = _trimmed(_cells(line, delimiter)), [(n, _trimmed(_cells(t, delimiter))) for n, t in preamble]
        else:
            name, cells = self._split_blanks(line)
            row, above = [name, *cells], [(number, text.split()) for number, text in preamble]
            if above and len(above[-1][1]) == len(spread := [name, *" ".join(cells).split()]):
                row = spread
        header = find_header(self._path, above, row, self._layout.path_column, bool(delimiter))
        self._layout = _Layout(delimiter, image_column(header, row, self._layout.path_column, image))
        # MXNet's .lst: a number, the labels, and the path.
        last, by_im2rec = len(row) - 1, self._path.name.endswith(".lst") or re.match(r"\d+\t-?\d+\.\d{4,6}\t", line)
        self.is_lst = bool(by_im2rec and not header and self._layout.path_column == last > 1)
        self._columns = (
            list(range(1, last)) if self.is_lst else label_columns(header, row, self._layout.path_column, label)
        )
        self._column_count = len(header or row)

    def _split_table(self, line: str) -> tuple[str, list[str]]:
        delimiter = self._layout.delimiter or ""
        if delimiter == "\t" and "\t" not in line and self._layout.path_column == 0:
            return self._split_plain(line)  # typed by hand, with tabs in some lines and spaces in others
        cells = _trimmed(_cells(line, delimiter))
        if not cells:
            return "", []
        if self._columns is None:
            lined_up = delimiter == "\t" and not any(cells[1:-1])  # several tabs before a lone label
            return cells[0], cells[1:][-1:] if lined_up else cells[1:]
        return self._by_header(cells)

    def _split_plain(self, line: str) -> tuple[str, list[str]]:
        name, cells = self._split_blanks(line)
        if self._width is None:
            self._width = len(cells)
        if self._columns is not None and self._column_count > 2:
            return self._by_header([name, *" ".join(cells).split()])
        words = cells[0].split() if len(cells) == 1 else []
        if len(words) > 1 and is_number(words[-1]) and line.rstrip()[-1] not in "\"'":
            raise LineError(
                f"{cells[0]!r:.100} could be one class name, or several columns. Quote it, or add a header."
            )
        return (name, cells) if self._columns is None else self._by_header([name, *cells])

    def _by_header(self, cells: list[str]) -> tuple[str, list[str]]:
        if len(cells) > self._column_count:
            raise LineError(f"it has {len(cells)} columns, and the table has {self._column_count}.")
        cells += [""] * (self._column_count - len(cells))
        return cells[self._layout.path_column], [cells[i] for i in self._columns or ()]

    def _split_blanks(self, line: str) -> tuple[str, list[str]]:
        words = line.split()
        if len(words) == 2 and words[1].isdecimal() and has_media_suffix(words[0]):
            return words[0], words[1:]
        line = line.strip()
        if quoted := _QUOTED.fullmatch(line):
            return quoted[2], _label_cells(quoted[3] or "")
        ends = [match.end() for match in _SUFFIX_THEN_BLANK[self._kind].finditer(line)]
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
                self._literal_backslashes = exists(self._root / name)
            name = name if self._literal_backslashes else name.replace("\\", "/")
        if has_raw_bytes(name) and not self.exists(name):
            western = name.encode(errors="surrogateescape").decode("cp1252", "replace")  # as Excel saves it
            if not self.exists(western):
                raise LineError(f"the path {name!r:.200} is not UTF-8. Give the file's encoding=, such as 'gbk'.")
            name = western
        if not has_media_suffix(name) and not self.exists(name):
            raise LineError(
                f"{name!r:.200} is not the name of {_A[self._kind]}, and there is none such in {self._root}."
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
    text = re.sub(r"\s#\s.*", "", text)
    words = text.split()
    if not words or is_number(words[0]):
        return words
    quoted = _QUOTED.fullmatch(text.strip())
    return [quoted[2] if quoted and not quoted[3] else text.strip()]
