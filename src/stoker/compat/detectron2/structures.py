"""Stands in for `detectron2.structures`: the real classes where there are any."""

from typing import Any

from stoker.compat.detectron2 import _structures
from stoker.compat.detectron2._real import real

_source: Any = real("detectron2.structures") or _structures

BitMasks, Boxes, BoxMode, Instances = _source.BitMasks, _source.Boxes, _source.BoxMode, _source.Instances
Keypoints, PolygonMasks, RotatedBoxes = _source.Keypoints, _source.PolygonMasks, _source.RotatedBoxes

__all__ = ["BitMasks", "BoxMode", "Boxes", "Instances", "Keypoints", "PolygonMasks", "RotatedBoxes"]
