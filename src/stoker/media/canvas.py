"""One sample's image on its way through the ops: where its pixels are, and the plan for them."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from stoker._native import File
from stoker.core.batch import Trail
from stoker.core.errors import ConfigError
from stoker.core.plan import Fill, Plan
from stoker.core.sample import Sample

T = TypeVar("T")

# The field of the batch that a canvas is for. A clip for both has one frame more, until the ops are done.
IMAGE, NEXT_IMAGE, BOTH_IMAGES = "image", "next_image", "both"
CLIP_FIELD = "_field"  # how a clip's sample says which


@dataclass(frozen=True)
class Scaling:
    """Turns pixels into floats: pixel * scale + shift, in float32, with a value for each channel in RGB order."""

    scale: tuple[float, ...]
    shift: tuple[float, ...]

    def apply(self, pixels: NDArray[Any]) -> NDArray[np.float32]:
        return np.asarray(pixels * np.array(self.scale, np.float32) + np.array(self.shift, np.float32))


_UNSCALED = {channels: Scaling((1.0,) * channels, (0.0,) * channels) for channels in range(1, 5)}


class Centring(NamedTuple):
    """(pixel - mean) * scale + shift, in float32, as Caffe and MXNet have it. All is in the output's order."""

    mean: NDArray[np.float32]  # CHW, with whole rows in one piece
    scale: tuple[float, ...]
    shift: tuple[float, ...]


@lru_cache(64)
def flat_mean(values: tuple[float, ...], shape: tuple[int, int, int]) -> NDArray[np.float32]:
    """A `Centring`'s mean from one value, or one for each channel."""
    return np.broadcast_to(np.array(values, np.float32).reshape(-1, 1, 1).repeat(shape[2], axis=2), shape)


class Patch(NamedTuple):
    """A rectangle to overwrite once the image is in its batch. `values` is HWC, and broadcasts."""

    left: int
    top: int
    width: int
    height: int
    values: NDArray[Any]


class Painting(Protocol):
    def pixels(self, canvas: "Canvas") -> NDArray[Any]: ...


class Reel:
    """The frames of a clip, not yet decoded. `stoker.media.reels` has the kinds."""

    def canvas(self, open_images: Any) -> "Canvas":
        raise NotImplementedError

    def shots(self, open_images: Any) -> Iterator[list[Any]]:
        raise NotImplementedError

    @staticmethod
    def _on(canvas: "Canvas", frames: int) -> "Canvas":
        canvas.frames = frames
        return canvas


class Canvas(Plan):
    """Ops plan on it, and no pixel is touched until one of them asks for `pixels()` or the batch is filled.

    Channels are in RGB order throughout. With `bgr` they are reversed wherever they meet the user. A clip is one
    canvas, so one plan serves all its frames, and its arrays are THWC where an image's are HWC.
    """

    __slots__ = (
        "bgr",
        "centring",
        "field",
        "fields",
        "frames",
        "gray",
        "holder",
        "moves",
        "name",
        "orientation",
        "painter",
        "patches",
        "scaling",
        "source",
        "targets",
        "trail",
        "views",
    )

    def __init__(self, source: File | NDArray[Any] | Reel | None, width: int, height: int, channels: int) -> None:
        Plan.__init__(self, width, height, channels)
        self.source = source  # None for a sample with no image
        self.orientation, self.frames, self.field = 1, 0, IMAGE  # an image has no frames
        self.gray = self.bgr = False
        self.scaling: Scaling | None = None
        self.centring: Centring | None = None
        self.patches: tuple[Patch, ...] = ()
        self.views: list[Canvas] | None = None  # once set, they stand in for this canvas
        self.trail: Trail = (height, width), []  # up to `source`
        self.holder = ""  # what the user's code last had it in: a PIL mode, "tensor" or "tv_tensor"
        self.name: str | None = None
        self.fields: Sample  # the sample's other fields
        self.painter: Painting | None
        self.moves: list[Any]  # these two are a `Scene`'s
        self.targets: Any

    def pixels(self) -> NDArray[Any]:
        """Carries out the plan so far, into a new HWC array."""
        assert self.painter is not None
        return self.painter.pixels(self)

    def restart(self, pixels: NDArray[Any]) -> None:
        """Goes on from `pixels`. If they have the planned size, they are taken to have the planned geometry."""
        height, width, channels = pixels.shape[-3:]
        self.frames = len(pixels) if pixels.ndim == 4 else 0
        self.trail = self.full_trail() if (width, height) == (self.width, self.height) else None
        account = self.account
        Plan.__init__(self, width, height, channels)
        self.account, self.floats = account, pixels.dtype != np.uint8
        self.source, self.orientation, self.gray, self.scaling, self.patches = pixels, 1, False, None, ()

    def fork(self) -> "Canvas":
        """A view that shares the source, and so its decoding."""
        steps = self.close()
        view = copy.copy(self)
        view.steps, view.views = list(steps), None
        return view

    def part_from_next(self) -> None:
        """Makes two views of a clip: without its last frame, and without its first."""
        self.views = [self.fork(), self.fork()]
        for first, (view, field) in enumerate(zip(self.views, (IMAGE, NEXT_IMAGE), strict=True)):
            view.frames, view.field = self.frames - 1, field
            if isinstance(self.source, np.ndarray):
                view.source = self.source[first : first + view.frames]

    def scale(self, scaling: Scaling) -> None:
        if self.scaling or self.patches:
            self.restart(self.pixels())
        self.scaling, self.floats = scaling, True

    def centre(self, centring: Centring) -> None:
        """The last step of a recipe whose batches are float32 NCHW, made in threads on the host."""
        self.centring, self.floats = centring, True
        self.scaling = _UNSCALED.get(self.channels)

    def patch(self, patch: Patch) -> None:
        self.close()
        self.patches += (patch,)

    def full_trail(self) -> Trail:
        return self.trail and (self.trail[0], self.trail[1] + self.close())

    def per_channel(self, name: str, values: tuple[T, ...]) -> tuple[T, ...]:
        """The user's values, one for all or one each in the output's order, as one each in RGB order."""
        if len(values) == 1:
            return values * self.channels
        if len(values) != self.channels:
            raise ConfigError(f"{name} has {len(values)} values, and the image has {self.channels} channels")
        return values[::-1] if self.reverses else values

    def fill(self, values: tuple[int, ...]) -> Fill:
        a, b, c, d = (self.per_channel("fill", values) * 4)[:4]
        return a, b, c, d

    @property
    def reverses(self) -> bool:
        return self.bgr and self.channels == 3

    def _begin_step(self) -> None:
        if self.patches:
            self.restart(self.pixels())
        self.close()
