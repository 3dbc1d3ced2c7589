"""Puts the fields other than the image together, and explains why samples do not fit in one batch."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from stoker.core.arrays import is_tensor, to_numpy
from stoker.core.errors import ConfigError, printable
from stoker.media.buffer import Allocate, ImageSpec
from stoker.plan.fields import NO_LABEL, Own
from stoker.plan.sample import Sample

_NUMBERS = (int, float, np.number, np.bool_, np.ndarray)
_LARGE_ROW = 4096  # bytes, from which a field is worth a buffer that is used again


def collate(samples: Sequence[Sample], name: Callable[[int], str], allocate: Allocate = np.empty) -> dict[str, Any]:
    """Numbers and arrays are stacked, and anything else becomes a list. `name` names a row, for messages."""
    keys = samples[0].keys()
    for row, own in enumerate(map(dict.keys, samples)):
        if own != keys:
            raise ConfigError(printable(f"{name(0)} has the fields {list(keys)}, and {name(row)} has {list(own)}."))
    return collate_columns({key: [sample[key] for sample in samples] for key in keys}, name, allocate)


def collate_columns(columns: Mapping[str, Any], name: Callable[[int], str], allocate: Allocate) -> dict[str, Any]:
    fields = {}
    for key, column in columns.items():
        column = column if isinstance(column, np.ndarray) else _stack(key, column, name, allocate)
        if isinstance(column, np.ndarray) and column.dtype.kind not in "biufc":
            column = column.tolist()
        elif key == "label" and isinstance(column, np.ndarray) and column.ndim <= 2 and column.dtype.kind in "iu":
            column = column.astype(np.int64, copy=False)
        fields[key] = column
    return fields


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


def mismatch(names: Sequence[str], specs: Sequence[tuple[ImageSpec, ...]]) -> ConfigError:
    """The error for rows whose images differ."""
    first: dict[tuple[ImageSpec, ...], str] = {}
    for name, views in zip(names, specs, strict=True):
        first.setdefault(views, name)
    listed = "; ".join(f"{name} is {_outline(views)}" for views, name in list(first.items())[:4])
    if len({len(views) for views in first}) > 1:
        advice = "Every sample must give the same number of images."
    elif len({tuple(spec[:2] for spec in views) for views in first}) > 1:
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


def _stack(key: str, values: list[Any], name: Callable[[int], str], allocate: Allocate) -> Any:
    if type(values[0]) is Own:
        return values
    kinds = set(map(type, values))
    if kinds == {int}:
        try:
            return np.array(values, np.int64)
        except OverflowError:
            raise ConfigError(f"The field {key!r} has an integer that does not fit in 64 bits.") from None
    if kinds <= {float, bool}:
        return np.array(values)
    if kinds != {np.ndarray} and not all(map(_is_numeric, values)):
        return values
    try:
        arrays = values if kinds == {np.ndarray} else list(map(to_numpy, values))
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
    dtypes = {array.dtype for array in arrays}
    if any(dtype.kind not in "biufc" for dtype in dtypes):
        return values
    shape, dtype = (len(arrays), *arrays[0].shape), np.result_type(*dtypes)
    if arrays[0].nbytes < _LARGE_ROW:
        return np.array(arrays, dtype)
    return np.stack(arrays, out=allocate(shape, dtype))


def _outline(views: tuple[ImageSpec, ...]) -> str:
    shapes = [
        f"{f'{f.frames} frames of ' if f.frames else ''}{f.width}x{f.height} with {f.channels} "
        f"{'float' if f.floats else 'uint8'} channels"
        for f in views
    ]
    return " and ".join(shapes) or "without an image"
