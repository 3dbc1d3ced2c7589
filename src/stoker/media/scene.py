"""A canvas whose sample has targets. Whatever an op plans for the pixels is done to those too."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stoker.core.errors import BadImageError, ConfigError
from stoker.core.plan import Fill, Matrix
from stoker.core.targets import NO_LABEL, NOTES, Notes, Own
from stoker.media.canvas import Canvas
from stoker.media.targets import Targets

_EDGE = 1.0  # outlines often lie a little outside their image, and cutting them would only cost time

Move = Callable[[Canvas, Fill], None]


class Scene(Canvas):
    """A canvas becomes one in place, and only while it has targets, so that plain images pay nothing for them."""

    __slots__ = ()

    moves: list[Move]
    targets: Targets

    @staticmethod
    def attach(canvas: Canvas, notes: Notes | None = None) -> None:
        """Takes the targets out of the canvas's fields. Raises `BadImageError`."""
        size = canvas.fields[NOTES].size if NOTES in canvas.fields else None
        if size and size != (canvas.height, canvas.width):
            turned = ". It may be turned by its EXIF tag; see orient=" if size == (canvas.width, canvas.height) else ""
            raise BadImageError(
                f"the image is {canvas.width}x{canvas.height}, and its annotations say {size[1]}x{size[0]}{turned}",
                "read",
            )
        try:
            canvas.targets, canvas.moves = Targets(canvas.fields, canvas.height, canvas.width, notes), []
        except (ValueError, TypeError) as error:
            raise BadImageError(str(error), "read") from error
        canvas.__class__ = Scene

    def detach(self, for_user: bool = False) -> Notes:
        """Puts the targets back among the fields: for a batch, or as plain values."""
        try:
            self.targets.settle(self.height, self.width, self._replay)
        except ConfigError:
            raise
        except ValueError as error:
            raise BadImageError(str(error), "read") from error
        if for_user:
            self.fields |= plain(self.fields, self.height, self.width)
        notes, self.__class__ = self.targets.notes, Canvas  # type: ignore[assignment]
        del self.targets, self.moves
        return notes

    def crop(self, left: int, top: int, width: int, height: int) -> None:
        if left > 0 or top > 0 or left + width < self.width or top + height < self.height:
            self.targets.confine(
                max(left, 0), max(top, 0), min(left + width, self.width), min(top + height, self.height)
            )
        elif (width, height) != (self.width, self.height):
            self.targets.confine(0, 0, self.width, self.height, slack=_EDGE)
        margins = max(-left, 0), max(-top, 0), max(left + width - self.width, 0), max(top + height - self.height, 0)
        super().crop(left, top, width, height)
        self._shift(-left, -top)

        def move(other: Canvas, fill: Fill) -> None:
            other.pad(*margins, "constant", fill)
            other.crop(max(left, 0), max(top, 0), width, height)

        self.moves.append(move)

    def flip(self, vertical: bool) -> None:
        super().flip(vertical)
        signs, shift = ((1, -1), (0, self.height)) if vertical else ((-1, 1), (self.width, 0))
        self.targets.move(lambda points: points * signs + shift, np.diag(signs), shift)
        if not vertical:
            self.targets.swap_sides()
        self.moves.append(lambda other, fill: other.flip(vertical))

    def resize(self, width: int, height: int, interpolation: str, antialias: bool) -> None:
        factors = width / self.width, height / self.height
        super().resize(width, height, interpolation, antialias)
        self.targets.move(lambda points: points * factors, np.diag(factors), (0, 0))
        self.moves.append(lambda other, fill: other.resize(width, height, "nearest", True))

    def pad(self, left: int, top: int, right: int, bottom: int, mode: str, fill: Fill) -> None:
        if min(left, top, right, bottom) < 0:
            super().pad(min(left, 0), min(top, 0), min(right, 0), min(bottom, 0), mode, fill)  # which crops
        margins = max(left, 0), max(top, 0), max(right, 0), max(bottom, 0)
        if any(margins):
            self.targets.confine(0, 0, self.width, self.height, slack=_EDGE)
            super().pad(*margins, mode, fill)
            self._shift(*margins[:2])
            self.moves.append(lambda other, fill: other.pad(*margins, "constant", fill))

    def warp(self, matrix: Matrix, width: int, height: int, interpolation: str, fill: Fill) -> None:
        self.targets.confine(0, 0, self.width, self.height, slack=_EDGE)
        super().warp(matrix, width, height, interpolation, fill)
        forward = np.linalg.inv(np.array([*matrix, 0, 0, 1]).reshape(3, 3))
        linear, shift = forward[:2, :2], forward[:2, 2]
        self.targets.move(lambda points: points @ linear.T + shift, linear, shift)
        self.targets.confine(0, 0, width, height)
        self.moves.append(lambda other, fill: other.warp(matrix, width, height, "nearest", fill))

    def fork(self) -> Canvas:
        raise ConfigError("several views do not go with boxes, masks or keypoints")

    def _shift(self, across: int, down: int) -> None:
        self.targets.move(lambda points: points + (across, down), np.eye(2), (across, down))  # noqa: RUF005

    def _replay(self, image: NDArray[Any], of_labels: bool) -> NDArray[Any]:
        """Wider labels go as four channels of bytes, which nearest sampling keeps together."""
        planes = (
            image[..., None] if image.itemsize == 1 else np.ascontiguousarray(image, "<i4")[..., None].view(np.uint8)
        )
        other = Canvas(planes, image.shape[1], image.shape[0], planes.shape[2])
        other.painter, other.account = self.painter, self.account
        level = NO_LABEL if of_labels else 0
        for move in self.moves:
            move(other, (level, level, level, level) if image.itemsize == 1 else (level, 0, 0, 0))
        return other.pixels().view(np.uint8 if image.itemsize == 1 else "<i4")[..., 0]


def plain(fields: dict[str, Any], height: int, width: int) -> dict[str, Any]:
    """The fields, with each `Own` made for an image of the given size."""
    return {name: value.made(height, width) if type(value) is Own else value for name, value in fields.items()}
