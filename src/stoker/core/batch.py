"""What a loader yields."""

import copyreg
import io
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np
from PIL import Image

from stoker.core.stored import Stored, versioned

_HELD_APART = ("_fields", "_details", "geometry")


class Details(Protocol):
    """What a loader knows of a batch's images, and works out only when asked."""

    def geometry(self) -> list[Any]: ...
    def looks(self) -> list[dict[str, Any]]: ...
    def preview(self, batch: "Batch", most: int) -> Image.Image | None: ...


stored_details: Callable[[list[Any], list[dict[str, Any]]], Details]  # from geometry and looks; set by the loader


class Batch(Stored, Mapping[str, Any]):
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
        _details: Details | None = None,
    ) -> None:
        self._fields = dict(fields)
        self.index, self.valid, self.pad = index, valid, pad
        self._details = _details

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
        return self._details.geometry() if self._details else []

    def to(self, *args: Any, **kwargs: Any) -> "Batch":
        """Calls `to` on each tensor, as in `batch.to("cuda")`."""
        return converted(self, lambda value: value.to(*args, **kwargs) if hasattr(value, "to") else value)

    def __repr__(self) -> str:
        return f"Batch({', '.join(f'{name}: {_outline(value)}' for name, value in self._fields.items())})"

    def _repr_png_(self) -> bytes | None:
        """How a notebook shows it."""
        if (picture := preview_of(self)) is None:
            return None
        picture.save(png := io.BytesIO(), "PNG")
        return png.getvalue()

    def _reduced(self) -> tuple[Any, ...]:
        attributes = {name: part for name, part in vars(self).items() if name not in _HELD_APART}
        looks = self._details.looks() if self._details else []
        state = versioned(fields=self._fields, attributes=attributes, geometry=self.geometry, looks=looks)
        return copyreg.__newobj__, (type(self),), state  # type: ignore[attr-defined]

    def _restore(self, state: dict[str, Any]) -> None:
        Batch.__init__(self, state["fields"], _details=stored_details(state["geometry"], state["looks"]))  # noqa: F821
        vars(self).update(state["attributes"])


def converted(batch: Batch, convert: Callable[[Any], Any]) -> Batch:
    """With `convert` applied to each array, in lists too."""
    fields = {name: each_in(value, convert) for name, value in batch.items()}
    return Batch(fields, convert(batch.index), convert(batch.valid), batch.pad, _details=batch._details)


def each_in(value: Any, convert: Callable[[Any], Any]) -> Any:
    return [each_in(item, convert) for item in value] if isinstance(value, list) else convert(value)


def preview_of(batch: Batch, most: int = 64) -> Image.Image | None:
    """The first `most` images, with their labels."""
    return batch._details.preview(batch, most) if batch._details else None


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
