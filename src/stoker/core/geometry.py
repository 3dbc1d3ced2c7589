"""Where an image's points went on their way into a batch."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from stoker.core.plan import WARP, WINDOW, Matrix, Step


@dataclass(frozen=True)
class Geometry:
    """An affine map between two images. A pixel's centre is at (column + 0.5, row + 0.5).

    Attributes:
        matrix: (a, b, c, d, e, f), for x' = a x + b y + c and y' = d x + e y + f.
        source_size: The (height, width) that it maps from.
        size: The (height, width) that it maps to.
    """

    matrix: Matrix
    source_size: tuple[int, int]
    size: tuple[int, int]

    def inverse(self) -> "Geometry":
        """The map back."""
        return Geometry(_six(np.linalg.inv(_square(self.matrix))), self.size, self.source_size)

    def points(self, points: ArrayLike) -> NDArray[np.float32]:
        """Maps (..., 2) points, given as x then y. Further columns, such as a visibility, stay as they are."""
        square, moved = _square(self.matrix), np.asarray(points, np.float64).copy()
        moved[..., :2] = moved[..., :2] @ square[:2, :2].T + square[:2, 2]
        return moved.astype(np.float32)

    def boxes(self, boxes: ArrayLike) -> NDArray[np.float32]:
        """Maps (N, 4) XYXY boxes to the boxes round their corners. They are not clipped."""
        corners = self.points(np.asarray(boxes, np.float64).reshape(-1, 4)[:, [[0, 1], [2, 1], [0, 3], [2, 3]]])
        return np.concatenate([corners.min(axis=1), corners.max(axis=1)], axis=1)


def trace(source_size: tuple[int, int], steps: Iterable[Step]) -> Geometry:
    """The geometry of a plan's steps."""
    square, size = np.eye(3), source_size
    for kind, _, *arguments in steps:
        if kind == WINDOW:
            (a, c, width), (e, f, height) = _line(*arguments[0]), _line(*arguments[1])
            square, size = _square((a, 0, c, 0, e, f)) @ square, (height, width)
        elif kind == WARP:
            square, size = np.linalg.inv(_square(arguments[0])) @ square, (arguments[2], arguments[1])
    return Geometry(_six(square), source_size, size)


def _line(*axis: int) -> tuple[float, float, int]:
    start, length, mirror_in, resized, kept_start, kept, mirror_out, offset, size = axis
    scale = resized / length
    slope, shift = (-scale, (start + length) * scale) if mirror_in else (scale, -start * scale)
    slope, shift = (-slope, kept_start + kept - shift) if mirror_out else (slope, shift - kept_start)
    return slope, shift + offset, size


def _square(matrix: Matrix) -> NDArray[Any]:
    return np.array([*matrix, 0, 0, 1], np.float64).reshape(3, 3)


def _six(square: NDArray[Any]) -> Matrix:
    a, b, c, d, e, f = square[:2].ravel().tolist()
    return a, b, c, d, e, f
