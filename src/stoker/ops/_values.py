"""The ops that set a sample's final values: normalising and erasing."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import cast

from stoker.core.arguments import interval, number, numbers_of
from stoker.core.errors import ConfigError
from stoker.ops.arguments import positive_interval, settle
from stoker.ops.op import Op
from stoker.plan.draws import Draws
from stoker.plan.table import Normalization, Plan

Floats = tuple[float, ...]


@dataclass(frozen=True)
class Normalize(Op):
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
        settle(self, mean=mean, std=std)

    def apply(self, plan: Plan, draws: Draws) -> None:
        for some, channels, _, floats in list(plan.alike()):
            some.normalize(_normalization(cast("Floats", self.mean), cast("Floats", self.std), channels, floats))


@dataclass(frozen=True)
class RandomErasing(Op):
    """With probability `p`, overwrites a box with a share `scale` of the area and a height-to-width ratio in `ratio`.

    `value` is on the image's scale at that point: normalised after `Normalize`, and 0 to 255 before it. "random"
    is standard normal noise after `Normalize`, and uniform noise before it. `inplace` has no effect.
    """

    draw_key = "RandomErasing"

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

    def apply(self, plan: Plan, draws: Draws) -> None:
        boxes, _ = draws.boxes(plan.width, plan.height, self.scale, self.ratio, True, draws.uniform() < self.p)
        plan.erase(boxes, self.value if isinstance(self.value, tuple) else (), draws.bits())


@lru_cache(64)
def _normalization(mean: Floats, std: Floats, channels: int, floats: bool) -> Normalization:
    for name, values in {"mean": mean, "std": std}.items():
        if len(values) not in (1, channels):
            raise ConfigError(f"{name} has {len(values)} values, and the image has {channels} channels")
    mean, std = (mean * channels)[:channels], (std * channels)[:channels]
    scale = tuple(1 / (deviation if floats else 255 * deviation) for deviation in std)
    return Normalization(None, scale, tuple(-m / s for m, s in zip(mean, std, strict=True)))
