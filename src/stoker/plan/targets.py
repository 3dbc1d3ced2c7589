"""One image's boxes, masks, keypoints, proposals and label image, as they follow its geometry.

Points move at once, in float64. What is made of pixels waits, and has all moves made on it in one go at the end.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stoker.core.arrays import is_tensor, to_numpy
from stoker.core.errors import ConfigError
from stoker.plan import masks
from stoker.plan.boxes import around, corners_of, moved_boxes, moved_rotated
from stoker.plan.fields import CLASS_LISTS, NO_LABEL, NOTES, PERSON_FLIP, Notes, Own, is_per_object
from stoker.plan.sample import Sample

Points = NDArray[np.float64]
Move = Callable[[Any, tuple[int, ...]], None]  # repeats a step on the plan of a mask or a label image, with a fill

_EDGE = 1.0  # outlines often lie a little outside their image, and cutting them would only cost time
_SHAPES = {"boxes": (4,), "rotated_boxes": (5,), "proposals": (4,)}
_LEAST_SIDE = 1e-5


class Targets:
    """It takes its fields out of `fields`, and `settle` gives them back. Faults are raised as `ValueError`."""

    def __init__(self, fields: Sample, height: int, width: int, notes: Notes | None, renderer: Any) -> None:
        self.notes: Notes = fields.pop(NOTES, notes or Notes())
        if "keypoint_flip" in fields:
            self.notes = self.notes._replace(keypoint_flip=fields.pop("keypoint_flip"))
        self._fields, self._size, self._renderer = fields, (height, width), renderer
        self._width, self._height, self._moves = width, height, list[Move]()
        self.objects = {name: _taken(name, fields.pop(name)) for name in list(fields) if is_per_object(name)}
        if (
            len(counts := {name: len(values) for name, values in self.objects.items()})
            and len(set(counts.values())) > 1
        ):
            raise ValueError(f"the objects' fields differ in length: {counts}")
        self._count = next(iter(counts.values()), 0)
        self._proposals = _taken("proposals", fields.pop("proposals")) if "proposals" in fields else None
        self._scores = to_numpy(fields.pop("proposal_scores")) if "proposal_scores" in fields else None
        self._labels = self._label_image(fields.pop("segmentation")) if "segmentation" in fields else None

    def crop(self, left: int, top: int, width: int, height: int) -> None:
        right, bottom = left + width, top + height
        if left > 0 or top > 0 or right < self._width or bottom < self._height:
            self.confine(max(left, 0), max(top, 0), min(right, self._width), min(bottom, self._height))
        elif (width, height) != (self._width, self._height):
            self.confine(0, 0, self._width, self._height, slack=_EDGE)
        margins = max(-left, 0), max(-top, 0), max(right - self._width, 0), max(bottom - self._height, 0)
        self._shift(-left, -top, width, height)
        self._moves.append(lambda plan, fill: plan.pad(*margins, "constant", fill))
        self._moves.append(lambda plan, fill: plan.crop(max(left, 0), max(top, 0), width, height))

    def flip(self, vertical: bool, flips: bool) -> None:
        if flips:
            signs, shift = ((1, -1), (0, self._height)) if vertical else ((-1, 1), (self._width, 0))
            self._move(lambda points: points * signs + shift, np.diag(signs), shift)
            if not vertical:
                self._swap_sides()
            self._moves.append(lambda plan, fill: plan.flip(vertical))

    def resize(self, width: int, height: int) -> None:
        factors, self._width, self._height = (width / self._width, height / self._height), width, height
        self._move(lambda points: points * factors, np.diag(factors), (0, 0))
        self._moves.append(lambda plan, fill: plan.resize(width, height, "nearest", True))

    def pad(self, *sides: int) -> None:
        left, top, right, bottom = (max(-side, 0) for side in sides)
        if left or top or right or bottom:
            self.crop(left, top, self._width - left - right, self._height - top - bottom)
        left, top, right, bottom = (max(side, 0) for side in sides)
        if left or top or right or bottom:
            self.confine(0, 0, self._width, self._height, slack=_EDGE)
            self._shift(left, top, self._width + left + right, self._height + top + bottom)
            self._moves.append(lambda plan, fill: plan.pad(left, top, right, bottom, "constant", fill))

    def warp(self, width: int, height: int, *matrix: float) -> None:
        self.confine(0, 0, self._width, self._height, slack=_EDGE)
        forward = np.linalg.inv(np.array([*matrix, 0, 0, 1]).reshape(3, 3))
        linear, shift, self._width, self._height = forward[:2, :2], forward[:2, 2], width, height
        self._move(lambda points: points @ linear.T + shift, linear, shift)
        self.confine(0, 0, width, height)
        self._moves.append(lambda plan, fill: plan.warp(matrix, width, height, "nearest", fill))

    def confine(self, left: float, top: float, right: float, bottom: float, slack: float | None = 0) -> None:
        """Lets go of what lies outside a box, so that no later padding brings it back.

        A polygon that sticks out by no more than `slack` stays whole; with None, all do.
        """
        objects, least, most = self.objects, (left, top, left, top), (right, bottom, right, bottom)
        if "keypoints" in objects:
            points = objects["keypoints"]
            inside = ((points[..., :2] >= least[:2]) & (points[..., :2] <= most[:2])).all(axis=2, keepdims=True)
            objects["keypoints"] = np.where(inside & (points[..., 2:] != 0), points, 0)
        if "boxes" in objects:
            objects["boxes"] = objects["boxes"].clip(least, most)
            self.keep(_has_area(objects["boxes"], _LEAST_SIDE))
        elif "rotated_boxes" in objects:
            self.keep(_has_area(around(corners_of(objects["rotated_boxes"])).clip(least, most), _LEAST_SIDE))
        if "masks" in objects and slack is not None:
            box = left, top, right, bottom
            objects["masks"] = [
                masks.clipped(mask, box, slack) if type(mask) is list else mask for mask in objects["masks"]
            ]
        if self._proposals is not None:
            kept = _has_area(clipped := self._proposals.clip(least, most), 0)
            self._proposals, self._scores = clipped[kept], None if self._scores is None else self._scores[kept]

    def keep(self, kept: NDArray[np.bool_]) -> None:
        if kept.all():
            return
        for name, value in self._fields.items():
            is_sequence = isinstance(value, list) or getattr(value, "ndim", 0) > 0
            if is_sequence and len(value) == self._count and name != "label" and not name.startswith("image_"):
                raise ConfigError(
                    f"an object has left the image, and the field {name!r} may or may not have an entry for each. Call "
                    f"it 'object_{name}' if it has, or else 'image_{name}'"
                )
        places = np.flatnonzero(kept)
        for name, values in self.objects.items():
            self.objects[name] = [values[i] for i in places] if isinstance(values, list) else values[places]

    def settle(self, height: int, width: int) -> None:
        self.confine(0, 0, width, height, slack=None)
        objects, finish = self.objects, {}
        if "masks" in objects:
            objects["masks"] = made = [self._finished(mask, height, width) for mask in objects["masks"]]
            boxes = np.array([_box_of(mask) for mask in made]).reshape(-1, 4).clip(0, (width, height) * 2)
            if self.notes.tight_boxes:
                objects["boxes"] = boxes
            self.keep(_has_area(boxes, 0))
            finish = {} if self.notes.keeps_polygons else {"masks": masks.dense}
        for name, values in objects.items():
            exact = name not in _SHAPES and name != "keypoints"
            self._fields[name] = Own(values if exact else values.astype(np.float32), finish.get(name))
        self._fields |= {name: Own(self._fields[name]) for name in CLASS_LISTS if name in self._fields}
        if self._proposals is not None:
            self._fields["proposals"] = Own(self._proposals[: self.notes.top_proposals].astype(np.float32))
        if self._scores is not None:
            self._fields["proposal_scores"] = Own(self._scores[: self.notes.top_proposals])
        if self._labels is not None:
            self._fields["segmentation"] = self._replayed(self._labels, NO_LABEL)

    def _finished(self, mask: Any, height: int, width: int) -> Any:
        if type(mask) is list:
            return mask if self.notes.keeps_polygons else masks.filled(mask, height, width)
        if self.notes.keeps_polygons:
            raise ConfigError(
                'an object\'s mask is made of pixels, so masks="polygons" cannot keep it. Give masks=True'
            )
        pixels = masks.from_runs(mask, *self._size) if isinstance(mask, Mapping) else mask
        if pixels.shape != self._size:
            raise ValueError(f"a mask has the shape {pixels.shape}, and its image {self._size}")
        return masks.Patch.of(self._replayed(pixels, 0))

    def _move(self, function: Callable[[Points], Points], linear: Any, shift: Any) -> None:
        """`function` is the map `linear @ point + shift`, in whichever arithmetic rounds as Detectron2's does."""
        objects = self.objects
        if "rotated_boxes" in objects:
            objects["rotated_boxes"] = moved_rotated(objects["rotated_boxes"], np.array(linear), shift)
        if "boxes" in objects:
            objects["boxes"] = moved_boxes(objects["boxes"], function)
        if "keypoints" in objects:
            points = objects["keypoints"]
            objects["keypoints"] = np.concatenate([function(points[..., :2]), points[..., 2:]], axis=2)
        if "masks" in objects:
            objects["masks"] = [[*map(function, mask)] if type(mask) is list else mask for mask in objects["masks"]]
        if self._proposals is not None:
            self._proposals = moved_boxes(self._proposals, function)

    def _swap_sides(self) -> None:
        if (points := self.objects.get("keypoints")) is not None and points.size:
            order = PERSON_FLIP if self.notes.keypoint_flip is None else list(self.notes.keypoint_flip)
            if sorted(order) != list(range(points.shape[1])):
                raise ConfigError(
                    f"a flip must know which of the {points.shape[1]} keypoints trade places. Give keypoint_flip, with "
                    "the index of each one's mirror image"
                )
            self.objects["keypoints"] = points[:, order]

    def _shift(self, across: int, down: int, width: int, height: int) -> None:
        self._move(lambda points: points + (across, down), np.eye(2), (across, down))  # noqa: RUF005
        self._width, self._height = width, height

    def _replayed(self, image: NDArray[Any], level: int) -> NDArray[Any]:
        """Wider labels go as four channels of bytes, which nearest sampling keeps together."""
        is_wide = image.itemsize > 1
        plan = self._renderer.plan_array(
            np.ascontiguousarray(image, "<i4")[..., None].view(np.uint8) if is_wide else image
        )
        for move in self._moves:
            move(plan, (level, 0, 0, 0) if is_wide else (level,))
        return np.asarray(plan.pixels().view("<i4" if is_wide else np.uint8)[..., 0])

    def _label_image(self, value: Any) -> NDArray[Any]:
        height, width = self._size
        labels = (
            self._renderer.labels(value)
            if not isinstance(value, np.ndarray) and not is_tensor(value)
            else to_numpy(value)
        )
        if labels.shape != (height, width) or labels.dtype.kind not in "biu":
            raise ValueError(
                f"the label image is {labels.dtype} of shape {labels.shape}, and the image is {width}x{height}"
            )
        if labels.dtype != np.uint8 and not -(2**31) <= labels.min() <= labels.max() < 2**31:
            raise ValueError("the label image has labels that do not fit in 32 bits")
        return labels.astype(np.uint8 if labels.dtype in (np.uint8, bool) else np.int32, copy=False)


def _taken(name: str, value: Any) -> Any:
    if name == "masks":
        return [_mask(mask) for mask in value]
    if name not in _SHAPES and name != "keypoints":
        return np.array(value, np.int64) if name == "classes" else value if isinstance(value, list) else to_numpy(value)
    array = np.array(to_numpy(value), np.float64)
    if array.size == 0 and array.ndim < 2:
        array = array.reshape(0, *_SHAPES.get(name, (0, 3)))
    fits = array.shape[1:] == _SHAPES[name] if name in _SHAPES else array.ndim == 3 and array.shape[2] in (2, 3)
    if not fits or not np.isfinite(array).all():
        raise ValueError(
            f"{name} must be finite, of shape (N, {_SHAPES.get(name, ('K, 3',))[0]}), and has {array.shape}"
        )
    if name in ("boxes", "proposals"):
        array[:, 2:] = np.maximum(array[:, 2:], array[:, :2])  # a box that is inside out is empty, whatever moves it
    return np.dstack([array, np.full(array.shape[:2], 2.0)]) if array.ndim == 3 and array.shape[2] == 2 else array


def _mask(mask: Any) -> Any:
    if isinstance(mask, np.ndarray) or is_tensor(mask):
        return (to_numpy(mask) != 0).view(np.uint8)
    return mask if isinstance(mask, Mapping) else masks.as_polygons(mask)


def _box_of(mask: Any) -> Any:
    if isinstance(mask, masks.Patch):
        return mask.box
    return around(np.concatenate(mask)[None])[0] if mask else (0, 0, 0, 0)


def _has_area(boxes: NDArray[Any], least: float) -> NDArray[np.bool_]:
    return np.asarray((boxes[:, 2:] - boxes[:, :2] > least).all(axis=1))
