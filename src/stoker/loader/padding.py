"""PadBatch: puts images of several sizes into one array."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stoker.core.errors import ConfigError
from stoker.core.targets import NO_LABEL
from stoker.media.canvas import Patch
from stoker.media.stack import Form, Stack
from stoker.ops import PadBatch


def padded_form(op: PadBatch, forms: Sequence[Form]) -> Form:
    width, height = (
        -(-max(sides) // op.divisor) * op.divisor for sides in zip(*(form[:2] for form in forms), strict=True)
    )
    return forms[0]._replace(width=width, height=height)


def pad_into(op: PadBatch, stack: Stack, row: int, own: Stack) -> None:
    if not stack.form.floats and not (0 <= op.fill <= 255 and op.fill.is_integer()):
        raise ConfigError(f"PadBatch's fill is {op.fill}, and the images are 8-bit.")
    (width, height), (full_width, full_height) = own.form[:2], stack.form[:2]
    stack.take(row, own, 0)
    fill = np.full((1, 1, 1), op.fill, np.float32)
    margins = (
        Patch(width, 0, full_width - width, height, fill),
        Patch(0, height, full_width, full_height - height, fill),
    )
    stack.patch(row, (*stack.deferred.get(row, ()), *margins) if stack.defers else margins)


def padded_labels(labels: NDArray[Any], form: Form) -> NDArray[Any]:
    return np.pad(
        labels, ((0, form.height - labels.shape[0]), (0, form.width - labels.shape[1])), constant_values=NO_LABEL
    )
