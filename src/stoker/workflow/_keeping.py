"""What a workflow keeps: its state is taken for a snapshot, and put back from one."""

import contextlib
import copy
import weakref
from collections import deque
from collections.abc import Iterator
from typing import Any

import numpy as np

from stoker.core.arrays import is_tensor
from stoker.core.errors import ConfigError
from stoker.loader.loader import Loader, resuming_state
from stoker.workflow._anatomy import all_within, filled, has_state, is_generator, parts_of
from stoker.workflow._links import Links, Path
from stoker.workflow._restoring import Restorer

# A saved thing is ("whole", value), ("state", its state_dict) or ("parts", a shell, the saved things that fill it).
Saved = tuple[Any, ...]
Shape = dict[Any, Any] | bool  # whether a thing has a state_dict, or else the shapes of the parts that hold any

_DEEPEST = 4


class Kept:
    def __init__(self, workflow: Any) -> None:
        self._workflow = workflow
        self._objects: dict[str, Any] = {}
        self._attributes: set[str] = set()
        self._shapes: dict[str, Shape] = {}
        self._originals: dict[int, Any] = {}  # what `initialize` made, by id
        self._group_counts: dict[Path, int] = {}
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
        outside = {id(self._workflow)}
        self._shapes = {name: _shape(value, _DEEPEST, outside) for name, value in self.current().items()}
        self._sealed, links = True, self.links()
        self._group_counts = {path: len(one.param_groups) for path, one in links.optimizers().items()}
        values = list(self.current().values())
        self._originals = all_within(*values, outside=links.left_alone(values))
        for key, value in self._originals.items():
            with contextlib.suppress(TypeError):  # so that a replaced array can be freed
                self._originals[key] = weakref.ref(value)

    def links(self) -> Links:
        return Links(self._workflow, dict(_stateful(self.current(), self._shapes, ())))

    def capture(self) -> tuple[dict[str, Any], Links]:
        """What is to be pickled, and with which links. Gradients may be half accumulated, so they go too."""
        current, links = self.current(), self.links()
        kept = {name: _capture(value, self._shapes[name]) for name, value in current.items()}
        links.aim(list(current.values()), [state for saved in kept.values() for state in _states(saved)])
        live = links.left_alone(list(current.values()))
        inside = all_within(*(w for saved in kept.values() for w in _wholes(saved)), outside=live)
        loose = [value for value in inside.values() if is_tensor(value)]
        leaves = {id(t): t for t in [*links.tensors(), *loose] if t.is_leaf and t.grad is not None}
        added = {path: one.param_groups[self._group_counts.get(path) :] for path, one in links.optimizers().items()}
        return {
            "kept": kept,
            "replacements": [value for value in inside.values() if not self._is_original(value)],
            "gradients": [(tensor, tensor.grad) for tensor in leaves.values()],
            "modes": links.modes(),
            "added groups": {path: [group["params"] for group in groups] for path, groups in added.items()},
        }, links

    def restore(self, content: dict[str, Any], links: Links) -> None:
        saved, current = content["kept"], self.current()
        if saved.keys() != current.keys():
            raise ConfigError(f"it holds {sorted(saved)}, and the workflow keeps {sorted(current)}")
        live = links.left_alone(list(current.values()))
        restorer, restored = Restorer(live, links.tensors(), content["replacements"]), {}
        for path, optimizer in (optimizers := links.optimizers()).items():
            for parameters in content["added groups"].get(path, ()):
                optimizer.add_param_group({"params": parameters})
        for name, value in current.items():
            try:
                restored[name] = _restore(restorer, value, saved[name])
            except Exception as error:
                raise ConfigError(f"{name} cannot be restored: {error}") from error
        for name, value in current.items():
            new = restorer.relinked(restored[name])
            if name in self._attributes:
                setattr(self._workflow, name, new)
            elif new is not value and not _same_items(new, value):
                raise ConfigError(f"{name} has another type or shape there. Keep it as the attribute self.{name}")
        for optimizer in optimizers.values():
            restorer.relinked([optimizer.param_groups, optimizer.state])
        links.set_modes(content["modes"])
        for tensor, gradient in content["gradients"]:
            tensor = restorer.relinked(tensor)
            tensor.grad = gradient.to(tensor.device)

    def current(self) -> dict[str, Any]:
        return self._objects | {name: getattr(self._workflow, name) for name in self._attributes}

    def _is_original(self, value: Any) -> bool:
        known = self._originals.get(id(value))
        return known is value or (isinstance(known, weakref.ref) and known() is value)


def readable(saved: Saved) -> Any:
    """What is pickled for a saved thing, under the names that its owner knows."""
    if saved[0] != "parts":
        return saved[1]
    return filled(copy.copy(saved[1]), {key: readable(part) for key, part in saved[2].items()})


def _changes_in_place(value: Any) -> bool:
    if isinstance(value, tuple):
        return bool(value) and all(map(_changes_in_place, value))
    mutable = isinstance(value, dict | list | set | deque | bytearray | np.ndarray | np.random.Generator)
    return mutable or has_state(value) or is_generator(value) or hasattr(value, "__dict__")


def _same_items(a: Any, b: Any) -> bool:
    return (
        isinstance(a, tuple)
        and len(a) == len(b)
        and all(x is y or _same_items(x, y) for x, y in zip(a, b, strict=True))
    )


def _shape(value: Any, depth: int, outside: set[int]) -> Shape:
    if id(value) in outside:
        return False
    if has_state(value) or not depth:
        return has_state(value)
    return {key: shape for key, part in parts_of(value) if (shape := _shape(part, depth - 1, outside))}


def _stateful(value: Any, shape: Shape, path: Path) -> Iterator[tuple[Path, Any]]:
    if shape is True and has_state(value):
        yield path, value
    elif isinstance(shape, dict) and shape:
        if path and not isinstance(value, tuple):  # it is saved as a shell, which others cannot refer to
            yield path, value
        for key, part in parts_of(value):
            yield from _stateful(part, shape.get(key, False), (*path, key))


def _capture(value: Any, shape: Shape) -> Saved:
    if shape is True and has_state(value):
        return "state", resuming_state(value) if isinstance(value, Loader) else value.state_dict()
    parts = (
        {key: _capture(part, shape[key]) for key, part in parts_of(value) if key in shape}
        if isinstance(shape, dict) and shape
        else {}
    )
    return ("parts", filled(copy.copy(value), dict.fromkeys(parts)), parts) if parts else ("whole", value)


def _states(saved: Saved) -> Iterator[Any]:
    if saved[0] == "state":
        yield saved[1]
    elif saved[0] == "parts":
        for part in saved[2].values():
            yield from _states(part)


def _wholes(saved: Saved) -> Iterator[Any]:
    if saved[0] == "whole":
        yield saved[1]
    elif saved[0] == "parts":
        yield from (part for _, part in parts_of(saved[1]))
        for part in saved[2].values():
            yield from _wholes(part)


def _restore(restorer: Restorer, current: Any, saved: Saved) -> Any:
    if saved[0] == "state":
        current.load_state_dict(saved[1])
        return current
    if saved[0] == "whole":
        return restorer.value(current, saved[1])
    own = dict(parts_of(current))
    parts = {key: _restore(restorer, own[key], part) for key, part in saved[2].items()}
    return restorer.value(current, filled(saved[1], parts))
