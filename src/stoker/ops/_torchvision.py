"""Turns torchvision's transforms, v1 and v2, into ops. It never imports torchvision."""

import dataclasses
import re
from collections.abc import Iterator
from typing import Any

from stoker.core.errors import ConfigError
from stoker.ops import _affine, _color, _containers, _detection, _geometry, _mixing, _policies, _values
from stoker.ops._values import Normalize
from stoker.ops.op import Op
from stoker.plan.draws import Draws
from stoker.plan.table import Plan

# Each has the name of a transform, and fields named as that transform's attributes.
_TWINS: dict[str, Any] = {
    op.__name__: op
    for op in (
        _affine.RandomAffine,
        _affine.RandomRotation,
        _color.ColorJitter,
        _color.GaussianBlur,
        _color.Grayscale,
        _color.RandomGrayscale,
        _containers.RandomApply,
        _containers.RandomChoice,
        _detection.RandomIoUCrop,
        _detection.RandomShortestSize,
        _detection.ScaleJitter,
        _geometry.CenterCrop,
        _geometry.Pad,
        _geometry.RandomCrop,
        _geometry.RandomHorizontalFlip,
        _geometry.RandomResizedCrop,
        _geometry.RandomVerticalFlip,
        _geometry.Resize,
        _mixing.CutMix,
        _mixing.MixUp,
        _policies.RandAugment,
        _policies.TrivialAugmentWide,
        _values.Normalize,
        _values.RandomErasing,
    )
}

_MOVES_PIXELS = re.compile("Aug|Affine|Crop|Elastic|Flip|Pad|Perspective|Resize|Rotation|ScaleJitter|Size|Zoom")

_HOLDERS = {"ToTensor": "tensor", "PILToTensor": "tensor", "ToPureTensor": "tensor", "ToImage": "tv_tensor"}


@dataclasses.dataclass(frozen=True)
class _AsItIs(Op):
    """For a transform that changes only the type that holds 8-bit pixels."""

    def apply(self, plan: Plan, draws: Draws) -> None:
        pass


AS_IT_IS, TO_BYTES = _AsItIs(), _AsItIs()  # the second has work to do on floats
TO_FLOATS = Normalize(0, 1)


def kind_of(transform: Any) -> str | None:
    """The name of one of torchvision's own classes. A subclass may do anything, and so has none."""
    kind = type(transform)
    return kind.__name__ if kind.__module__.startswith("torchvision.transforms.") else None


def moves_pixels(transform: Any) -> bool:
    """Whether one of torchvision's transforms, run as it is, may leave boxes and masks behind."""
    inner = [transform] if kind_of(transform) else flatten(transform)
    return any(
        _MOVES_PIXELS.search(kind_of(one) or "") or any(map(moves_pixels, getattr(one, "transforms", ())))
        for one in inner
    )


def flatten(ops: Any) -> Iterator[Any]:
    """The transforms inside lists, `Compose` and `nn.Sequential`."""
    kind = type(ops)
    if isinstance(ops, list | tuple) or (kind.__module__, kind.__name__) == (
        "torch.nn.modules.container",
        "Sequential",
    ):
        for op in ops:
            yield from flatten(op)
    elif kind_of(ops) == "Compose":
        yield from flatten(ops.transforms)
    else:
        yield ops


def holder_after(transform: Any) -> str | None:
    """The kind of tensor that a transform puts the image in, if it is one that does."""
    return _HOLDERS.get(kind_of(transform) or "")


def gives_tensor(transform: Any, on_tensor: bool) -> bool:
    """Whether the next transform would get a tensor, as far as can be told."""
    kind = kind_of(transform)
    return kind in _HOLDERS or (on_tensor and kind != "ToPILImage")


def translate(transform: Any, on_tensor: bool) -> Any:
    """The op that does the same. Raises a `ConfigError` that says why if there is none."""
    kind = kind_of(transform)
    if kind == "ToTensor":
        return TO_FLOATS
    if kind in _HOLDERS:
        return AS_IT_IS
    if kind in ("ToDtype", "ConvertImageDtype") and on_tensor:
        if str(transform.dtype) == "torch.uint8":
            return TO_BYTES
        if str(transform.dtype) != "torch.float32" or not getattr(transform, "scale", True):
            raise ConfigError("only a scaled conversion to float32 is fused")
        return TO_FLOATS
    if kind not in _TWINS:
        raise ConfigError("stoker has no op like it" if kind else "it is your own code")

    twin = _TWINS[kind]
    arguments = {field.name: getattr(transform, field.name, field.default) for field in dataclasses.fields(twin)}
    from_v2 = ".v2." in type(transform).__module__
    if "antialias" in arguments:
        mode = getattr(transform.interpolation, "value", transform.interpolation)
        # A PIL image is always resized Pillow's way. On tensors, "nearest" samples at corners, as OpenCV does.
        arguments["antialias"] = (
            not on_tensor or mode == "nearest-exact" or (bool(transform.antialias) and mode not in ("nearest", 0))
        )
    if kind == "RandomCrop" and from_v2 and transform.padding:
        left, right, top, bottom = transform.padding
        arguments["padding"] = left, top, right, bottom
    if kind == "RandomIoUCrop":
        arguments["sampler_options"] = transform.options
    if kind == "RandomErasing" and arguments["value"] is None:
        arguments["value"] = "random"
    return twin(**arguments)
