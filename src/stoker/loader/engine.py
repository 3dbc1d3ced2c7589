"""The running part of a loader: its threads, and the batches that they make ahead."""

import itertools
import os
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from stoker.core.errors import SampleError, StokerError
from stoker.loader.assembly import Assembly, Done, Rows
from stoker.loader.finishing import Collated, finish_on_host, to_output
from stoker.loader.remote import AT_HAND, Mapped, Remote, RemoteAssembly
from stoker.loader.threads import Job, Threads
from stoker.loader.uploads import Uploads
from stoker.loader.workshop import Settings, open_workshop
from stoker.media.painter import COLLATE, Tally
from stoker.order.schedule import Cursor, Schedule, Step

Function = Callable[[Any], Any] | None  # that of `Loader.map`, where a cluster runs it


@dataclass
class Delivery:
    step: Step
    finished: bool  # false if a bad sample left a row empty
    batch: Any
    errors: list[SampleError]
    tally: Tally
    waited: float
    was_ahead: bool  # it had been ordered before it was wanted


@dataclass
class _Order:
    assembly: Assembly | RemoteAssembly
    job: Job
    is_submitted: bool = False
    upload: Any = None


class Engine:
    """It holds no reference to its loader, so that a loader that is dropped can stop it."""

    def __init__(self, settings: Settings) -> None:
        self.pid = os.getpid()
        self._settings = settings
        self._uploads = Uploads(settings) if settings.device else None
        # Room for what is made ahead and what the consumer holds, at a dozen views a sample.
        self._at_hand = AT_HAND if settings.cluster else settings.prefetch
        self._workshop = open_workshop(
            settings, 12 * (self._at_hand + 2), self._uploads.pinned if self._uploads else None
        )
        self._threads = Threads(AT_HAND if settings.cluster else settings.threads)
        self._schedule: Schedule | None = None
        self._function: Function = None
        self._remote: Remote | None = None
        self._orders: deque[_Order] = deque()

    def take(self, schedule: Schedule, cursor: Cursor, keep: bool = False, function: Function = None) -> Delivery:
        """The batch at `cursor`. With `keep`, what is being made ahead stays as it is."""
        is_same = schedule is self._schedule and function is self._function
        was_ahead = is_same and bool(self._orders) and self._orders[0].assembly.step.start == cursor
        if keep:
            return self._deliver(self._order(schedule, schedule.step_at(cursor), None), False)
        if not was_ahead:
            self._drop_orders()
            self._schedule, self._function = schedule, function
            self._orders.append(self._order(schedule, schedule.step_at(cursor), function))
        step = self._orders[0].assembly.step
        self._order_ahead(schedule, step)
        delivery = self._deliver(self._orders[0], was_ahead)
        self._orders.popleft()
        self._order_ahead(schedule, step)
        if self._uploads and self._orders and isinstance(ready := self._orders[0].job.result, Collated):
            self._orders[0].upload = self._uploads.start(ready)
        return delivery

    def first_good(self, schedule: Schedule, step: Step) -> Done:
        rows = (row for part in (step.rows[:1], schedule.stand_ins(step.rows[0])) for row in part)
        return Assembly(self._workshop, schedule, step).first_good(rows)

    def flush(self) -> None:
        if self._workshop.cache:
            self._workshop.cache.flush()

    def stop(self, patience: float = 0.3) -> None:
        """Threads that are still in the user's code after `patience` seconds end when that returns."""
        if self.pid != os.getpid():
            return  # the threads and processes are our parent's
        self._threads.stop()
        self._drop_orders()
        self._workshop.executor.stop()
        if self._remote:
            self._remote.calls.close()
        self._threads.join(patience)
        if self._uploads:
            self._uploads.wait()
        self._workshop.pool.release()
        self._workshop.row_pool.release()
        self.flush()

    def _order(self, schedule: Schedule, step: Step, function: Function) -> _Order:
        if not self._settings.cluster:
            assembly = Assembly(self._workshop, schedule, step)
            order = _Order(assembly, Job(len(step.rows), assembly.fill, partial(_finish, self._settings, assembly)))
            return self._submitted(order)
        if not (self._remote and self._remote.schedule is schedule):
            if self._remote:
                self._remote.calls.close()
            self._remote = Remote(self._workshop, schedule)
        sent = RemoteAssembly(self._remote, step, function)
        return _Order(sent, Job(1, sent.fill, partial(_finish, self._settings, sent)))

    def _submitted(self, order: _Order) -> _Order:
        if not order.is_submitted:
            order.is_submitted = True
            self._threads.submit(order.job)
        return order

    def _order_ahead(self, schedule: Schedule, last: Step) -> None:
        while len(self._orders) < self._settings.prefetch:
            end = (self._orders[-1].assembly.step if self._orders else last).end
            step = None if self._function and schedule.ends_at(end) else schedule.upcoming(end)
            if step is None:
                break
            self._orders.append(self._order(schedule, step, self._function))
        for order in itertools.islice(self._orders, self._at_hand):
            self._submitted(order)

    def _drop_orders(self) -> None:
        while self._orders:
            order = self._orders.pop()
            self._threads.cancel(order.job)
            if isinstance(order.assembly, RemoteAssembly):
                order.assembly.drop()

    def _deliver(self, order: _Order, was_ahead: bool) -> Delivery:
        start = time.perf_counter()
        try:
            self._threads.wait(self._submitted(order).job)
        except Exception:
            self._drop_orders()  # so that asking again makes the batch again
            raise
        waited = time.perf_counter() - start
        if order.job.cancelled:
            raise StokerError("The loader was closed while a batch was awaited.")
        batch = collated = order.job.result
        if isinstance(collated, Collated):
            if self._uploads:
                batch = self._uploads.finish(order.upload or self._uploads.start(collated))
            else:
                batch = to_output(self._settings, collated)
        assembly = order.assembly
        return Delivery(assembly.step, collated is not None, batch, assembly.errors, assembly.tally, waited, was_ahead)


def _finish(settings: Settings, assembly: Assembly | RemoteAssembly) -> Collated | Mapped | None:
    start = time.perf_counter()
    rows = assembly.finish()
    collated = finish_on_host(settings, assembly.step, rows) if isinstance(rows, Rows) else rows
    assembly.tally.seconds[COLLATE] += time.perf_counter() - start
    return collated
