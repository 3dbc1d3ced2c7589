"""Batches that a cluster makes. A step goes out, and its rows come back as uint8, to be normalised here."""

import dataclasses
import pickle
import time
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from stoker.cluster.calls import Calls
from stoker.cluster.worker import fetch
from stoker.core.errors import SampleError, StorageError, printable
from stoker.core.pickling import dumps, portable_fault
from stoker.device.buffers import BufferPool
from stoker.loader.assembly import Assembly, Rows
from stoker.loader.finishing import as_tuple, finish_on_host, to_output
from stoker.loader.threads import Job, Threads
from stoker.loader.workshop import Settings, Workshop, open_workshop
from stoker.media.painter import STORE, Tally
from stoker.media.stack import Stack, narrow
from stoker.order.schedule import Cursor, Row, Schedule, Step

AT_HAND = 2  # batches that are fetched and finished ahead; the rest wait as uint8 in Ray's store


class Mapped(NamedTuple):
    """What the function of `Loader.map` gave."""

    value: Any


class _Made(NamedTuple):
    """Arrays in the stacks travel with no copy, and arrive read-only. What the user will hold is pickled apart."""

    errors: list[tuple[Row, SampleError]]
    tally: Tally
    rest: bytes  # the rows without their images, a `Mapped`, None if a row stayed empty, or an error
    stacks: list[Stack]
    own: list[list[Stack] | None]


class Remote:
    """A loader's link to the cluster, for one schedule."""

    def __init__(self, workshop: Workshop, schedule: Schedule) -> None:
        settings = workshop.settings
        assert settings.cluster is not None
        there = dataclasses.replace(settings, device=None, array_device=None, cluster=None, collate=None)
        for name, value in {"source": settings.source, "ops": settings.recipe.ops, "shuffle": schedule.sampler}.items():
            if type(value).__module__.partition(".")[0] != "stoker":
                dumps(value, name)  # so that a failure names what the user knows
        there = dataclasses.replace(there, defers=True, collates=bool(settings.collate))
        make = partial(_Maker, there, dataclasses.replace(schedule, _orders={}))
        self.calls = Calls(settings.cluster, make, {"CPU": max(settings.threads, 1)}, True, "the loader")
        self.workshop, self.schedule = workshop, schedule
        self._truly_bad: set[int | None] = set()
        self._shared: tuple[Any, Any] = None, None

    def shared(self, function: Callable[[Any], Any] | None) -> Any:
        """A function as it is now. It travels apart, so that a new one does not send the source again."""
        if function and function is not self._shared[0]:
            collate = self.workshop.settings.collate
            self._shared = function, self.calls.put((dumps(function, "the function"), dumps(collate, "collate")))
        return self._shared[1] if function else None

    def confirm(self, row: Row, error: SampleError, node: str) -> None:
        """A file or a module that only one node lacks makes no bad sample: replacing it would change the run."""
        if error.index not in self._truly_bad:
            if not Assembly(self.workshop, self.schedule, Step(Cursor(0), Cursor(0), [row], 0)).fails(row):
                raise unseen(error, node)
            self._truly_bad.add(error.index)


def unseen(error: SampleError, node: str) -> StorageError:
    return StorageError(
        printable(f"The node {node} cannot make what this machine can: {error}. All need the same files and packages.")
    )


class RemoteAssembly:
    """Stands in for an `Assembly`. It is under way from the moment that it is made."""

    def __init__(self, remote: Remote, step: Step, function: Callable[[Any], Any] | None) -> None:
        self._remote, self.step = remote, step
        self._call = remote.calls.send(step, remote.shared(function))
        self.errors: list[SampleError] = []
        self.tally = Tally()
        self._result: Rows | Mapped | None = None

    def fill(self, start: int, stop: int) -> bool:
        reply = self._remote.calls.answer(self._call)
        self._call.copies = []
        made: _Made = reply.value
        for row, error in made.errors:
            self._remote.confirm(row, error, reply.node)
        self.errors, self.tally, rest = [error for _, error in made.errors], made.tally, pickle.loads(made.rest)
        if isinstance(rest, SampleError):
            raise rest
        if isinstance(rest, Rows):
            began, workshop = time.perf_counter(), self._remote.workshop
            rest.stacks = [_finished(stack, workshop.settings, workshop.pool) for stack in made.stacks]
            for slot, own in enumerate(made.own):
                stacks = [_finished(stack, workshop.settings, workshop.row_pool) for stack in own or ()]
                rest.done[slot] = rest.done[slot]._replace(own=stacks)
            self.tally.seconds[STORE] += time.perf_counter() - began
        self._result = rest
        return False

    def finish(self) -> Rows | Mapped | None:
        result, self._result = self._result, None
        return result

    def drop(self) -> None:
        self._remote.calls.drop(self._call)


def _finished(sent: Stack, settings: Settings, pool: BufferPool) -> Stack:
    """The stack that a local run would have painted, in memory of our own."""
    form = sent.form
    stack = Stack(sent.count, form, settings.layout, settings.working_dtype(form), pool.allocate)
    if stack.dtype == sent.dtype or sent.dtype != "uint8":
        np.copyto(stack.array, narrow(sent.array, stack.dtype))
        stack.deferred = sent.deferred
        return stack
    assert stack.target is not None
    stack.target.fill(sent.array)
    for row, patches in sent.deferred.items():
        stack.patch(row, patches)
    return stack


class _Maker:
    """Lives in a worker, and makes one batch a call."""

    def __init__(self, settings: Settings, schedule: Schedule) -> None:
        self._workshop, self._schedule = open_workshop(settings, 12), schedule
        self._shared: Any = None
        self._function: Any = None
        self._threads = Threads(settings.threads if settings.threads > 1 else 0)

    def __call__(self, step: Step, shared: Any) -> _Made:
        if shared is not None and shared != self._shared:
            self._function, collate = map(pickle.loads, fetch(shared))
            whole = dataclasses.replace(self._workshop.settings, defers=False, collates=False, collate=collate)
            self._shared, self._mapping = shared, dataclasses.replace(self._workshop, settings=whole)
        workshop = self._workshop if shared is None else self._mapping
        assembly, settings = Assembly(workshop, self._schedule, step), workshop.settings
        job = Job(len(step.rows), assembly.fill, assembly.finish)
        self._threads.submit(job)
        try:
            self._threads.wait(job)
        except SampleError as error:  # all are bad, which may be this node's fault
            job.result = portable_fault(error)
        if self._workshop.cache:
            self._workshop.cache.flush()  # Ray ends an idle worker without notice
        rows, errors = job.result, [(row, portable_fault(error)) for row, error in assembly.faults]
        if not isinstance(rows, Rows):
            return _Made(errors, assembly.tally, dumps(rows, "an error"), [], [])
        if shared is not None:
            batch = as_tuple(settings, to_output(settings, finish_on_host(settings, step, rows)))
            return _Made(errors, assembly.tally, dumps(Mapped(self._function(batch)), "the result"), [], [])
        rest = Rows([row._replace(own=None) if row.own else row for row in rows.done], [], rows.valid)
        own = [row.own for row in rows.done] if settings.collates else []
        return _Made(errors, assembly.tally, dumps(rest, "a batch"), rows.stacks, own)

    def close(self) -> None:
        self._threads.stop()
        self._workshop.executor.stop()
