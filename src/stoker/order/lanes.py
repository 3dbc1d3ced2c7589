"""Reorders an epoch so that each row of the global batch plays whole runs of samples, one after another."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from stoker.storage.metadata import spans_of


def in_lanes(source: Any, runs: NDArray[np.int64], lanes: int, whole_steps: bool) -> NDArray[np.int64]:
    """The runs are laid end to end and cut into lanes, of which the first may be longer by one.

    With `whole_steps` the last lanes are filled up from the start, so that the next epoch starts on a step's edge.
    """
    samples = spans_of(source.run_starts, runs)[1]
    if whole_steps:
        samples = np.resize(samples, -(-len(samples) // lanes) * lanes)
    steps, longer = divmod(len(samples), lanes)
    step, lane = np.divmod(np.arange(len(samples)), lanes)
    return np.asarray(samples[lane * steps + np.minimum(lane, longer) + step])
