"""Replaces a function in another library's class or module, for just as long as some thread needs that."""

import os
import threading
from collections.abc import Callable
from functools import wraps
from typing import Any

_lock = threading.RLock()


class Override:
    """A context. `replace` makes the new function from the old, which it must call for threads outside the context."""

    def __init__(self, owner: object, name: str, replace: Callable[[Any], Any]) -> None:
        self._owner, self._name, self._replace = owner, name, replace
        self._users = 0
        self._original: Any = None
        self._replacement: Any = None

    def __enter__(self) -> None:
        with _lock:
            if not self._users:
                found = vars(self._owner)[self._name]
                if found is not self._original and found is not self._replacement:
                    self._original, self._replacement = found, wraps(found)(self._replace(found))
                setattr(self._owner, self._name, self._replacement)
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with _lock:
            self._users -= 1
            if not self._users and vars(self._owner)[self._name] is self._replacement:  # or else it is the user's now
                setattr(self._owner, self._name, self._original)


def _after_fork() -> None:
    global _lock
    _lock = threading.RLock()


os.register_at_fork(after_in_child=_after_fork)
