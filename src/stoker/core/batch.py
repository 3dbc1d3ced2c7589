"""What a loader yields."""

import io
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from stoker.core.geometry import Geometry, trace
from stoker.core.plan import Step
from stoker.core.sheet import Look, contact_sheet

# An image's size in its file, and the steps taken since. None if the user's code changed the size.
Trail = tuple[tuple[int, int], list[Step]] | None


class Batch(Mapping[str, Any]):
    """A mapping of field to array. The arrays are the holder's: nothing reuses one while a view of it lives.

    Attributes:
        index: Each row's place in the source.
        valid: False for filler, and for bad samples under `on_error="mask"`.
        pad: The number of filler rows, which come last.
    """

    def __init__(
        self,
        fields: Mapping[str, Any],
        index: Any = None,
        valid: Any = None,
        pad: int = 0,
        *,
        _trails: Sequence[list[Trail]] = (),
        _looks: Sequence[Look] = (),
    ) -> None:
        self._fields = dict(fields)
        self.index, self.valid, self.pad = index, valid, pad
        self._trails, self._looks = _trails, _looks

    def __getitem__(self, name: str) -> Any:
        if name not in self._fields:
            raise KeyError(f"the batch has no field {name!r}; it has {list(self._fields)}")
        return self._fields[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._fields)

    def __len__(self) -> int:
        return len(self._fields)

    @cached_property
    def geometry(self) -> list[Any]:
        """For each row, the `Geometry` from its file's pixels to the batch's; with several views, a tuple of them.

        It is None for a masked row, and where the user's code changed the image's size.
        """
        rows: list[tuple[Geometry | None, ...]] = [
            tuple(trace(*trail) if trail else None for trail in views) for views in self._trails
        ]
        return [views if len(views) > 1 else views[0] if views else None for views in rows]

    def to(self, *args: Any, **kwargs: Any) -> "Batch":
        """Calls `to` on each tensor, as in `batch.to("cuda")`."""
        return self._converted(lambda value: value.to(*args, **kwargs) if hasattr(value, "to") else value)

    def _converted(self, convert: Callable[[Any], Any]) -> "Batch":
        def each(value: Any) -> Any:
            return [each(item) for item in value] if isinstance(value, list) else convert(value)

        fields = {name: each(value) for name, value in self._fields.items()}
        index, valid = convert(self.index), convert(self.valid)
        return Batch(fields, index, valid, self.pad, _trails=self._trails, _looks=self._looks)

    def __repr__(self) -> str:
        return f"Batch({', '.join(f'{name}: {_outline(value)}' for name, value in self._fields.items())})"

    def _repr_png_(self) -> bytes | None:
        """How a notebook shows it."""
        if not self._looks:
            return None
        png = io.BytesIO()
        contact_sheet(self._fields, self.valid, self._looks).save(png, "PNG")
        return png.getvalue()


@dataclass(frozen=True)
class FieldSpec:
    """One field of a loader's batches. `layout` has a letter for each axis, or is None if they have no names."""

    name: str
    shape: tuple[int | None, ...]  # None for a side that differs between batches
    dtype: np.dtype[Any] | str  # the string "bfloat16", which NumPy lacks
    layout: str | None


def _outline(value: Any) -> str:
    if hasattr(value, "shape"):
        return f"{str(value.dtype).removeprefix('torch.')}{list(value.shape)}"
    return f"list of {len(value)}" if isinstance(value, list) else type(value).__name__
