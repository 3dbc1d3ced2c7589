"""Turns the text of a list's labels into one array: integers, floats, or the numbers of class names."""

import re
import unicodedata
from array import array
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stoker.core.errors import warn
from stoker.sources.names import has_media_suffix
from stoker.sources.text import LineError, at_line, has_raw_bytes
from stoker.storage.location import Location

_INTEGER = re.compile(r"[+-]?[0-9]{1,30}")
_NUMBER = re.compile(r"[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]+)?")
_NEARLY_NUMBERS = re.compile(r"[\[(]?[-+\u2212]?[0-9.][-+0-9.,;|'\s]*[\])%]?")
_THOUSANDS_OR_DECIMALS = re.compile(r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}")
_MISSING = ("NaN", "nan", "NA", "N/A", "#N/A", "NULL", "null")
_LARGEST_FLOAT = float(np.finfo(np.float32).max)


def is_number(text: str) -> bool:
    return _NUMBER.fullmatch(text) is not None


class Labels:
    """The first row decides between names and numbers, and how many numbers a row has."""

    def __init__(self, path: Location, classes: list[str] | None, decimal_comma: bool, all_floats: bool) -> None:
        """With `all_floats`, the file writes whole numbers with a point too."""
        self._all_floats = all_floats
        self._path, self._classes, self._decimal_comma = path, classes, decimal_comma
        self._names = {_composed(name): label for label, name in enumerate(classes or ())}
        self._numeric_names = any(map(is_number, self._names))
        self._values: array[Any] = array("q")
        self._first: tuple[int, list[str]] | None = None
        self._named = False
        self._marks = DecimalMarks()

    def add(self, line: int, cells: list[str]) -> None:
        if self._first is None:
            self._first = line, cells
            self._named = len(cells) == 1 and not self._is_numeric(cells[0])
        try:
            if len(cells) != len(self._first[1]):
                raise LineError(
                    f"it has {len(cells)} labels, {cells!r:.100}, and line {self._first[0]} has {len(self._first[1])}."
                )
            for cell in cells:
                if self._classes is not None:
                    self._values.append(self._known_class(_composed(cell)))
                elif self._named:
                    self._add_name(_composed(cell))
                else:
                    self._add_number(line, cell)
        except LineError as error:
            raise at_line(self._path, line, error) from None

    def finish(self) -> tuple[NDArray[Any] | None, list[str] | None]:
        """The labels, and the classes' names if there are any."""
        width = len(self._first[1]) if self._first else 0
        if width == 0:
            return None, self._classes
        for line, cell in self._marks.unclear():
            raise at_line(
                self._path, line, f"the mark in {cell} may stand for decimals or for thousands. Write it otherwise."
            )
        labels: NDArray[Any] = np.array(self._values)
        # Whole numbers written with a point are floats, unless a float32 would change them.
        if labels.dtype.kind == "f":
            whole = (labels == labels.round()).all() and (self._all_floats or np.abs(labels).max() > 2**24)
            whole = whole and np.abs(labels).max() < 2**53
            labels = labels.astype(np.int64 if whole else np.float32)
        labels = labels.reshape(-1, width) if width > 1 else labels
        if self._classes is not None or not self._named:
            return labels, self._classes
        classes = sorted(self._names)
        alike: dict[str, str] = {}
        for name in classes:
            if (
                other := alike.setdefault(re.sub(r"[\s._]", "", unicodedata.normalize("NFKC", name).casefold()), name)
            ) != name:
                warn(f"{self._path}: {other!r} and {name!r} are taken as two classes.")
                break
        return np.argsort([self._names[name] for name in classes]).astype(np.int64)[labels], classes

    def _is_numeric(self, cell: str) -> bool:
        return is_number(cell) or _NEARLY_NUMBERS.fullmatch(cell) is not None

    def _known_class(self, cell: str) -> int:
        if cell in self._names:
            return self._names[cell]
        cell = re.sub(r"\.0+$", "", cell) if self._all_floats else cell
        # Where names are numbers themselves, a number cannot also be a place in the list.
        if not self._numeric_names and _INTEGER.fullmatch(cell) and 0 <= int(cell) < len(self._names):
            return int(cell)
        raise LineError(f"the label {cell!r:.100} is not among the {len(self._names):,} given classes.")

    def _add_name(self, cell: str) -> None:
        if cell not in self._names:
            assert self._first is not None
            if not cell:
                raise LineError("the label is empty.")
            if is_number(cell):
                raise LineError(
                    f"the label {cell} is a number, and line {self._first[0]} has the name {self._first[1][0]!r:.100}. "
                    "Give classes=[...] to use both."
                )
            if cell in _MISSING:
                raise LineError(f"the label {cell} may stand for a missing value. Give classes=[...] if it is a class.")
            if has_media_suffix(cell):
                raise LineError(
                    f"the label {cell!r:.100} is a second image's name. Give classes=[...] if it is a class."
                )
            if has_raw_bytes(cell):
                raise LineError(f"the label {cell!r:.100} is not UTF-8. Give the file's encoding=, such as 'cp1252'.")
            self._names[cell] = len(self._names)
        self._values.append(self._names[cell])

    def _add_number(self, line: int, cell: str) -> None:
        if _INTEGER.fullmatch(cell):
            if not -(2**63) <= (whole := int(cell)) < 2**63:
                raise LineError(f"the label {cell} does not fit in 64 bits.")
            self._values.append(whole)
            return
        if self._decimal_comma and is_number(cell.replace(",", ".")):
            self._marks.note(line, cell)
            cell = cell.replace(",", ".")
        if not cell:
            raise LineError("a label is empty.")
        if not is_number(cell):
            if self._is_numeric(cell):
                raise LineError(
                    f"the label {cell!r:.100} could be one number, several, or a name. Write decimals with a point and "
                    "each number in a column of its own, or give classes=[...] to use names."
                )
            kind = "an integer" if self._values.typecode == "q" else "a number"
            raise LineError(f'the label "{cell:.100}" is not {kind}. Give classes=[...] to use names.')
        if abs(float(cell)) > _LARGEST_FLOAT:
            raise LineError(f"the label {cell:.100} does not fit in a float32.")
        if self._values.typecode == "q":
            self._values = array("d", self._values)
        self._values.append(float(cell))


class DecimalMarks:
    """1,234 may be one or a thousand, until another cell of the file shows that its mark is a decimal one."""

    def __init__(self) -> None:
        self._first_unclear: dict[str, tuple[int, str] | None] = {}  # by mark; None once it is clear

    def note(self, line: int, cell: str) -> None:
        mark = "," if "," in cell else "."
        if _THOUSANDS_OR_DECIMALS.fullmatch(cell):
            self._first_unclear.setdefault(mark, (line, cell))
        else:
            self._first_unclear[mark] = None

    def unclear(self) -> list[tuple[int, str]]:
        """A line and a cell for each mark that could still be either."""
        return list(filter(None, self._first_unclear.values()))

    def are_mixed(self) -> bool:
        return len(self._first_unclear) > 1


def _composed(name: str) -> str:
    """macOS writes an accented letter as two characters."""
    return name if name.isascii() else unicodedata.normalize("NFC", name)
