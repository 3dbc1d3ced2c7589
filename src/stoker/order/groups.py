"""Reorders an epoch so that each global batch has images of one orientation, and little to pad."""

import numpy as np
from numpy.typing import NDArray

from stoker.core.errors import ConfigError
from stoker.storage.metadata import sizes_of
from stoker.storage.source import Source


def wide_images(source: Source) -> NDArray[np.bool_]:
    if (sizes := sizes_of(source)) is None:
        raise ConfigError('group_by="aspect" needs a source with `sizes`, the (height, width) of each image.')
    return sizes[:, 1] > sizes[:, 0]


def grouped(
    indices: NDArray[np.int64], is_wide: NDArray[np.bool_], size: int, whole_batches: bool
) -> NDArray[np.int64]:
    """A batch comes when its last image would have. Squares go with the tall images.

    What is left of the two groups comes last, and may share a batch. With `whole_batches` each rest is instead filled
    up from the start of its group, so that the next epoch starts on a batch's edge.
    """
    batches, rests = [], []
    for group in (np.flatnonzero(is_wide[indices]), np.flatnonzero(~is_wide[indices])):
        full = len(group) // size * size
        batches.append(group[:full].reshape(-1, size))
        rests.append(np.resize(group, -(-len(group) // size) * size)[full:] if whole_batches else group[full:])
    full_batches = np.concatenate(batches)
    return np.asarray(indices[np.concatenate([full_batches[np.argsort(full_batches[:, -1])].ravel(), *rests])])
