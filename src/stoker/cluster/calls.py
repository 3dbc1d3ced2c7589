"""Calls of one function on a cluster. Ray places them, and repeats those whose worker or node dies."""

import contextlib
import os
import statistics
import sys
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from stoker.cluster import worker
from stoker.cluster.connection import connect, head_of, why_unreachable
from stoker.core.errors import StokerError, printable, warn
from stoker.core.pickling import dumps

RETRIES = 3

_MOST_COPIES = 3
_POLL = 0.1  # this and those below are in seconds
_LEAST_PATIENCE, _FIRST_PATIENCE = 0.5, 10.0
_CHECK_EVERY, _WARN_AFTER = 2.0, 30.0
_WAIT_FOR_FIRST_NODE, _WAIT_FOR_NEW_NODE = 5.0, 120.0
_GRACE = 60.0  # a copy that lost may only have been starting its worker, which is worth keeping


@dataclass(eq=False)
class Call:
    arguments: tuple[Any, ...]
    copies: list[Any] = field(default_factory=list)  # Ray's references
    sent: float = 0.0  # when the last copy was
    number: int = 0
    is_dropped: bool = False


class Calls:
    """Several threads may wait for calls at once.

    Args:
        make: Makes the function, once in each worker.
        resources: What each call holds, by Ray's names.
        races: A call that is slow is sent again, and the first answer counts.
        name: Stands for `make` if that cannot be pickled.
    """

    def __init__(
        self, address: str, make: Callable[[], Any], resources: Mapping[str, float], races: bool, name: str
    ) -> None:
        work = worker.Work(sys.modules["stoker"].__version__, os.getcwd(), list(sys.path), dumps(make, name))
        self._ray = ray = connect(address)
        self._head, self._resources, self._races = head_of(ray), dict(resources), races
        others = dict(resources)
        self._remote = _remote_call(ray).options(
            num_cpus=others.pop("CPU"),
            num_gpus=others.pop("GPU", 0),
            resources=others,
            max_retries=RETRIES,
            scheduling_strategy="DEFAULT",  # and not the caller's placement group, which has no room for us
        )
        self._token, self._held = os.urandom(16).hex(), [ray.put(work)]
        self._open: dict[int, Call] = {}
        self._count = self._latest_answered = 0
        self._durations: deque[float] = deque(maxlen=32)
        self._losers: deque[tuple[float, Any]] = deque()

    def send(self, *arguments: Any) -> Call:
        self._count += 1
        self._copy(call := Call(arguments, number=self._count))
        self._open[call.number] = call
        return call

    def put(self, value: Any) -> Any:
        """A reference that may be among a call's arguments, for `worker.fetch`."""
        return self._ray.put(value)

    def answer(self, call: Call) -> worker.Reply:
        """Waits for it, and raises what it raised."""
        watch = _Watch(self)
        try:
            while not (ready := self._ray.wait(call.copies, timeout=_POLL)[0]):
                if call.is_dropped:
                    raise StokerError("The call was dropped.")
                watch.tick()
                if self._races and len(call.copies) < _MOST_COPIES and self._is_late(call):
                    self._copy(call)
            self._losers += [(time.monotonic(), copy) for copy in call.copies if copy != ready[0]]
            self._end_losers(time.monotonic() - _GRACE)
            return self._reply(call, ready[0])
        finally:
            self._open.pop(call.number, None)

    def drop(self, call: Call) -> None:
        """It is left to finish, since interrupting a worker could leave it unfit for the next call."""
        call.is_dropped = True
        self._open.pop(call.number, None)

    def in_order(self, arguments: Iterable[tuple[Any, ...]]) -> Iterator[worker.Reply]:
        room = 2 * int(self._ray.cluster_resources().get("CPU", 0) // self._resources["CPU"])
        waiting: deque[Call] = deque()
        try:
            for each in arguments:
                waiting.append(self.send(*each))
                if len(waiting) > min(max(room, 4), 256):
                    yield self.answer(waiting.popleft())
            while waiting:
                yield self.answer(waiting.popleft())
        finally:
            self.close()

    def as_they_end(self, arguments: Iterable[tuple[Any, ...]]) -> Iterator[tuple[int, Any]]:
        """Each call's place, with its value. Those that are left when the caller stops are killed."""
        calls = [self.send(*each) for each in arguments]
        waiting, watch = {call.copies[0]: place for place, call in enumerate(calls)}, _Watch(self, is_patient=True)
        try:
            while waiting:
                watch.tick()
                for copy in self._ray.wait(list(waiting), timeout=_POLL)[0]:
                    place = waiting.pop(copy)
                    yield place, self._reply(calls[place], copy).value
        finally:
            self._losers += [(0.0, copy) for copy in waiting]
            self.close()

    def close(self) -> None:
        for call in list(self._open.values()):
            self.drop(call)
        if self._ray.is_initialized():
            self._end_losers(time.monotonic())

    def _copy(self, call: Call) -> None:
        call.copies.append(self._remote.remote(self._token, self._held, call.arguments))
        call.sent = time.monotonic()

    def _reply(self, call: Call, copy: Any) -> worker.Reply:
        faults = self._ray.exceptions
        try:
            reply: worker.Reply = self._ray.get(copy)
        except faults.RayTaskError as error:
            raise StokerError(
                f"A worker cannot run stoker. Every node needs the same version of it. Ray says:\n{error}"
            ) from error
        except faults.RayError as error:
            raise StokerError(
                f"The work was lost with a worker or a node, and again at each of {RETRIES} more tries: {error}"
            ) from error
        self._latest_answered = max(self._latest_answered, call.number)
        if reply.error:
            raise reply.error
        self._durations.append(reply.seconds)
        return reply

    def _is_late(self, call: Call) -> bool:
        """On a cluster that is merely busy no call overtakes another, and copies would only make it busier."""
        usual = 3 * statistics.median(tuple(self._durations)) if self._durations else _FIRST_PATIENCE
        if time.monotonic() - call.sent < max(usual, _LEAST_PATIENCE) * len(call.copies):
            return False
        later = [copy for other in list(self._open.values()) if other.number > call.number for copy in other.copies]
        if self._latest_answered > call.number or (self._durations and not later):
            return True
        return bool(later and self._ray.wait(later, timeout=0, fetch_local=False)[0])

    def _end_losers(self, before: float) -> None:
        with contextlib.suppress(IndexError):  # another thread took the last
            while self._losers[0][0] <= before:
                self._ray.cancel(self._losers.popleft()[1], force=True)


class _Watch:
    """Ray waits for ever for room, or for its head. This looks at the cluster now and then during one wait."""

    def __init__(self, calls: Calls, is_patient: bool = False) -> None:
        self._calls, self._warned, self._silences = calls, is_patient, 0
        self._start = self._checked = self._had_room = time.monotonic()

    def tick(self) -> None:
        calls, now = self._calls, time.monotonic()
        if now - self._checked < _CHECK_EVERY:
            return
        self._checked, why = now, why_unreachable(calls._head)
        self._silences = self._silences + 1 if why else 0
        if self._silences >= 3:
            raise StokerError(printable(f"The cluster at {calls._head} can no longer be reached: {why}."))
        if why:
            return
        nodes = [node["Resources"] for node in calls._ray.nodes() if node["Alive"]]
        if any(all(has.get(name, 0) >= needed for name, needed in calls._resources.items()) for has in nodes):
            self._had_room = now
        elif now - self._had_room > (_WAIT_FOR_NEW_NODE if calls._durations else _WAIT_FOR_FIRST_NODE):
            raise StokerError(f"No node of the cluster at {calls._head} has the resources {calls._resources}.")
        if not self._warned and now - self._start > _WARN_AFTER:
            self._warned, free = True, calls._ray.available_resources().get("CPU", 0)
            warn(f"The cluster has not answered for {_WARN_AFTER:.0f} s. {free:g} of its CPUs are free.")


@cache
def _remote_call(ray: Any) -> Any:
    return ray.remote(worker.call)
