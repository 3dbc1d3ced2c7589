"""The split files of UCF101 and of Kinetics."""

import csv
import itertools
import os
import re
from collections.abc import Iterable
from typing import Any

import numpy as np

from stoker.core.arguments import one_of
from stoker.core.errors import FormatError, printable, warn
from stoker.sources.container import exists
from stoker.sources.files import Files, checked_classes, grouped_names
from stoker.sources.list_labels import Labels
from stoker.sources.listing import list_remote_tree
from stoker.sources.lists import is_text
from stoker.sources.names import has_video_suffix
from stoker.sources.text import as_file_name, at_line, guess_encoding, numbered_lines
from stoker.sources.video.videos import Videos
from stoker.storage.location import Location

_UCF_LINE = re.compile(r"\s*([^/\\]+)[/\\]([^/\\]+\.\w+)(?:\s+(\d+))?\s*")
_UCF_NAME = re.compile(r"(train|test)list\d\d\.txt")
_KINETICS_COLUMNS = ("youtube_id", "time_start", "time_end")
_LABEL_COLUMNS = ("labels", "class", "category", "action")


def is_ucf101(path: Location) -> bool:
    if path.status.is_folder or not is_text(path):
        return False
    matches = [match for _, line in itertools.islice(_lines(path), 3) if (match := _UCF_LINE.fullmatch(line))]
    is_alike = bool(matches) and has_video_suffix(matches[0][2])
    return is_alike and bool(_UCF_NAME.fullmatch(path.name) or exists(path.parent / "classInd.txt"))


def open_ucf101(
    path: Location, *, root: Location | None = None, classes: Iterable[str] | None = None, **options: Any
) -> Videos:
    """Labels count from 0, in the order of classInd.txt. They come from the folders, since test lists have none."""
    rows: list[Any] = []
    for number, line in _lines(path):
        if match := _UCF_LINE.fullmatch(line):
            rows.append((number, *match.groups()))
        elif not line.lstrip().startswith("#"):
            raise at_line(path, number, f"{line!r:.200} is not Class/video.avi, with or without a number after it.")
    if not rows:
        raise FormatError(f"{path} lists no videos.")
    names = [as_file_name(f"{folder}/{name}") for _, folder, name, _ in rows]
    root = root or _root_of(path, names[0])
    index = _class_index(path.parent / "classInd.txt")
    order = checked_classes(classes) or list(index) or _implied_classes(path, rows, root)
    label_of = {name: label for label, name in enumerate(order)}
    bases = {int(stated) - index[folder] for _, folder, _, stated in rows[:1] if stated and folder in index}
    lead = -1 if bases == {-1} else 0  # some lists count from 0
    for number, folder, _, stated in rows:
        if folder not in label_of:
            raise at_line(path, number, f"{folder!r:.100} is not among the {len(order)} classes.")
        if stated and folder in index and int(stated) != index[folder] + lead:
            raise at_line(path, number, f"the label is {stated}, and classInd.txt gives {folder} {index[folder]}.")
    labels = np.array([label_of[row[1]] for row in rows], np.int64)
    return Videos("ucf101", Files("list", root, grouped_names(names), labels, order, "rgb", False), **options)


def is_kinetics(path: Location) -> bool:
    if path.status.is_folder or not is_text(path):
        return False
    return any(_is_kinetics_header(line) for _, line in itertools.islice(_lines(path), 5))


def open_kinetics(
    path: Location,
    *,
    root: Location | None = None,
    classes: Iterable[str] | None = None,
    missing: str = "skip",
    **options: Any,
) -> Videos:
    """The videos are trimmed already, and lie anywhere under `root` as ID_START_END or ID, with any video suffix.

    Many have left YouTube, so those that are `missing` are left out with a warning, unless that is "error".
    """
    one_of("missing", missing, ("skip", "error"))
    root, rows = root or path.parent, _kinetics_rows(path)
    on_disk = {
        os.path.splitext(name)[0]: os.path.join(relative, name)
        for relative, folder in sorted(list_remote_tree(root, has_video_suffix).items(), reverse=True)
        for name in os.fsdecode(folder.images).split("\0")[:-1]
    }
    given, lines, absent = Labels(path, checked_classes(classes), False, False), dict[str, int](), []
    kept, names = [], []
    for place, (number, stems, label) in enumerate(rows):
        given.add(number, [] if label is None else [" ".join(label.split())])
        if name := on_disk.get(stems[0]) or on_disk.get(stems[1]):
            if (first := rows[lines.setdefault(name, place)])[1] != stems:
                raise at_line(path, number, f"{name} cannot be this span and also that of line {first[0]}.")
            names.append(name)
            kept.append(place)
        else:
            absent.append(at_line(path, number, f"no video in {root} is named {stems[0]} or {stems[1]}."))
    if not names:
        raise FormatError(
            f"{absent[0]} Give their folder as root=." if absent else printable(f"{path} lists no videos.")
        )
    if absent and missing == "error":
        raise absent[0]
    if absent:
        warn(f"{len(absent):,} of {len(rows):,} videos are missing, and are left out. The first: {absent[0]}")
    labels, order = given.finish()
    files = Files("list", root, grouped_names(names), None if labels is None else labels[kept], order, "rgb", False)
    return Videos("kinetics", files, **options)


def _lines(path: Location) -> Iterable[tuple[int, str]]:
    return numbered_lines(path, guess_encoding(path) or "utf-8")


def _root_of(path: Location, name: str) -> Location:
    folder = path.parent if path.is_remote else Location(os.path.abspath(path.parent.path))
    for base in (folder, folder.parent):
        for root in (base, *(base / child for child in ("UCF-101", "UCF101", "ucf101", "videos"))):
            if exists(root / name):
                return root
    raise FormatError(f"{path}: {name} is neither beside the list nor in UCF-101 near it. Give root=.")


def _class_index(path: Location) -> dict[str, int]:
    """Each class's number, in the order of those."""
    index: dict[str, int] = {}
    for number, line in _lines(path) if exists(path) else ():
        match = re.fullmatch(r"\s*(\d{1,9})\s+(\S.*?)\s*", line)
        if not match and line.lstrip().startswith("#"):
            continue
        if not match or match[2] in index or int(match[1]) in index.values():
            raise at_line(path, number, f"{line!r:.200} is not a new number and a new class's name.")
        index[match[2]] = int(match[1])
    return dict(sorted(index.items(), key=lambda item: item[1]))


def _implied_classes(path: Location, rows: list[Any], root: Location) -> list[str]:
    """As classInd.txt would have them: its order ignores case, and so puts Haircut before HammerThrow."""
    stated: dict[str, int] = {}
    for number, folder, _, label in rows:
        if label and stated.setdefault(folder, int(label)) != int(label):
            raise at_line(path, number, f"the label is {label}, and an earlier line gives {folder} {stated[folder]}.")
    names = {folder for _, folder, _, _ in rows}
    if stated.keys() == names:
        if sorted(stated.values()) not in (list(range(len(names))), list(range(1, len(names) + 1))):
            raise FormatError(
                f"{path} skips or repeats class numbers. Put classInd.txt beside it, or give classes=[...]."
            )
        return sorted(names, key=lambda name: (stated[name], name))
    warn(f"There is no classInd.txt beside the list, so the classes of {root} are numbered in alphabetical order.")
    return sorted(names, key=lambda name: (name.casefold(), name))


def _is_kinetics_header(line: str) -> bool:
    return set(_KINETICS_COLUMNS) <= set(re.findall(r"\w+", line[:1000].lower()))


def _kinetics_rows(path: Location) -> list[tuple[int, tuple[str, str], str | None]]:
    """Each row's line, the names that its video may have, and its label."""
    lines = itertools.dropwhile(lambda line: not _is_kinetics_header(line[1]), _lines(path))
    if (first := next(lines, None)) is None:
        raise FormatError(f"{path} has no header with {', '.join(_KINETICS_COLUMNS)}.")
    delimiter, rows = max(",;\t|", key=first[1].count), []

    def cells(line: str) -> list[str]:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]

    header = [name.lower() for name in cells(first[1])]
    header = header if "label" in header else ["label" if name in _LABEL_COLUMNS else name for name in header]
    for number, line in lines:
        values = cells(line[:100_000])
        if not any(values) or line.lstrip().startswith("# "):
            continue
        row = dict(zip(header, values, strict=False))
        times = [re.fullmatch(r"(\d{1,9})([.,]0+)?", row.get(name, "")) for name in _KINETICS_COLUMNS[1:]]
        if any(values[len(header) :]) or not (row.get("youtube_id") and times[0] and times[1]):
            raise at_line(path, number, f"{line!r:.200} does not fit the header: it needs an id and whole seconds.")
        if "label" in header and not row.get("label"):
            raise at_line(path, number, "the label is empty.")
        name = row["youtube_id"]
        rows.append((number, (f"{name}_{int(times[0][1]):06}_{int(times[1][1]):06}", name), row.get("label")))
    return rows
