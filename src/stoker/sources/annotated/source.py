"""The source that every annotated format opens as, with the options that they share."""

import json
import os
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, partial
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stoker.core.arguments import integer, one_of
from stoker.core.errors import ConfigError, FormatError, printable, warn
from stoker.core.hashes import digest
from stoker.core.stored import Stored
from stoker.plan.fields import NOTES, Noted, Notes
from stoker.plan.request import Request
from stoker.plan.sample import COLORS, ImageRef, Sample
from stoker.sources.annotated.proposals import Proposals
from stoker.sources.annotated.table import CROWD, DIFFICULT, text_in
from stoker.sources.files import checked_classes, place_in, size_in_header
from stoker.storage.indexes import Index
from stoker.storage.location import Location, Span
from stoker.storage.metadata import spans_of
from stoker.storage.reader import fetch_one
from stoker.storage.records import Pending, Records
from stoker.storage.source import locate_each

_SLACK = 1.0  # how far a box may stick out before a check reports it


class Annotated(Stored):
    """An item has "image", "image_id", "boxes" (XYXY), "classes" and "object_ids", and any other targets.

    Attributes:
        classes: The names, by label.
        category_ids: What the annotations call each label.
        sizes: Each image's (height, width).
    """

    thread_safe = True

    def __init__(
        self,
        format_name: str,
        place: object,
        root: Location,
        index: Index,
        /,
        *,
        masks: bool | str = False,
        tight_boxes: bool = False,
        crowds: bool = False,
        keypoint_flip: Sequence[int] | None = None,
        filter_empty: bool = False,
        min_keypoints: int = 0,
        classes: Iterable[str] | None = None,
        first_class: int = 0,
        segmentation: Location | None = None,
        proposals: Location | None = None,
        top_proposals: int | None = None,
        color: str = "rgb",
        orient: bool = True,
    ) -> None:
        self.format, self._place, self._root, self._index = format_name, str(place), root, index
        self._facts = facts = json.loads(index["facts"].tobytes())
        self._color, self._orient = one_of("color", color, COLORS), bool(orient)
        self._masks, self._crowds = one_of("masks", masks, (False, True, "polygons")), bool(crowds)
        if tight_boxes and not masks:
            raise ConfigError("tight_boxes takes boxes from masks, so it needs masks=.")
        top = None if top_proposals is None else integer("top_proposals", top_proposals, 0)
        flip = (
            facts["keypoint_flip"] if keypoint_flip is None else [integer("keypoint_flip", i, 0) for i in keypoint_flip]
        )
        self._notes = Notes(None, flip, masks == "polygons", bool(tight_boxes), top)
        self._label_folder = segmentation
        self._name_classes(checked_classes(classes), one_of("first_class", first_class, (0, 1)))
        self._keypoints = int(np.diff(index["point_starts"]).max(initial=0))
        self._rows = self._filtered(bool(filter_empty), integer("min_keypoints", min_keypoints, 0))
        self._proposals = Proposals(proposals, [self.key(i) for i in range(len(self))]) if proposals else None
        self._warn_of_losses()

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: int) -> Sample:
        sample = fetch_one(self.locate, place_in(self, index))
        content, notes = sample["image"].content, sample.pop(NOTES)
        if isinstance(content, str):
            with open(content, "rb") as file:
                content = file.read()
        flip = (
            {"keypoint_flip": notes.keypoint_flip} if "keypoints" in sample and notes.keypoint_flip is not None else {}
        )
        item = Noted(sample | flip | {"image": bytes(content)})
        item.notes = notes
        return item

    def key(self, index: int) -> str:
        """A sample's image id."""
        return text_in(self._index, "image_id", self._rows[index])

    def path(self, index: int) -> str:
        return str(self._root / text_in(self._index, "file", self._rows[index]))

    @cached_property
    def sizes(self) -> NDArray[np.int64]:
        sizes: NDArray[np.int64] = np.column_stack([self._index["heights"], self._index["widths"]])[self._rows].astype(
            np.int64
        )
        for i in np.flatnonzero(~sizes.all(axis=1)):
            sizes[i] = size_in_header(self._root / text_in(self._index, "file", self._rows[i]), self._orient)
        return sizes

    @cached_property
    def fingerprint(self) -> str:
        parts = (self._index[name] for name in ("image_id", "object_starts", "categories", "boxes"))
        return digest(self._rows.astype("<i8").tobytes(), self._labels.tobytes(), *(part.tobytes() for part in parts))

    def __repr__(self) -> str:
        return printable(f"<{self.format} of {len(self):,} images in {len(self.classes):,} classes at {self._place}>")

    def object_classes(self) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Each object's sample and label, crowds too."""
        samples, objects = self._owned(self._rows)
        known = self._index["categories"][objects] >= 0
        return samples[known], self._labels[self._index["categories"][objects[known]]]

    def _problems(self) -> Iterator[str]:
        """What is wrong with the annotations, short of reading the images."""
        index = self._index
        for image, annotation, problem in self._facts["problems"]:
            yield f"image {image}, annotation {annotation}: {problem}"
        samples, objects = self._owned(self._rows)
        boxes, sides = index["boxes"][objects], self.sizes[samples, ::-1]
        empty = (boxes[:, 2:] <= boxes[:, :2]).any(axis=1)
        away = ((boxes[:, :2] >= sides) | (boxes[:, 2:] <= 0)).any(axis=1)
        over = ((boxes[:, :2] < -_SLACK) | (boxes[:, 2:] > sides + _SLACK)).any(axis=1) & (not len(index["rotated"]))
        unknown, outside = index["categories"][objects] < 0, (away | over) & sides.all(axis=1)
        for i in np.flatnonzero(empty | outside | unknown):
            annotation = text_in(index, "object_id", objects[i])
            where = f"{self.path(samples[i])}: image {self.key(samples[i])}, annotation {annotation}"
            if unknown[i]:
                yield f"{where}: {self._unknown(objects[i])}"
            if empty[i] or outside[i]:
                how = (
                    "is empty"
                    if empty[i]
                    else f"lies {'' if away[i] else 'partly '}outside the {sides[i, 0]}x{sides[i, 1]} image"
                )
                yield f"{where}: the box {boxes[i].round(2).tolist()} {how}"

    def locate(self, request: Request) -> Records:
        return locate_each(self._locate, request)

    def _locate(self, index: int) -> Any:
        file = self._root / text_in(self._index, "file", self._rows[index])
        if file.is_remote:
            return Pending(Span(file), partial(self._sample, index, file))
        return self._sample(index, file, file.path)

    def _sample(self, number: int, file: Location, content: Any) -> Sample:
        index, row, key = self._index, self._rows.item(number), self.key(number)
        objects = index["objects"][index["object_starts"][row] : index["object_starts"][row + 1]]
        objects = objects if self._crowds else objects[index["flags"][objects] & CROWD == 0]
        ids = [text_in(index, "object_id", i) for i in objects]
        for i, name in zip(objects, ids, strict=True):
            if index["categories"][i] < 0:
                raise FormatError(f"{self._place}: image {key}, annotation {name}: {self._unknown(i)}.")
        size = index["heights"].item(row), index["widths"].item(row)
        sample: Sample = {
            "image": ImageRef(content, self._color, self._orient, f"{file}, image {key}"),
            "image_id": key if self._facts["ids_are_text"] else int(key),
            NOTES: self._notes._replace(size=size if all(size) else None),
        }
        if self.classes:
            sample |= {"boxes": index["boxes"][objects], "classes": self._labels[index["categories"][objects]]}
            sample |= {"object_ids": ids} | self._other_targets(objects)
        more = json.loads(text_in(index, "more", row) or "{}")
        if labels := more.pop("segmentation", None) or self._label_folder:
            stem = os.path.splitext(text_in(index, "file", row))[0].lstrip("/")
            place = self._root / labels if isinstance(labels, str) else labels / f"{stem}.png"
            sample["segmentation"] = bytes(place.read(0, place.size)) if place.is_remote else place.path
        for name, category_ids in more.items():
            if strangers := [one for one in category_ids if str(one) not in self._label_of]:
                raise FormatError(f"{self._place}: image {key} names the unlisted category {strangers[0]}.")
            sample[name] = np.array([self._label_of[key] for key in map(str, category_ids)], np.int64)
        return sample | (self._proposals.of(number) if self._proposals else {})

    def _other_targets(self, objects: NDArray[Any]) -> Sample:
        index, found = self._index, Sample()
        if self._crowds:
            found["iscrowd"] = index["flags"][objects] & CROWD != 0
        if self.format == "voc":
            found["object_difficult"] = index["flags"][objects] & DIFFICULT != 0
        if len(index["rotated"]):
            found["rotated_boxes"] = index["rotated"][objects]
        if self._masks:
            found["masks"] = [self._mask(i) for i in objects]
        if self._keypoints:
            found["keypoints"] = np.zeros((len(objects), self._keypoints, 3), np.float32)
            for points, i in zip(found["keypoints"], objects, strict=True):
                own = index["points"][index["point_starts"][i] : index["point_starts"][i + 1]]
                points[: len(own)] = own
        return found

    def _mask(self, number: int) -> Any:
        index = self._index
        if runs := text_in(index, "runs", number):
            return json.loads(runs)
        starts = index["coordinate_starts"][index["part_starts"][number] : index["part_starts"][number + 1] + 1]
        return [(index["coordinates"][a:b] / index["divisor"]).reshape(-1, 2) for a, b in pairwise(starts)]

    def _name_classes(self, given: list[str] | None, first: int) -> None:
        names, ids = self._facts["classes"], self._facts["category_ids"]
        if given and first and given[0] == "__background__":
            given = given[1:]
        if first and names[:1] == ["__background__"]:
            raise ConfigError(
                printable(f"{self._place}: its labels count the background already. Leave out first_class.")
            )
        if given is not None and (strangers := [name for name in names if name not in given]):
            raise FormatError(
                f"{self._place}: the class {strangers[0]!r} is not among the given classes, which must name all."
            )
        self._labels = first + np.array(range(len(names)) if given is None else [*map(given.index, names)], np.int64)
        self.classes = ["__background__"] * first + (names if given is None else given)
        by_label = dict(zip(self._labels.tolist(), ids, strict=True))
        self.category_ids = [by_label.get(label) for label in range(len(self.classes))]
        self._label_of = {str(key): label for label, key in by_label.items()}

    def _owned(self, rows: NDArray[Any]) -> tuple[NDArray[np.int64], NDArray[Any]]:
        """The objects of some images, and for each its image's place in `rows`."""
        images, places = spans_of(self._index["object_starts"], rows)
        return images, self._index["objects"][places]

    def _filtered(self, without_empty: bool, least_keypoints: int) -> NDArray[Any]:
        index, rows = self._index, self._index["order"]
        images, objects = self._owned(rows)
        labelled = np.diff(np.append(0, np.cumsum(index["points"][:, 2] > 0))[index["point_starts"]])
        kept = np.bincount(images, labelled[objects], len(rows)) >= least_keypoints
        kept &= np.bincount(images, index["flags"][objects] & CROWD == 0, len(rows)) >= without_empty
        if not kept.any():
            raise ConfigError(printable(f"{self._place}: filter_empty and min_keypoints leave no image."))
        return np.asarray(rows[kept])

    def _without_mask(self) -> NDArray[np.bool_]:
        return np.asarray((np.diff(self._index["part_starts"]) == 0) & (np.diff(self._index["runs_starts"]) == 0))

    def _unknown(self, number: int) -> str:
        return f"its category {self._facts['unknown'][-1 - self._index['categories'][number]]} is not listed"

    def _warn_of_losses(self) -> None:
        index, see = self._index, "`stoker check` lists them"
        if index["orphans"]:
            warn(f"{self._place}: {int(index['orphans']):,} annotations name no listed image, and are left out; {see}.")
        if self._facts["unknown"]:
            warn(f"{self._place}: the categories {self._facts['unknown'][:5]} are unknown, so images fail; {see}.")
        bare = self._without_mask()
        if self._masks and bare.size and bare.all():
            raise ConfigError(printable(f"{self._place} has no masks."))
        if self._masks and bare.any():
            warn(f"{self._place}: {bare.sum():,} objects have no mask, and are left out while masks are asked for.")


def problems_of(source: object) -> list[str]:
    """What is wrong with a source's annotations, if it has any."""
    return list(source._problems()) if isinstance(source, Annotated) else []


def include_masks(source: object) -> None:
    """Makes a source give its masks from now on, if every object has one."""
    if isinstance(source, Annotated) and source.classes and not source._without_mask().any():
        source._masks = source._masks or True


def names_from_zero(classes: Iterable[str] | None, options: dict[str, Any]) -> list[str]:
    """The given classes, without the background that `first_class` adds."""
    names = checked_classes(classes) or []
    return names[1:] if options.get("first_class") and names[:1] == ["__background__"] else names
