"""COCO's JSON, and LVIS's variant of it, read an entry at a time."""

import contextlib
import io
import json
import re
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

from stoker.core.errors import ConfigError, FormatError
from stoker.plan.boxes import around, corners_of
from stoker.plan.fields import CLASS_LISTS
from stoker.sources.annotated.source import Annotated
from stoker.sources.annotated.table import CROWD, Table, text_in
from stoker.sources.container import exists
from stoker.sources.text import guess_encoding
from stoker.storage.indexes import Index, indexed
from stoker.storage.location import Location

_LVIS_LISTS = dict(zip(("neg_category_ids", "not_exhaustive_category_ids"), CLASS_LISTS, strict=True))
_CHUNK, _LONGEST_ENTRY = 1 << 20, 256 << 20
_BLANKS = re.compile(r"[\s\ufeff]*")


def is_coco(place: Location) -> bool:
    encoding = guess_encoding(place)
    return bool(encoding and re.match(r'[\s\ufeff]*(\[\s*)?\{\s*"', place.head.decode(encoding, "ignore")))


def open_coco(place: Location, *, images: Location | None = None, **options: Any) -> Annotated:
    """`images` is the folder that the file names start from. By default the usual places are tried."""
    index = indexed("coco 2", [place], partial(_read, place))
    return Annotated("coco", place, _root_of(place, images, index), index, **options)


def entries(file: Location) -> Iterator[tuple[str, int, Any]]:
    """Each image, annotation and category, with its list's name and its number there."""
    encoding = guess_encoding(file) or "utf-8"
    errors = "surrogateescape" if encoding == "utf-8" else "strict"
    with io.TextIOWrapper(file.open(), encoding=encoding, errors=errors, newline="") as stream:
        reader = _Reader(file, stream)
        if reader.takes("["):
            raise FormatError(f"{file} is a list, as results are. COCO annotations are an object with images.")
        reader.expect("{")
        for _ in reader.items("}"):
            name = reader.value()
            reader.expect(":")
            if reader.takes("["):
                items = ((name, number, reader.value()) for number, _ in enumerate(reader.items("]"), 1))
                yield from (item for item in items if name in ("images", "annotations", "categories"))
            else:
                reader.value()
        reader.expect("")


@contextlib.contextmanager
def naming_entry(file: Location, kind: str, number: int, entry: Any) -> Iterator[None]:
    """Makes a `FormatError` of whatever goes wrong in taking an entry apart."""
    try:
        yield
    except ConfigError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        known = [f"{name} {entry[name]}" for name in ("id", "image_id") if isinstance(entry, Mapping) and name in entry]
        cause = f"it has no {str(error).replace('coco_url', 'file_name')}" if isinstance(error, KeyError) else error
        raise FormatError(f"{file}, entry {number} of {kind} ({', '.join(known)}): {cause}.") from None


def _read(file: Location) -> Index:
    table = Table(file)
    for kind, number, entry in entries(file):
        with naming_entry(file, kind, number, entry):
            if kind == "annotations":
                _add_annotation(table, entry, number)
            elif kind == "images":
                name = entry.get("file_name") or "/".join(entry["coco_url"].split("/")[-2:])
                more = {ours: entry[theirs] for theirs, ours in _LVIS_LISTS.items() if theirs in entry}
                name = name.replace("\\", "/")
                name = name.rpartition("/")[2] if re.match(r"[A-Za-z]:/", name) else name  # of another machine's disk
                table.add_image(entry["id"], name, entry.get("height"), entry.get("width"), more)
            else:
                table.add_category(entry["id"], entry.get("name", entry["id"]), _keypoint_names(entry))
    return table.finish(by_id=True)


def _add_annotation(table: Table, entry: Any, number: int) -> None:
    if "segments_info" in entry:
        raise ValueError("it is panoptic. Open the instances, and give the label images as segmentation=")
    box = [float(value) for value in entry.get("bbox") or ()]
    if len(box) not in (0, 4, 5):
        raise ValueError(f"its bbox has {len(box)} numbers")
    # COCO's keypoints count pixels, and a pixel's centre lies half a unit further on.
    try:
        points = [float(value) + 0.5 * (i % 3 < 2) for i, value in enumerate(entry.get("keypoints") or ())]
    except (TypeError, ValueError):
        raise ValueError("its keypoints are not a flat list of numbers") from None
    attributes = entry.get("attributes")
    if len(box) == 4 and isinstance(attributes, dict) and (turn := attributes.get("rotation")):
        # CVAT gives the box before its clockwise turn.
        [corners] = around(corners_of(np.array([[box[0] + box[2] / 2, box[1] + box[3] / 2, *box[2:], -float(turn)]])))
        box = [*corners[:2], *(corners[2:] - corners[:2])]
    crowd = str(entry.get("iscrowd") or 0).strip().lower() not in ("0", "0.0", "false")
    table.add_object(
        entry["image_id"],
        entry.get("id", f"#{number}"),
        entry["category_id"],
        [box[0], box[1], box[0] + box[2], box[1] + box[3]] if len(box) == 4 else box,
        flags=CROWD * crowd,
        mask=entry.get("segmentation"),
        keypoints=points,
    )


def _root_of(file: Location, given: Location | None, index: Index) -> Location:
    """LVIS's names start with their split's folder, so the folder above a given one is tried too."""
    names = [text_in(index, "file", row) for row in index["order"][:: -(-len(index["order"]) // 8)]]
    split = file.name.partition(".")[0].rpartition("_")[2]
    usual = [
        above / name if name else above
        for above in (file.parent, file.parent.parent)
        for name in ("", "images", split, f"images/{split}")
    ]
    for root in [given, given.parent] if given else usual:
        if any(exists(root / name) and (root is given or not given or "/" in name) for name in names):
            return root
    if given is None:
        raise FormatError(f"{file}: {names[0]} is in none of the usual places. Give images=, its folder.")
    return given


class _Reader:
    """Python's own parser, on a window that slides along the file."""

    def __init__(self, file: Location, stream: io.TextIOWrapper) -> None:
        self._file, self._stream, self._decode = file, stream, json.JSONDecoder(strict=False).raw_decode
        self._text, self._at, self._lines, self._column = "", 0, 0, 0

    def takes(self, mark: str) -> bool:
        """The empty mark is the end of the file."""
        while (match := _BLANKS.match(self._text, self._at)) and match.end() == len(self._text) and self._slide():
            pass
        self._at = match.end() if match else self._at
        found = self._text[self._at : self._at + 1] == mark
        self._at += len(mark) * found
        return found

    def expect(self, mark: str) -> None:
        if not self.takes(mark):
            raise self._fault(self._at, f"Expecting {mark!r}" if mark else "Extra data")

    def items(self, closer: str) -> Iterator[None]:
        while not self.takes(closer):
            yield
            if not self.takes(","):
                self.expect(closer)
                return

    def value(self) -> Any:
        self.takes("")
        while True:
            try:
                value, end = self._decode(self._text, self._at)
            except json.JSONDecodeError as error:
                cut = error.pos > len(self._text) - 16 or error.msg.startswith("Unterminated")
                if not (cut and self._slide()):
                    raise self._fault(error.pos, error.msg) from None
            except (RecursionError, ValueError):
                raise self._fault(self._at, "The nesting or a number is beyond reason") from None
            else:
                if end < len(self._text) - 16 or not self._slide():  # a number may go on
                    self._at = end
                    return value

    def _slide(self) -> bool:
        if len(self._text) - self._at > _LONGEST_ENTRY:
            raise self._fault(self._at, "An entry is above the limit of 256 MiB")
        try:
            more = self._stream.read(max(_CHUNK, len(self._text) - self._at))
        except UnicodeError as error:
            raise self._fault(len(self._text), str(error)) from None
        if more:
            self._lines, self._column = self._position(self._at)
            self._text, self._at = self._text[self._at :] + more, 0
        return bool(more)

    def _position(self, at: int) -> tuple[int, int]:
        last = self._text.rfind("\n", 0, at)
        return self._lines + self._text.count("\n", 0, at), at - last - 1 if last >= 0 else self._column + at

    def _fault(self, at: int, what: str) -> FormatError:
        line, column = self._position(at)
        what = "the file is cut short" if at >= len(self._text.rstrip()) or what.startswith("Unterminated") else what
        return FormatError(f"{self._file}, line {line + 1}, column {column + 1}: it is not JSON: {what}.")


def _keypoint_names(category: dict[str, Any]) -> list[Any] | None:
    if not isinstance(names := category.get("keypoints"), list | None):
        raise ValueError("its keypoints are not a list of names")
    return names
