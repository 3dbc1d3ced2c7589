"""Puts the fields other than the image together, and explains why samples do not fit in one batch."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from stoker.core.errors import ConfigError, printable
from stoker.core.sample import Sample
from stoker.core.targets import NO_LABEL, Own
from stoker.media.arrays import is_tensor, to_numpy
from stoker.media.stack import Form

_NUMBERS = (int, float, np.number, np.bool_, np.ndarray)


def collate(samples: Sequence[Sample], name: Callable[[int], str]) -> dict[str, Any]:
    """Numbers and arrays are stacked, and anything else becomes a list. `name` names a row, for messages."""
    keys = samples[0].keys()
    for row, sample in enumerate(samples):
        if sample.keys() != keys:
            raise ConfigError(printable(f"{name(0)} has the fields {list(keys)}, and {name(row)} has {list(sample)}."))
    return {key: _stack(key, [sample[key] for sample in samples], name) for key in keys}


def blank_like(template: Sample, known: Sample) -> Sample:
    """The fields of a masked row: its own where they are known and fit, and otherwise zeros."""
    blank: Sample = {}
    for key, value in template.items():
        if type(value) is Own:
            blank[key] = value._replace(value=value.value[:0])
        elif key == "segmentation" and isinstance(value, np.ndarray):
            blank[key] = np.full_like(value, NO_LABEL)
        elif _is_numeric(value):
            fits = _is_numeric(known.get(key)) and np.shape(known[key]) == np.shape(value)
            blank[key] = known[key] if fits else np.zeros_like(to_numpy(value))
        else:
            blank[key] = known.get(key)
    return blank


def mismatch(names: Sequence[str], forms: Sequence[tuple[Form, ...]]) -> ConfigError:
    """The error for rows whose images differ."""
    first: dict[tuple[Form, ...], str] = {}
    for name, views in zip(names, forms, strict=True):
        first.setdefault(views, name)
    listed = "; ".join(f"{name} is {_outline(views)}" for views, name in list(first.items())[:4])
    if len({len(views) for views in first}) > 1:
        advice = "Every sample must give the same number of images."
    elif len({tuple(form[:2] for form in views) for views in first}) > 1:
        advice = (
            "Add an op that fixes the size: ops.RandomResizedCrop(224), ops.Resize((224, 224)), or ops.Resize(256) and "
            "then ops.CenterCrop(224). Or end with ops.PadBatch(), or give collate=, or batch_size=1."
        )
    else:
        advice = "They must have the same channels in the same order, and all or none be normalised."
    return ConfigError(printable(f"The images of a batch differ in shape or type: {listed}. {advice}"))


def _is_numeric(value: Any) -> bool:
    if isinstance(value, list | tuple) and type(value) is not Own:
        return all(map(_is_numeric, value))
    return isinstance(value, _NUMBERS) or is_tensor(value)


def _stack(key: str, values: list[Any], name: Callable[[int], str]) -> Any:
    if type(values[0]) is Own:
        return values
    if all(type(value) is int for value in values):
        try:
            return np.array(values, np.int64)
        except OverflowError:
            raise ConfigError(f"The field {key!r} has an integer that does not fit in 64 bits.") from None
    if not all(map(_is_numeric, values)):
        return values
    try:
        arrays = [to_numpy(value) for value in values]
    except ValueError:  # ragged lists
        return values
    for row, array in enumerate(arrays):
        if array.shape != arrays[0].shape:
            raise ConfigError(
                printable(
                    f"The field {key!r} has shape {arrays[0].shape} in {name(0)} and {array.shape} in {name(row)}. "
                    "Give them one shape, or give collate=."
                )
            )
    stacked = np.stack(arrays)
    if stacked.dtype.kind not in "biufc":
        return values
    return stacked.astype(np.int64) if key == "label" and stacked.ndim <= 2 and stacked.dtype.kind in "iu" else stacked


def _outline(views: tuple[Form, ...]) -> str:
    shapes = [
        f"{f'{f.frames} frames of ' if f.frames else ''}{f.width}x{f.height} with {f.channels} "
        f"{'float' if f.floats else 'uint8'} channels"
        for f in views
    ]
    return " and ".join(shapes) or "without an image"
