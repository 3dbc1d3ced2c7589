"""Wraps NumPy arrays as a framework's, without a copy."""

import importlib
from typing import Any

import numpy as np

from stoker.core.errors import ConfigError

OUTPUTS = ("numpy", "torch", "jax")


def framework(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise ConfigError(f'output="{name}" needs {name}, which stoker does not install: pip install {name}') from error


def hand_off(value: Any, output: str, bfloat16: bool = False) -> Any:
    """Anything but an array of numbers stays as it is. With `bfloat16`, the array holds that type's bits."""
    if output == "numpy" or not isinstance(value, np.ndarray) or value.dtype.kind not in "biufc":
        return value
    if output == "torch":
        torch = framework("torch")
        if not value.flags.writeable or min(value.strides, default=0) < 0:
            value = value.copy()
        return torch.from_numpy(value.view(np.int16)).view(torch.bfloat16) if bfloat16 else torch.from_numpy(value)

    jax = framework("jax")
    if value.dtype == np.int64 and not jax.config.jax_enable_x64 and (value != value.astype(np.int32)).any():
        raise ConfigError("A field has integers that JAX would cut to 32 bits. Turn on jax_enable_x64.")
    return jax.device_put(value.view(jax.numpy.bfloat16) if bfloat16 else value, may_alias=True)
