"""What runs in one of Ray's workers."""

import contextlib
import os
import pickle
import socket
import sys
import time
from collections import OrderedDict
from typing import Any, NamedTuple

from stoker.core.errors import StokerError, printable
from stoker.core.extras import optional
from stoker.core.pickling import portable

_KEPT = 4  # a run has a few loaders, which take turns

_functions = OrderedDict[str, Any]()


class Work(NamedTuple):
    """What a worker needs once. It is made of plain values, so that any version can read it."""

    version: str
    folder: str
    path: list[str]
    make: bytes  # a function that makes the function to call


class Reply(NamedTuple):
    value: Any
    error: BaseException | None
    seconds: float
    node: str


def call(token: str, held: list[Any], arguments: tuple[Any, ...]) -> Reply:
    """`held` is a reference to the work. In a list, it is fetched only when this worker asks for it."""
    node, start = socket.gethostname(), time.monotonic()
    try:
        if token not in _functions:
            _functions[token] = _made(fetch(held[0]), node)
            while len(_functions) > _KEPT:
                getattr(_functions.popitem(last=False)[1], "close", int)()
        _functions.move_to_end(token)
        start = time.monotonic()
        return Reply(_functions[token](*arguments), None, time.monotonic() - start, node)
    except Exception as error:
        return Reply(None, portable(error, f"On the node {node}"), time.monotonic() - start, node)


def fetch(reference: Any) -> Any:
    return optional("ray", "cluster", "A cluster").get(reference)


def _made(work: Work, node: str) -> Any:
    if work.version != (version := sys.modules["stoker"].__version__):
        raise StokerError(printable(f"The node {node} has stoker {version}, and this machine {work.version}."))
    with contextlib.suppress(OSError):
        os.chdir(work.folder)
    sys.path += [entry for entry in work.path if entry not in sys.path]
    try:
        return pickle.loads(work.make)()
    except Exception as error:
        raise StokerError(
            printable(f"The node {node} cannot set up the work: {error!r}. It needs this machine's packages and files.")
        ) from error
