"""Looks through the user's objects for what a worker's copy of them needs: generators, classes and live resources."""

import concurrent.futures
import contextlib
import inspect
import logging
import multiprocessing.pool
import socket
import sys
import sysconfig
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import islice
from types import BuiltinMethodType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from stoker.core.errors import ConfigError, printable
from stoker.loader.generators import is_held_generator

_MOST_OBJECTS = 50_000
_LONG, _SAMPLED = 256, 8  # of a long list of samples, the first few stand for all
_PLAIN = (str, bytes, int, float, type(None), np.ndarray, np.generic, logging.Logger)
_NAMED_PARTS: dict[type, tuple[str, ...]] = {
    np.random.Generator: ("bit_generator",),
    partial: ("func", "args", "keywords"),
    MethodType: ("__self__", "__func__"),
    BuiltinMethodType: ("__self__",),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
}
_LIBRARIES = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})


@dataclass
class Holdings:
    """What was found.

    Attributes:
        classes: By their ids. A forked worker has the same, so what it sends back can name them.
        uses_jax: JAX hangs in a forked process.
    """

    generators: list[Any] = field(default_factory=list)
    classes: dict[int, type] = field(default_factory=dict)
    uses_jax: bool = False
    stranded: tuple[str, str] | None = None  # the path to something that no other process can use, and what it is

    def check(self) -> None:
        if self.stranded:
            raise ConfigError(
                printable(
                    f"{self.stranded[0]} is {self.stranded[1]}, which cannot reach a worker process. Create it at "
                    'first use; or give threads=0, or executor="threads" if several threads may share it.'
                )
            )


def holdings_of(objects: Mapping[str, Any]) -> Holdings:
    """`objects` are by the names that the user knows them under."""
    found, seen = Holdings(), dict[int, Any]()
    waiting = deque((name, value, True) for name, value in objects.items())
    while waiting and len(seen) < _MOST_OBJECTS:
        path, value, is_direct = waiting.popleft()
        if issubclass(kind := type(value), _PLAIN) or id(value) in seen:
            continue
        seen[id(value)] = value
        module = value.__name__ if issubclass(kind, ModuleType) else str(kind.__module__)
        found.uses_jax |= is_direct and module.partition(".")[0] in ("jax", "jaxlib")
        if issubclass(kind, type):
            found.classes[id(value)] = value
        if is_held_generator(value):
            found.generators.append(value)
        elif is_direct and (what := _stranded(value, path)):
            found.stranded = found.stranded or (path, what)
        elif not issubclass(kind, ModuleType):
            # A library may well cope with a fork, so what it holds is no cause for an error.
            is_inner = f"{module}.".startswith(("builtins", "functools", "stoker.", "torchvision.", "torch.utils.data"))
            stays_direct = is_direct and (is_inner or not _is_library(module))
            waiting += ((path + step, part, stays_direct) for step, part in _parts(value))
    return found


def _stranded(value: Any, path: str) -> str | None:
    kind = type(value)
    if issubclass(kind, socket.socket) and value.fileno() >= 0 and value.type == socket.SOCK_STREAM:
        return "an open connection"
    if issubclass(kind, multiprocessing.pool.Pool) or (
        issubclass(kind, concurrent.futures.Executor) and (vars(value).get("_threads") or vars(value).get("_processes"))
    ):
        return "a running pool"
    is_data = path.startswith("source") and path.count(".") == 1  # deeper down may be a model, which is never called
    return (
        "a CUDA tensor"
        if is_data and (torch := sys.modules.get("torch")) and issubclass(kind, torch.Tensor) and value.is_cuda
        else None
    )


def _parts(value: Any) -> Iterator[tuple[str, Any]]:
    """It runs none of the user's code: no property, `__getattr__` or `__iter__`."""
    kind = type(value)
    if issubclass(kind, type):
        own = [base for base in value.__mro__ if not _is_library(base.__module__)]
        yield from ((f".{name}", part) for base in own for name, part in vars(base).items())
        return
    if issubclass(kind, dict):
        yield from _items(iter(dict.items(value)))
    elif issubclass(kind, list | tuple):
        yield from _items(enumerate((list if issubclass(kind, list) else tuple).__iter__(value)))
    elif kind is FunctionType:
        yield from _used_by(value)
    if kind.__module__ != "builtins" or kind in _NAMED_PARTS:
        for name in (*_NAMED_PARTS.get(kind, ()), *vars(kind).get("__slots__", ()), "__dict__"):
            with contextlib.suppress(AttributeError):
                part = object.__getattribute__(value, name)
                named = part.items() if name == "__dict__" else [(name, part)]
                yield from [(f".{key}", one) for key, one in named]
        yield "", kind


def _items(items: Iterator[tuple[Any, Any]]) -> Iterator[tuple[str, Any]]:
    head = list(islice(items, _LONG + 1))
    if len(head) > _LONG and _is_data(type(head[0][1])):
        head, items = head[:_SAMPLED], iter(())
    for key, item in [*head, *islice(items, _MOST_OBJECTS)]:
        yield f"[{key!r}]" if type(key) in (int, str) else "[...]", item


def _is_data(kind: type) -> bool:
    return (
        issubclass(kind, (*_PLAIN, dict, list, tuple))
        or kind.__module__.startswith(("pathlib", "PIL"))
        or kind.__name__ == "Tensor"
    )


def _used_by(function: Any) -> Iterator[tuple[str, Any]]:
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        try:
            yield f" (which uses {name})", cell.cell_contents
        except ValueError:  # it is not bound yet
            continue
    yield ".__defaults__", function.__defaults__
    codes = [] if _is_library(function.__module__) else [function.__code__]
    for code in codes:
        codes += filter(inspect.iscode, code.co_consts)
        spaces = [function.__globals__]  # and the user's modules that it names, as in `utils.rng`
        for space in spaces:
            for name in code.co_names:
                yield f" (which uses {name})", (value := space.get(name))
                module = sys.modules.get(name) if value is None else value  # the function may import it
                is_users = type(module) is ModuleType and not _is_library(module.__name__)
                if is_users and not any(vars(module) is one for one in spaces):
                    spaces.append(vars(module))


@cache
def _is_library(module: str | None) -> bool:
    top = str(module).partition(".")[0]
    file = getattr(sys.modules.get(top), "__file__", None) or ""
    return top != "__main__" and (top == "stoker" or top in sys.stdlib_module_names or file.startswith(_LIBRARIES))
