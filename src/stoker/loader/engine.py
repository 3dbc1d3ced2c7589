"""The running part of a loader: its threads, and the batches that they make ahead."""

import os
import time
from collections import deque
from dataclasses import dataclass
from functools import partial
from typing import Any

from stoker.core.errors import SampleError, StokerError
from stoker.loader.assembly import Assembly, Done
from stoker.loader.buffers import BufferPool
from stoker.loader.finishing import Collated, finish_on_host, to_output
from stoker.loader.preparer import Executor, Preparer
from stoker.loader.threads import Job, Threads
from stoker.loader.uploads import Uploads
from stoker.loader.workshop import Settings, Workshop
from stoker.media.painter import COLLATE, Tally
from stoker.media.seek_cache import seek_cache
from stoker.order.schedule import Cursor, Schedule, Step

_SPARE_ROWS = 64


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
    assembly: Assembly
    job: Job
    upload: Any = None


class Engine:
    """It holds no reference to its loader, so that a loader that is dropped can stop it."""

    def __init__(self, settings: Settings) -> None:
        self.pid = os.getpid()
        self._settings = settings
        self._uploads = Uploads(settings) if settings.device else None
        # Room for what is made ahead and what the consumer holds, at a dozen views a sample.
        pool = BufferPool(12 * (settings.prefetch + 2), self._uploads.pinned if self._uploads else None)
        self._workshop = Workshop(settings, _executor(settings), seek_cache(), pool, BufferPool(_SPARE_ROWS))
        self._threads = Threads(settings.threads)
        self._schedule: Schedule | None = None
        self._orders: deque[_Order] = deque()

    def take(self, schedule: Schedule, cursor: Cursor, keep: bool = False) -> Delivery:
        """The batch at `cursor`. With `keep`, what is being made ahead stays as it is."""
        was_ahead = schedule is self._schedule and bool(self._orders) and self._orders[0].assembly.step.start == cursor
        if keep:
            return self._deliver(self._order(schedule, schedule.step_at(cursor)), False)
        if not was_ahead:
            self._drop_orders()
            self._schedule = schedule
            self._orders.append(self._order(schedule, schedule.step_at(cursor)))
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
        self._threads.join(patience)
        if self._uploads:
            self._uploads.wait()
        self._workshop.pool.release()
        self._workshop.row_pool.release()
        self.flush()

    def _order(self, schedule: Schedule, step: Step) -> _Order:
        assembly = Assembly(self._workshop, schedule, step)
        job = Job(len(step.rows), assembly.fill, partial(_finish, self._settings, assembly))
        self._threads.submit(job)
        return _Order(assembly, job)

    def _order_ahead(self, schedule: Schedule, last: Step) -> None:
        while len(self._orders) < self._settings.prefetch:
            step = schedule.upcoming((self._orders[-1].assembly.step if self._orders else last).end)
            if step is None:
                return
            self._orders.append(self._order(schedule, step))

    def _drop_orders(self) -> None:
        while self._orders:
            self._threads.cancel(self._orders.pop().job)

    def _deliver(self, order: _Order, was_ahead: bool) -> Delivery:
        start = time.perf_counter()
        try:
            self._threads.wait(order.job)
        except Exception:
            self._drop_orders()  # so that asking again makes the batch again
            raise
        waited = time.perf_counter() - start
        if order.job.cancelled:
            raise StokerError("The loader was closed while a batch was awaited.")
        batch, collated = None, order.job.result
        if isinstance(collated, Collated):
            if self._uploads:
                batch = self._uploads.finish(order.upload or self._uploads.start(collated))
            else:
                batch = to_output(self._settings, collated)
        assembly = order.assembly
        return Delivery(assembly.step, collated is not None, batch, assembly.errors, assembly.tally, waited, was_ahead)


def _finish(settings: Settings, assembly: Assembly) -> Collated | None:
    start = time.perf_counter()
    rows = assembly.finish()
    collated = finish_on_host(settings, assembly.step, rows) if rows else None
    assembly.tally.seconds[COLLATE] += time.perf_counter() - start
    return collated


def _executor(settings: Settings) -> Executor:
    if settings.executor == "threads":
        return Preparer(settings.source, settings.recipe)
    from stoker.loader.processes import Processes  # noqa: PLC0415 (it brings in cloudpickle and subprocess)

    return Processes(settings.source, settings.recipe)
