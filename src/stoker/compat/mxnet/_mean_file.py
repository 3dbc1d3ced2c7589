"""The file that `mean_img` names: a list of one dense float32 array, as `mx.nd.save` writes it."""

import math
import struct
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stoker.core.atomic import atomic_file
from stoker.core.errors import damaged

_LIST = struct.pack("<QQQ", 0x112, 0, 1)
# What precedes the number of axes, and the type of each side, in the three generations of array.
_GENERATIONS = ((struct.pack("<II", 0xF993FAC9, 0), "q"), (struct.pack("<I", 0xF993FAC8), "q"), (b"", "I"))
_NAME = b"mean_img"


def read_mean(path: str) -> NDArray[np.float32]:
    content = Path(path).read_bytes()
    for magic, side in _GENERATIONS:
        layout = struct.Struct(f"<{len(_LIST + magic)}x4x3{side}8xi")  # the shape, the device, and the type
        if content.startswith(_LIST + magic + struct.pack("<I", 3)) and len(content) >= layout.size:
            *shape, dtype = layout.unpack_from(content)
            if dtype != 0 or min(shape) < 1 or len(content) < layout.size + 4 * math.prod(shape):
                raise damaged(path, layout.size, f"the file is cut short, or its array of shape {shape} is not float32")
            return np.frombuffer(content, "<f4", math.prod(shape), layout.size).reshape(shape)
    raise damaged(path, 0, "it is not one CHW array saved by MXNet")


def write_mean(path: str, mean: NDArray[Any]) -> None:
    head = _LIST + _GENERATIONS[0][0] + struct.pack("<I3q3i", 3, *mean.shape, 1, 0, 0)
    with atomic_file(Path(path)) as file:
        file.write(head + mean.astype("<f4").tobytes() + struct.pack("<QQ", 1, len(_NAME)) + _NAME)
