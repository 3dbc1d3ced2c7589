"""Resizes, crops, flips and padding, all of which fuse into one pass."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, cast

from stoker.core.arguments import integer, interval, number, one_of
from stoker.core.draws import Draws
from stoker.core.errors import ConfigError
from stoker.core.plan import BORDERS
from stoker.media.canvas import Canvas
from stoker.ops._arguments import (
    Color,
    Size,
    fill_values,
    filter_name,
    integers,
    padding_sides,
    positive_interval,
    settle,
    size_pair,
)

Pair = tuple[int, int]
Ints = tuple[int, ...]


@dataclass(frozen=True)
class Resize:
    """Resizes to (height, width), or the short side to one number, with the long side at most `max_size`.

    With `antialias` the pixels are Pillow's, and without it OpenCV's.
    """

    size: Size | None
    interpolation: Any = "bilinear"
    max_size: int | None = None
    antialias: bool = True

    def __post_init__(self) -> None:
        size: Size | None = None
        if self.size is not None:
            size = size_pair(self.size)
            size = size[0] if len(integers("size", self.size, (1, 2), 1)) == 1 else size
        if self.max_size is not None or size is None:
            if isinstance(size, tuple):
                raise ConfigError("max_size goes with a size that is one number, the short side.")
            settle(self, max_size=integer("max_size", self.max_size, size + 1 if isinstance(size, int) else 1))
        settle(self, size=size, interpolation=filter_name(self.interpolation), antialias=bool(self.antialias))

    def _plan(self, canvas: Canvas, draws: Draws) -> None:
        if isinstance(self.size, tuple):
            height, width = self.size
        else:
            short, long = sorted((canvas.width, canvas.height))
            if isinstance(self.size, int):
                short, long = self.size, int(self.size * long / short)
            if self.max_size and (self.size is None or long > self.max_size):
                short, long = max(int(self.max_size * short / long), 1), self.max_size
            width, height = (short, long) if canvas.width <= canvas.height else (long, short)
        canvas.resize(width, height, self.interpolation, self.antialias)


@dataclass(frozen=True)
class CenterCrop:
    """Crops the middle. A smaller image is padded with black."""

    size: Size

    def __post_init__(self) -> None:
        settle(self, size=size_pair(self.size))

    def _plan(self, canvas: Canvas, draws: Draws) -> None:
        height, width = cast("Pair", self.size)
        canvas.crop(_centred(canvas.width, width), _centred(canvas.height, height), width, height)


@dataclass(frozen=True)
class RandomCrop:
    """Pads as `Pad` does, then crops at a uniformly random place. `pad_if_needed` also pads a small image."""

    size: Size
    padding: Size | None = None
    pad_if_needed: bool = False
    fill: Color = 0
    padding_mode: str = "constant"

    def __post_init__(self) -> None:
        padding = None if self.padding is None else padding_sides(self.padding)
        settle(self, size=size_pair(self.size), padding=padding, fill=fill_values(self.fill))
        one_of("padding_mode", self.padding_mode, BORDERS)

    def _plan(self, canvas: Canvas, draws: Draws) -> None:
        height, width = cast("Pair", self.size)
        left, top, right, bottom = self.padding if isinstance(self.padding, tuple) else (0, 0, 0, 0)
        if self.pad_if_needed:
            across = max(width - canvas.width - left - right, 0)
            down = max(height - canvas.height - top - bottom, 0)
            left, top, right, bottom = left + across, top + down, right + across, bottom + down
        if left or top or right or bottom:
            canvas.pad(left, top, right, bottom, self.padding_mode, canvas.fill(cast("Ints", self.fill)))
        if canvas.width < width or canvas.height < height:
            raise ValueError(
                f"the image is {canvas.width}x{canvas.height}, smaller than the {width}x{height} crop. "
                "Resize it first, or give pad_if_needed=True"
            )
        canvas.crop(draws.below(canvas.width - width + 1), draws.below(canvas.height - height + 1), width, height)


@dataclass(frozen=True)
class RandomResizedCrop:
    """Crops a share `scale` of the area, with a width-to-height ratio in `ratio`, and resizes it to `size`."""

    size: Size
    scale: Sequence[float] = (0.08, 1.0)
    ratio: Sequence[float] = (3 / 4, 4 / 3)
    interpolation: Any = "bilinear"
    antialias: bool = True

    def __post_init__(self) -> None:
        settle(
            self,
            size=size_pair(self.size),
            scale=interval("scale", self.scale, 0),
            ratio=positive_interval("ratio", self.ratio),
            interpolation=filter_name(self.interpolation),
            antialias=bool(self.antialias),
        )

    def _plan(self, canvas: Canvas, draws: Draws) -> None:
        full_width, full_height = canvas.width, canvas.height
        for _ in range(10):
            width, height = random_box(draws, full_width * full_height, self.scale, self.ratio)
            if 0 < width <= full_width and 0 < height <= full_height:
                left, top = draws.below(full_width - width + 1), draws.below(full_height - height + 1)
                break
        else:  # the largest central box whose ratio is allowed
            width = max(min(full_width, round(full_height * self.ratio[1])), 1)
            height = max(min(full_height, round(full_width / self.ratio[0])), 1)
            left, top = (full_width - width) // 2, (full_height - height) // 2
        canvas.crop(left, top, width, height)
        height, width = cast("Pair", self.size)
        canvas.resize(width, height, self.interpolation, self.antialias)


@dataclass(frozen=True)
class RandomHorizontalFlip:
    """Swaps left and right, with probability `p`."""

    p: float = 0.5

    def __post_init__(self) -> None:
        settle(self, p=number("p", self.p, 0, 1))

    def _plan(self, canvas: Canvas, draws: Draws) -> None:
        if draws.random() < self.p:
            canvas.flip(False)


@dataclass(frozen=True)
class RandomVerticalFlip:
    """Swaps top and bottom, with probability `p`."""

    p: float = 0.5

    def __post_init__(self) -> None:
        settle(self, p=number("p", self.p, 0, 1))

    def _plan(self, canvas: Canvas, draws: Draws) -> None:
        if draws.random() < self.p:
            canvas.flip(True)


@dataclass(frozen=True)
class Pad:
    """Pads by one amount, by (left and right, top and bottom), or by (left, top, right, bottom).

    `padding_mode` is "constant", which uses `fill`, or "edge", "reflect" or "symmetric".
    """

    padding: Size
    fill: Color = 0
    padding_mode: str = "constant"

    def __post_init__(self) -> None:
        settle(self, padding=padding_sides(self.padding), fill=fill_values(self.fill))
        one_of("padding_mode", self.padding_mode, BORDERS)

    def _plan(self, canvas: Canvas, draws: Draws) -> None:
        left, top, right, bottom = cast("Ints", self.padding)
        canvas.pad(left, top, right, bottom, self.padding_mode, canvas.fill(cast("Ints", self.fill)))


def random_box(draws: Draws, area: int, scale: Sequence[float], ratio: Sequence[float]) -> Pair:
    """Two sides whose product is uniform in area * scale, and whose quotient is log-uniform in `ratio`."""
    product = area * draws.uniform(scale[0], scale[1])
    quotient = ratio[0] * (ratio[1] / ratio[0]) ** draws.random()
    return round(math.sqrt(product * quotient)), round(math.sqrt(product / quotient))


def _centred(side: int, crop: int) -> int:
    # torchvision rounds a half to even when it crops, and down when it pads.
    return round((side - crop) / 2) if side >= crop else -((crop - side) // 2)
