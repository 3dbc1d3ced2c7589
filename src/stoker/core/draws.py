"""Random numbers as pure functions of keys. What a key gives must never change: stored runs depend on it."""

import hashlib
import math
from collections.abc import Sequence
from typing import Any, overload

import numpy as np
from numpy.typing import NDArray

from stoker._native import Draws, combine, permute

__all__ = ["Draws", "Permutation", "beta", "combine", "key_of", "normal"]


def key_of(purpose: str, *numbers: int) -> int:
    """A 64-bit key. Keys for different purposes are unrelated, and so are those for neighbouring numbers."""
    key = int.from_bytes(hashlib.blake2b(purpose.encode(), digest_size=8).digest(), "little")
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


def normal(draws: Draws) -> float:
    """A draw from the standard normal distribution."""
    return math.sqrt(-2 * math.log(1 - draws.random())) * math.cos(math.tau * draws.random())


def beta(draws: Draws, alpha: float) -> float:
    """A draw from Beta(alpha, alpha)."""
    difference = _log_gamma(draws, alpha) - _log_gamma(draws, alpha)
    return 0.5 + 0.5 * math.tanh(difference / 2)


def _log_gamma(draws: Draws, shape: float) -> float:
    """The logarithm of a gamma variate, by Marsaglia and Tsang's method. With a small shape it would underflow."""
    d = shape + 2 / 3  # for shape + 1, which the last term takes back
    while True:
        x = normal(draws)
        v = (1 + x / math.sqrt(9 * d)) ** 3
        if v > 0 and math.log(1 - draws.random()) < x**2 / 2 + d - d * v + d * math.log(v):
            return math.log(d * v) + math.log(1 - draws.random()) / shape
