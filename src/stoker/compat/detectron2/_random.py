"""Where augmentations draw from: NumPy's global generator, except inside a loader, where each sample has its own."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

import numpy as np

_generator: ContextVar[Any] = ContextVar("generator", default=np.random)


def rng() -> Any:
    return _generator.get()


@contextlib.contextmanager
def seeded(key: int) -> Iterator[None]:
    token = _generator.set(np.random.RandomState(divmod(key, 1 << 32)))
    try:
        yield
    finally:
        _generator.reset(token)
