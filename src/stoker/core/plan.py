"""What is to be done to an image, worked out from its size alone.

Crops, flips, one resize and one padding fold into a window, which the native core does in a single pass. Anything
else closes the window and is a step of its own. Steps are the tuples that native/bindings/render.cpp reads.
"""

from typing import Any

from stoker._native import MAX_PIXELS
from stoker.core.errors import ConfigError

Step = tuple[Any, ...]
Fill = tuple[int, int, int, int]
Matrix = tuple[float, float, float, float, float, float]

# The order of each list gives the native core's codes.
WINDOW, WARP, BLUR, ADJUSTMENT = range(4)
FILTERS = ["nearest", "bilinear", "bicubic"]
_RESIZE_FILTERS = [*FILTERS, "area", "area_up", "lanczos"]  # the others are OpenCV's, for the compatible fronts
BORDERS = ["constant", "edge", "reflect", "symmetric"]
TONES = [
    "gray",
    "brightness",
    "contrast",
    "saturation",
    "sharpness",
    "hue",
    "posterize",
    "solarize",
    "autocontrast",
    "equalize",
    "flat_contrast",
    "hls",
    "offset",
]

# A window's axis is a list of these; native/resample/taps.h says what they mean.
START, LENGTH, MIRROR_IN, RESIZED, KEPT_START, KEPT, MIRROR_OUT, OFFSET, SIZE = range(9)

BLACK: Fill = (0, 0, 0, 0)


class Plan:
    """An image's size as the ops have left it, and the steps that lead there."""

    __slots__ = ("_window", "account", "channels", "floats", "height", "steps", "width")

    def __init__(self, width: int, height: int, channels: int) -> None:
        self.width, self.height, self.channels = width, height, channels
        self.floats = False  # the image has left 8 bits, so it can only be cropped and flipped
        self.account = 0  # which op is charged for the time of new steps
        self.steps: list[Step] = []
        self._window: _Window | None = None

    def crop(self, left: int, top: int, width: int, height: int) -> None:
        """What lies outside the image is black."""
        if left < 0 or top < 0 or left + width > self.width or top + height > self.height:
            # Far from the image a box shows nothing, wherever exactly it lies.
            left, top = min(max(left, -width), self.width), min(max(top, -height), self.height)
            window = self._open_for_border(BORDERS.index("constant"), BLACK)
            _check_size(width, height)
        else:
            window = self._window or self._open()
        x, y = window.x, window.y
        x[OFFSET] -= left
        y[OFFSET] -= top
        self.width = x[SIZE] = width
        self.height = y[SIZE] = height

    def flip(self, vertical: bool) -> None:
        window = self._window or self._open()
        axis = window.y if vertical else window.x
        axis[MIRROR_OUT] ^= 1
        axis[OFFSET] = axis[SIZE] - axis[OFFSET] - axis[KEPT]

    def resize(self, width: int, height: int, interpolation: str, antialias: bool) -> None:
        if self.floats:
            raise _too_late()
        if width == self.width and height == self.height:
            return
        _check_size(width, height)
        window = self._window
        if window is None or window.resizes or window.has_border():
            window = self._open()
        if interpolation == "area" and (width > self.width or height > self.height):
            interpolation = "area_up"
        x, y = window.x, window.y
        window.x = [_first_shown(x), x[SIZE], x[MIRROR_OUT], width, 0, width, 0, 0, width]
        window.y = [_first_shown(y), y[SIZE], y[MIRROR_OUT], height, 0, height, 0, 0, height]
        window.resizes, window.filter, window.antialias = True, _RESIZE_FILTERS.index(interpolation), antialias
        window.account = self.account
        self.width, self.height = width, height

    def pad(self, left: int, top: int, right: int, bottom: int, mode: str, fill: Fill) -> None:
        """A negative amount crops, before the others pad."""
        if min(left, top, right, bottom) < 0:
            width, height = self.width + min(left, 0) + min(right, 0), self.height + min(top, 0) + min(bottom, 0)
            _check_size(width, height)
            self.crop(max(-left, 0), max(-top, 0), width, height)
            left, top, right, bottom = max(left, 0), max(top, 0), max(right, 0), max(bottom, 0)
        if left or top or right or bottom:
            window = self._open_for_border(BORDERS.index(mode), fill)
            window.x[OFFSET], window.y[OFFSET] = left, top
            self.width = window.x[SIZE] = self.width + left + right
            self.height = window.y[SIZE] = self.height + top + bottom
            _check_size(self.width, self.height)

    def warp(self, matrix: Matrix, width: int, height: int, interpolation: str, fill: Fill) -> None:
        """`matrix` leads from the output to the input, as in Pillow's `Image.transform`."""
        _check_size(width, height)
        self._add(WARP, matrix, width, height, FILTERS.index(interpolation), fill)
        self.width, self.height = width, height

    def blur(self, radius_x: int, radius_y: int, sigma: float) -> None:
        if radius_x >= self.width or radius_y >= self.height:
            raise ValueError(f"the kernel reaches across the whole of a {self.width}x{self.height} image")
        self._add(BLUR, radius_x, radius_y, sigma)

    def adjust(self, tone: str, amount: float = 0.0, second: float = 0.0, third: float = 0.0) -> None:
        if self.channels not in (1, 3):
            raise ValueError(f"colours can be changed in 1 or 3 channels, and the image has {self.channels}")
        self._add(ADJUSTMENT, TONES.index(tone), amount, second, third)

    def close(self) -> list[Step]:
        """All steps so far."""
        if (w := self._window) is not None:
            self.steps.append((WINDOW, w.account, tuple(w.x), tuple(w.y), w.filter, w.antialias, w.border, w.fill))
            self._window = None
        return self.steps

    def _begin_step(self) -> None:
        self.close()

    def _add(self, kind: int, *arguments: Any) -> None:
        if self.floats:
            raise _too_late()
        self._begin_step()
        self.steps.append((kind, self.account, *arguments))

    def _open(self) -> "_Window":
        self._begin_step()
        self._window = window = _Window(self.width, self.height, self.account)
        return window

    def _open_for_border(self, border: int, fill: Fill) -> "_Window":
        """A window that keeps just what it shows, so that growing it shows border."""
        if self.floats:
            raise _too_late()
        window = self._window
        if window is None or window.has_border():
            window = self._open()
        for axis in (window.x, window.y):
            axis[KEPT_START], axis[KEPT], axis[OFFSET] = _first_shown(axis), axis[SIZE], 0
        window.border, window.fill = border, fill
        return window


class _Window:
    __slots__ = ("account", "antialias", "border", "fill", "filter", "resizes", "x", "y")

    def __init__(self, width: int, height: int, account: int) -> None:
        self.x = [0, width, 0, width, 0, width, 0, 0, width]
        self.y = [0, height, 0, height, 0, height, 0, 0, height]
        self.account, self.resizes = account, False
        self.filter, self.antialias, self.border, self.fill = 0, True, 0, BLACK

    def has_border(self) -> bool:
        x, y = self.x, self.y
        return x[OFFSET] > 0 or y[OFFSET] > 0 or x[OFFSET] + x[KEPT] < x[SIZE] or y[OFFSET] + y[KEPT] < y[SIZE]


def shown_slice(axis: tuple[int, ...]) -> slice:
    """What an axis that only crops and flips shows of its input."""
    first, last = _first_shown(axis), _first_shown(axis) + axis[SIZE] - 1
    return slice(last, first - 1 if first else None, -1) if axis[MIRROR_OUT] else slice(first, last + 1)


def _first_shown(axis: list[int] | tuple[int, ...]) -> int:
    """The lowest pixel of the resized line that an axis with no border shows."""
    if axis[MIRROR_OUT]:
        return axis[KEPT_START] + axis[KEPT] + axis[OFFSET] - axis[SIZE]
    return axis[KEPT_START] - axis[OFFSET]


def _check_size(width: int, height: int) -> None:
    if width < 1 or height < 1 or width * height > MAX_PIXELS:
        raise ValueError(f"the result would be {width}x{height}, and it must have from 1 to {MAX_PIXELS:,} pixels")


def _too_late() -> ConfigError:
    return ConfigError(
        "it needs 8-bit pixels, and the image is in floats by then. Put it before Normalize, and before any code "
        "that makes floats"
    )
