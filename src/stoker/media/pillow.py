"""Decodes whatever our own decoder does not take. Pillow's verdict on a file is final."""

import io
import os
import re
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageFile, ImageOps, UnidentifiedImageError

from stoker._native import MAX_PIXELS
from stoker.core.errors import BadImageError

_LABEL_FORMATS = ("PNG", "TIFF", "BMP", "GIF", "PPM")  # those that keep every value
_PROGRAMS = ("EPS", "WMF")  # Pillow would hand these to an interpreter


def decode(content: bytes, orient: bool) -> NDArray[np.uint8]:
    """RGB pixels of the first frame."""
    try:
        with Image.open(io.BytesIO(content)) as image:
            if image.format in _PROGRAMS:
                raise BadImageError(f"it is an {image.format} drawing, not a picture made of pixels")
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            image.load()
            if orient and (tag := orientation_in(image)) != 1:
                return to_rgb(_upright(image, tag), image.format)
            return to_rgb(image, image.format)
    except (BadImageError, MemoryError):
        raise
    except Image.DecompressionBombError:
        limit = min(MAX_PIXELS, 2 * (Image.MAX_IMAGE_PIXELS or MAX_PIXELS))
        raise BadImageError(f"the image is above the limit of {limit:,} pixels") from None
    except UnidentifiedImageError:
        raise BadImageError(_what_it_is(content)) from None
    except Exception as error:  # Pillow's plugins raise nearly every kind
        raise BadImageError(f"the image cannot be decoded: {error or type(error).__name__}") from error


def settings() -> tuple[bool, int | None]:
    """What the user may have changed in Pillow, for a process that is no fork of this one."""
    return ImageFile.LOAD_TRUNCATED_IMAGES, Image.MAX_IMAGE_PIXELS


def use_settings(values: tuple[bool, int | None]) -> None:
    ImageFile.LOAD_TRUNCATED_IMAGES, Image.MAX_IMAGE_PIXELS = values


def orientation_of(content: bytes) -> int:
    """The orientation that `ImageOps.exif_transpose` would apply, from 1 to 8."""
    try:
        with Image.open(io.BytesIO(content)) as image:
            return orientation_in(image)
    except (OSError, Image.DecompressionBombError):
        return 1  # whether the file is bad is for decoding to say


def labels(file: str | bytes | os.PathLike[str]) -> NDArray[Any]:
    """The numbers in a label image: its palette's indices, or its grey levels. Raises `ValueError`."""
    name = "the label image" + ("" if isinstance(file, bytes) else f" {file}")
    try:
        with Image.open(io.BytesIO(file) if isinstance(file, bytes) else file, formats=_LABEL_FORMATS) as image:
            values = np.asarray(image)
    except UnidentifiedImageError:
        raise ValueError(f"{name} is none of {', '.join(_LABEL_FORMATS)}. JPEG would change the labels") from None
    except Exception as error:
        raise ValueError(f"{name} cannot be read: {getattr(error, 'strerror', None) or error}") from error
    if values.ndim == 3 and (values[..., : 3 if values.shape[2] > 2 else 1] != values[..., :1]).any():
        raise ValueError(f"{name} has colours, and must have a palette or grey levels that are the labels")
    return values[..., 0] if values.ndim == 3 else values


def is_gray(content: bytes) -> bool:
    """Of a file that has been decoded once already."""
    with Image.open(io.BytesIO(content)) as image:
        return image.mode == "1" or image.mode.startswith(("L", "I"))


def to_rgb(image: Image.Image, file_format: str | None = None) -> NDArray[np.uint8]:
    if image.mode.startswith("I;16") or (image.mode == "I" and file_format == "PPM"):
        # Pillow would clip 16-bit grey to white. The upper byte is what it takes of 16-bit colour.
        return np.repeat((np.asarray(image) >> 8).astype(np.uint8)[..., None], 3, axis=2)
    if image.mode == "P" and "transparency" in image.info:
        image = image.copy()
        del image.info["transparency"]  # it makes no difference to RGB, except for a warning
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


def orientation_in(image: Image.Image) -> int:
    try:
        tag = image.getexif().get(ExifTags.Base.Orientation, 1)
    except Exception:  # a sound picture with unreadable EXIF stays as it is
        return 1
    return int(tag) if tag in range(2, 9) else 1


def _upright(image: Image.Image, tag: int) -> Image.Image:
    # exif_transpose writes the metadata again, which fails on some; so it gets a copy with the orientation alone.
    bare = image.copy()
    bare.info = {}
    bare.getexif()[ExifTags.Base.Orientation] = tag
    return ImageOps.exif_transpose(bare)


def _what_it_is(content: bytes) -> str:
    if not content:
        return "the file is empty"
    if re.match(rb"\s*<(!doctype|html|head|body|\?xml)", content[:200], re.IGNORECASE):
        return "it is a web page or XML, not an image"
    if content.startswith(b"version https://git-lfs"):
        return "it is a Git LFS pointer, not an image. Run `git lfs pull`"
    if content.startswith(b"\xff\xd8"):
        return "it is a JPEG whose header is damaged, or of a kind that Pillow cannot read"
    return f"it is not an image that Pillow can read; it starts with {content[:12]!r}"
