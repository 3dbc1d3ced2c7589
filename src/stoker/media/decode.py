"""`stoker.decode`: one image, outside any loader."""

import os
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from stoker.core.arguments import numbers_of
from stoker.core.errors import BadImageError, ConfigError, SampleError
from stoker.media.renderer import Renderer
from stoker.plan.sample import ImageRef


def decode(
    data: str | os.PathLike[str] | bytes | bytearray | memoryview,
    *,
    crop: Sequence[float] | None = None,
    orient: bool = False,
) -> NDArray[np.uint8]:
    """Decodes a file, or its bytes, into the pixels that Pillow gives: RGB, uint8, HWC.

    Args:
        data: A path, or a file's content.
        crop: (left, top, right, bottom), as in Pillow; what lies outside the image is black.
        orient: Turn the image upright by its EXIF orientation, before any crop.

    Raises:
        SampleError: The file cannot be read or decoded. The crop makes no difference to that.
    """
    path = os.fsdecode(data) if isinstance(data, str | os.PathLike) else None
    if path is None and not isinstance(data, bytes | bytearray | memoryview):
        raise ConfigError(f"decode takes a path or bytes, not {type(data).__name__}.")
    box = None if crop is None else [round(edge) for edge in numbers_of("crop", crop)]
    if box is not None and (len(box) != 4 or box[2] < box[0] or box[3] < box[1]):
        raise ConfigError(f"crop must be (left, top, right, bottom), not {crop!r}.")

    try:
        plan = Renderer().plan(ImageRef(data if path is None else path, orient=orient))
        if box is None:
            return plan.pixels()
        width, height = box[2] - box[0], box[3] - box[1]
        try:
            plan.crop(box[0], box[1], max(width, 1), max(height, 1))
        except ValueError as error:
            raise ConfigError(f"crop={crop!r}: {error}.") from None
        return plan.pixels()[:height, :width]
    except BadImageError as error:
        raise SampleError(None, path, error.op, error) from error
