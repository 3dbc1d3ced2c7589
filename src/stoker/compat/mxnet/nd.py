"""The arrays in batches, and enough of `mx.nd` for an iterator of the user's own to make them."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from numpy.typing import NDArray as _Plain

__all__ = ["NDArray", "array", "zeros"]


class NDArray(np.ndarray[Any, Any]):
    """A NumPy array that also answers to MXNet's ways of getting one."""

    def asnumpy(self) -> _Plain[Any]:
        """A copy, as in MXNet. This is a NumPy array already, so new code can do without."""
        return np.array(self)

    def asscalar(self) -> Any:
        return self.item()

    def as_in_context(self, context: Any) -> "NDArray":
        """Itself: the only context is the host."""
        return self

    def wait_to_read(self) -> None:
        """Returns at once: a batch is complete when it is handed out."""


def zeros(shape: Any, ctx: Any = None, dtype: DTypeLike | None = None) -> NDArray:
    return np.zeros(shape, dtype or np.float32).view(NDArray)


def array(source_array: ArrayLike, ctx: Any = None, dtype: DTypeLike | None = None) -> NDArray:
    """A copy; in float32 unless told otherwise, or made of one of these arrays."""
    kept = source_array.dtype if isinstance(source_array, NDArray) else np.float32
    return np.array(source_array, dtype or kept).view(NDArray)
