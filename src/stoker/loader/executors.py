"""Where requests are run. Threads, processes and Ray's nodes are three executors of one interface."""

import itertools
from collections import deque
from collections.abc import Generator, Iterable
from functools import partial
from typing import Any, Protocol

from stoker.core.threads import Task, Threads
from stoker.loader.pipeline import Ticket

_MOST_READING = 64  # requests


class Worker(Protocol):
    """Threads share one, and each process has its own."""

    def run(self, request: Any, ticket: Ticket, /) -> Any: ...
    def close(self, patience: float, /) -> None: ...


class Job(Protocol):
    def admit(self) -> None:
        """Lets it take the memory for its result."""

    def is_done(self) -> bool: ...
    def result(self) -> Any: ...
    def cancel(self) -> None: ...


class Executor(Protocol):
    def submit(self, request: Any, is_admitted: bool = True) -> Job:
        """Requests that come first are served first."""

    def close(self, patience: float) -> None:
        """What is still in the user's code after `patience` seconds is left to end by itself, or killed."""


class ThreadExecutor:
    """Each request under way has a thread, which spends nearly all its time waiting for the worker's native ones."""

    def __init__(self, worker: Worker, most: int) -> None:
        self._worker, self._threads, self._numbers = worker, Threads(most), itertools.count()
        self._last: Ticket | None = None

    def submit(self, request: Any, is_admitted: bool = True) -> "_ThreadJob":
        if self._threads.most and not is_admitted:  # storage is slow, so every request is to start on its reads
            self._threads.most = _MOST_READING
        ticket = Ticket(next(self._numbers), is_admitted, self._last)
        self._last = ticket if self._threads.most else None
        return _ThreadJob(self._threads.submit(partial(self._run, request, ticket)), ticket)

    def close(self, patience: float) -> None:
        self._threads.stop(patience)
        self._worker.close(patience / 4)

    def _run(self, request: Any, ticket: Ticket) -> Any:
        try:
            return self._worker.run(request, ticket)
        finally:
            ticket.let_next_in()


class _ThreadJob:
    __slots__ = ("_task", "_ticket", "admit", "is_done", "result")

    def __init__(self, task: Task, ticket: Ticket) -> None:
        self._task, self._ticket = task, ticket
        self.admit, self.is_done, self.result = ticket.admit, task.is_done, task.result

    def cancel(self) -> None:
        self._task.cancel()
        self._ticket.cancel()


def in_order(executor: Executor, requests: Iterable[Any], ahead: int) -> Generator[Any, None, None]:
    """Each request's result. It closes the executor."""
    jobs: deque[Job] = deque()
    try:
        for request in requests:
            jobs.append(executor.submit(request))
            if len(jobs) > ahead:
                yield jobs[0].result()
                jobs.popleft()
        while jobs:
            yield jobs[0].result()
            jobs.popleft()
    finally:
        for job in jobs:
            job.cancel()
        executor.close(1.0)
