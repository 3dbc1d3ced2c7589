"""The arrays in batches, and enough of `mx.nd` for an iterator of the user's own to make them."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from numpy.typing import NDArray as _Plain

__all__ = ["NDArray", "array"]


class NDArray(np.ndarray[Any, Any]):
    """A NumPy array that also answers to MXNet's ways of getting one."""

    def asnumpy(self) -> _Plain[Any]:
        """A view: nothing else will write to this memory, so no copy is needed."""
        return self.view(np.ndarray)

    def asscalar(self) -> Any:
        return self.item()

    def wait_to_read(self) -> None:
        """Returns at once: a batch is complete when it is handed out."""


def array(source_array: ArrayLike, dtype: DTypeLike | None = None) -> NDArray:
    """A copy; in float32 unless told otherwise, or made of one of these arrays."""
    kept = source_array.dtype if isinstance(source_array, NDArray) else np.float32
    return np.array(source_array, dtype or kept).view(NDArray)
