"""The C++ core: kernels only. `open_files`, `read_extents` and `render` run without the GIL."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

MAX_PIXELS: int
MAX_FILE_SIZE: int

def instruction_sets() -> list[str]:
    """The sets of kernels that this CPU runs, the best last."""

def instruction_set() -> str: ...
def use_instruction_set(name: str, /) -> None: ...
def combine(key: int, value: int, /) -> int:
    """Folds one unsigned 64-bit integer into another."""

def permute(key: int, size: int, positions: NDArray[np.int64], /) -> None:
    """Replaces each position with what a keyed shuffle of range(size) holds there."""

class Draws:
    """A stream of random numbers that is a pure function of two unsigned 64-bit integers."""

    def __init__(self, key: int, value: int, /) -> None: ...
    def bits(self) -> int: ...
    def random(self) -> float: ...
    def uniform(self, low: float, high: float, /) -> float: ...
    def below(self, count: int, /) -> int: ...

def outcomes(keys: list[int], choices: list[tuple[int, int, float]], /) -> list[int]:
    """For each sample's key, a number that stands for how all the choices fall.

    A choice is an op's key, then a count for `Draws.below`, or 0 and the p in `Draws.random() < p`. Choices in a row
    with the same key draw from one stream.
    """

class KeyTable:
    """A compact map between unsigned 64-bit integers."""

    def __len__(self) -> int: ...
    def get(self, key: int, /) -> int:
        """0 if absent."""

    def reserve(self, count: int, /) -> None: ...
    def update(self, pairs: bytes, tag: int, /) -> None:
        """Takes little-endian (key, value) pairs, and ORs `tag` into each value."""

class File:
    """A file, or a part of one, in memory."""

    def __buffer__(self, flags: int, /) -> memoryview: ...
    @property
    def error(self) -> int:
        """The errno of a failed read, or 0."""

    @property
    def size(self) -> tuple[int, int] | None:
        """The stored width and height, if our decoder may take the file."""

    @property
    def key(self) -> int:
        """A hash of the content, or 0 if the file has no use for the seek cache."""

    @property
    def is_gray(self) -> bool: ...
    @property
    def may_be_turned(self) -> bool: ...
    def content(self) -> bytes: ...

class Target:
    """A contiguous array of images to store into. `dtype` counts uint8, float32, float16, bfloat16.

    Each `depth` images in a row lie channel by channel, whatever the array's shape says.
    """

    def __init__(
        self,
        array: NDArray[Any],
        interleaved: bool,
        dtype: int,
        bgr: bool,
        scale: Sequence[float],
        shift: Sequence[float],
        depth: int,
        /,
    ) -> None: ...
    def fill(self, pixels: NDArray[Any]) -> None:
        """Scales uint8 pixels that lie just as the target's floats do."""

def open_files(items: list[str | bytes | memoryview], /) -> list[File]:
    """Reads each path (a str) or takes each content (bytes), and parses JPEG headers."""

def read_extents(requests: list[tuple[bytes, int, int]], /) -> list[tuple[File, int, int]]:
    """Reads each (path, offset, size). Gives the bytes, and the whole file's size and modification time in ns."""

def unfilter(rows: bytes | bytearray, pixels: NDArray[np.uint8], /) -> bool:
    """Undoes a PNG's filters, into a contiguous HWC array. False if a row names none."""

def hash_rows(plane: Any, stride: int, width: int, /) -> int:
    """32 bits, of the first `width` bytes in each `stride`."""

def render(
    jobs: list[tuple[Any, ...]], wants_entries: bool, drafts: bool, /
) -> tuple[list[int], list[tuple[int, bytes]], int, list[float]]:
    """Runs jobs of the form (source, orientation, gray, entry, outputs).

    source: a `File` that has a size, a uint8 HWC array with any strides, or a frame from `stoker.media.video.color`.
    entry: None, a seek-cache entry, or the (descriptor, offset, size) at which one may lie.
    outputs: a list of (steps, target, image, centring); `stoker.core.plan` makes the steps.
    centring: None, or (mean, scale, shift) with a float32 CHW mean, for a planar float32 target.

    With `drafts`, a JPEG that is shrunk a lot is decoded at a reduced scale.

    Returns the jobs that need Pillow after all, new entries with their keys, the number of entries used, and the
    seconds spent on each account.
    """
