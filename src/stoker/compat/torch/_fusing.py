"""Runs torchvision's `Compose` and `to_tensor` so that a PIL image becomes its final tensor in one pass.

The tensor is a real one, with the type, strides and bits that the transforms would have given it.
"""

import contextlib
import sys
import threading
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from stoker import _native
from stoker.compat.torch._stacking import Stacker
from stoker.compat.torch._tables import HOLDERS, LookupTable, as_tensor, is_conversion, table_for
from stoker.core.overrides import Override
from stoker.media.deferred.image import pending_of

_LEVELS = np.tile(np.arange(256, dtype=np.uint8), (3, 1))


class _Current(threading.local):
    fusing: "Fusing | None" = None


_current = _Current()
_overrides: dict[str, Override] = {}


class Fusing:
    """A context, for this thread. The result of `last` is seen by nothing but `collate`, so its strides are free."""

    def __init__(self, stacker: Stacker | None, last: Any) -> None:
        self.count, self._stacker, self._last = 0, stacker, last

    def __enter__(self) -> None:
        self._entered = contextlib.ExitStack()
        for name, (kind, function, replace) in _FUSED.items():
            if name not in _overrides and (module := sys.modules.get(name)):
                owner = getattr(module, kind, None) if kind else module
                if owner and function in vars(owner):
                    _overrides.setdefault(name, Override(owner, function, replace))
            if name in _overrides:
                self._entered.enter_context(_overrides[name])
        self._outer, _current.fusing = _current.fusing, self

    def __exit__(self, *_: object) -> None:
        _current.fusing = self._outer
        self._entered.close()

    def run(self, compose: Any, value: Any) -> Any:
        transforms, at = compose.transforms, 0
        while at < len(transforms):
            if is_conversion(transforms[at]) and _is_fusable(value):
                table, count = self._table(transforms[at:], value)
                if table:
                    at += count
                    value = self._tensor(value, table, self._stacker, compose is self._last and at == len(transforms))
                    continue
            value = transforms[at](value)
            at += 1
        return value

    def convert(self, to_tensor: Any, value: Any) -> Any:
        """Outside a `Compose`. The result is seldom final, so it does not take a row of the batch."""
        table = self._table([to_tensor], value)[0] if _is_fusable(value) else None
        return self._tensor(value, table, None, False) if table else to_tensor(value)

    def _table(self, transforms: Any, image: Image.Image) -> tuple[LookupTable | None, int]:
        _current.fusing = None  # torch alone makes it
        try:
            return table_for(transforms, image.mode)
        finally:
            _current.fusing = self

    def _tensor(self, image: Image.Image, table: LookupTable, stacker: Stacker | None, is_last: bool) -> torch.Tensor:
        (width, height), channels = image.size, 1 if image.mode == "L" else 3
        pending = pending_of(image, loads=True)
        given = None if pending else np.frombuffer(image.tobytes(), np.uint8).reshape(-1, channels).T
        is_interleaved = table.is_interleaved and not is_last
        shape = (height, width, channels) if is_interleaved else (channels, height, width)
        stacker = stacker if channels == 1 or not is_interleaved else None
        row = stacker.row((channels, height, width), table.dtype) if stacker else None
        memory: NDArray[Any] = np.empty(shape, HOLDERS[table.dtype]) if row is None else row.reshape(shape)
        planes = memory.reshape(-1, channels).T if is_interleaved else memory.reshape(channels, -1)
        if pending and table.values is None:
            pending.render(memory, is_interleaved)
        elif pending:
            assert table.values is not None
            pending.render(levels := np.empty(planes.shape, np.uint8), False)
            _native.look_up(levels, table.values, planes)
        else:
            assert given is not None
            _native.look_up(given, _LEVELS[:channels] if table.values is None else table.values, planes)
        array = memory.transpose(2, 0, 1) if is_interleaved else memory
        if stacker and row is not None:
            stacker.lent(array)
        self.count += 1
        tensor = as_tensor(array, table.dtype)
        return tensor if table.kind is torch.Tensor else tensor.as_subclass(table.kind)


def _fused_compose(original: Any) -> Any:
    def call(compose: Any, *inputs: Any, **named: Any) -> Any:
        fusing = _current.fusing
        if fusing and len(inputs) == 1 and not named and type(compose.transforms) in (list, tuple):
            return fusing.run(compose, inputs[0]) if compose.transforms else original(compose, *inputs)
        return original(compose, *inputs, **named)

    return call


def _fused_to_tensor(original: Any) -> Any:
    def to_tensor(pic: Any) -> Any:
        return _current.fusing.convert(original, pic) if _current.fusing else original(pic)

    return to_tensor


# By module: the class, if any, and the function to replace.
_FUSED = {
    "torchvision.transforms.transforms": ("Compose", "__call__", _fused_compose),
    "torchvision.transforms.v2._container": ("Compose", "forward", _fused_compose),
    "torchvision.transforms.functional": ("", "to_tensor", _fused_to_tensor),
}


def _is_fusable(value: Any) -> bool:
    """Along a side of 1, torch's strides follow rules of their own. A torch function mode must see every call."""
    return (
        isinstance(value, Image.Image)
        and value.__class__.__module__.startswith("PIL.")
        and value.mode in ("L", "RGB")
        and min(value.size) > 1
        and (value.format in (None, "JPEG") or not getattr(value, "tile", None))  # loading may change another's size
        and not torch._C._len_torch_function_stack()
    )
