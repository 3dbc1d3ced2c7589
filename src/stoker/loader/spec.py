"""Works out a loader's `spec` from one sample."""

import numpy as np

from stoker.core.batch import FieldSpec
from stoker.loader.assembly import Done
from stoker.loader.collate import collate
from stoker.loader.finishing import class_count
from stoker.loader.workshop import Settings


def spec_of(settings: Settings, sample: Done, batch_size: int) -> dict[str, FieldSpec]:
    """Several views are named "image[0]", "image[1]" and so on. A field that becomes a list has the dtype object."""
    specs = []
    for view, form in enumerate(sample.forms):
        sides = {"N": batch_size, "C": form.channels, "H": form.height, "W": form.width}
        dtype = settings.final_dtype(form)
        specs.append(
            FieldSpec(
                "image" if len(sample.forms) == 1 else f"image[{view}]",
                tuple(sides[axis] for axis in settings.layout),
                dtype if dtype == "bfloat16" else np.dtype(dtype),
                settings.layout,
            )
        )
    for name, value in collate([sample.fields], str).items():
        shape, kind = (value.shape[1:], value.dtype) if isinstance(value, np.ndarray) else ((), np.dtype(object))
        if name == "label" and settings.recipe.per_batch:
            shape, kind = shape or (class_count(settings) or 0,), np.dtype(np.float32)
        specs.append(FieldSpec(name, (batch_size, *shape), kind, None if shape else "N"))
    return {spec.name: spec for spec in specs}
