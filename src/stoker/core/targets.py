"""The names of the fields that move with an image, and the form in which they wait for their batch."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

GEOMETRIC = frozenset(("boxes", "rotated_boxes", "masks", "keypoints", "proposals", "segmentation"))
PER_OBJECT = frozenset(("boxes", "rotated_boxes", "masks", "keypoints", "classes", "labels", "area", "iscrowd"))
CLASS_LISTS = ("image_absent_classes", "image_partial_classes")  # LVIS's, which differ in length between images
NOTES = "stoker notes"  # a field that never reaches the user

NO_LABEL = 255  # in a label image

# COCO's person: the nose, and then left and right in turn.
PERSON_FLIP = (0, *(i + step for i in range(1, 17, 2) for step in (1, 0)))


class Notes(NamedTuple):
    """What a source tells the loader about a sample's targets."""

    size: tuple[int, int] | None = None  # the (height, width) that the annotations are for
    keypoint_flip: Sequence[int] | None = None
    keeps_polygons: bool = False
    tight_boxes: bool = False
    top_proposals: int | None = None


class Noted(dict[str, Any]):
    """An item whose notes reach the loader through a wrapper, such as torch's Subset, without being a field."""

    notes: Notes


class Own(NamedTuple):
    """A field that stays each image's own, so that the batch has a list of them."""

    value: Any
    at_size: Callable[[Any, int, int], Any] | None = None  # makes it of `value`, once the batch's size is known

    def made(self, height: int, width: int) -> Any:
        return self.at_size(self.value, height, width) if self.at_size else self.value


def is_per_object(name: str) -> bool:
    return name in PER_OBJECT or name.startswith("object_")


def corners_of(rotated: NDArray[Any]) -> NDArray[np.float64]:
    """(N, 4, 2), of boxes given as centre, width, height and degrees anticlockwise."""
    across, down = _axes(rotated)
    across, down = across * rotated[:, 2:3] / 2, down * rotated[:, 3:4] / 2
    return np.stack([rotated[:, :2] + a * across + d * down for a, d in ((-1, -1), (1, -1), (1, 1), (-1, 1))], axis=1)


def around(points: NDArray[Any]) -> NDArray[np.float64]:
    """The XYXY box round each row of (N, K, 2) points."""
    return np.concatenate([points.min(axis=1), points.max(axis=1)], axis=1)


def moved_rotated(rotated: NDArray[Any], linear: NDArray[Any], shift: Any) -> NDArray[np.float64]:
    """An uneven stretch makes a parallelogram. As in Detectron2, the box keeps its sides' lengths and its upright."""
    across, down = (axis @ linear.T for axis in _axes(rotated))
    sides = rotated[:, 2] * np.hypot(*across.T), rotated[:, 3] * np.hypot(*down.T)
    return np.column_stack([rotated[:, :2] @ linear.T + shift, *sides, np.degrees(np.arctan2(*down.T))])


def _axes(rotated: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    cos, sin = np.cos(np.radians(rotated[:, 4])), np.sin(np.radians(rotated[:, 4]))
    return np.column_stack([cos, -sin]), np.column_stack([sin, cos])
