"""A pass over a whole source that makes no batches: on threads, or on a cluster."""

from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

from stoker.cluster.calls import Calls
from stoker.cluster.connection import checked_address
from stoker.core.cores import default_threads
from stoker.core.errors import BadImageError, SampleError
from stoker.core.pickling import portable_fault
from stoker.core.sample import Source
from stoker.loader.preparer import Preparer
from stoker.loader.remote import unseen
from stoker.media.canvas import Canvas
from stoker.media.painter import Painter, Tally
from stoker.media.seek_cache import SeekCache, seek_cache
from stoker.ops._recipe import Recipe
from stoker.order.schedule import Row

T = TypeVar("T")
Advance = Callable[[int], object]  # is told how many more samples are done
Visit = Callable[[range, Painter], list[Any]]  # gives a result or a SampleError for each index
Results = tuple[list[Any], Tally]

_CHUNKS_A_CALL = 8


@dataclass
class Findings:
    errors: list[SampleError] = field(default_factory=list)
    sizes: Counter[tuple[int, int]] = field(default_factory=Counter)  # of (width, height)
    lengths: Counter[int] = field(default_factory=Counter)  # of videos, in frames
    tally: Tally = field(default_factory=Tally)
    cache_trouble: str | None = None


@dataclass(frozen=True)
class Sweep:
    """Where the work is done, and who hears of its progress. On a cluster, `threads` are those of each worker."""

    threads: int | None = None
    cluster: str | None = None
    advance: Advance = int

    def images(self, source: Source, ops: Any, visit: Callable[[Canvas], T], findings: Findings) -> Iterator[T]:
        """What `visit` makes of each good sample, in order."""
        return self.over(range(len(source)), partial(_visit_images, source, Recipe(ops), visit), 8, findings)

    def over(self, indices: range, visit: Visit, chunk: int, findings: Findings) -> Iterator[Any]:
        cache = seek_cache()
        if self.cluster:
            parts = self._on_cluster(visit, indices, chunk)
        else:
            parts = _on_threads(visit, _cut(indices, chunk), self.threads or default_threads(), cache)
        try:
            for results, tally in parts:
                findings.tally.add(tally)
                findings.errors += [result._without_frames() for result in results if isinstance(result, SampleError)]
                yield from (result for result in results if not isinstance(result, SampleError))
                self.advance(len(results))
        finally:
            if cache:
                cache.flush()
                findings.cache_trouble = cache.trouble

    def _on_cluster(self, visit: Visit, indices: range, chunk: int) -> Iterator[Results]:
        threads = self.threads or 1
        make = partial(partial, _in_worker, visit, chunk, threads)
        calls = Calls(checked_address(self.cluster), make, {"CPU": threads}, True, "the source")
        for reply in calls.in_order((part,) for part in _cut(indices, chunk * _CHUNKS_A_CALL * threads)):
            for results, tally in reply.value:
                for error in (result for result in results if isinstance(result, SampleError)):
                    assert error.index is not None
                    if not isinstance(visit(range(error.index, error.index + 1), Painter(None))[0], SampleError):
                        raise unseen(error, reply.node)
                yield results, tally


def _cut(indices: range, size: int) -> Iterator[range]:
    return (indices[start : start + size] for start in range(0, len(indices), size))


def _on_threads(visit: Visit, chunks: Iterable[range], threads: int, cache: SeekCache | None) -> Iterator[Results]:
    def work(indices: range) -> Results:
        painter = Painter(cache)
        return visit(indices, painter), painter.tally

    running: deque[Future[Results]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for chunk in chunks:
            running.append(pool.submit(work, chunk))
            if len(running) >= 4 * threads:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()


def _in_worker(visit: Visit, chunk: int, threads: int, indices: range) -> list[Results]:
    parts = list(_on_threads(visit, _cut(indices, chunk), threads, cache := seek_cache()))
    if cache:
        cache.flush()
    return [([portable_fault(r) if isinstance(r, SampleError) else r for r in some], tally) for some, tally in parts]


def _visit_images(
    source: Source, recipe: Recipe, visit: Callable[[Canvas], T], indices: range, painter: Painter
) -> list[T | SampleError]:
    results: list[T | SampleError] = []
    canvases = Preparer(source, recipe).prepare([Row(index, 0, 0) for index in indices], painter)
    for index, canvas in zip(indices, canvases, strict=True):
        if isinstance(canvas, SampleError):
            results.append(canvas)
            continue
        try:
            results.append(visit(canvas))
        except BadImageError as error:
            results.append(SampleError(index, canvas.name, error.op, error))
    return results
