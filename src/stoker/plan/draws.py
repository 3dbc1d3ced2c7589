"""Random numbers as pure functions of keys. What a key gives must never change: stored runs depend on it."""

import hashlib
import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, overload

import numpy as np
from numpy.typing import NDArray

from stoker import _native
from stoker._native import Stream, combine, permute

__all__ = [
    "Column",
    "Draws",
    "Keys",
    "Permutation",
    "Stream",
    "beta",
    "by_scalars",
    "combine",
    "combined",
    "dirichlet",
    "key_of",
    "normal",
]

Keys = NDArray[np.uint64]
Column = Any  # one number for all rows, or an array with one for each


class Draws:
    """A stream of draws for each row, from the row's key and an op's. Rows outside `where` draw nothing, and get 0."""

    __slots__ = ("_keys", "_op", "_states")

    def __init__(self, keys: Keys, op: int) -> None:
        self._keys, self._op, self._states = keys, op, np.empty(len(keys), np.uint64)
        _native.combine_keys(keys, op, self._states)

    @staticmethod
    def along(key: int, first: int, count: int) -> "Draws":
        """The columns of `Stream(key, first)`, `Stream(key, first + 1)` and so on."""
        draws = Draws(np.zeros(count, np.uint64), 0)
        _native.combine_range(key, first, draws._states)
        return draws

    def stream(self, place: int) -> Stream:
        """One row's, from its start."""
        return Stream(self._keys.item(place), self._op)

    def bits(self, where: Column = True) -> Keys:
        _native.draw_bits(self._states, where, out := np.empty(len(self._keys), np.uint64))
        return out

    def uniform(self, low: Column = 0.0, high: Column = 1.0, where: Column = True) -> NDArray[np.float64]:
        _native.draw_uniform(self._states, where, out := np.empty(len(self._keys)), low, high)
        return out

    def below(self, count: Column, where: Column = True) -> NDArray[np.int64]:
        _native.draw_below(self._states, where, out := np.empty(len(self._keys), np.int64), count)
        return out

    def normal(self) -> NDArray[np.float64]:
        radius = np.sqrt(-2 * by_scalars(math.log, 1 - self.uniform()))
        return radius * by_scalars(math.cos, math.tau * self.uniform())  # type: ignore[no-any-return]

    def boxes(
        self,
        width: Column,
        height: Column,
        scale: Sequence[float],
        ratio: Sequence[float],
        within: bool,
        where: Column = True,
    ) -> tuple[NDArray[np.int64], int]:
        """The lefts, tops, widths and heights of boxes in the images; and how many rows have none, and sides of -1.

        A row has ten tries at a share of its area that is uniform in `scale`, with a log-uniform width over height in
        `ratio`. With `within` that is height over width, and a box must be smaller than the image on both sides.
        """
        out = np.empty((4, len(self._keys)), np.int64)
        return out, _native.draw_boxes(self._states, where, out, width, height, scale, ratio, within)


def by_scalars(function: Callable[[float], float], values: Column) -> Column:
    """One of `math`'s functions over a column. NumPy's own may differ from it in the last bit, by the CPU."""
    return np.array(list(map(function, values.tolist()))) if isinstance(values, np.ndarray) else function(values)


def combined(keys: Keys, value: int) -> Keys:
    _native.combine_keys(keys, value, out := np.empty(len(keys), np.uint64))
    return out


def key_of(purpose: str, *numbers: int) -> int:
    """A 64-bit key. Keys for different purposes are unrelated, and so are those for neighbouring numbers."""
    key = _hash(purpose)
    for number in numbers:
        key = combine(key, number % 2**64)
    return key


class Permutation(Sequence[int]):
    """A shuffle of `range(size)`, or the part of it at `positions`, that takes no memory."""

    def __init__(self, key: int, size: int, positions: range | None = None) -> None:
        self._key, self._size = key, size
        self._positions = range(size) if positions is None else positions

    def __len__(self) -> int:
        return len(self._positions)

    def at(self, places: NDArray[np.int64]) -> NDArray[np.int64]:
        permute(self._key, self._size, values := self._positions.start + self._positions.step * places)
        return values

    @overload
    def __getitem__(self, at: int) -> int: ...
    @overload
    def __getitem__(self, at: slice) -> Any: ...
    def __getitem__(self, at: int | slice) -> int | NDArray[np.int64]:
        picked = self._positions[at]
        span = picked if isinstance(picked, range) else range(picked, picked + 1)
        values = np.arange(span.start, span.stop, span.step, dtype=np.int64)
        permute(self._key, self._size, values)
        return values if isinstance(picked, range) else int(values[0])


def normal(draws: Stream) -> float:
    """A draw from the standard normal distribution."""
    return math.sqrt(-2 * math.log(1 - draws.random())) * math.cos(math.tau * draws.random())


def beta(draws: Stream, alpha: float) -> float:
    """A draw from Beta(alpha, alpha)."""
    difference = _log_gamma(draws, alpha) - _log_gamma(draws, alpha)
    return 0.5 + 0.5 * math.tanh(difference / 2)


def dirichlet(draws: Stream, alpha: float, count: int) -> list[float]:
    """Shares that sum to 1, from the symmetric Dirichlet distribution."""
    logs = [_log_gamma(draws, alpha) for _ in range(count)]
    most = max(logs)
    sizes = [math.exp(log - most) for log in logs]
    total = math.fsum(sizes)
    return [size / total for size in sizes]


@lru_cache(256)
def _hash(purpose: str) -> int:
    return int.from_bytes(hashlib.blake2b(purpose.encode(), digest_size=8).digest(), "little")


def _log_gamma(draws: Stream, shape: float) -> float:
    """The logarithm of a gamma variate, by Marsaglia and Tsang's method. With a small shape it would underflow."""
    d = shape + 2 / 3  # for shape + 1, which the last term takes back
    while True:
        x = normal(draws)
        v = (1 + x / math.sqrt(9 * d)) ** 3
        if v > 0 and math.log(1 - draws.random()) < x**2 / 2 + d - d * v + d * math.log(v):
            return math.log(d * v) + math.log(1 - draws.random()) / shape
