"""Brings images that are already decoded into one form: an HWC array."""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from stoker.core.errors import BadImageError
from stoker.media import pillow

MOST_CHANNELS = 4  # that the native kernels take


def is_tensor(value: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def to_numpy(value: Any) -> NDArray[Any]:
    if is_tensor(value):
        value = value.detach().cpu()
        value = value.float() if value.dtype == sys.modules["torch"].bfloat16 else value
    return np.asarray(value)


def as_pixels(image: Any, keep_gray: bool = False) -> NDArray[Any] | None:
    """An HWC view of a PIL image, an array or a tensor, in uint8 or float32. None if it is no single image."""
    if isinstance(image, Image.Image):
        try:
            image.load()
        except Exception as error:
            raise BadImageError(f"the image cannot be decoded: {error}") from error
        if keep_gray and image.mode == "L":
            return np.asarray(image)[..., None]
        return pillow.to_rgb(image, image.format)
    if not hasattr(image, "__array__") or getattr(image, "ndim", 0) not in (2, 3):
        return None
    array = to_numpy(image)
    if array.ndim == 2:
        array = array[..., None]
    elif is_tensor(image) or array.shape[0] <= MOST_CHANNELS < array.shape[2]:
        array = array.transpose(1, 2, 0)
    if array.size == 0:
        raise BadImageError(f"the image has no pixels: its shape is {tuple(image.shape)}")
    if array.dtype.kind == "f":
        return array.astype(np.float32, copy=False)
    if array.dtype != np.uint8:
        raise BadImageError(f"the image is {array.dtype}, and pixels must be uint8 or floats")
    if array.shape[2] > MOST_CHANNELS:
        raise BadImageError(f"a uint8 image is HWC with up to 4 channels, and this has shape {tuple(image.shape)}")
    return array
