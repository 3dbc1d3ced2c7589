"""Datasets made of datasets."""

import itertools
import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import deepcopy
from typing import Any

import numpy as np

from stoker.core.errors import StokerError
from stoker.plan.draws import Permutation, key_of

MOST_TRIES = 100


class DatasetFromList:
    """With `serialize`, the items lie pickled in one buffer, so that each use gets a copy and memory stays flat."""

    def __init__(self, lst: Sequence[Any], copy: bool = True, serialize: bool = True) -> None:
        self._list, self._copies = None if serialize else lst, copy
        self._buffer, sizes = bytearray(), [0]
        for item in lst if serialize else ():
            self._buffer += pickle.dumps(item, pickle.HIGHEST_PROTOCOL)
            sizes.append(len(self._buffer))
        self._starts = np.array(sizes)

    def __len__(self) -> int:
        return len(self._starts) - 1 if self._list is None else len(self._list)

    def __getitem__(self, idx: int) -> Any:
        if self._list is not None:
            return deepcopy(self._list[idx]) if self._copies else self._list[idx]
        idx = range(len(self))[idx]
        return pickle.loads(self._buffer[self._starts[idx] : self._starts[idx + 1]])


class MapDataset:
    """Where `map_func` returns None another item is taken, always the same one for an index, up to 100 times."""

    def __init__(self, dataset: Any, map_func: Callable[[Any], Any]) -> None:
        self._dataset, self._map_func = dataset, map_func

    def __len__(self) -> int:
        return len(self._dataset)

    def __getitem__(self, idx: int) -> Any:
        others = Permutation(key_of("stand-ins", int(idx)), len(self))
        for index in itertools.chain([int(idx)], itertools.islice(itertools.cycle(others), MOST_TRIES - 1)):
            if (item := self._map_func(self._dataset[index])) is not None:
                return item
        raise StokerError(f"The mapper returned None for item {idx}, and for {MOST_TRIES - 1} tried in its place.")


class AspectRatioGroupedDataset:
    """Yields lists of dicts that are all wider than high, or all not. What does not fill a list is never yielded."""

    def __init__(self, dataset: Iterable[Any], batch_size: int) -> None:
        self.dataset, self.batch_size = dataset, batch_size

    def __iter__(self) -> Iterator[list[Any]]:
        waiting: dict[bool, list[Any]] = {}
        for item in self.dataset:
            group = waiting.setdefault(is_wide := bool(item["width"] > item["height"]), [])
            group.append(item)
            if len(group) == self.batch_size:
                yield waiting.pop(is_wide)
