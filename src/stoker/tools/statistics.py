"""What a scan can find out: which samples are bad, and the mean of the others."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stoker.core.errors import ConfigError, printable
from stoker.plan.table import FLOATS, FRAMES, Plan
from stoker.sources.video.inspection import inspect_videos
from stoker.storage.metadata import holds_videos
from stoker.storage.source import Source
from stoker.tools.scan import Findings, Scan


def check(source: Source, scan: Scan, every_frame: bool = True) -> Findings:
    """Finds every sample good or bad, as a loader would, and fills the seek cache on the way."""
    findings = Findings()
    if not holds_videos(source):
        findings.sizes.update(filter(None, scan.images(source, (), verdict, findings)))
        return findings
    for found in scan.over(range(len(source)), partial(inspect_videos, source, every_frame), 1, findings):
        findings.sizes[found.width, found.height] += 1
        findings.lengths[found.frames] += 1
    return findings


def channel_moments(source: Source, ops: Any, scan: Scan) -> tuple[list[float], list[float], Findings]:
    """The mean and the deviation of each channel over all pixels of the good samples, on the 0 to 1 scale."""
    findings = Findings()
    counts: Any = 0
    for histogram in scan.images(source, ops, _histogram, findings):
        if np.shape(counts) not in ((), histogram.shape):
            raise ConfigError("The images differ in their number of channels.")
        counts = counts + histogram
    if np.ndim(counts) == 0:
        raise findings.errors[0]
    shares, levels = counts / counts.sum(axis=1, keepdims=True), np.arange(256) / 255
    mean = shares @ levels
    return mean.tolist(), np.sqrt((shares * (levels - mean[:, None]) ** 2).sum(axis=1)).tolist(), findings


def mean_image(source: Source, ops: Any, scan: Scan) -> tuple[NDArray[Any], Findings]:
    """The mean of the good samples at each pixel, as HWC in RGB order, on the images' own scale."""
    findings, total, count = Findings(), None, 0
    for name, pixels in scan.images(source, ops, lambda plan, _, name: (name, _still(plan)), findings):
        total = np.zeros(pixels.shape) if total is None else total
        if pixels.shape != total.shape:
            raise ConfigError(
                printable(f"{name} has the shape {pixels.shape}, and earlier images {total.shape}. Give --size.")
            )
        total += pixels
        count += 1
    if total is None:
        raise findings.errors[0]
    return total / count, findings


def verdict(plan: Plan, *_: Any) -> tuple[int, int] | None:
    """The image's size, if there is one. Raises if it is bad."""
    if plan.source is None:
        return None
    size = plan.width, plan.height
    plan.crop(0, 0, 1, 1)  # no crop changes the verdict, so the least will do
    plan.pixels()
    return size


def _pixels(plan: Plan) -> NDArray[Any]:
    if plan.source is None:
        raise ConfigError("The mean is taken of images, and the samples have none.")
    return plan.pixels()


def _still(plan: Plan) -> NDArray[Any]:
    return _pixels(plan).mean(axis=0) if plan.column(FRAMES) else _pixels(plan)


def _histogram(plan: Plan, *_: Any) -> NDArray[np.int64]:
    if plan.column(FLOATS):
        raise ConfigError(
            "The mean is taken of 8-bit images, and these are floats. --output takes the mean image of any."
        )
    pixels = _pixels(plan)
    order = range(plan.channels)[:: -1 if plan.reverses else 1]
    return np.array([np.bincount(pixels[..., channel].ravel(), minlength=256) for channel in order])
