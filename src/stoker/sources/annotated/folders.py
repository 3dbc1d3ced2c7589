"""What the formats with a file for each image share; and plain images with label images."""

import itertools
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from stoker.core.errors import FormatError
from stoker.sources.annotated.source import Annotated
from stoker.sources.annotated.table import Table
from stoker.sources.listing import list_remote_tree, list_tree
from stoker.sources.names import is_hidden
from stoker.storage.location import Location


def open_label_images(
    place: Location, *, segmentation: Location, suffixes: Sequence[str] | None = None, **options: Any
) -> Annotated:
    """`suffixes` are what ends an image's name and its label image's, if they differ in more than the extension."""
    endings = suffixes or (None, None)
    labels, table = by_stem(segmentation, endings[1]), Table(place)
    for stem, name in by_stem(place, endings[0]).items():
        if stem not in labels:
            raise FormatError(f"{place / name} has no label image in {segmentation}. See suffixes=.")
        table.add_image(stem, name, 0, 0, {"segmentation": (segmentation / labels[stem]).path})
    return Annotated("segmentation", place, place, table.finish(), **options)


def by_stem(folder: Location, ending: str | None = None) -> dict[str, str]:
    """The images below a folder, in order, by their relative paths without `ending`, or without the extension."""
    tree = list_remote_tree(folder) if folder.is_remote else list_tree(Path(folder.path))
    found: dict[str, str] = {}
    for inside in sorted(tree):
        for name in (os.path.join(inside, name) for name in os.fsdecode(tree[inside].images).split("\0")[:-1]):
            if ending is None or name.endswith(ending):
                stem = os.path.splitext(name)[0] if ending is None else name.removesuffix(ending)
                if found.setdefault(stem, name) != name:
                    raise FormatError(f"{folder} has both {found[stem]} and {name}, for one annotation.")
    return found


def files_below(folder: Location, suffix: str, depth: int = 8) -> list[str]:
    names = []
    for name, is_folder in sorted(folder.children().items()):
        if is_folder and depth and not is_hidden(name):
            names += [f"{name}/{inner}" for inner in files_below(folder / name, suffix, depth - 1)]
        elif name.lower().endswith(suffix) and not is_hidden(name):
            names.append(name)
    return names


def first_children(place: Location) -> dict[str, bool]:
    """Enough of a folder to recognise it by."""
    return dict(itertools.islice(place.each_child(), 200)) if place.status.is_folder else {}
