"""Takes the state of what a workflow keeps, and puts it back into the same objects, since others refer to those."""

import copy
import inspect
import random
from collections import deque
from collections.abc import Iterator
from typing import Any

import numpy as np

from stoker.core.errors import ConfigError
from stoker.device.array import Array
from stoker.loader.loader import Loader
from stoker.media.arrays import is_tensor

# A saved thing is ("whole", value), ("state", its state_dict) or ("parts", a shell, the saved things that fill it).
Saved = tuple[Any, ...]
Shape = dict[Any, Any] | bool  # whether a thing has a state_dict, or else the shapes of the parts that hold any

_DEEPEST = 4
_SEQUENCES = (list, tuple, deque)


class Kept:
    def __init__(self, workflow: object) -> None:
        self._workflow = workflow
        self._objects: dict[str, Any] = {}
        self._attributes: set[str] = set()
        self._shapes: dict[str, Shape] = {}
        self._sealed = False

    def __bool__(self) -> bool:
        return bool(self._objects)

    def add(self, objects: dict[str, Any]) -> None:
        if self._sealed:
            raise ConfigError("keep() belongs in initialize(): a snapshot is restored before run() starts.")
        for name, value in objects.items():
            if vars(self._workflow).get(name, self) is value:
                self._attributes.add(name)
            elif not _changes_in_place(value):
                raise ConfigError(
                    f"keep({name}=...) got a {type(value).__name__}, which cannot be restored in place. Make it "
                    f"self.{name}, and give keep({name}=self.{name})."
                )
            self._objects[name] = value

    def seal(self) -> None:
        """What has a state_dict now will have one when a later run restores."""
        self._sealed, self._shapes = True, {name: _shape(value, _DEEPEST) for name, value in self.current().items()}

    def current(self) -> dict[str, Any]:
        return self._objects | {name: getattr(self._workflow, name) for name in self._attributes}

    def capture(self) -> dict[str, Saved]:
        return {name: _capture(value, self._shapes[name]) for name, value in self.current().items()}

    def restore(self, saved: dict[str, Saved]) -> None:
        if saved.keys() != self._objects.keys():
            raise ConfigError(f"it holds {sorted(saved)}, and the workflow keeps {sorted(self._objects)}")
        restorer = _Restorer()
        for name, value in self.current().items():
            try:
                restored = restorer.saved(value, saved[name])
            except Exception as error:
                raise ConfigError(f"{name} cannot be restored: {error}") from error
            if name in self._attributes:
                setattr(self._workflow, name, restored)
            elif restored is not value and not _same_items(restored, value):
                raise ConfigError(f"{name} has another type or shape there. Keep it as the attribute self.{name}")


def readable(saved: Saved) -> Any:
    """What is pickled for a saved thing, under the names that its owner knows."""
    if saved[0] != "parts":
        return saved[1]
    return _filled(copy.copy(saved[1]), {key: readable(part) for key, part in saved[2].items()})


def _has_state(value: Any) -> bool:
    return not inspect.isclass(value) and all(
        callable(getattr(value, n, None)) for n in ("state_dict", "load_state_dict")
    )


def _is_record(value: Any) -> bool:
    """An object whose attributes are all that there is to it."""
    plain = all(getattr(type(value), n) is getattr(object, n) for n in ("__reduce_ex__", "__reduce__", "__getstate__"))
    return plain and hasattr(value, "__dict__") and not (inspect.isroutine(value) or isinstance(value, type))


def _is_generator(value: Any) -> bool:
    return isinstance(value, random.Random | np.random.RandomState) or (
        type(value).__name__ == "Generator" and hasattr(value, "get_state")
    )


def _changes_in_place(value: Any) -> bool:
    if isinstance(value, tuple):
        return bool(value) and all(map(_changes_in_place, value))
    mutable = isinstance(value, dict | list | set | deque | bytearray | np.ndarray | np.random.Generator)
    return mutable or _has_state(value) or _is_generator(value) or hasattr(value, "__dict__")


def _same_items(a: Any, b: Any) -> bool:
    return (
        isinstance(a, tuple)
        and len(a) == len(b)
        and all(x is y or _same_items(x, y) for x, y in zip(a, b, strict=True))
    )


def _parts(value: Any) -> Iterator[tuple[Any, Any]]:
    if isinstance(value, dict):
        yield from value.items()
    elif isinstance(value, _SEQUENCES):
        yield from enumerate(value)
    elif _is_record(value) and not inspect.ismodule(value):
        yield from vars(value).items()


def _shape(value: Any, depth: int) -> Shape:
    if _has_state(value) or not depth:
        return _has_state(value)
    return {key: shape for key, part in _parts(value) if (shape := _shape(part, depth - 1))}


def _filled(shell: Any, parts: dict[Any, Any]) -> Any:
    if isinstance(shell, tuple):
        return getattr(shell, "_make", tuple)(parts.get(i, item) for i, item in enumerate(shell))
    for key, part in parts.items():
        (shell if isinstance(shell, dict | list | deque) else vars(shell))[key] = part
    return shell


def _capture(value: Any, shape: Shape) -> Saved:
    if shape is True and _has_state(value):
        return "state", value._resuming_state() if isinstance(value, Loader) else value.state_dict()
    parts = (
        {key: _capture(part, shape[key]) for key, part in _parts(value) if key in shape}
        if isinstance(shape, dict) and shape
        else {}
    )
    return ("parts", _filled(copy.copy(value), dict.fromkeys(parts)), parts) if parts else ("whole", value)


class _Restorer:
    """Each method returns the restored value, which is the current object wherever that can take it."""

    def __init__(self) -> None:
        self._made: dict[int, tuple[Any, Any]] = {}  # by the saved value's id, so that what was one object stays one
        self._used: dict[int, Any] = {}

    def saved(self, current: Any, saved: Saved) -> Any:
        if saved[0] == "state":
            current.load_state_dict(saved[1])
            return current
        if saved[0] == "whole":
            return self.value(current, saved[1])
        own = dict(_parts(current))
        parts = {key: self.saved(own[key], part) for key, part in saved[2].items()}
        return self.value(current, _filled(saved[1], parts))

    def value(self, current: Any, saved: Any) -> Any:
        if id(saved) in self._made:
            return self._made[id(saved)][1]
        if current is saved or type(current) is not type(saved) or id(current) in self._used:
            return saved
        self._used[id(current)], self._made[id(saved)] = current, (saved, current)
        result = self._into(current, saved)
        self._made[id(saved)] = saved, result
        return result

    def _into(self, current: Any, saved: Any) -> Any:
        if isinstance(current, np.ndarray) or is_tensor(current):
            if (current.shape, current.dtype) != (saved.shape, saved.dtype):
                return saved
            if is_tensor(current):
                current.detach().copy_(saved.detach())
            elif current.flags.writeable:
                current[...] = saved
            else:
                return current if np.array_equal(current, saved) else saved
        elif isinstance(current, Array):
            current._assign(saved)
        elif isinstance(current, np.random.Generator):
            current.bit_generator.state = saved.bit_generator.state
        elif isinstance(current, random.Random):
            current.setstate(saved.getstate())
        elif _is_generator(current):
            current.set_state(saved.get_state())
        elif isinstance(current, _SEQUENCES):
            own = dict(enumerate(current))
            items = [self.value(own.get(i), item) for i, item in enumerate(saved)]
            if isinstance(current, tuple):
                return _filled(saved, dict(enumerate(items)))
            current.clear()
            current.extend(items)
        elif isinstance(current, set | bytearray):
            current.clear()
            current.update(saved) if isinstance(current, set) else current.extend(saved)
        elif isinstance(current, dict) or _is_record(current):
            ours, theirs = (current, saved) if isinstance(current, dict) else (vars(current), vars(saved))
            restored = {key: self.value(ours.get(key), item) for key, item in theirs.items()}
            ours.clear()
            _filled(ours, restored)
        elif hasattr(current, "__setstate__") and hasattr(current, "__dict__"):
            current.__setstate__(saved.__getstate__())
        else:
            return saved
        return current
