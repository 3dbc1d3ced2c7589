"""A run of transforms from a PIL image to a tensor, as a table of 256 values for each channel.

The user's own transforms make the table, from an image that holds every level. So it has torch's very bits.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

_V1, _V2 = "torchvision.transforms.transforms", "torchvision.transforms.v2"
_CONVERSIONS = {
    (_V1, "ToTensor"),
    (_V1, "PILToTensor"),
    (f"{_V2}._deprecated", "ToTensor"),
    (f"{_V2}._type_conversion", "PILToTensor"),
    (f"{_V2}._type_conversion", "ToImage"),
    ("timm.data.transforms", "MaybeToTensor"),
    ("timm.data.transforms", "MaybePILToTensor"),
}
# Those that treat each value by itself, with the attributes that decide how.
_POINTWISE = {
    (_V1, "Normalize"): ("mean", "std", "inplace"),
    (_V1, "ConvertImageDtype"): ("dtype",),
    (f"{_V2}._misc", "Normalize"): ("mean", "std", "inplace"),
    (f"{_V2}._misc", "ToDtype"): ("dtype", "scale"),
    (f"{_V2}._misc", "ConvertImageDtype"): ("dtype",),
    (f"{_V2}._type_conversion", "ToPureTensor"): (),
}
# NumPy has no bfloat16, so its bits are held as integers.
HOLDERS: dict[torch.dtype, Any] = {
    torch.uint8: np.uint8,
    torch.float16: np.float16,
    torch.bfloat16: np.int16,
    torch.float32: np.float32,
    torch.float64: np.float64,
}
_MOST_TABLES = 64

_tables: "dict[Any, LookupTable | None]" = {}


class LookupTable(NamedTuple):
    values: NDArray[Any] | None  # None leaves the levels as they are
    dtype: torch.dtype
    kind: type[torch.Tensor]
    is_interleaved: bool  # the tensor is a CHW view of HWC memory


def is_conversion(transform: Any) -> bool:
    return _name_of(transform) in _CONVERSIONS and _is_unchanged(transform)


def table_for(transforms: Sequence[Any], mode: str) -> tuple[LookupTable | None, int]:
    """For a conversion, which may be a function, and what follows it. Also gives how many the table stands for."""
    key: list[Any] = [type(transforms[0]) if is_conversion(transforms[0]) else transforms[0]]
    for transform in transforms[1:]:
        names = _POINTWISE.get(_name_of(transform))
        if names is None or not _is_unchanged(transform):
            break
        settings = tuple(_setting(getattr(transform, name)) for name in names)
        if None in settings:
            break
        key.append((type(transform), settings))
    count, whole = len(key), (*key, mode, torch.get_default_dtype())
    if whole not in _tables:
        if len(_tables) >= _MOST_TABLES:
            _tables.clear()
        _tables[whole] = _made(transforms[:count], mode)
    return _tables.get(whole), count


def as_tensor(array: NDArray[Any], dtype: torch.dtype) -> torch.Tensor:
    tensor = torch.from_numpy(array)
    return tensor.view(dtype) if dtype is torch.bfloat16 else tensor


def _made(transforms: Sequence[Any], mode: str) -> LookupTable | None:
    levels, channels = np.arange(256, dtype=np.uint8), Image.getmodebands(mode)
    result: Any = Image.frombytes(mode, (16, 16), levels.repeat(channels).tobytes())
    try:
        for transform in transforms:
            result = transform(result)
    except Exception:  # the real image will raise it again
        return None
    layouts = {(256, 16, 1): False, (1, 16 * channels, channels): True}
    if result.shape != (channels, 16, 16) or result.dtype not in HOLDERS or result.stride() not in layouts:
        return None
    plain = result.as_subclass(torch.Tensor).reshape(channels, 256).contiguous()
    values = (plain.view(torch.int16) if plain.dtype is torch.bfloat16 else plain).numpy()
    is_same = values.dtype == np.uint8 and (values == levels).all()
    return LookupTable(None if is_same else values, result.dtype, type(result), layouts[result.stride()])


def _name_of(transform: Any) -> tuple[str, str]:
    return type(transform).__module__, type(transform).__qualname__


def _is_unchanged(transform: Any) -> bool:
    own = vars(transform)
    return not (own.get("_forward_hooks") or own.get("_forward_pre_hooks") or "forward" in own or "transform" in own)


def _setting(value: Any) -> Any:
    """As a key. None unless it is the same for all of a channel's pixels, and so suits a table."""
    if isinstance(value, bool | torch.dtype):
        return value
    if type(value) in (torch.Tensor, np.ndarray):
        is_plain = type(value) is np.ndarray or (value.is_cpu and not value.requires_grad)
        return (str(value.dtype), repr(value.tolist())) if is_plain and value.ndim <= 1 else None
    if type(value) in (list, tuple):  # v2 makes a list of whatever it is given
        parts = tuple(repr(one) if type(one) is float else _scalar(one) for one in value)
        return None if None in parts else parts
    return _scalar(value)


def _scalar(value: Any) -> Any:
    if isinstance(value, int | float | np.number):
        return type(value), repr(value)  # which tells -0.0 from 0.0
    return _setting(value) if type(value) is torch.Tensor and value.ndim == 0 else None
