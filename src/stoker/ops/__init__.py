"""Transforms, with torchvision's names, arguments and distributions. Sizes are (height, width)."""

from stoker.core.stored import publish as _publish
from stoker.ops._affine import RandomAffine, RandomRotation
from stoker.ops._color import (
    ColorJitter,
    GaussianBlur,
    Grayscale,
    RandomBrightness,
    RandomContrast,
    RandomGrayscale,
    RandomLighting,
    RandomSaturation,
)
from stoker.ops._containers import RandomApply, RandomChoice, Views
from stoker.ops._detection import (
    FixedSizeCrop,
    PadBatch,
    RandomAbsoluteCrop,
    RandomExtent,
    RandomIoUCrop,
    RandomRelativeCrop,
    RandomShortestSize,
    ScaleJitter,
)
from stoker.ops._geometry import (
    CenterCrop,
    Pad,
    RandomCrop,
    RandomHorizontalFlip,
    RandomResizedCrop,
    RandomVerticalFlip,
    Resize,
)
from stoker.ops._mixing import CutMix, MixUp
from stoker.ops._policies import RandAugment, TrivialAugmentWide
from stoker.ops._user import Map
from stoker.ops._values import Normalize, RandomErasing

__all__ = [
    "CenterCrop",
    "ColorJitter",
    "CutMix",
    "FixedSizeCrop",
    "GaussianBlur",
    "Grayscale",
    "Map",
    "MixUp",
    "Normalize",
    "Pad",
    "PadBatch",
    "RandAugment",
    "RandomAbsoluteCrop",
    "RandomAffine",
    "RandomApply",
    "RandomBrightness",
    "RandomChoice",
    "RandomContrast",
    "RandomCrop",
    "RandomErasing",
    "RandomExtent",
    "RandomGrayscale",
    "RandomHorizontalFlip",
    "RandomIoUCrop",
    "RandomLighting",
    "RandomRelativeCrop",
    "RandomResizedCrop",
    "RandomRotation",
    "RandomSaturation",
    "RandomShortestSize",
    "RandomVerticalFlip",
    "Resize",
    "ScaleJitter",
    "TrivialAugmentWide",
    "Views",
]

_publish(globals(), __all__)
