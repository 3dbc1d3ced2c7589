"""An array of images of one form, which canvases are painted into."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stoker._native import Target
from stoker.media.canvas import Canvas, Patch, Scaling

# In the order of the native core's codes. NumPy has no bfloat16, so its bits are held as uint16.
STORAGE = {"uint8": np.uint8, "float32": np.float32, "float16": np.float16, "bfloat16": np.uint16}
LAYOUTS = ("NCHW", "NHWC", "NTCHW", "NCTHW", "TNCHW", "NTHWC", "TNHWC")

Allocate = Callable[[tuple[int, ...], Any], NDArray[Any]]


class Form(NamedTuple):
    """What images must have in common to share an array."""

    width: int
    height: int
    channels: int
    floats: bool
    scaling: Scaling | None  # of 8-bit pixels, left to the store
    bgr: bool
    frames: int  # 0 for an image
    field: str

    def layout(self, asked: str) -> str:
        """A clip has its time after N, unless the layout says otherwise."""
        return asked.replace("T", "") if not self.frames else asked if "T" in asked else f"NT{asked[1:]}"

    def shape(self, count: int, layout: str) -> tuple[int, ...]:
        sides = {"N": count, "T": self.frames, "C": self.channels, "H": self.height, "W": self.width}
        return tuple([sides[axis] for axis in layout])


def form_of(canvas: Canvas) -> Form:
    scaling = None if canvas.floats and holds_floats(canvas) else canvas.scaling
    bgr = canvas.bgr and canvas.channels == 3
    return tuple.__new__(
        Form, (canvas.width, canvas.height, canvas.channels, canvas.floats, scaling, bgr, canvas.frames, canvas.field)
    )


def holds_floats(canvas: Canvas) -> bool:
    """Whether its source is in floats already, so that the native kernels cannot take it."""
    return canvas.floats and isinstance(canvas.source, np.ndarray) and canvas.source.itemsize != 1


class Stack:
    """With `dtype` uint8 and a form that has a scaling, scaling and patches are left to the consumer."""

    def __init__(self, count: int, form: Form, layout: str, dtype: str, allocate: Allocate = np.empty) -> None:
        width, height, channels = form[:3]
        self.form, self.layout, self.dtype, self.count = form, form.layout(layout), dtype, count
        self.array = allocate(form.shape(count, self.layout), STORAGE[dtype])
        self.defers = dtype == "uint8" and form.floats
        self.deferred: dict[int, tuple[Patch, ...]] = {}

        scaling, order = form.scaling or Scaling((1.0,) * channels, (0.0,) * channels), -1 if form.bgr else 1
        self.scale, self.shift = scaling.scale[::order], scaling.shift[::order]
        self.target = None
        if form.scaling or not form.floats:
            code, interleaved = list(STORAGE).index(dtype), layout[-1] == "C"
            images = self.array.reshape(-1, *((height, width, channels) if interleaved else (channels, height, width)))
            depth = form.frames if self.layout == "NCTHW" else 1
            self.target = Target(images, interleaved, code, form.bgr, self.scale, self.shift, depth)

    def place(self, row: int, time: int) -> int:
        """The target's number for a frame of a clip."""
        return time * self.count + row if self.layout[0] == "T" else row * self.form.frames + time

    def __getstate__(self) -> dict[str, Any]:
        """It arrives in another process to be read, and not painted into."""
        return {**vars(self), "target": None}

    def image(self, row: int) -> NDArray[Any]:
        """An HWC view, or THWC, in RGB order."""
        image: NDArray[Any] = arranged(self.array, self.layout, "NTHWC")[row]
        return image[..., ::-1] if self.form.bgr else image

    def patch(self, row: int, patches: tuple[Patch, ...]) -> None:
        if self.defers:
            self.deferred[row] = patches
            return
        for left, top, width, height, values in patches:
            self.image(row)[..., top : top + height, left : left + width, :] = narrow(values, self.dtype)

    def take(self, row: int, other: "Stack", other_row: int) -> None:
        """Copies an image to a row's top left corner. Its form may differ in scaling, and be smaller."""
        image = self.image(row)[..., : other.form.height, : other.form.width, :]
        if self.defers or not other.defers:
            image[...] = other.image(other_row)
            self.deferred[row] = other.deferred.get(other_row, ())
            return
        assert other.form.scaling is not None
        image[...] = other.form.scaling.apply(other.image(other_row))
        self.patch(row, other.deferred.get(other_row, ()))

    def clear(self, row: int) -> None:
        """Makes an image zero in the end, also where the consumer is still to scale it."""
        self.image(row)[...] = 0
        self.patch(row, (Patch(0, 0, self.form.width, self.form.height, np.zeros((1, 1, 1), np.float32)),))


def arranged(array: Any, layout: str, order: str) -> Any:
    """A view of an array or a tensor, with those axes that it has in the given order."""
    axes = [layout.index(axis) for axis in order if axis in layout]
    return array.permute(axes) if hasattr(array, "permute") else array.transpose(axes)


def narrow(values: NDArray[Any], dtype: str) -> NDArray[Any]:
    """As a stack holds values of `dtype`, rounded to the nearest."""
    if dtype != "bfloat16":
        return values.astype(dtype, copy=False)
    bits = values.astype(np.float32, copy=False).view(np.uint32)
    return np.where(np.isnan(values), 0x7FC0, (bits + 0x7FFF + (bits >> 16 & 1)) >> 16).astype(np.uint16)
