"""Transforms, with torchvision's names, arguments and distributions. Sizes are (height, width)."""

from stoker.ops._affine import RandomAffine, RandomRotation
from stoker.ops._color import ColorJitter, GaussianBlur, Grayscale, RandomGrayscale
from stoker.ops._containers import RandomApply, RandomChoice, Views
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
    "GaussianBlur",
    "Grayscale",
    "Map",
    "MixUp",
    "Normalize",
    "Pad",
    "RandAugment",
    "RandomAffine",
    "RandomApply",
    "RandomChoice",
    "RandomCrop",
    "RandomErasing",
    "RandomGrayscale",
    "RandomHorizontalFlip",
    "RandomResizedCrop",
    "RandomRotation",
    "RandomVerticalFlip",
    "Resize",
    "TrivialAugmentWide",
    "Views",
]
