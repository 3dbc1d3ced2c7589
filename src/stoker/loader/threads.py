"""Threads that share the rows of each batch, the oldest batch first."""

import threading
import time
from collections import deque
from collections.abc import Callable

# A thread claims rows for about this long. Each claim costs a few turns at the GIL, and each turn can be a wait of
# 5 ms behind a busy training loop; but long claims leave threads idle at the end of a batch.
_CLAIM_SECONDS = 0.008
_FIRST_CLAIM, _REMOTE_CLAIM = 4, 32


class Job:
    """Calls `fill(start, stop)` over all rows, in any order, and then `finish()`.

    `fill` returns true if it waits on a network. It then gets many rows a call, so that many reads are in flight.
    """

    def __init__(self, rows: int, fill: Callable[[int, int], bool], finish: Callable[[], object]) -> None:
        self.rows, self.fill, self.finish = rows, fill, finish
        self.claimed = self.filled = 0
        self.cancelled = False
        self.failures: dict[int, BaseException] = {}
        self.result: object = None
        self.ended = threading.Event()


class Threads:
    """With a count of 0, a job runs in the thread that waits for it."""

    def __init__(self, count: int) -> None:
        self._jobs: deque[Job] = deque()
        self._changed = threading.Condition()
        self._stopping = self._from_afar = False
        self._row_seconds = _CLAIM_SECONDS / _FIRST_CLAIM
        # Daemons, so that user code that is stuck cannot keep the process alive.
        self._threads = [threading.Thread(target=self._work, name=f"stoker-{i}", daemon=True) for i in range(count)]
        for thread in self._threads:
            thread.start()

    def submit(self, job: Job) -> None:
        with self._changed:
            if self._stopping:
                self._cancel(job)
            elif self._threads:
                self._jobs.append(job)
                self._changed.notify_all()

    def wait(self, job: Job) -> None:
        """Raises what the job raised."""
        if not self._threads and not job.ended.is_set():
            job.fill(0, job.rows)
            job.result = job.finish()
            job.ended.set()
        job.ended.wait()
        if job.failures:
            raise job.failures[min(job.failures)]

    def cancel(self, job: Job) -> None:
        with self._changed:
            self._cancel(job)

    def stop(self) -> None:
        with self._changed:
            self._stopping = True
            for job in list(self._jobs):
                self._cancel(job)
            self._changed.notify_all()

    def join(self, patience: float) -> None:
        deadline = time.monotonic() + patience
        if threading.current_thread() not in self._threads:  # the garbage collector may stop a loader from anywhere
            for thread in self._threads:
                thread.join(max(deadline - time.monotonic(), 0))

    def _cancel(self, job: Job) -> None:
        job.cancelled = True
        if job in self._jobs:
            self._jobs.remove(job)
        job.ended.set()

    def _work(self) -> None:
        while self._work_once():  # a call of its own, so that an idle thread holds on to no batch
            pass

    def _work_once(self) -> bool:
        with self._changed:
            self._changed.wait_for(lambda: self._jobs or self._stopping)
            if self._stopping:
                return False
            job = self._jobs[0]
            fair_share = -(-job.rows // len(self._threads))
            start, left = job.claimed, job.rows - job.claimed
            wanted = _REMOTE_CLAIM if self._from_afar else int(_CLAIM_SECONDS / self._row_seconds) + 1
            wanted = left if left < 1.5 * wanted else wanted  # a small rest is not worth a claim of its own
            stop = job.claimed = min(start + min(wanted, fair_share), job.rows)
            if stop == job.rows:
                self._jobs.popleft()

        began = time.perf_counter()
        try:
            self._from_afar |= job.fill(start, stop)
        except BaseException as error:
            job.failures[start] = error
        with self._changed:
            self._row_seconds += ((time.perf_counter() - began) / (stop - start) - self._row_seconds) / 2
            job.filled += stop - start
            if job.filled < job.rows:
                return True
        try:
            if not job.failures and not job.cancelled:
                job.result = job.finish()
        except BaseException as error:
            job.failures[job.rows] = error
        job.ended.set()
        return True
