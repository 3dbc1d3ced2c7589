"""What kind of thing a kept object is, and what it is made of."""

import copyreg
import inspect
import random
from collections import deque
from collections.abc import Container, Iterator
from typing import Any

import numpy as np

from stoker.core.arrays import is_tensor

SEQUENCES = (list, tuple, deque)
ATOMS = frozenset({int, float, complex, bool, str, bytes, type(None)})


def has_state(value: Any) -> bool:
    return not inspect.isclass(value) and all(
        callable(getattr(value, n, None)) for n in ("state_dict", "load_state_dict")
    )


def is_record(value: Any) -> bool:
    """An object whose attributes are all that there is to it."""
    return (
        _is_pickled_plainly(value)
        and hasattr(value, "__dict__")
        and not (inspect.isroutine(value) or isinstance(value, type))
    )


def slots_of(value: Any) -> list[str]:
    """The attributes of an object that has `__slots__`, and no way of its own to be pickled."""
    return list(copyreg._slotnames(type(value))) if _is_pickled_plainly(value) else []  # type: ignore[attr-defined]


def _is_pickled_plainly(value: Any) -> bool:
    return all(getattr(type(value), n) is getattr(object, n) for n in ("__reduce_ex__", "__reduce__", "__getstate__"))


def is_generator(value: Any) -> bool:
    return isinstance(value, random.Random | np.random.RandomState) or (
        type(value).__name__ == "Generator" and hasattr(value, "get_state")
    )


def parts_of(value: Any) -> Iterator[tuple[Any, Any]]:
    if isinstance(value, dict):
        yield from value.items()
    elif isinstance(value, SEQUENCES):
        yield from enumerate(value)
    elif is_record(value) and not inspect.ismodule(value):
        yield from vars(value).items()


def all_within(*values: Any, outside: Container[int] = ()) -> dict[int, Any]:
    """The values and their parts at any depth, by id."""
    found: dict[int, Any] = {}
    waiting = list(values)
    while waiting:
        if id(value := waiting.pop()) not in found and id(value) not in outside:
            found[id(value)] = value
            waiting += (part for _, part in parts_of(value) if type(part) not in ATOMS)
    return found


def filled(shell: Any, parts: dict[Any, Any]) -> Any:
    if isinstance(shell, tuple):
        return getattr(shell, "_make", tuple)(parts.get(i, item) for i, item in enumerate(shell))
    for key, part in parts.items():
        (shell if isinstance(shell, dict | list | deque) else vars(shell))[key] = part
    return shell


def memory_of(value: Any) -> tuple[Any, ...] | None:
    """The same for two arrays, or two tensors, that show the same memory in the same way."""
    if isinstance(value, np.ndarray) and value.size:
        return value.ctypes.data, value.shape, value.strides, value.dtype
    try:
        if is_tensor(value) and value.data_ptr():
            return value.data_ptr(), value.shape, value.stride(), value.dtype, value.device
    except (RuntimeError, ValueError):  # it is sparse, or belongs to a lazy module
        pass
    return None
