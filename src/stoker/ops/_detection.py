"""The resizes and crops of detection recipes, and the padding of their batches."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from stoker.core.arguments import integer, interval, number, numbers_of
from stoker.core.draws import Draws
from stoker.core.errors import ConfigError
from stoker.media.canvas import Canvas
from stoker.media.scene import Scene
from stoker.ops._arguments import Color, Size, fill_values, filter_name, positive_interval, settle, size_pair

Pair = tuple[int, int]
Shares = tuple[float, float]


@dataclass(frozen=True)
class RandomShortestSize:
    """Resizes the short side to one of `min_size`, and less if the long side would pass `max_size`."""

    min_size: int | Sequence[int]
    max_size: int | None = None
    interpolation: Any = "bilinear"
    antialias: bool = True

    def __post_init__(self) -> None:
        sides = [self.min_size] if not isinstance(self.min_size, Sequence) else self.min_size
        if not sides:
            raise ConfigError("min_size needs a size.")
        most = None if self.max_size is None else integer("max_size", self.max_size, 1)
        choices = tuple(integer("min_size", side, 1) for side in sides)
        settle(self, min_size=choices, max_size=most, interpolation=filter_name(self.interpolation))

    def _plan(self, canvas: Canvas, draws: Draws) -> None:
        sides = cast("tuple[int, ...]", self.min_size)
        height, width = shortest_edge_size(canvas.height, canvas.width, sides[draws.below(len(sides))], self.max_size)
        canvas.resize(max(width, 1), max(height, 1), self.interpolation, self.antialias)


@dataclass(frozen=True)
class ScaleJitter:
    """Resizes to fit within `target_size` times a factor from `scale_range`. `FixedSizeCrop` usually follows."""

    target_size: Size
    scale_range: Sequence[float] = (0.1, 2.0)
    interpolation: Any = "bilinear"
    antialias: bool = True

    def __post_init__(self) -> None:
        settle(
            self,
            target_size=size_pair(self.target_size, "target_size"),
            scale_range=positive_interval("scale_range", self.scale_range),
            interpolation=filter_name(self.interpolation),
        )

    def _plan(self, canvas: Canvas, draws: Draws) -> None:
        height, width = cast("Pair", self.target_size)
        factor = min(height / canvas.height, width / canvas.width) * draws.uniform(*self.scale_range)
        width, height = (max(round(side * factor), 1) for side in (canvas.width, canvas.height))
        canvas.resize(width, height, self.interpolation, self.antialias)


@dataclass(frozen=True)
class FixedSizeCrop:
    """Crops at a random place where the image is larger than `size`, and pads below and to the right where smaller."""

    size: Size
    fill: Color = 0

    def __post_init__(self) -> None:
        settle(self, size=size_pair(self.size), fill=fill_values(self.fill))

    def _plan(self, canvas: Canvas, draws: Draws) -> None:
        height, width = cast("Pair", self.size)
        _crop_somewhere(canvas, draws, height, width, False)
        fill = canvas.fill(cast("tuple[int, ...]", self.fill))
        canvas.pad(0, 0, width - canvas.width, height - canvas.height, "constant", fill)


@dataclass(frozen=True)
class RandomRelativeCrop:
    """Crops the shares `size` of the height and width, or shares drawn between those and `max_size`.

    With `around_object`, the crop holds the centre of a random object, if there is one.
    """

    size: float | Sequence[float]
    max_size: float | Sequence[float] | None = None
    around_object: bool = False

    def __post_init__(self) -> None:
        least = _shares("size", self.size)
        settle(self, size=least, max_size=least if self.max_size is None else _shares("max_size", self.max_size))
        _check_range(self.size, self.max_size)

    def _plan(self, canvas: Canvas, draws: Draws) -> None:
        ranges = zip(
            cast("Shares", self.size), cast("Shares", self.max_size), (canvas.height, canvas.width), strict=True
        )
        height, width = (max(int(draws.uniform(least, most) * side + 0.5), 1) for least, most, side in ranges)
        _crop_somewhere(canvas, draws, height, width, self.around_object)


@dataclass(frozen=True)
class RandomAbsoluteCrop:
    """Crops `size` pixels, or sides drawn between that and `max_size`; but no more than the image has.

    With `around_object`, the crop holds the centre of a random object, if there is one.
    """

    size: Size
    max_size: Size | None = None
    around_object: bool = False

    def __post_init__(self) -> None:
        least = size_pair(self.size)
        settle(self, size=least, max_size=least if self.max_size is None else size_pair(self.max_size, "max_size"))
        _check_range(self.size, self.max_size)

    def _plan(self, canvas: Canvas, draws: Draws) -> None:
        sides = canvas.height, canvas.width
        least, most = (list(map(min, cast("Pair", bound), sides)) for bound in (self.size, self.max_size))
        height, width = (low + draws.below(high - low + 1) for low, high in zip(least, most, strict=True))
        _crop_somewhere(canvas, draws, height, width, self.around_object)


@dataclass(frozen=True)
class RandomIoUCrop:
    """SSD's crop (Liu et al., 2016): it overlaps some box by at least one of `sampler_options`, drawn at random.

    An option of 1 or more leaves the image whole. Objects whose centre lies outside the crop are dropped.
    """

    min_scale: float = 0.3
    max_scale: float = 1.0
    min_aspect_ratio: float = 0.5
    max_aspect_ratio: float = 2.0
    sampler_options: Sequence[float] | None = None
    trials: int = 40

    def __post_init__(self) -> None:
        interval("min_scale and max_scale", (self.min_scale, self.max_scale), 0, 1)
        positive_interval("the aspect ratios", (self.min_aspect_ratio, self.max_aspect_ratio))
        integer("trials", self.trials, 1, 10_000)
        options = numbers_of("sampler_options", self.sampler_options or (0, 0.1, 0.3, 0.5, 0.7, 0.9, 1))
        settle(self, sampler_options=options)

    def _plan(self, canvas: Canvas, draws: Draws) -> None:
        boxes, options = _boxes_of(canvas), cast("tuple[float, ...]", self.sampler_options)
        centres, areas = (boxes[:, :2] + boxes[:, 2:]) / 2, (boxes[:, 2:] - boxes[:, :2]).prod(axis=1)
        for _ in range(50 if len(boxes) else 0):  # torchvision tries for ever
            if (least := options[draws.below(len(options))]) >= 1:
                return
            for _ in range(self.trials):
                width, height = (
                    int(s * draws.uniform(self.min_scale, self.max_scale)) for s in (canvas.width, canvas.height)
                )
                if not (width and height and self.min_aspect_ratio <= width / height <= self.max_aspect_ratio):
                    continue
                left, top = int((canvas.width - width) * draws.random()), int((canvas.height - height) * draws.random())
                start, end = (left, top), (left + width, top + height)
                inside = ((centres > start) & (centres < end)).all(axis=1)
                shared = (np.minimum(boxes[:, 2:], end) - np.maximum(boxes[:, :2], start)).clip(0).prod(axis=1)
                if (inside & (shared >= least * (areas + width * height - shared))).any():
                    canvas.targets.keep(inside)
                    canvas.crop(left, top, width, height)
                    return


@dataclass(frozen=True)
class RandomExtent:
    """Takes a rectangle of the image's size times a factor from `scale_range`, with black outside the image.

    Its centre is shifted by up to half of the shares `shift_range` of the width and the height.
    """

    scale_range: Sequence[float]
    shift_range: Sequence[float] = (0.0, 0.0)

    def __post_init__(self) -> None:
        if len(shifts := numbers_of("shift_range", self.shift_range, 0)) != 2:
            raise ConfigError(f"shift_range takes two numbers, for x and y, not {self.shift_range!r}.")
        settle(self, scale_range=positive_interval("scale_range", self.scale_range), shift_range=shifts)

    def _plan(self, canvas: Canvas, draws: Draws) -> None:
        scale, sides = draws.uniform(*self.scale_range), (canvas.width, canvas.height)
        left, top = (
            side * (1 - scale + reach * draws.uniform(-1, 1)) / 2
            for side, reach in zip(sides, self.shift_range, strict=True)
        )
        width, height = (max(int(side * scale), 1) for side in sides)
        matrix = scale * sides[0] / width, 0, left, 0, scale * sides[1] / height, top
        canvas.warp(matrix, width, height, "bilinear", (0, 0, 0, 0))


@dataclass(frozen=True)
class PadBatch:
    """Pads below and to the right, to the batch's largest height and width, rounded up to a multiple of `divisor`.

    It comes last. `fill` is on the images' final scale. The batch gains "image_size", each row's true (height, width).
    """

    divisor: int = 1
    fill: float = 0.0

    def __post_init__(self) -> None:
        settle(self, divisor=integer("divisor", self.divisor, 1, 4096), fill=number("fill", self.fill))


def shortest_edge_size(height: int, width: int, short: int, most: int | None) -> Pair:
    """With Detectron2's arithmetic, which scales twice and rounds half up."""
    scale = short / min(height, width)
    down, across = (short, scale * width) if height < width else (scale * height, short)
    if most is not None and max(down, across) > most:
        scale = most / max(down, across)
        down, across = down * scale, across * scale
    return int(down + 0.5), int(across + 0.5)


def starts_around(centre: float, crop: int, side: int) -> Pair:
    """The first and the last place along a side from which a crop holds `centre`."""
    last = max(side - crop, 0)
    return min(max(int(centre) - crop, 0), last), min(last, max(int(np.ceil(centre)), 0))


def _crop_somewhere(canvas: Canvas, draws: Draws, height: int, width: int, around_object: bool) -> None:
    height, width = min(height, canvas.height), min(width, canvas.width)
    across, down = (0, canvas.width - width), (0, canvas.height - height)
    if around_object and len(boxes := _boxes_of(canvas)):
        x, y = boxes[draws.below(len(boxes))].reshape(2, 2).mean(axis=0)
        # Strictly within: Detectron2's range also has the crops that just touch the centre, or miss it by a fraction.
        across = starts_around(x + 1, width, canvas.width)[0], starts_around(x - 1, width, canvas.width)[1]
        down = starts_around(y + 1, height, canvas.height)[0], starts_around(y - 1, height, canvas.height)[1]
    left, top = (first + draws.below(max(last - first + 1, 1)) for first, last in (across, down))
    canvas.crop(left, top, width, height)


def _boxes_of(canvas: Canvas) -> Any:
    if not isinstance(canvas, Scene) or "boxes" not in canvas.targets.objects:
        raise ConfigError('it needs samples with "boxes"')
    canvas.targets.confine(0, 0, canvas.width, canvas.height, slack=None)
    return canvas.targets.objects["boxes"]


def _shares(name: str, value: Any) -> Shares:
    shares = numbers_of(name, value, 1e-6, 1)
    if len(shares) not in (1, 2):
        raise ConfigError(f"{name} takes one share, or one each for the height and the width, not {value!r}.")
    return shares[0], shares[-1]


def _check_range(least: Any, most: Any) -> None:
    if least[0] > most[0] or least[1] > most[1]:
        raise ConfigError(f"size is {least}, which is above max_size, {most}.")
