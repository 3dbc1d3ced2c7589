"""A list or CSV file: on each line a path, then numbers or a class name."""

import os
from collections.abc import Iterable

from stoker.core.errors import FormatError, printable, warn
from stoker.sources.files import Files, Group, checked_classes, pack
from stoker.sources.list_labels import Labels
from stoker.sources.list_rows import Rows
from stoker.sources.text import guess_encoding, numbered_lines
from stoker.storage.location import Location

_GROUP_SIZE = 4096


def is_text(path: Location) -> bool:
    return guess_encoding(path) is not None


def open_list(
    path: Location,
    *,
    root: Location | None = None,
    classes: Iterable[str] | None = None,
    label: str | list[str] | None = None,
    image: str | None = None,
    encoding: str | None = None,
    color: str = "rgb",
    orient: bool = False,
) -> Files:
    """`label` and `image` name the header's columns that hold those, where that is not plain."""
    folder = root or path.parent
    if not folder.is_remote and not os.path.isdir(folder.path):
        raise FormatError(printable(f"{path}: its root, {folder}, is not a folder."))
    rows = Rows(path, numbered_lines(path, encoding or guess_encoding(path) or "utf-8"), folder, label, image)
    labels = Labels(path, checked_classes(classes), rows.decimal_comma, rows.is_lst)
    groups: list[Group] = []
    names: list[str] = []
    for number, name, cells in rows:
        if not groups and not names and not rows.exists(name):
            hint = "" if os.path.isabs(name) else " Give root= if relative paths start somewhere else."
            warn(f"{path}, line {number}: {folder / name} does not exist.{hint}")
        labels.add(number, cells)
        names.append(name)
        if len(names) == _GROUP_SIZE:
            groups.append(_group(names))
            names = []
    return Files("list", folder, [*groups, _group(names)], *labels.finish(), color, orient)


def _group(names: list[str]) -> Group:
    shared = os.path.commonprefix(names)  # noqa: RUF071
    prefix = shared[: shared.rfind("/") + 1]
    return Group(prefix, pack(name[len(prefix) :] for name in names))
