"""Passes over a whole source that make no batches: checking it, filling the seek cache, and taking its mean."""

from collections import Counter, deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from stoker.core.cores import default_threads
from stoker.core.errors import BadImageError, ConfigError, SampleError, printable
from stoker.core.sample import Source
from stoker.core.survey import holds_videos
from stoker.loader.preparer import Preparer
from stoker.media.canvas import Canvas
from stoker.media.painter import Painter, Tally
from stoker.media.seek_cache import seek_cache
from stoker.ops._recipe import Recipe
from stoker.order.schedule import Row
from stoker.sources.video.inspection import inspect_all

T = TypeVar("T")
Advance = Callable[[int], object]  # is told how many more samples are done

_CHUNK = 8


@dataclass
class Findings:
    errors: list[SampleError] = field(default_factory=list)
    sizes: Counter[tuple[int, int]] = field(default_factory=Counter)  # of (width, height)
    lengths: Counter[int] = field(default_factory=Counter)  # of videos, in frames
    tally: Tally = field(default_factory=Tally)
    cache_trouble: str | None = None


def check(source: Source, threads: int | None, advance: Advance, every_frame: bool = True) -> Findings:
    """Finds every sample good or bad, as a loader would, and fills the seek cache on the way."""
    findings = Findings()
    if holds_videos(source):
        for found in inspect_all(source, range(len(source)), every_frame, threads, advance):
            if isinstance(found, SampleError):
                findings.errors.append(found)
            else:
                findings.sizes[found.width, found.height] += 1
                findings.lengths[found.frames] += 1
        return findings
    findings.sizes.update(filter(None, sweep(source, (), verdict, findings, threads, advance)))
    return findings


def channel_moments(
    source: Source, ops: Any, threads: int | None, advance: Advance
) -> tuple[list[float], list[float], Findings]:
    """The mean and the deviation of each channel over all pixels of the good samples, on the 0 to 1 scale."""
    findings = Findings()
    counts: Any = 0
    for histogram in sweep(source, ops, _histogram, findings, threads, advance):
        if np.shape(counts) not in ((), histogram.shape):
            raise ConfigError("The images differ in their number of channels.")
        counts = counts + histogram
    if np.ndim(counts) == 0:
        raise findings.errors[0]
    shares, levels = counts / counts.sum(axis=1, keepdims=True), np.arange(256) / 255
    mean = shares @ levels
    return mean.tolist(), np.sqrt((shares * (levels - mean[:, None]) ** 2).sum(axis=1)).tolist(), findings


def mean_image(source: Source, ops: Any, threads: int | None, advance: Advance) -> tuple[NDArray[Any], Findings]:
    """The mean of the good samples at each pixel, as HWC in RGB order, on the images' own scale."""
    findings, total, count = Findings(), None, 0
    for name, pixels in sweep(source, ops, lambda canvas: (canvas.name, _still(canvas)), findings, threads, advance):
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


def verdict(canvas: Canvas) -> tuple[int, int] | None:
    """The image's size, if there is one. Raises if it is bad."""
    if canvas.source is None:
        return None
    size = canvas.width, canvas.height
    canvas.crop(0, 0, 1, 1)  # no crop changes the verdict, so the least will do
    canvas.pixels()
    return size


def _pixels(canvas: Canvas) -> NDArray[Any]:
    if canvas.source is None:
        raise ConfigError("The mean is taken of images, and the samples have none.")
    return canvas.pixels()


def _still(canvas: Canvas) -> NDArray[Any]:
    return _pixels(canvas).mean(axis=0) if canvas.frames else _pixels(canvas)


def _histogram(canvas: Canvas) -> NDArray[np.int64]:
    if canvas.floats:
        raise ConfigError(
            "The mean is taken of 8-bit images, and these are floats. --output takes the mean image of any."
        )
    pixels = _pixels(canvas)
    order = range(canvas.channels)[:: -1 if canvas.reverses else 1]
    return np.array([np.bincount(pixels[..., channel].ravel(), minlength=256) for channel in order])


def sweep(
    source: Source, ops: Any, visit: Callable[[Canvas], T], findings: Findings, threads: int | None, advance: Advance
) -> Iterator[T]:
    """What `visit` makes of each good sample, in order."""
    preparer, cache = Preparer(source, Recipe(ops)), seek_cache()

    def work(indices: range) -> tuple[list[T | SampleError], Tally]:
        painter, results = Painter(cache), list[T | SampleError]()
        for index, canvas in zip(indices, preparer.prepare([Row(i, 0, 0) for i in indices], painter), strict=True):
            if isinstance(canvas, SampleError):
                results.append(canvas)
            else:
                try:
                    results.append(visit(canvas))
                except BadImageError as error:
                    results.append(SampleError(index, canvas.name, error.op, error))
        return results, painter.tally

    threads = threads or default_threads()
    chunks = (range(start, min(start + _CHUNK, len(source))) for start in range(0, len(source), _CHUNK))
    running: deque[tuple[int, Future[Any]]] = deque()
    try:
        with ThreadPoolExecutor(threads) as pool:
            while True:
                while len(running) < 4 * threads and (chunk := next(chunks, None)):
                    running.append((len(chunk), pool.submit(work, chunk)))
                if not running:
                    return
                count, future = running.popleft()
                results, tally = future.result()
                findings.tally.add(tally)
                findings.errors += [result._without_frames() for result in results if isinstance(result, SampleError)]
                yield from (result for result in results if not isinstance(result, SampleError))
                advance(count)
    finally:
        if cache:
            cache.flush()
            findings.cache_trouble = cache.trouble
