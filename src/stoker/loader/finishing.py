"""From finished rows to what the user gets: collating, the ops on whole batches, and the output's types."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stoker.core.batch import Batch
from stoker.core.errors import ConfigError
from stoker.core.sheet import Look
from stoker.core.survey import classes_of
from stoker.core.targets import Own
from stoker.device.array import Array
from stoker.device.backends import Device, find_device
from stoker.device.handoff import hand_off
from stoker.loader.assembly import Rows
from stoker.loader.collate import collate
from stoker.loader.workshop import Settings
from stoker.media.stack import Form, Stack, arranged, narrow
from stoker.ops._mixing import Mix, blend
from stoker.order.schedule import Step


@dataclass
class Collated:
    """A batch on the host, in NumPy."""

    step: Step
    rows: Rows
    fields: Any  # a dict without the images, or whatever the user's `collate` made
    images: list[NDArray[Any]]  # one for each view, in the final type unless a device is to finish them


class _Owns(list[Any]):
    """Each image's own value of a field. Unlike in other lists, the arrays within become the output's."""


def finish_on_host(settings: Settings, step: Step, rows: Rows) -> Collated:
    """Runs on a worker."""
    if settings.collate:
        return Collated(step, rows, settings.collate(_samples(settings, rows)), [])
    batch = Collated(step, rows, collate([row.fields for row in rows.done], rows.name), [s.array for s in rows.stacks])
    for name, values in batch.fields.items():
        if type(values) is list and type(values[0]) is Own:
            batch.fields[name] = _Owns(
                own.made(rows.stacks[0].form.height, rows.stacks[0].form.width) for own in values
            )
    if settings.recipe.per_batch and not settings.device:
        mix(settings, batch, batch.images)
        dtype = settings.final_dtype(rows.stacks[0].form)
        batch.images = [narrow(batch.images[0].round() if dtype == "uint8" else batch.images[0], dtype)]
    return batch


def mix(settings: Settings, batch: Collated, images: list[Any]) -> None:
    """Applies MixUp and CutMix to float images, in place, and replaces the batch's labels."""
    if len(images) != 1 or not isinstance(batch.fields.get("label"), np.ndarray):
        raise ConfigError('MixUp and CutMix need samples with one image and a numeric "label".')
    labels = batch.fields["label"] = _shares(settings, batch.fields["label"])
    planar = arranged(images[0], batch.rows.stacks[0].layout, "NTCHW")
    for node, draws in settings.recipe.mixes(batch.step.rows[0].key):
        blend(labels, node.op._mix(planar, draws))


def to_output(settings: Settings, batch: Collated) -> Any:
    """A `Batch` in the output's types, sharing the host's memory; or what the user's `collate` made, if no mapping."""
    if settings.collate and not isinstance(batch.fields, Mapping):
        return batch.fields
    if settings.array_device:
        delivered = wrap(settings, batch, batch.images, lambda value: value)
        convert = partial(_as_array, find_device(settings.array_device))
        delivered._fields = {name: _each(value, convert) for name, value in delivered.items()}
        return delivered
    images = [hand_off(image, settings.output, settings.dtype == "bfloat16") for image in batch.images]
    return wrap(settings, batch, images, lambda value: hand_off(value, settings.output))


def wrap(settings: Settings, batch: Collated, images: list[Any], convert: Callable[[Any], Any]) -> Batch:
    """Makes the `Batch`, from images that are converted already."""
    rows = batch.rows
    fields = _named(images, [stack.form for stack in rows.stacks])
    fields |= {
        name: _each(value, convert) if type(value) is _Owns else convert(value) for name, value in batch.fields.items()
    }
    return Batch(
        fields,
        convert(np.array([row.index for row in rows.done], np.int64)),
        convert(rows.valid),
        batch.step.pad,
        _trails=[row.trails for row in rows.done],
        _looks=[_look(settings, stack) for stack in rows.stacks],
    )


def as_tuple(settings: Settings, batch: Any) -> Any:
    if settings.fields is None or settings.collate:
        return batch
    return _picked(settings.fields, {"index": batch.index, "valid": batch.valid, **batch})


def _as_array(device: Device, value: Any) -> Any:
    return Array._of(value, device) if isinstance(value, np.ndarray) and value.dtype.kind in "biufc" else value


def _named(images: list[Any], forms: Sequence[Form]) -> dict[str, Any]:
    if len(images) > 1 and forms[0].field == forms[1].field:
        return {"image": images}
    return {form.field: image for form, image in zip(forms, images, strict=True)}


def _each(value: Any, convert: Callable[[Any], Any]) -> Any:
    return [_each(item, convert) for item in value] if isinstance(value, list) else convert(value)


def _picked(names: tuple[str, ...], values: dict[str, Any]) -> tuple[Any, ...]:
    if missing := [name for name in names if name not in values]:
        raise ConfigError(f"fields names {missing[0]!r}, and there are only {list(values)}.")
    return tuple(values[name] for name in names)


def _samples(settings: Settings, rows: Rows) -> list[Any]:
    """What the user's `collate` gets: a dict for each row, or a tuple if `fields` is given."""
    samples: list[Any] = []
    for row, valid in zip(rows.done, rows.valid.tolist(), strict=True):
        images = [
            hand_off(stack.array.squeeze(stack.layout.index("N")), settings.output, stack.dtype == "bfloat16")
            for stack in row.own or ()
        ]
        sample = _named(images, row.forms)
        for name, value in row.fields.items():
            if type(value) is Own:
                sample[name] = _each(
                    value.made(row.forms[0].height, row.forms[0].width), partial(hand_off, output=settings.output)
                )
            else:
                sample[name] = hand_off(value, settings.output)
        samples.append(
            _picked(settings.fields, {"index": row.index, "valid": valid, **sample}) if settings.fields else sample
        )
    return samples


def class_count(settings: Settings) -> int | None:
    """What MixUp and CutMix spread labels over."""
    given = {node.op.num_classes for node in settings.recipe.nodes if isinstance(node.op, Mix) and node.op.num_classes}
    if len(given) > 1:
        raise ConfigError(f"MixUp and CutMix must agree on num_classes, and they have {sorted(given)}.")
    classes = classes_of(settings.source)
    return given.pop() if given else None if classes is None else len(classes)


def _shares(settings: Settings, labels: NDArray[Any]) -> NDArray[np.float32]:
    if labels.ndim == 2:
        return labels.astype(np.float32)
    count = class_count(settings)
    if count is None:
        raise ConfigError("MixUp and CutMix need num_classes=, since the source does not name its classes.")
    if labels.ndim != 1 or labels.dtype.kind != "i" or labels.min() < 0 or labels.max() >= count:
        raise ConfigError(f"MixUp and CutMix need labels from 0 to {count - 1}, and the batch has {labels!r:.200}.")
    return np.asarray(labels[:, None] == np.arange(count), np.float32)


def _look(settings: Settings, stack: Stack) -> Look:
    known = stack.form.scaling or not stack.form.floats
    scale, shift = (stack.scale, stack.shift) if known else (None, None)
    return Look(stack.layout, stack.form.bgr, scale, shift, classes_of(settings.source))
