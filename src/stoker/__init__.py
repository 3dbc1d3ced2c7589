"""stoker: a fast, repeatable training-data loader for the datasets that you already have."""

from stoker import ops
from stoker.core.batch import Batch, FieldSpec
from stoker.core.errors import ConfigError, FormatError, SampleError, StokerError
from stoker.core.geometry import Geometry
from stoker.core.sample import Source
from stoker.device.array import Array, roundup
from stoker.loader.loader import Loader
from stoker.media.decode import decode
from stoker.order.samplers import BlockShuffle, RepeatFactor, Sampler, Weighted
from stoker.sources.derived import concat, split, subset
from stoker.sources.formats import open  # noqa: A004
from stoker.sources.video.clips import Clips

__version__ = "0.1.0"

__all__ = [
    "Array",
    "Batch",
    "BlockShuffle",
    "Clips",
    "ConfigError",
    "FieldSpec",
    "FormatError",
    "Geometry",
    "Loader",
    "RepeatFactor",
    "SampleError",
    "Sampler",
    "Source",
    "StokerError",
    "Weighted",
    "concat",
    "decode",
    "open",
    "ops",
    "roundup",
    "split",
    "subset",
]
