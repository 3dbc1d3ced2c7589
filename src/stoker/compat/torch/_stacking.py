"""torch's default collate, for samples that were written into the batch as they were made."""

import math
import sys
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from numpy.typing import NDArray
from torch.utils.data._utils.collate import collate, collate_tensor_fn, default_collate, default_collate_fn_map

from stoker.compat.torch._tables import HOLDERS, as_tensor
from stoker.media.buffer import Allocate

_LEAST_BYTES = 128 << 10  # a smaller batch gains nothing
_MOST_BLOCKS = 4  # in one batch; samples of more shapes than that are not going to be stacked


@dataclass
class _Block:
    """Memory for one field of a batch, and the arrays through which tensors hold its rows."""

    array: NDArray[Any]
    rows: "list[weakref.ref[NDArray[Any]]]" = field(default_factory=list)
    batch: torch.Tensor | None = None
    in_place: int = 0

    def is_held(self, row: int) -> bool:
        return row < len(self.rows) and self.rows[row]() is not None


class Stacker:
    """Lends out a batch's rows in turn. If the samples turn out to be those rows, in that order, nothing is copied."""

    def __init__(self, allocate: Allocate) -> None:
        self._allocate, self._count, self._lends = allocate, 0, True
        self._blocks: dict[tuple[tuple[int, ...], torch.dtype], _Block] = {}
        self._lending: _Block | None = None
        self._has_images: Callable[[], object] = bool

    def begin(self, count: int, has_images: Callable[[], object]) -> None:
        """A batch without images is left to torch."""
        self._count, self._has_images = count, has_images

    def row(self, shape: tuple[int, ...], dtype: torch.dtype) -> NDArray[Any] | None:
        """The next that is free, if any. The array that becomes the tensor must be passed to `lent`."""
        block = self._blocks.get((shape, dtype))
        is_large = self._count * math.prod(shape) * dtype.itemsize >= _LEAST_BYTES
        if block is None and self._lends and is_large and len(self._blocks) < _MOST_BLOCKS:
            block = self._blocks[shape, dtype] = _Block(self._allocate((self._count, *shape), HOLDERS[dtype]))
        if block is None or block.batch is not None or len(block.rows) == self._count:
            return None
        self._lending = block
        return block.array[len(block.rows)]  # type: ignore[no-any-return]

    def lent(self, array: NDArray[Any]) -> None:
        assert self._lending is not None
        self._lending.rows.append(weakref.ref(array))
        self._lending = None

    def collate(self, samples: Any) -> Any:
        if not self._has_images() or default_collate_fn_map.get(torch.Tensor) is not collate_tensor_fn:
            return default_collate(samples)  # type: ignore[no-untyped-call]
        return collate(samples, collate_fn_map={**default_collate_fn_map, torch.Tensor: self._stack})

    def end(self) -> int:
        """To be called once the samples are dropped. Returns how many of them were not copied."""
        blocks, in_place = self._blocks.values(), 0
        self._blocks, self._has_images = {}, bool
        for block in blocks:
            is_kept = any(map(block.is_held, range(len(block.rows))))
            if is_kept and block.batch is not None:  # the dataset has kept a sample, and the batch must not share it
                block.batch.data = block.batch.clone()
            elif block.batch is not None:
                in_place += block.in_place
            if is_kept or block.batch is None:
                self._lends = False
        return in_place

    def _stack(self, tensors: Any, *, collate_fn_map: Any = None) -> Any:
        with torch._C.DisableTorchFunctionSubclass():
            if _are_plain_images(tensors):
                shape, dtype = tuple(tensors[0].shape), tensors[0].dtype
                block = self._blocks.get((shape, dtype))
                if block and block.batch is None and _adopted(block, tensors):
                    return block.batch
                if len(tensors) * math.prod(shape) * dtype.itemsize >= _LEAST_BYTES:
                    out = as_tensor(self._allocate((len(tensors), *shape), HOLDERS[dtype]), dtype)
                    return torch.stack(list(tensors), out=out)
        return collate_tensor_fn(tensors, collate_fn_map=collate_fn_map)


def _adopted(block: _Block, tensors: Any) -> bool:
    """Makes the block the batch. A sample that was replaced, as by `RandomErasing`, is copied over its old row."""
    if len(tensors) > len(block.array):
        return False
    batch = as_tensor(block.array[: len(tensors)], tensors[0].dtype)
    start, step = batch.data_ptr(), block.array.strides[0]
    others = [at for at, one in enumerate(tensors) if one.data_ptr() != start + at * step or not one.is_contiguous()]
    if any(map(block.is_held, others)):
        return False
    for at in others:
        batch[at] = tensors[at]
    block.batch, block.in_place = batch, len(tensors) - len(others)
    return True


def _are_plain_images(tensors: Any) -> bool:
    """Whether `torch.stack` would give a plain, contiguous tensor, with no conversion and no error."""
    kinds, first = {torch.Tensor}, tensors[0]
    if tv_tensors := sys.modules.get("torchvision.tv_tensors"):
        must_keep_type = getattr(getattr(tv_tensors, "_torch_function_helpers", None), "_must_return_subclass", None)
        kinds |= {tv_tensors.Image} if must_keep_type and not must_keep_type() else set()
    return (
        all(type(one) in kinds and one.layout is torch.strided and not one.is_nested for one in tensors)
        and first.ndim == 3
        and first.dtype in HOLDERS
        and all(one.shape == first.shape and one.dtype is first.dtype for one in tensors)
        and all(one.is_cpu and not one.requires_grad and not one.is_neg() for one in tensors)
    )
