"""Tells a list's header from its titles, and chooses the columns of the path and of the label."""

import re
from typing import Any

from stoker.core.errors import ConfigError, warn
from stoker.sources.list_labels import is_number
from stoker.sources.names import has_media_suffix
from stoker.sources.text import LineError, at_line
from stoker.storage.location import Location

_LABEL = re.compile(r"(label|class|target|category)(s|id|idx|index|name)?|y")
_IMAGE = re.compile(r"(image|img|file|picture|photo|video|clip|frame|frames|folder|framedir)?(file)?(path|name|id)?")
_COUNTER = re.compile(r"|id|idx|index|no|row|unnamed0")
_NO_LABEL = re.compile(r"(image|img)?(width|height|size|id)|k?fold|split|weight|(num|total|n)?frames|duration|fps")
_FILE_NAME = re.compile(r"\S*(/\S+|\.[A-Za-z]\w{0,4})")


def find_header(
    path: Location, above: list[tuple[int, list[str]]], row: list[str], column: int, table: bool
) -> list[str]:
    """The header among the lines above the first row, or nothing. A line that may be a sample is an error."""
    above = [(number, cells) for number, cells in above if cells]
    for number, cells in above:
        if len(cells) == len(row) and (
            _FILE_NAME.fullmatch(cells[column])
            or any(_is_number(ours) and _is_number(theirs) for ours, theirs in zip(cells, row, strict=True))
        ):
            raise at_line(path, number, f"{cells!r:.200} is no header, and {cells[column]!r:.100} names no file.")
    if not above:
        return []
    number, header = above[-1]
    if table and 1 < len(header) < len(row):
        raise at_line(path, number, f"the header has {len(header)} names, and the first row has {len(row)} columns.")
    if len(header) != len(row) and not (table and len(header) > len(row)):
        return []
    if not _IMAGE.fullmatch(_plain(header[column])) and not any(_LABEL.fullmatch(_plain(name)) for name in header):
        warn(f"{path}, line {number}: {header!r:.200} names no file, and is taken as a header.")
    return header


def image_column(header: list[str], row: list[str], first: int, image: str | None) -> int:
    """`first` is the first column that names an image."""
    if image is not None:
        return columns_named("image", image, header)[0]
    columns = [i for i, cell in enumerate(row) if i == first or has_media_suffix(cell)]
    if len(columns) == 1 or not header:
        return first
    named = [i for i in columns if _IMAGE.fullmatch(_plain(header[i]))]
    if len(named) != 1:
        raise LineError(f"the columns {[header[i] for i in columns]} all name images. Choose one with image=.")
    return named[0]


def label_columns(header: list[str], row: list[str], column: int, label: str | list[str] | None) -> list[int] | None:
    """None stands for all that follow the path, which is in `column`."""
    if label is not None:
        return columns_named("label", label, header)
    if not header:
        if column > 0 and len(row) != 2:
            raise LineError(f"the path is in column {column + 1}, so it is unclear which are labels. Add a header.")
        return [0] if column > 0 else None

    named = [i for i in headed_as_label(header) if i != column]
    if len(named) == 1:
        return named
    others = [i for i, name in enumerate(header) if i > column or (i < column and not _COUNTER.fullmatch(_plain(name)))]
    alike = all(
        column < i < len(row) and _is_number(row[i]) and not _NO_LABEL.fullmatch(_plain(header[i])) for i in others
    )
    if len(others) > 1 and (not alike or len(named) > 1):
        raise LineError(
            f"it is unclear which of the columns {[header[i] for i in others]} make the label. Give label=, with one "
            "name or several."
        )
    return others


def headed_as_label(header: list[str]) -> list[int]:
    names = list(map(_plain, header))
    return [i for i, name in enumerate(names) if _LABEL.fullmatch(name) and (name != "y" or "x" not in names)]


def columns_named(option: str, value: Any, header: list[str]) -> list[int]:
    wanted = list(value) if isinstance(value, list | tuple) else [value]
    if not all(isinstance(name, str) for name in wanted):
        raise ConfigError(f"{option} takes names from the header, not {value!r}.")
    if missing := [name for name in wanted if name not in header]:
        known = f"there are {header!r:.500}" if header else "there is no header with a name for each column"
        raise LineError(f"{option}={missing[0]!r} names no column; {known}.")
    return [header.index(name) for name in wanted]


def _plain(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading.lower())


def _is_number(cell: str) -> bool:
    return is_number(cell.replace(",", "."))
