"""Looks at the cluster now and then: Ray waits for ever for room, and ends a process that has lost its head."""

import time
from collections.abc import Mapping
from typing import Any

from stoker.cluster.connection import head_of, why_unreachable
from stoker.core.errors import StokerError, printable, warn

_CHECK_EVERY, _WARN_AFTER = 2.0, 30.0  # these and those below are in seconds
_WAIT_FOR_FIRST_NODE, _WAIT_FOR_NEW_NODE = 5.0, 120.0
_WAIT_FOR_DEAD_HEAD, _WAIT_FOR_MUTE_HEAD = 3.0, 25.0

_once_fitted: set[str] = set()


class Watch:
    def __init__(self, ray: Any, resources: Mapping[str, float]) -> None:
        self._ray, self._head, self._resources, self._warned = ray, head_of(ray), dict(resources), False
        self._key, self._checked = f"{self._head} {self._resources}", time.monotonic()
        self._silent_since: float | None = None
        self._lacking_since: float | None = None

    def saw_an_answer(self) -> None:
        _once_fitted.add(self._key)

    def tick(self, waited: float = 0.0) -> None:
        """`waited` is how long the caller has waited for something that should be quick."""
        if (now := time.monotonic()) - self._checked < _CHECK_EVERY:
            return
        self._checked = now
        if why := why_unreachable(self._head):
            self._silent_since = since = self._silent_since or now
            if now - since > (_WAIT_FOR_DEAD_HEAD if "refused" in why else _WAIT_FOR_MUTE_HEAD):
                raise StokerError(printable(f"The cluster at {self._head} can no longer be reached: {why}."))
            return
        self._silent_since = None
        nodes = [node["Resources"] for node in self._ray.nodes() if node["Alive"]]
        if any(all(has.get(name, 0) >= needed for name, needed in self._resources.items()) for has in nodes):
            self._lacking_since = None
            _once_fitted.add(self._key)
        else:
            self._lacking_since = since = self._lacking_since or now - _CHECK_EVERY
            if now - since > (_WAIT_FOR_NEW_NODE if self._key in _once_fitted else _WAIT_FOR_FIRST_NODE):
                raise StokerError(f"No node of the cluster at {self._head} has the resources {self._resources}.")
        if not self._warned and waited > _WARN_AFTER:
            self._warned, free = True, self._ray.available_resources().get("CPU", 0)
            warn(f"The cluster has not answered for {_WARN_AFTER:.0f} s. {free:g} of its CPUs are free.")
