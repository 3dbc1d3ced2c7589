"""Lets a snapshot refer to what every start makes anew, so that nothing comes back holding a private copy of it."""

import dataclasses
import pickle
from collections.abc import Iterator
from typing import Any

from stoker.core.arrays import is_tensor
from stoker.workflow._anatomy import all_within, has_state, memory_of

Path = tuple[Any, ...]


class Links:
    """To the workflow, its launcher and config, what has or holds a `state_dict`, and the parts of torch modules."""

    def __init__(self, workflow: Any, stateful: dict[Path, Any]) -> None:
        self._targets: dict[Path, Any] = {("workflow",): workflow, ("launcher",): workflow.launcher}
        self._targets |= _groups(getattr(workflow, "config", None), ("config",))
        self._kept = {("kept", *path): value for path, value in stateful.items()}
        for path, value in list(self._kept.items()):
            self._kept |= {(*path, kind, name): part for kind, name, part in _module_parts(value)}
        self._by_id: dict[int, Path] = {}
        self._by_memory: dict[Any, Path] = {}
        self._own: dict[int, Any] = {}

    def tensors(self) -> list[Any]:
        return [value for value in self._kept.values() if is_tensor(value)]

    def modes(self) -> dict[Path, bool]:
        """What `state_dict()` leaves out: whether each module is training, and each parameter wants a gradient."""
        return {path: getattr(part, name) for path, part in self._kept.items() if (name := _mode_name(part))}

    def set_modes(self, modes: dict[Path, bool]) -> None:
        for path, part in self._kept.items():
            if (name := _mode_name(part)) and modes.get(path, getattr(part, name)) != getattr(part, name):
                setattr(part, name, modes[path])

    def optimizers(self) -> dict[Path, Any]:
        return {path: value for path, value in self._kept.items() if hasattr(value, "add_param_group")}

    def aim(self, wholes: list[Any], states: list[Any]) -> None:
        """Before pickling. What is kept whole, or is itself a part of a state, is saved and not referred to."""
        self._own = all_within(*states)
        in_states = set(map(memory_of, self._own.values()))
        self._by_id = self._outside(wholes)
        for path, value in reversed(self._kept.items()):
            if id(value) not in self._own and (not is_tensor(value) or memory_of(value) in in_states):
                self._by_id[id(value)] = self._by_memory[memory_of(value)] = path
        self._by_memory.pop(None, None)

    def name(self, value: Any) -> bytes | None:
        """For `Pickler.persistent_id`. A tensor from `state_dict()` or `detach()` stays a view of its parameter."""
        if path := self._by_id.get(id(value)):
            return pickle.dumps((path, False))
        if is_tensor(value) and id(value) not in self._own and (path := self._by_memory.get(memory_of(value))):
            return pickle.dumps((path, True))
        return None

    def find(self, name: bytes) -> Any:
        """For `Unpickler.persistent_load`."""
        path, is_view = pickle.loads(name)
        if path not in self._targets and path not in self._kept:
            raise LookupError(f"the workflow no longer has {'.'.join(map(str, path[path[0] == 'kept' :]))}")
        value = self._targets[path] if path in self._targets else self._kept[path]
        return value.detach() if is_view else value

    def left_alone(self, wholes: list[Any]) -> set[int]:
        """The ids of what a restore neither fills nor looks into."""
        inner = (value for value in self._kept.values() if has_state(value) or is_tensor(value))
        return {*self._outside(wholes), *map(id, inner)}

    def _outside(self, wholes: list[Any]) -> dict[int, Path]:
        """A config that is kept by name is saved like anything else."""
        paths = {id(value): path for path, value in self._targets.items()}
        saved = all_within(*(whole for whole in wholes if paths.get(id(whole), [""])[0] == "config"))
        return {key: path for key, path in paths.items() if key not in saved}


def _mode_name(part: Any) -> str | None:
    return "requires_grad" if is_tensor(part) else "training" if hasattr(part, "named_modules") else None


def _groups(config: Any, path: Path) -> dict[Path, Any]:
    found = {}
    if dataclasses.is_dataclass(config) and not isinstance(config, type):
        found[path] = config
        for field in dataclasses.fields(config):
            found |= _groups(getattr(config, field.name, None), (*path, field.name))
    return found


def _module_parts(value: Any) -> Iterator[tuple[str, str, Any]]:
    for kind in ("modules", "parameters", "buffers") if hasattr(value, "named_modules") else ():
        yield from ((kind, name, part) for name, part in getattr(value, f"named_{kind}")())
