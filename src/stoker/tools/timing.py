"""Times a recipe on a source: its first epoch, with an empty seek cache, and later ones."""

import contextlib
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from stoker.core.caches import cache_folder
from stoker.loader.loader import Loader
from stoker.order.samplers import sampler_for
from stoker.storage.source import Source


def time_epochs(
    source: Source, ops: Any, later: int, advance: Callable[[int], object], **options: Any
) -> dict[str, Any]:
    with _empty_cache():
        first = _time(source, ops, range(1), advance, options)
        return {"first_epoch": first, "later_epochs": _time(source, ops, range(1, 1 + later), advance, options)}


def _time(
    source: Source, ops: Any, epochs: range, advance: Callable[[int], object], options: dict[str, Any]
) -> dict[str, Any]:
    """With a loader of its own, so that no work is done ahead for one span and charged to another."""
    wall, cpu = time.perf_counter(), time.process_time()
    with Loader(source, ops, shuffle=_Until(epochs.stop), shard=(0, 1), **options) as loader:
        loader.set_epoch(epochs.start)
        for _ in epochs:
            for batch in loader:
                advance(len(batch.index))
    wall, cpu, stats = time.perf_counter() - wall, time.process_time() - cpu, loader.stats()
    images = stats["images"]
    return {
        "images_per_s": images / wall,
        "cpu_ms_per_image": 1e3 * cpu / images,
        "epochs": len(epochs),
        "stats": stats,
    }


@dataclass(frozen=True)
class _Until:
    end: int

    def order(self, source: Source, seed: int, epoch: int) -> Any:
        return sampler_for(True, source).order(source, seed, epoch) if epoch < self.end else ()


@contextlib.contextmanager
def _empty_cache() -> Iterator[None]:
    """Stands in for the user's cache, which may be filled already. If that is off, it stays off."""
    before = os.environ.get("STOKER_CACHE")
    with tempfile.TemporaryDirectory(prefix="stoker-") as folder:
        os.environ["STOKER_CACHE"] = folder if cache_folder() else "off"
        try:
            yield
        finally:
            del os.environ["STOKER_CACHE"]
            if before is not None:
                os.environ["STOKER_CACHE"] = before
