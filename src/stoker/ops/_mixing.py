"""Ops that mix each row of a batch with the row before it.

They work in place, on NumPy arrays or torch tensors, so that they also run on a device.
"""

import math
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from stoker import _native
from stoker.core.arguments import integer, number
from stoker.media.buffer import arranged
from stoker.ops.arguments import settle
from stoker.plan.draws import Stream, beta


@dataclass(frozen=True)
class Mix:
    """What MixUp and CutMix have in common. `num_classes` is by default the number of the source's classes."""

    alpha: float = 1.0
    _: KW_ONLY
    num_classes: int | None = None

    def __post_init__(self) -> None:
        settle(self, alpha=number("alpha", self.alpha, 1e-6))
        if self.num_classes is not None:
            integer("num_classes", self.num_classes, 1)

    def mix(self, images: Any, layout: str, draws: Stream) -> float:
        """Changes contiguous float32 images or clips, and returns the share of each that is still its own."""
        raise NotImplementedError


@dataclass(frozen=True)
class MixUp(Mix):
    """Blends images and labels by one share from Beta(alpha, alpha). Labels become float32 (N, num_classes)."""

    draw_key = "MixUp"

    def mix(self, images: Any, layout: str, draws: Stream) -> float:
        share = beta(draws, self.alpha)
        blend(images, share, layout.index("N"))
        return share


@dataclass(frozen=True)
class CutMix(Mix):
    """Pastes one box from the other image, and blends labels by its area. Labels become float32 (N, num_classes)."""

    draw_key = "CutMix"

    def mix(self, images: Any, layout: str, draws: Stream) -> float:
        images = arranged(images, layout, "NTCHW")
        height, width = images.shape[-2:]
        half = math.sqrt(1 - beta(draws, self.alpha)) / 2
        x, y, across, down = draws.below(width), draws.below(height), int(half * width), int(half * height)
        box = images[..., max(y - down, 0) : y + down, max(x - across, 0) : x + across]
        box[...] = box.roll(1, 0) if hasattr(box, "roll") else np.roll(box, 1, 0)
        return float(1 - box.shape[-2] * box.shape[-1] / (width * height))


def blend(rows: Any, share: float, axis: int = 0) -> None:
    """row * share + the row before * (1 - share), where the last row comes before the first."""
    if hasattr(rows, "roll"):
        before = rows.roll(1, axis).mul_(1 - share)
        rows.mul_(share).add_(before)
    else:
        _native.blend(rows, rows.shape[axis], math.prod(rows.shape[axis + 1 :]), share, 1 - share)
