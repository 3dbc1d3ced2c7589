"""Ops that make one fixed change of tone, to a share of the images."""

from dataclasses import dataclass

import numpy as np

from stoker.core.arguments import integer, number
from stoker.ops.arguments import settle
from stoker.ops.op import Op
from stoker.plan.draws import Draws
from stoker.plan.table import TONES, Plan


@dataclass(frozen=True)
class RandomSolarize(Op):
    """With probability `p`, inverts the levels from `threshold` up. Levels go from 0 to 255."""

    draw_key = "RandomSolarize"

    threshold: float
    p: float = 0.5

    def __post_init__(self) -> None:
        settle(self, threshold=number("threshold", self.threshold), p=number("p", self.p, 0, 1))

    def apply(self, plan: Plan, draws: Draws) -> None:
        _sometimes(plan, draws, self.p, "solarize", self.threshold)


@dataclass(frozen=True)
class RandomPosterize(Op):
    """With probability `p`, keeps only the highest `bits` of each level."""

    draw_key = "RandomPosterize"

    bits: int
    p: float = 0.5

    def __post_init__(self) -> None:
        settle(self, bits=integer("bits", self.bits, 0, 8), p=number("p", self.p, 0, 1))

    def apply(self, plan: Plan, draws: Draws) -> None:
        _sometimes(plan, draws, self.p, "posterize", self.bits)


@dataclass(frozen=True)
class RandomAdjustSharpness(Op):
    """With probability `p`, sharpens by `sharpness_factor`: 0 blurs, 1 changes nothing, and 2 doubles the detail."""

    draw_key = "RandomAdjustSharpness"

    sharpness_factor: float
    p: float = 0.5

    def __post_init__(self) -> None:
        settle(self, sharpness_factor=number("sharpness_factor", self.sharpness_factor, 0), p=number("p", self.p, 0, 1))

    def apply(self, plan: Plan, draws: Draws) -> None:
        _sometimes(plan, draws, self.p, "sharpness", self.sharpness_factor)


@dataclass(frozen=True)
class _ByChance(Op):
    p: float = 0.5

    def __post_init__(self) -> None:
        settle(self, p=number("p", self.p, 0, 1))


@dataclass(frozen=True)
class RandomInvert(_ByChance):
    """With probability `p`, takes each level from 255."""

    draw_key = "RandomInvert"

    def apply(self, plan: Plan, draws: Draws) -> None:
        _sometimes(plan, draws, self.p, "solarize", 0)


@dataclass(frozen=True)
class RandomAutocontrast(_ByChance):
    """With probability `p`, stretches each channel to reach from 0 to 255."""

    draw_key = "RandomAutocontrast"

    def apply(self, plan: Plan, draws: Draws) -> None:
        _sometimes(plan, draws, self.p, "autocontrast")


@dataclass(frozen=True)
class RandomEqualize(_ByChance):
    """With probability `p`, flattens each channel's histogram."""

    draw_key = "RandomEqualize"

    def apply(self, plan: Plan, draws: Draws) -> None:
        _sometimes(plan, draws, self.p, "equalize")


def _sometimes(plan: Plan, draws: Draws, p: float, tone: str, amount: float = 0) -> None:
    plan.adjust(np.where(draws.uniform() < p, TONES[tone], -1), float(amount))
