"""Makes a decoded frame something that the native core can render, by the stream's colour matrix and range."""

from functools import cache
from typing import Any

from stoker.media.video.table import Stream

_CHROMA_SHIFTS = {"yuv420p": 1, "yuvj420p": 1, "yuv422p": 0, "yuvj422p": 0}
_FULL_RANGE = 2

# By FFmpeg's number for a matrix: red from V, green from U and from V, and blue from U, in units of 1/65536.
_BT601 = 104597, -25675, -53279, 132201
_MATRICES = {
    1: (117489, -13975, -34925, 138438),  # BT.709
    2: _BT601,  # not stated
    5: _BT601,
    6: _BT601,
    9: (110013, -12277, -42626, 140363),  # BT.2020
}


def renderable(frame: Any, stream: Stream) -> Any:
    """The frame's own planes, of which only a region is then converted; or else a whole HWC array, from FFmpeg.

    A frame whose size has changed in mid-stream is scaled to that of the first.
    """
    width, height, name = frame.width, frame.height, frame.format.name
    is_usual = name in _CHROMA_SHIFTS and frame.colorspace in _MATRICES and not (width | height) & 1
    if not is_usual or frame.interlaced_frame or (width, height) != (stream.width, stream.height):
        return frame.to_ndarray(format="rgb24", width=stream.width, height=stream.height, threads=1)
    y, u, v = frame.planes
    matrix = _matrix(frame.colorspace, frame.color_range == _FULL_RANGE or "j" in name)
    return width, height, bool(_CHROMA_SHIFTS[name]), matrix, y, y.line_size, u, u.line_size, v, v.line_size


@cache
def _matrix(colorspace: int, full_range: bool) -> tuple[int, ...]:
    """As native/color/yuv.h takes it."""
    chroma = [int(value * 224 / 255) if full_range else value for value in _MATRICES[colorspace]]
    luma = 65536 if full_range else 65536 * 255 // 219
    return 0 if full_range else 16 * 8, *((value + 4) >> 3 for value in (luma, *chroma))
