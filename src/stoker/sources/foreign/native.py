"""Finds the native form of another library's dataset, also within subsets and concatenations."""

from typing import Any

import numpy as np

from stoker.core.arrays import to_numpy
from stoker.sources.derived import concat, parts_of, subset, with_parts
from stoker.sources.foreign.form import NativeForm, inherits
from stoker.sources.foreign.hub import hub_form
from stoker.sources.foreign.image_folder import folder_form

_TORCH = "torch.utils.data.dataset"


def native_form(dataset: Any) -> NativeForm | None:
    """Of the dataset as it is now. None if its items must come from its own code."""
    if inherits(dataset, _TORCH, "Subset", "__getitem__", "__len__"):
        form = native_form(dataset.dataset)
        indices = None if form is None else _checked(dataset.indices, len(form.source))
        return None if form is None or indices is None else form._replace(source=subset(form.source, indices))
    is_joined = inherits(dataset, _TORCH, "ConcatDataset", "__getitem__", "__len__")
    if (parts := dataset.datasets if is_joined else parts_of(dataset)) is None:
        return folder_form(dataset) or hub_form(dataset)
    forms = list(filter(None, map(native_form, parts)))
    if len(forms) < len(parts) or len({(id(form.transform), form.field) for form in forms}) != 1:
        return None
    sources = [form.source for form in forms]
    if is_joined and np.cumsum(list(map(len, sources))).tolist() != dataset.cumulative_sizes:
        return None
    return forms[0]._replace(source=concat(sources) if is_joined else with_parts(dataset, sources))


def _checked(indices: Any, length: int) -> Any:
    if not isinstance(indices, list | tuple | range) and not hasattr(indices, "__array__"):
        return None
    places = np.asarray(indices) if isinstance(indices, list | tuple | range) else to_numpy(indices)
    if places.ndim != 1 or places.dtype.kind not in "iu" or not len(places):
        return None
    return places.astype(np.int64) % length if -length <= places.min() and places.max() < length else None
