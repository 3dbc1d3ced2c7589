"""The pixels of a plain 8-bit PNG, by libdeflate and a vector kernel, in less than half of Pillow's time."""

import io
import struct

import deflate
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from stoker import _native

_START = b"\x89PNG\r\n\x1a\n\0\0\0\x0dIHDR"
_HEADER_END = len(_START) + 17  # with its checksum
_CHANNELS = {0: 1, 2: 3, 4: 2, 6: 4}  # by colour type
_BEST_RATIO = 1032  # of deflate
_MAY_TURN = ("exif", "Raw profile type exif", "XML:com.adobe.xmp", "xmp")
_END = b"\0\0\0\0IEND"


def plain_pixels(content: bytes, orient: bool = False) -> NDArray[np.uint8] | None:
    """RGB. None leaves the file to Pillow."""
    if not content.startswith(_START) or len(content) < _HEADER_END:
        return None
    width, height, depth, kind, *methods = struct.unpack_from(">IIBBBBB", content, len(_START))
    if depth != 8 or kind not in _CHANNELS or any(methods):
        return None
    if not _has_plain_header(content, orient) or not (packed := _image_data(content)):
        return None
    channels = _CHANNELS[kind]
    size = height * (1 + width * channels)
    if size > _BEST_RATIO * len(packed):
        return None
    try:
        rows = deflate.zlib_decompress(packed, size)
    except (deflate.DeflateError, ValueError):
        return None
    pixels = np.empty((height, width, channels), np.uint8)
    if len(rows) != size or not _native.unfilter(rows, pixels):
        return None
    return pixels[..., :3] if channels >= 3 else np.broadcast_to(pixels[..., :1], (height, width, 3))


def _has_plain_header(content: bytes, orient: bool) -> bool:
    """Pillow reads all that comes before the pixels, so that what it objects to there is bad here too."""
    try:
        with Image.open(io.BytesIO(content), formats=["PNG"]) as image:
            may_turn = orient and not image.info.keys().isdisjoint(_MAY_TURN)
            return image.width * image.height <= _native.MAX_PIXELS and not may_turn
    except Exception:
        return False


def _image_data(content: bytes) -> bytes | None:
    """None if it is animated, or if anything but the end follows."""
    at, parts, view = _HEADER_END, list[memoryview](), memoryview(content)
    while at + 12 <= len(content):
        size, name = struct.unpack_from(">I4s", content, at)
        if name == b"IDAT":
            parts.append(view[at + 8 : at + 8 + size])
        elif parts or name in (b"IHDR", b"acTL", b"fcTL", b"fdAT", b"IEND"):
            return b"".join(parts) if content.startswith(_END, at) else None
        at += 12 + size
    return None
