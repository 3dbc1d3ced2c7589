"""The user's own code, as ops."""

import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from stoker.core.arrays import is_tensor
from stoker.core.errors import ConfigError
from stoker.media.arrays import as_frames, as_pixels
from stoker.media.deferred.scope import Deferring
from stoker.ops._torchvision import kind_of, moves_pixels
from stoker.ops.op import Op
from stoker.plan.draws import Stream
from stoker.plan.sample import Sample
from stoker.plan.table import BGR, FRAMES, Plan


@dataclass(frozen=True)
class Map(Op):
    """Calls `fn(sample, rng)`, which returns the sample, with any fields changed, added or removed.

    `sample` is a dict whose "image" is an HWC array: uint8, or float32 after `Normalize`; a clip's is THWC.
    `rng` is a NumPy `Generator` of this sample's own.
    Boxes and other targets are where the ops so far have left them; if `fn`
    moves pixels, it moves those too.
    """

    draw_key = "Map"

    fn: Callable[[Sample, np.random.Generator], Mapping[str, Any]]

    def __post_init__(self) -> None:
        if not callable(self.fn):
            raise ConfigError(f"Map takes a function of (sample, rng), not {self.fn!r}.")

    def apply_to_row(self, plan: Plan, draws: Stream) -> None:
        notes = plan.detach_targets(for_user=True)
        sample = dict(plan.fields)
        if plan.source is not None:
            pixels = plan.pixels()
            sample["image"] = np.ascontiguousarray(pixels[..., ::-1]) if plan.reverses else pixels
        result = self.fn(sample, np.random.Generator(np.random.PCG64([draws.bits(), draws.bits()])))
        if not isinstance(result, Mapping):
            raise ConfigError(f"its function must return the sample, a dict, and it returned {type(result).__name__}")
        fields = dict(result)
        plan.fields.clear()  # in place, since the views of a sample share them
        plan.fields.update(fields)
        plan.restart(None)
        if "image" in fields:
            _take(plan, plan.fields.pop("image"), plan.column(BGR))
        plan.attach_targets(notes)


@dataclass(frozen=True)
class Call(Op):
    """A plain callable. It gets a PIL image, or a CHW tensor where torchvision's `Compose` would give it one.

    It is called on each frame of a clip. One of torchvision's transforms gets all as a TCHW tensor, and so draws once.
    """

    fn: Callable[[Any], Any]
    hands_on: bool = False  # the next op is a Call too, and gets this one's result as it is

    def apply_to_row(self, plan: Plan, draws: Stream) -> None:
        size = plan.width, plan.height
        if plan.column(FRAMES) and plan.source is not None:
            self._on_clip(plan)
            return
        with Deferring(getattr(plan.table.renderer, "cache", None)) as deferring:
            self._on_image(plan, deferring)
        if plan.targets and (size != (plan.width, plan.height) or moves_pixels(self.fn)):
            raise ConfigError(
                "it moves pixels, and cannot move the targets with them. Use an op before ToTensor, or ops.Map"
            )

    def _on_image(self, plan: Plan, deferring: Deferring) -> None:
        """A method of its own, since a deferred image that is still held when `deferring` ends is decoded."""
        holder = plan.table.holder
        if plan.source is None:
            image = plan.fields.pop("image")
        elif holder not in ("", "RGB") or (image := deferring.image_of(plan)) is None:
            image = _for_torchvision(plan.pixels(), holder)
        result = self.fn(image)
        if result is None:
            raise ConfigError("it returned None, not an image")
        plan.table.holder = _holder_of(result)
        plan.restart(None)
        if self.hands_on:
            plan.fields["image"] = result
        else:
            _take(plan, result, False)

    def _on_clip(self, plan: Plan) -> None:
        frames = plan.pixels()
        if kind_of(self.fn) not in (None, "Lambda", "ToTensor", "PILToTensor", "ToImage", "ToPILImage"):
            planes = sys.modules["torch"].from_numpy(np.ascontiguousarray(frames.transpose(0, 3, 1, 2)))
            made = as_frames(self.fn(planes))
        else:
            results = [self.fn(_for_torchvision(frame, plan.table.holder)) for frame in frames]
            images: list[Any] = [as_pixels(result, any_mode=True) for result in results]
            alike = all(image is not None and image.shape == images[0].shape for image in images)
            made, plan.table.holder = np.stack(images) if alike else None, _holder_of(results[0])
        if made is None:
            raise ConfigError("on a clip it must give one image of one size for each frame. Use ops.Map")
        plan.restart(made)


def take_views(plan: Plan) -> None:
    """Makes views of a list of images that the source gave."""
    if isinstance(plan.fields.get("image"), list | tuple):
        _take(plan, plan.fields.pop("image"), False)


def _holder_of(image: Any) -> str:
    if is_tensor(image):
        return "tv_tensor" if type(image).__name__ == "Image" else "tensor"
    return image.mode if isinstance(image, Image.Image) else ""


def _for_torchvision(pixels: NDArray[Any], holder: str) -> Any:
    height, width, channels = pixels.shape
    if pixels.dtype == np.uint8 and not holder.endswith("tensor"):
        if holder in ("YCbCr", "HSV", "LAB", "CMYK") and channels == Image.getmodebands(holder):
            return Image.frombytes(holder, (width, height), pixels.tobytes())
        return Image.fromarray(pixels[..., 0] if channels == 1 else np.ascontiguousarray(pixels))
    planes = np.ascontiguousarray(pixels.transpose(2, 0, 1))
    if holder == "tv_tensor":
        return sys.modules["torchvision.tv_tensors"].Image(planes)
    return sys.modules["torch"].from_numpy(planes) if "torch" in sys.modules else planes


def _as_pixels_or_frames(plan: Plan, result: Any) -> NDArray[Any] | None:
    frames = as_frames(result) if plan.column(FRAMES) else None
    return as_pixels(result, any_mode=True) if frames is None else frames


def _take(plan: Plan, result: Any, bgr: bool) -> None:
    """Goes on from an image, or from a list of them as views. Anything else stays a plain field."""
    several = isinstance(result, list | tuple)
    images = [_as_pixels_or_frames(plan, image) for image in (result if several else [result])]
    arrays = [image[..., ::-1] if bgr and image.shape[-1] == 3 else image for image in images if image is not None]
    if not arrays or len(arrays) < len(images):
        plan.fields["image"] = result
    elif not several:
        plan.restart(arrays[0])
    else:
        plan.table.views = [plan.table.fork() for _ in arrays]
        for view, array in zip(plan.table.views, arrays, strict=True):
            Plan(view, plan.rows).restart(array)
