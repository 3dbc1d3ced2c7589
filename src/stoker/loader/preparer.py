"""From rows to planned canvases: fetches samples, opens their images and applies the ops."""

import time
from collections.abc import Sequence
from typing import Any, Protocol

from stoker.core.errors import BadImageError, ConfigError, FormatError, SampleError, StorageError, sample_error
from stoker.core.sample import Sample, Source, Stored, Uncut, locator
from stoker.loader.alike import Alike, Plans
from stoker.media.arrays import is_something_else
from stoker.media.canvas import CLIP_FIELD, Canvas
from stoker.media.painter import PLAN, READ, Painter
from stoker.ops._recipe import OpError, Recipe
from stoker.order.schedule import Row
from stoker.storage.pending import fetch

ALL_ROWS = 1 << 30
_BYTES_AT_ONCE = 3 << 20  # records are painted while they are still in the CPU's cache


class Executor(Protocol):
    """Where samples are prepared. Several threads call it at once."""

    rows_at_once: int  # how many it had best be given

    def prepare_in_bulk(self, rows: Sequence[Row], painter: Painter) -> list[Canvas | SampleError] | Alike: ...
    def stop(self) -> None: ...


class Preparer:
    """Prepares samples in the calling thread."""

    def __init__(self, source: Source, recipe: Recipe) -> None:
        self._source: Any = source
        self.rows_at_once = ALL_ROWS
        self._locate, self._recipe = locator(source), recipe
        self._plans = Plans(recipe)

    def prepare(self, rows: Sequence[Row], painter: Painter) -> list[Canvas | SampleError]:
        return self._planned(rows, self._fetched(rows, painter), painter)

    def prepare_in_bulk(self, rows: Sequence[Row], painter: Painter) -> list[Canvas | SampleError] | Alike:
        samples, start = self._fetched(rows, painter), time.perf_counter()
        alike = self._plans.of(rows, samples, painter)
        painter.tally.seconds[PLAN] += time.perf_counter() - start
        return alike or self._planned(rows, samples, painter)

    def _fetched(self, rows: Sequence[Row], painter: Painter) -> list[Sample | SampleError]:
        tally, start = painter.tally, time.perf_counter()
        fetched, from_afar, size = fetch(self._locate, [row.index for row in rows])
        samples = [
            sample if type(sample) is dict else self._resolved(row, sample, painter)
            for row, sample in zip(rows, fetched, strict=True)
        ]
        tally.from_afar |= from_afar
        self.rows_at_once = max(_BYTES_AT_ONCE * len(rows) // size, 8) if size and not from_afar else ALL_ROWS
        tally.seconds[READ] += time.perf_counter() - start
        return samples

    def _planned(self, rows: Sequence[Row], samples: list[Any], painter: Painter) -> list[Canvas | SampleError]:
        tally = painter.tally
        images = [_pop_image(sample) if type(sample) is dict else None for sample in samples]
        start, charged = time.perf_counter(), sum(tally.seconds.values())
        canvases = iter(painter.open([image for image in images if image]))
        results: list[Canvas | SampleError] = []
        for row, sample, image in zip(rows, samples, images, strict=True):
            if isinstance(sample, SampleError):
                results.append(sample)
                continue
            canvas = next(canvases) if image else _without_image(painter)
            try:
                if isinstance(canvas, BadImageError):
                    raise canvas
                canvas.fields = sample
                if canvas.frames:
                    canvas.field = sample.pop(CLIP_FIELD, canvas.field)
                self._recipe.plan(canvas, row.key, tally)
                results.append(canvas)
            except (BadImageError, OpError) as error:
                cause = error.cause if isinstance(error, OpError) else error
                results.append(SampleError(row.index, image.name if image else None, error.op, cause))
        tally.seconds[PLAN] += time.perf_counter() - start - (sum(tally.seconds.values()) - charged)
        return results

    def stop(self) -> None:
        """It holds nothing that needs stopping."""

    def _resolved(self, row: Row, sample: Sample | Exception, painter: Painter) -> Sample | SampleError:
        if not isinstance(sample, Uncut):
            return self._fault(row.index, sample) if isinstance(sample, Exception) else sample
        try:
            return sample.cut(row, painter.cache)
        except (ConfigError, MemoryError, StorageError):
            raise
        except Exception as error:
            return sample_error(row.index, sample.name, getattr(error, "op", "read"), error)

    def _fault(self, index: int, error: Exception) -> SampleError:
        return sample_error(index, _file_in(error) or self._listed_path(index), "read", error)

    def _listed_path(self, index: int) -> str | None:
        """torchvision's folder datasets decode inside `[index]`, and Pillow's errors seldom name the file."""
        try:
            path = self._source.samples[index][0]
        except Exception:
            return None
        return path if isinstance(path, str) else None


def _pop_image(sample: Sample) -> Stored | None:
    image: Stored | None = sample.pop("image", None)
    if (
        image
        and not image.channels_last
        and type(image.content) not in (str, memoryview)
        and is_something_else(image.content)
    ):
        sample["image"] = image.content
        return None
    return image


def _file_in(error: Exception) -> str | None:
    name = getattr(error, "filename", None) if isinstance(error, OSError | FormatError) else None
    return None if name is None else str(name)


def _without_image(painter: Painter) -> Canvas:
    canvas = Canvas(None, 0, 0, 0)
    canvas.painter = painter
    return canvas
