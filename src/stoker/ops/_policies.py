"""Policies that draw from a list of fourteen changes: RandAugment and TrivialAugment."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

from stoker.core.arguments import integer
from stoker.core.draws import Draws
from stoker.media.canvas import Canvas
from stoker.ops._affine import affine, rotate
from stoker.ops._arguments import Color, fill_values, filter_name, settle

CHANGES = (
    "identity",
    "shear_x",
    "shear_y",
    "translate_x",
    "translate_y",
    "rotate",
    "brightness",
    "saturation",
    "contrast",
    "sharpness",
    "posterize",
    "solarize",
    "autocontrast",
    "equalize",
)


class Reach(NamedTuple):
    """How far each change goes at full strength."""

    shear: float
    across: float  # pixels
    down: float
    degrees: float
    factor: float
    bits: int  # that posterizing drops


@dataclass(frozen=True)
class RandAugment:
    """Makes `num_ops` random changes, each at step `magnitude` of `num_magnitude_bins` (Cubuk et al., 2019)."""

    num_ops: int = 2
    magnitude: int = 9
    num_magnitude_bins: int = 31
    interpolation: Any = "nearest"
    fill: Color = None

    def __post_init__(self) -> None:
        integer("num_ops", self.num_ops, 0, 1000)
        integer("magnitude", self.magnitude, 0, integer("num_magnitude_bins", self.num_magnitude_bins, 2) - 1)
        settle(self, interpolation=filter_name(self.interpolation), fill=fill_values(self.fill))

    def _plan(self, canvas: Canvas, draws: Draws) -> None:
        reach = Reach(0.3, 150 / 331 * canvas.width, 150 / 331 * canvas.height, 30, 0.9, 4)
        for _ in range(self.num_ops):
            _change(self, canvas, draws, self.magnitude, reach)


@dataclass(frozen=True)
class TrivialAugmentWide:
    """Makes one random change at a random strength (Müller and Hutter, 2021)."""

    num_magnitude_bins: int = 31
    interpolation: Any = "nearest"
    fill: Color = None

    def __post_init__(self) -> None:
        integer("num_magnitude_bins", self.num_magnitude_bins, 2)
        settle(self, interpolation=filter_name(self.interpolation), fill=fill_values(self.fill))

    def _plan(self, canvas: Canvas, draws: Draws) -> None:
        _change(self, canvas, draws, draws.below(self.num_magnitude_bins), Reach(0.99, 32, 32, 135, 0.99, 6))


def _change(policy: RandAugment | TrivialAugmentWide, canvas: Canvas, draws: Draws, step: int, reach: Reach) -> None:
    name, sign = CHANGES[draws.below(len(CHANGES))], 1 - 2 * draws.below(2)
    last, style = policy.num_magnitude_bins - 1, (policy.interpolation, policy.fill)
    signed = sign * step
    match name:
        case "shear_x" | "shear_y":
            lean = math.degrees(math.atan(reach.shear * signed / last))
            affine(canvas, *style, shear=(lean, 0) if name == "shear_x" else (0, lean), center=(0, 0))
        case "translate_x":
            affine(canvas, *style, shift=(int(reach.across * signed / last), 0))
        case "translate_y":
            affine(canvas, *style, shift=(0, int(reach.down * signed / last)))
        case "rotate":
            rotate(canvas, reach.degrees * signed / last, *style)
        case "brightness" | "saturation" | "contrast" | "sharpness":
            canvas.adjust(name, 1 + reach.factor * signed / last)
        case "posterize":
            canvas.adjust(name, round(8 - reach.bits * step / last))
        case "solarize":
            canvas.adjust(name, 255 * (last - step) / last)
        case "autocontrast" | "equalize":
            canvas.adjust(name)
