"""Keeps a drop-in one when accelerate rebuilds it, which it does with torch's class whatever it was given."""

import sys
import weakref
from functools import wraps
from typing import Any

import torch.utils.data

from stoker.compat.torch._tally import tally_of

_TORCHS = torch.utils.data.DataLoader

_loaders: "weakref.WeakValueDictionary[int, Any]" = weakref.WeakValueDictionary()


def follow_into_accelerate(loader: Any, drop_in: type) -> None:
    """A loader that accelerate builds on the dataset of a living drop-in becomes one too, and shares its tally."""
    _loaders[id(loader)] = loader
    adapter: Any = getattr(sys.modules.get("accelerate.data_loader"), "DataLoaderAdapter", None)
    if adapter is None or hasattr(adapter.__init__, "follows_drop_ins"):
        return
    original = adapter.__init__

    @wraps(original)
    def initialize(self: Any, *arguments: Any, **named: Any) -> None:
        original(self, *arguments, **named)
        built = vars(self).get("base_dataloader")
        if type(built) in (_TORCHS, drop_in) and (model := _model_of(built)) is not None:
            object.__setattr__(built, "__class__", drop_in)
            tally_of(built, tally_of(model))
            _loaders[id(built)] = built

    initialize.follows_drop_ins = True  # type: ignore[attr-defined]
    adapter.__init__ = initialize


def _model_of(built: Any) -> Any:
    dataset = built.dataset
    inner = dataset.dataset if type(dataset).__name__ == "IterableDatasetShard" else dataset
    models = [one for one in _loaders.values() if one is not built and (one.dataset is dataset or one.dataset is inner)]
    return models[-1] if models else None
