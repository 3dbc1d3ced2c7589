"""Puts saved values back into the objects that the workflow has made, since others refer to those."""

import contextlib
import functools
import inspect
import random
import types
from collections.abc import Iterable
from typing import Any

import numpy as np

from stoker.core.arrays import is_tensor
from stoker.core.stored import Stored
from stoker.device.array import Array, assign, current_values
from stoker.workflow._anatomy import ATOMS, SEQUENCES, filled, is_generator, is_record, memory_of, parts_of, slots_of


class Restorer:
    """`value` for each thing, and then `relinked` for each result."""

    def __init__(self, live: set[int], restored: Iterable[Any], replacements: Iterable[Any]) -> None:
        """`live` has the ids of what is to be left alone, and `restored` the tensors that hold their values already.

        `replacements` are saved values that the run made itself. What the start has in their place must stay as it
        is, since others may refer to that.
        """
        self._replacements = set(map(id, replacements))
        self._made: dict[int, tuple[Any, Any]] = {}  # by the saved value's id, so that what was one object stays one
        self._used: dict[int, Any] = {}
        self._live, self._filled = live, set(map(memory_of, restored))
        self._relinked: dict[int, tuple[Any, Any]] = {}

    def value(self, current: Any, saved: Any) -> Any:
        """The restored value, which is the current object wherever that can take it."""
        if id(saved) in self._made:
            return self._made[id(saved)][1]
        if current is saved or type(current) is not type(saved) or type(saved) in ATOMS or id(current) in self._used:
            return saved
        if id(current) in self._live or id(saved) in self._live:
            return saved
        if id(saved) in self._replacements:
            self._made[id(saved)], own = (saved, saved), dict(parts_of(current))
            for key, part in parts_of(saved):  # which may be the start's own after all
                self.value(own.get(key), part)
            return saved
        self._used[id(current)], self._made[id(saved)] = current, (saved, current)
        result = self._into(current, saved)
        self._made[id(saved)] = saved, result
        return result

    def relinked(self, value: Any) -> Any:
        """What was taken as it was saved is made to refer to the current objects, and not to their saved copies."""
        if type(value) in ATOMS:
            return value
        value = self._made.get(id(value), (value, value))[1]
        if id(value) in self._live or isinstance(value, type | types.ModuleType):
            return value
        if id(value) not in self._relinked:
            self._relinked[id(value)] = value, value
            self._relinked[id(value)] = value, self._with_parts_relinked(value)
        return self._relinked[id(value)][1]

    def _into(self, current: Any, saved: Any) -> Any:
        if isinstance(current, np.ndarray) or is_tensor(current):
            return self._into_array(current, saved)
        if isinstance(current, Array):
            assign(current, current_values(saved))
        elif isinstance(current, np.random.Generator):
            current.bit_generator.state = saved.bit_generator.state
        elif isinstance(current, random.Random):
            current.setstate(saved.getstate())
        elif is_generator(current):
            current.set_state(saved.get_state())
        elif inspect.isroutine(current) or isinstance(current, functools.partial):
            return self._into_callable(current, saved)
        elif isinstance(current, SEQUENCES):
            own = dict(enumerate(current))
            items = [self.value(own.get(i), item) for i, item in enumerate(saved)]
            if isinstance(current, tuple):
                return filled(saved, dict(enumerate(items)))
            current.clear()
            current.extend(items)
        elif isinstance(current, set | bytearray):
            current.clear()
            current.update(saved) if isinstance(current, set) else current.extend(saved)
        elif names := slots_of(current):
            for name in [*names, *getattr(saved, "__dict__", ())]:
                if hasattr(saved, name):
                    object.__setattr__(current, name, self.value(getattr(current, name, None), getattr(saved, name)))
        elif isinstance(current, dict | Stored) or is_record(current):
            ours, theirs = (current, saved) if isinstance(current, dict) else (vars(current), vars(saved))
            restored = {key: self.value(ours.get(key), item) for key, item in theirs.items()}
            ours.clear()
            filled(ours, restored)
        elif hasattr(current, "__setstate__") and hasattr(current, "__dict__"):
            current.__setstate__(saved.__getstate__())
        else:
            return saved
        return current

    def _into_array(self, current: Any, saved: Any) -> Any:
        memory = memory_of(current)
        if memory and memory == memory_of(saved):
            return current
        if (current.shape, current.dtype) != (saved.shape, saved.dtype) or (
            memory and memory_of(saved) in self._filled
        ):
            return saved
        if is_tensor(current):
            if memory and memory in self._filled:  # it was a view of something else at the start, and is not now
                return saved
            current.detach().copy_(saved.detach())
        elif current.flags.writeable and not (memory and memory in self._filled):
            current[...] = saved
        elif not np.array_equal(current, saved):
            return saved
        self._filled.add(memory)
        return current

    def _into_callable(self, current: Any, saved: Any) -> Any:
        if isinstance(saved, functools.partial):
            for name in ("func", "args", "keywords"):
                self.value(getattr(current, name), getattr(saved, name))
        elif not inspect.isfunction(saved):
            self.value(getattr(current, "__self__", None), getattr(saved, "__self__", None))
        elif _code_of(current) == _code_of(saved):
            for ours, theirs in zip(current.__closure__ or (), saved.__closure__ or (), strict=True):
                with contextlib.suppress(ValueError):  # an empty cell
                    ours.cell_contents = self.value(ours.cell_contents, theirs.cell_contents)
            current.__defaults__ = self.value(current.__defaults__, saved.__defaults__)
            return current
        return saved

    def _with_parts_relinked(self, value: Any) -> Any:
        if inspect.ismethod(value):
            return types.MethodType(value.__func__, self.relinked(value.__self__))
        if inspect.isbuiltin(value):
            owner = self.relinked(value.__self__)
            return value if owner is value.__self__ else getattr(owner, value.__name__)
        if isinstance(value, functools.partial):
            state = (*map(self.relinked, (value.func, value.args, value.keywords)), vars(value))
            value.__setstate__(state)  # type: ignore[attr-defined]
        elif inspect.isfunction(value):
            for cell in value.__closure__ or ():
                with contextlib.suppress(ValueError):
                    cell.cell_contents = self.relinked(cell.cell_contents)
            value.__defaults__ = self.relinked(value.__defaults__)
        elif isinstance(value, dict):
            pairs = [(self.relinked(key), self.relinked(item)) for key, item in value.items()]
            if any(new[0] is not old[0] or new[1] is not old[1] for new, old in zip(pairs, value.items(), strict=True)):
                value.clear()
                filled(value, dict(pairs))
        elif isinstance(value, SEQUENCES):
            changed = {i: new for i, item in enumerate(value) if (new := self.relinked(item)) is not item}
            return filled(value, changed) if changed else value
        elif isinstance(getattr(value, "__dict__", None), dict) and not isinstance(value, Array):
            self.relinked(vars(value))
        for name in (name for name in slots_of(value) if hasattr(value, name)):
            object.__setattr__(value, name, self.relinked(getattr(value, name)))
        return value


def _code_of(function: Any) -> tuple[Any, ...]:
    code = function.__code__
    return function.__qualname__, code.co_code, code.co_freevars, code.co_names, code.co_consts
