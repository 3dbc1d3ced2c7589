"""Brings images that are already decoded into one form: an HWC array."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from stoker.core.arrays import is_tensor, to_numpy
from stoker.core.errors import BadImageError
from stoker.media import pillow

MOST_CHANNELS = 4  # that the native kernels take


def as_pixels(image: Any, any_mode: bool = False, channels_last: bool = False) -> NDArray[Any] | None:
    """An HWC view of a PIL image, an array or a tensor, in uint8 or float32. None if it is no single image."""
    if channels_last:
        return _checked(image)
    if isinstance(image, Image.Image):
        try:
            image.load()
        except Exception as error:
            raise BadImageError(f"the image cannot be decoded: {error}") from error
        if not any_mode:
            return pillow.to_rgb(image, image.format)
        return _checked(np.atleast_3d(np.asarray(image.convert("L") if image.mode == "1" else image)))
    if not hasattr(image, "__array__") or getattr(image, "ndim", 0) not in (2, 3):
        return None
    array = to_numpy(image)
    if array.ndim == 2:
        array = array[..., None]
    elif is_tensor(image) or array.shape[0] <= MOST_CHANNELS < array.shape[2]:
        array = array.transpose(1, 2, 0)
    return _checked(array)


def as_frames(clip: Any) -> NDArray[Any] | None:
    """A THWC view of a THWC array or a TCHW tensor. None if it is neither."""
    if not hasattr(clip, "__array__") or getattr(clip, "ndim", 0) != 4:
        return None
    array = to_numpy(clip)
    planar = is_tensor(clip) or array.shape[1] <= MOST_CHANNELS < array.shape[3]
    return _checked(array.transpose(0, 2, 3, 1) if planar else array)


def is_something_else(value: Any) -> bool:
    """Whether a sample's "image" is several images, or a tensor of other data."""
    axes = value.ndim if hasattr(value, "__array__") else 3
    return isinstance(value, list | tuple) or axes not in (2, 3) or (axes == 2 and is_tensor(value))


def _checked(array: NDArray[Any]) -> NDArray[Any]:
    if array.size == 0:
        raise BadImageError(f"the image has no pixels: its shape is {array.shape}")
    if array.dtype.kind == "f":
        return array.astype(np.float32, copy=False)
    if array.dtype != np.uint8:
        raise BadImageError(f"the image is {array.dtype}, and pixels must be uint8 or floats")
    if array.shape[-1] > MOST_CHANNELS:
        raise BadImageError(f"a uint8 image is HWC with up to 4 channels, and this has shape {array.shape}")
    return array
