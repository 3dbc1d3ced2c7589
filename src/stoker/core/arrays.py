"""Takes torch's tensors for arrays, without importing torch."""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray


def is_tensor(value: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def to_numpy(value: Any) -> NDArray[Any]:
    if is_tensor(value):
        value = (value.float() if value.dtype == sys.modules["torch"].bfloat16 else value).numpy(force=True)
    return np.asarray(value)
