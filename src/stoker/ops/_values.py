"""The ops that set a sample's final values: normalising and erasing."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from stoker.core.arguments import interval, number, numbers_of
from stoker.core.draws import Draws
from stoker.core.errors import ConfigError
from stoker.media.canvas import Canvas, Patch, Scaling
from stoker.ops._arguments import positive_interval, settle
from stoker.ops._geometry import random_box

Floats = tuple[float, ...]


@dataclass(frozen=True)
class Normalize:
    """Makes floats: (pixel / 255 - mean) / std, with one value for all channels or one each, in the output's order.

    An image that is in floats already gets (value - mean) / std. `inplace` has no effect.
    """

    mean: float | Sequence[float]
    std: float | Sequence[float]
    inplace: bool = False

    def __post_init__(self) -> None:
        mean, std = numbers_of("mean", self.mean), numbers_of("std", self.std)
        if not mean or not std or min(map(abs, std)) < 1e-30:
            raise ConfigError(f"Normalize needs a mean, and a std that is not zero; it got {mean} and {std}.")
        settle(self, mean=mean, std=std, _scalings={})

    def _plan(self, canvas: Canvas, draws: Draws) -> None:
        scalings, kind = vars(self)["_scalings"], (canvas.channels, canvas.bgr, canvas.floats)
        if kind not in scalings:
            mean = canvas.per_channel("mean", cast("Floats", self.mean))
            std = canvas.per_channel("std", cast("Floats", self.std))
            scale = tuple(1 / (deviation if canvas.floats else 255 * deviation) for deviation in std)
            scalings[kind] = Scaling(scale, tuple(-m / s for m, s in zip(mean, std, strict=True)))
        canvas.scale(scalings[kind])


@dataclass(frozen=True)
class RandomErasing:
    """With probability `p`, overwrites a box with a share `scale` of the area and a height-to-width ratio in `ratio`.

    `value` is on the image's scale at that point: normalised after `Normalize`, and 0 to 255 before it. "random"
    is standard normal noise after `Normalize`, and uniform noise before it. `inplace` has no effect.
    """

    p: float = 0.5
    scale: Sequence[float] = (0.02, 0.33)
    ratio: Sequence[float] = (0.3, 3.3)
    value: float | Sequence[float] | str = 0.0
    inplace: bool = False

    def __post_init__(self) -> None:
        settle(
            self,
            p=number("p", self.p, 0, 1),
            scale=interval("scale", self.scale, 0, 1),
            ratio=positive_interval("ratio", self.ratio),
            value=self.value
            if isinstance(self.value, str) and self.value == "random"
            else numbers_of("value", self.value),
        )

    def _plan(self, canvas: Canvas, draws: Draws) -> None:
        if draws.random() >= self.p:
            return
        for _ in range(10):
            height, width = random_box(draws, canvas.width * canvas.height, self.scale, self.ratio)
            if width < canvas.width and height < canvas.height:
                left, top = draws.below(canvas.width - width + 1), draws.below(canvas.height - height + 1)
                canvas.patch(Patch(left, top, width, height, self._values(canvas, draws, width, height)))
                return

    def _values(self, canvas: Canvas, draws: Draws, width: int, height: int) -> NDArray[Any]:
        if isinstance(self.value, tuple):
            values = np.array(canvas.per_channel("value", self.value), np.float32).reshape(1, 1, -1)
            return values if canvas.floats else values.clip(0, 255).astype(np.uint8)
        # NumPy promises that RandomState's streams never change, which it does not promise of Generator's.
        noise, shape = np.random.RandomState(divmod(draws.bits(), 1 << 32)), (height, width, canvas.channels)
        return (
            noise.standard_normal(shape).astype(np.float32) if canvas.floats else noise.randint(0, 256, shape, np.uint8)
        )
