"""The samples that a batch wants."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray


@dataclass(frozen=True, slots=True)
class Request:
    """Some rows of a batch, as arrays with a value for each. They must not be changed.

    Attributes:
        indices: Each row's place in the source.
        keys: 64 bits from the seed, the epoch and the row's position, for a source that draws.
        epochs: They differ only within a batch of an endless loader.
        follows: Of consecutive clips: whether the step before held, in this row, the sample that comes before.
        seed: The loader's.
    """

    indices: NDArray[np.int64]
    keys: NDArray[np.uint64]
    epochs: NDArray[np.int64]
    follows: NDArray[np.bool_]
    seed: int

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, rows: Any) -> "Request":
        """Some of the rows, by a slice, a mask or their numbers."""
        return Request(self.indices[rows], self.keys[rows], self.epochs[rows], self.follows[rows], self.seed)

    def at(self, indices: ArrayLike) -> "Request":
        """The same rows at other places, as a source that wraps another asks for them."""
        return Request(np.asarray(indices, np.int64), self.keys, self.epochs, self.follows, self.seed)


def request_for(indices: ArrayLike) -> Request:
    """Outside any loader, so each sample's draws are the same every time."""
    places = np.asarray(indices, np.int64)
    return Request(places, places.view(np.uint64), np.zeros(len(places), np.int64), places >= 0, 0)


def joined(requests: Sequence[Request]) -> Request:
    indices, keys, epochs, follows = (
        np.concatenate([getattr(part, name) for part in requests]) for name in ("indices", "keys", "epochs", "follows")
    )
    return Request(indices, keys, epochs, follows, requests[0].seed)
