"""Which native resizes give the bytes of the Pillow that is installed.

Pillow rounds between its two passes, so their order shows. Up to version 12 it resizes across first. Version 13 starts
with the rows where that saves work, as our kernels do. Each filter is tried against Pillow itself, once.
"""

from functools import cache
from typing import Any

import numpy as np
from PIL import Image

from stoker.media.renderer import Renderer

Size = tuple[int, int]
Step = tuple[Any, ...]  # the name of a method of `Plan`, and its arguments

FILTERS = {0: "nearest", 1: "lanczos", 2: "bilinear", 3: "bicubic", 4: "box", 5: "hamming"}  # by Pillow's codes

# Shrinking, growing and both, and each side of the line where the order changes.
_TRIAL, _TRIAL_SIZES = (31, 37), ((13, 29), (26, 27), (26, 26), (29, 11), (45, 19), (17, 50), (47, 53), (45, 40))
_TALLEST = 100  # times the width; some versions have an order of their own beyond that


def resize_steps(old: Size, new: Size, name: str) -> tuple[Step, ...] | None:
    """None if Pillow must do it."""
    across_first = _is_across_first(name)
    return None if across_first is None or old[1] > _TALLEST * old[0] else _steps(old, new, name, across_first)


def _steps(old: Size, new: Size, name: str, across_first: bool) -> tuple[Step, ...]:
    whole, rows_lost = ("resize", *new, name, True), old[1] - new[1]
    if across_first and rows_lost > 0 and rows_lost > 2 * (old[0] - new[0]):
        return ("resize", new[0], old[1], name, True), whole
    return (whole,)


@cache
def _is_across_first(name: str) -> bool | None:
    """None if neither order gives Pillow's bytes."""
    noise = np.random.default_rng(0).integers(0, 256, (_TRIAL[1], _TRIAL[0], 3), np.uint8)
    [code] = (code for code in FILTERS if FILTERS[code] == name)
    image = Image.fromarray(noise)

    def agrees(size: Size, across_first: bool) -> bool:
        plan = Renderer().plan_array(noise)
        for _, *arguments in _steps(_TRIAL, size, name, across_first):
            plan.resize(*arguments)
        return plan.pixels().tobytes() == image.resize(size, code).tobytes()

    return next((order for order in (False, True) if all(agrees(size, order) for size in _TRIAL_SIZES)), None)
