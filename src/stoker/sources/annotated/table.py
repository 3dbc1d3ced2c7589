"""Packs annotations into a few arrays as they are read, so that a million objects cost no Python objects."""

import json
import math
import re
from array import array
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stoker._native import MAX_PIXELS
from stoker.core.errors import FormatError
from stoker.plan import masks
from stoker.plan.boxes import around, corners_of
from stoker.storage.indexes import Index

CROWD, DIFFICULT = 1, 2

_MOST_KEYPOINTS = 4096
_SIDE = re.compile(r"(?<![a-z])(left|right)|(?<![a-z])(l|r)(?=[_ .-]|$)|(?<=[a-z])(left|right)")
_OTHER_SIDE = {"left": "right", "right": "left", "l": "r", "r": "l"}


class Texts:
    """A column of strings."""

    def __init__(self) -> None:
        self._bytes, self._starts = bytearray(), array("q", [0])

    def append(self, text: object) -> None:
        self._bytes += str(text).encode(errors="surrogatepass")
        self._starts.append(len(self._bytes))

    def arrays(self, name: str) -> Index:
        return {name: np.frombuffer(self._bytes, np.uint8), f"{name}_starts": np.frombuffer(self._starts, np.int64)}


def text_in(index: Index, name: str, number: Any) -> str:
    start, stop = index[f"{name}_starts"][number : number + 2]
    return index[name][start:stop].tobytes().decode(errors="surrogatepass")


def key_of_id(value: Any) -> str:
    """Tools write one id as 7, "7" and 7.0."""
    if isinstance(value, bool) or not isinstance(value, str | int | float | np.integer):
        raise ValueError(f"the id {value!r:.60} is neither a number nor a string")
    return str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()


class Table:
    """Images, objects and categories may come in any order. The `add` methods raise `ValueError`."""

    def __init__(self, place: object) -> None:
        self._place = place
        self._images: dict[str, int] = {}  # a number for every id that is mentioned
        self._listed: dict[int, int] = {}  # from that number to the image's row
        self._categories: dict[str, int] = {}
        self._described: dict[int, tuple[Any, str, Any]] = {}
        self._texts = {name: Texts() for name in ("file", "image_id", "more", "object_id", "runs")}
        names = ("heights", "widths", "owners", "categories", "flags", "point_counts")
        self._columns: dict[str, array[Any]] = {name: array("i") for name in names}
        self._columns |= {name: array("d") for name in ("boxes", "rotated", "coordinates", "points")}
        self._columns |= {name: array("q", [0]) for name in ("part_starts", "coordinate_starts")}
        self._ids_are_text = False
        self.problems: list[tuple[str, str, str]] = []  # the image's id, the annotation's, and what is wrong

    def add_image(
        self, image_id: Any, file: str, height: Any, width: Any, more: Mapping[str, Any] | None = None
    ) -> None:
        """A side of 0 or None is unknown."""
        number = self._images.setdefault(key := key_of_id(image_id), len(self._images))
        if number in self._listed:
            raise ValueError(f"the image id {key} is used twice")
        sides = [_finite("the image's size", side or 0) for side in (height, width)]
        if not all(0 <= side < 2**31 and side.is_integer() for side in sides) or not file or "\0" in file:
            raise ValueError(f"the image {key} has the size {width}x{height} and the file {file!r:.200}")
        self._listed[number] = len(self._listed)
        self._ids_are_text |= isinstance(image_id, str) or not re.fullmatch(r"-?\d{1,18}", key)
        self._columns["heights"].append(int(sides[0]))
        self._columns["widths"].append(int(sides[1]))
        for name, text in (("file", file), ("image_id", key), ("more", json.dumps(more) if more else "")):
            self._texts[name].append(text)

    def add_category(self, category_id: Any, name: Any, keypoint_names: Any = None) -> None:
        number = self._categories.setdefault(key := key_of_id(category_id), len(self._categories))
        if self._described.setdefault(number, described := (category_id, str(name), keypoint_names)) != described:
            raise ValueError(f"the category id {key} is used twice")

    def add_object(
        self,
        image_id: Any,
        object_id: Any,
        category_id: Any,
        box: Sequence[float] | None,
        *,
        flags: int = 0,
        mask: Any = None,
        keypoints: Sequence[float] = (),
    ) -> None:
        """`box` is XYXY, or a rotated box's five numbers; without one, the mask gives it. Keypoints are flat."""
        columns, key = self._columns, key_of_id(image_id)
        if isinstance(mask, np.ndarray) and mask.ndim == 2 and mask.dtype in (bool, np.uint8):
            mask = {"size": mask.shape, "counts": masks.run_lengths(mask)}
        parts = [] if isinstance(mask, Mapping) else self._sound_parts(key, object_id, mask)
        if not any(box or ()) and (parts or isinstance(mask, Mapping)):  # some tools leave zeros there
            box = None if parts else _box_of_runs(json.loads(_runs_as_text(mask)))
        if not box and not parts:
            raise ValueError("it has no box, and no mask to take one from")
        if len(keypoints) > 3 * _MOST_KEYPOINTS:
            raise ValueError(f"it has more than the limit of {_MOST_KEYPOINTS:,} keypoints")
        if len(keypoints) % 3:
            raise ValueError(f"its keypoints are {len(keypoints):,} numbers, not x, y and a visibility for each")
        numbers = [_finite("its box", value) for value in box or around(np.concatenate(parts).reshape(1, -1, 2))[0]]
        if len(numbers) == 5:
            columns["rotated"].extend(numbers)
            numbers = around(corners_of(np.array([numbers])))[0].tolist()
        columns["boxes"].extend(numbers)
        columns["points"].extend([_finite("a keypoint", value) for value in keypoints])
        columns["point_counts"].append(len(keypoints) // 3)
        for part in parts:
            columns["coordinates"].extend(part)
            columns["coordinate_starts"].append(len(columns["coordinates"]))
        columns["part_starts"].append(len(columns["coordinate_starts"]) - 1)
        columns["owners"].append(self._images.setdefault(key, len(self._images)))
        columns["categories"].append(self._categories.setdefault(key_of_id(category_id), len(self._categories)))
        columns["flags"].append(flags)
        self._texts["object_id"].append(object_id)
        self._texts["runs"].append(_runs_as_text(mask) if isinstance(mask, Mapping) else "")

    def finish(self, by_id: bool = False) -> Index:
        """Images are in the order of their ids, or as they came. An image's objects are as they came."""
        index: Index = {name: np.frombuffer(column, column.typecode) for name, column in self._columns.items()}
        for name, texts in self._texts.items():
            index |= texts.arrays(name)
        count, keys = len(index["owners"]), list(self._images)
        if not self._listed:
            raise FormatError(f"{self._place} lists no images.")
        if len(index["rotated"]) not in (0, 5 * count):
            raise FormatError(f"{self._place} has both rotated boxes and plain ones.")
        index["boxes"], index["rotated"] = index["boxes"].reshape(-1, 4), index["rotated"].reshape(-1, 5)
        index["point_starts"] = np.concatenate([[0], np.cumsum(index.pop("point_counts"), dtype=np.int64)])
        index["points"] = index["points"].astype(np.float32).reshape(-1, 3)
        index |= _compact(index["coordinates"])

        rows = np.array([self._listed.get(number, -1) for number in range(len(keys))])[index["owners"]]
        for i in np.flatnonzero(rows < 0):
            self.problems.append((keys[index["owners"][i]], text_in(index, "object_id", i), "no image has this id"))
        index["orphans"] = np.array((rows < 0).sum())
        index["objects"] = np.argsort(rows, kind="stable")
        index["object_starts"] = np.searchsorted(rows[index["objects"]], np.arange(len(self._listed) + 1))
        ids = [keys[number] for number in self._listed]
        index["order"] = np.array(
            sorted(range(len(ids)), key=lambda row: id_order(ids[row])) if by_id else range(len(ids))
        )
        del index["owners"]

        known = sorted(self._described, key=lambda number: id_order(key_of_id(self._described[number][0])))
        places = {number: place for place, number in enumerate(known)}
        unknown = [key for key, number in self._categories.items() if number not in places]
        places |= {self._categories[key]: -1 - i for i, key in enumerate(unknown)}
        index["categories"] = np.array([places[i] for i in range(len(places))], np.int32)[index["categories"]]
        facts = {
            "category_ids": [self._described[number][0] for number in known],
            "classes": [self._described[number][1] for number in known],
            "unknown": unknown,
            "keypoint_flip": _flip_of([names for *_, names in self._described.values() if names]),
            "ids_are_text": self._ids_are_text,
            "problems": self.problems,
        }
        return index | {"facts": np.frombuffer(json.dumps(facts).encode(), np.uint8)}

    def _sound_parts(self, image: str, object_id: Any, mask: Any) -> list[Sequence[float]]:
        if mask is None or not len(mask):
            return []
        parts = []
        for part in mask if hasattr(mask[0], "__len__") and not isinstance(mask[0], str) else [mask]:
            try:
                part = array("d", part)
            except TypeError:  # points in pairs, or numbers as text
                part = array("d", [_finite("a polygon", value) for value in np.ravel(part).tolist()])
            if len(part) % 2 or len(part) < 6 or not math.isfinite(sum(part)):
                self.problems.append((image, str(object_id), f"a polygon of {len(part)} numbers is left out"))
            else:
                parts.append(part)
        return parts


def _finite(what: str, value: Any) -> float:
    try:
        if math.isfinite(number := float(value)) and abs(number) < 1e30:
            return number
    except (TypeError, ValueError, OverflowError):
        pass
    raise ValueError(f"{what} has {value!r:.60}, which is not a finite number")


def _runs_as_text(mask: Mapping[str, Any]) -> str:
    if "counts" not in mask or len(mask.get("size", ())) != 2:
        raise ValueError('its mask is neither polygons nor run lengths with "counts" and "size"')
    counts = mask["counts"].decode() if isinstance(mask["counts"], bytes) else mask["counts"]
    return json.dumps({"size": [int(side) for side in mask["size"]], "counts": counts}, separators=(",", ":"))


def _box_of_runs(mask: Mapping[str, Any]) -> Sequence[float]:
    if not 0 < math.prod(mask["size"]) <= MAX_PIXELS:
        raise ValueError(f"its mask has the size {mask['size']}")
    return masks.Patch.of(masks.from_runs(mask, *mask["size"])).box


def _compact(coordinates: NDArray[np.float64]) -> Index:
    """COCO's are hundredths, which fit in half the room. float32 would not do: it changes one mask in twelve."""
    hundredths = np.empty(len(coordinates), np.int32)
    for start in range(0, len(coordinates), 1 << 20):
        part, into = coordinates[start : start + (1 << 20)], hundredths[start : start + (1 << 20)]
        into[:] = np.round(part.clip(-2e7, 2e7) * 100)
        if (into / 100 != part).any():
            return {"divisor": np.array(1.0)}
    return {"coordinates": hundredths, "divisor": np.array(100.0)}


def id_order(key: str) -> tuple[int, float, str]:
    return (0, int(key), "") if re.fullmatch(r"-?\d{1,30}", key) else (1, 0, key)


def _flip_of(names_by_category: list[Any]) -> list[int] | None:
    """From names such as left_eye and right_eye. None without names; empty if they do not tell, or disagree."""
    flips = set()
    for given in names_by_category:
        names = [re.sub(r"^([LR])(?=[A-Z][a-z])", r"\1_", str(name)).lower() for name in given]
        others = [_SIDE.sub(lambda match: _OTHER_SIDE[match[0]], name, count=1) for name in names]
        tells = others != names and sorted(others) == sorted(set(names))
        flips.add(tuple(map(names.index, others)) if tells else ())
    return None if not flips else list(flips.pop()) if len(flips) == 1 else []
