"""Sources made of sources: subsets, splits and concatenations. None of them copies a sample."""

import math
import numbers
from bisect import bisect_right
from collections.abc import Sequence
from functools import cached_property, partial
from itertools import accumulate, pairwise, repeat
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from stoker.core.arguments import integer, number
from stoker.core.errors import ConfigError
from stoker.core.hashes import digest
from stoker.core.stored import Stored, made_by, versioned
from stoker.plan.draws import Permutation, key_of
from stoker.plan.request import Request
from stoker.sources.files import place_in
from stoker.storage.metadata import (
    USUAL_BLOCK,
    Blocks,
    blocks_of,
    classes_of,
    fingerprint_of,
    has_lanes,
    holds_videos,
    key_of_sample,
    labels_of,
    object_classes_of,
    sizes_of,
    spans_of,
)
from stoker.storage.records import Records, records_of, samples_in
from stoker.storage.source import Source, checked_source, is_thread_safe, locator


def subset(source: Source, which: float | ArrayLike, *, seed: int = 0) -> Any:
    """Some of a source's samples.

    Args:
        which: Indices, or a mask of booleans. Or an int or a float, for that many samples or that share of them,
            chosen at random.
        seed: Decides a random choice. With one seed, a smaller subset is the start of a larger one.
    """
    length = len(checked_source(source))
    if isinstance(which, numbers.Real):
        if isinstance(which, numbers.Integral):
            count = integer("the size of a subset", which, 0, length)
        else:
            count = round(number("the share of a subset", which, 0, 1) * length)
        return _random_part(source, seed, range(count))
    indices = np.asarray(which)
    if indices.dtype == bool and indices.shape == (length,):
        indices = np.flatnonzero(indices)
    if indices.ndim != 1 or (
        indices.size and (indices.dtype.kind not in "iu" or indices.min() < 0 or indices.max() >= length)
    ):
        raise ConfigError(
            f"A subset takes indices from 0 to {length - 1}, or a mask of {length} booleans, not {which!r:.100}."
        )
    indices = indices.astype("<i8")
    return _Subset(source, indices, digest(indices.tobytes()))


def split(source: Source, sizes: Sequence[float], *, seed: int = 0) -> list[Any]:
    """Deals the samples out at random, each into exactly one part.

    Args:
        sizes: Shares that add up to 1, or counts that add up to the source's length.
    """
    length = len(checked_source(source))
    if not isinstance(sizes, Sequence | np.ndarray):
        raise ConfigError(f"sizes must be a list, such as [0.9, 0.1], not {sizes!r}.")
    if all(isinstance(size, numbers.Integral) for size in sizes) and sum(sizes) == length:
        ends = list(accumulate(integer("a size", size, 0) for size in sizes))
    elif math.isclose(sum(number("a size", size, 0) for size in sizes), 1):
        ends = [*(round(share * length) for share in accumulate(sizes[:-1])), length]
    else:
        raise ConfigError(
            f"sizes must add up to 1 or to the source's {length:,} samples, and they add up to {sum(sizes)}."
        )
    return [_random_part(source, seed, range(start, stop)) for start, stop in pairwise([0, *ends])]


def concat(*sources: Source | Sequence[Source]) -> Any:
    """Sources end to end, given one by one or in a list. Those that name their classes must name the same."""
    parts: Any = sources
    if len(sources) == 1 and isinstance(only := sources[0], list | tuple):
        parts = sources if any(isinstance(item, tuple | dict) for item in only) else only  # those are samples
    if not parts:
        raise ConfigError("concat needs a source.")
    joined = _Concatenation([checked_source(part) for part in parts])
    return made_by(joined, partial(concat, *(parts if len(parts) > 1 else sources)))


def parts_of(source: Any) -> list[Source] | None:
    """What a subset or a concatenation is made of."""
    return [source._source] if type(source) is _Subset else source._parts if type(source) is _Concatenation else None


def with_parts(source: Any, parts: list[Source]) -> Source:
    """The same subset or concatenation of other sources, which have the same lengths."""
    return _Subset(parts[0], source._indices, source._choice) if type(source) is _Subset else _Concatenation(parts)


def _divisible(source: Source) -> Source:
    if has_lanes(source):
        raise ConfigError("Consecutive clips cannot be divided or joined. Do that to their videos, and then cut those.")
    return source


def _random_part(source: Source, seed: int, positions: range) -> "_Subset":
    key = key_of("subset", integer("seed", seed))
    return _Subset(source, *_random_choice(source, key, positions.start, positions.stop))


def _random_choice(source: Source, key: int, start: int, stop: int) -> tuple[Permutation, str]:
    return Permutation(key, len(source), range(start, stop)), f"{key} {start} {stop}"


class _Subset(Stored):
    def __init__(self, source: Source, indices: Permutation | NDArray[np.int64], choice: str) -> None:
        self._source, self._indices, self._choice = _divisible(source), indices, choice
        self.holds_videos = holds_videos(source)
        self.classes, self.category_ids = classes_of(source), getattr(source, "category_ids", None)

    def __len__(self) -> int:
        return len(self._indices)

    def __getitem__(self, index: int) -> Any:
        return self._source[int(self._indices[place_in(self, index)])]

    @property
    def thread_safe(self) -> bool:
        return is_thread_safe(self._source)

    def locate(self, request: Request) -> Records:
        chosen, places = self._indices, request.indices
        return locator(self._source)(
            request.at(chosen.at(places) if isinstance(chosen, Permutation) else chosen[places])
        )

    def read_blocks(self) -> Blocks | None:
        blocks = blocks_of(self._source)
        return blocks and blocks._replace(numbers=blocks.numbers[self._indices[:]])

    @cached_property
    def labels(self) -> NDArray[Any] | None:
        labels = labels_of(self._source)
        return None if labels is None else labels[self._indices[:]]

    @cached_property
    def sizes(self) -> NDArray[np.int64] | None:
        sizes = sizes_of(self._source)
        return None if sizes is None else sizes[self._indices[:]]

    def object_classes(self) -> tuple[NDArray[Any], NDArray[Any]] | None:
        if (found := object_classes_of(self._source)) is None:
            return None
        starts = np.searchsorted(found[0], np.arange(len(self._source) + 1))
        samples, objects = spans_of(starts, self._indices[:])
        return samples, found[1][objects]

    @cached_property
    def fingerprint(self) -> str:
        return digest(f"{fingerprint_of(self._source)} {len(self._source)} {self._choice}".encode())

    def __repr__(self) -> str:
        return f"<subset of {len(self):,} of {len(self._source):,} samples>"

    def _reduced(self) -> tuple[Any, ...]:
        if not isinstance(self._indices, Permutation):
            return subset, (self._source, self._indices)
        key, start, stop = map(int, self._choice.split())  # a part of a split need not start where a subset does
        return subset, (self._source, len(self)), versioned(key=key, start=start, stop=stop)

    def _restore(self, state: dict[str, Any]) -> None:
        self._indices, self._choice = _random_choice(self._source, state["key"], state["start"], state["stop"])


class _Concatenation(Stored):
    def __init__(self, parts: list[Source]) -> None:
        self.holds_videos = any(map(holds_videos, parts))
        self._parts, self._starts = list(map(_divisible, parts)), list(accumulate(map(len, parts), initial=0))
        named = [list(classes) for classes in map(classes_of, parts) if classes is not None]
        self.classes, self.format = named[0] if named else None, getattr(parts[0], "format", "concatenation")
        if other := next((classes for classes in named if classes != self.classes), None):
            raise ConfigError(
                f"The sources give the same labels to different classes: {self.classes!r:.200} and {other!r:.200}. "
                "Open each with the same classes=[...]."
            )

    def __len__(self) -> int:
        return self._starts[-1]

    def __getitem__(self, index: int) -> Any:
        part, index = self._find(place_in(self, index))
        return self._parts[part][index]

    @property
    def thread_safe(self) -> bool:
        return all(map(is_thread_safe, self._parts))

    def locate(self, request: Request) -> Records:
        parts = np.array(list(map(bisect_right, repeat(self._starts), request.indices.tolist()))) - 1
        samples: list[Any] = [None] * len(request)
        for part in sorted(set(parts.tolist())):
            [rows] = (parts == part).nonzero()
            own = request[rows]
            records = locator(self._parts[part])(own.at(own.indices - self._starts[part]))
            if len(rows) == len(samples):
                return records
            for row, sample in zip(rows.tolist(), samples_in(records), strict=True):
                samples[row] = sample
        return records_of(samples)

    def key(self, index: int) -> str:
        part, index = self._find(place_in(self, index))
        return key_of_sample(self._parts[part], index)

    def read_blocks(self) -> Blocks | None:
        parts = [blocks_of(part) for part in self._parts]
        if not any(parts):
            return None
        numbers, first = [], 0
        for part, blocks in zip(self._parts, parts, strict=True):
            numbers.append(first + (blocks.numbers if blocks else np.arange(len(part)) // USUAL_BLOCK))
            first = int(numbers[-1].max(initial=first)) + 1
        return Blocks(np.concatenate(numbers), min(blocks.window for blocks in parts if blocks))

    def _find(self, index: int) -> tuple[int, int]:
        part = bisect_right(self._starts, index) - 1
        return part, index - self._starts[part]

    @cached_property
    def labels(self) -> NDArray[Any] | None:
        labels = [labels for part in self._parts if (labels := labels_of(part)) is not None]
        alike = len(labels) == len(self._parts) and len({part.shape[1:] for part in labels}) == 1
        return np.concatenate(labels) if alike else None

    @cached_property
    def sizes(self) -> NDArray[np.int64] | None:
        sizes = [sizes for part in self._parts if (sizes := sizes_of(part)) is not None]
        return np.concatenate(sizes) if len(sizes) == len(self._parts) else None

    def object_classes(self) -> tuple[NDArray[Any], NDArray[Any]] | None:
        found = [
            (pair[0] + start, pair[1])
            for part, start in zip(self._parts, self._starts, strict=False)
            if (pair := object_classes_of(part))
        ]
        return (
            (np.concatenate([p[0] for p in found]), np.concatenate([p[1] for p in found]))
            if len(found) == len(self._parts)
            else None
        )

    @cached_property
    def fingerprint(self) -> str:
        return digest(*(f"{fingerprint_of(part)} {len(part)}".encode() for part in self._parts))

    def __repr__(self) -> str:
        return f"<{len(self._parts)} sources end to end, {len(self):,} samples>"
