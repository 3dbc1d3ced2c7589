"""Prepares samples in other processes, for Python code that holds the GIL.

Each thread has a child, sends it rows, and stores the pixels that come back. The children are fresh interpreters, not
forks, and do not import the main script, which therefore needs no `if __name__ == "__main__"`.
"""

import contextlib
import os
import pickle
import queue
import socket
import subprocess
import sys
import threading
from collections.abc import Sequence
from multiprocessing.connection import Connection

from stoker.core.errors import SampleError, StokerError
from stoker.core.pickling import dumps
from stoker.core.sample import Source
from stoker.loader.preparer import ALL_ROWS
from stoker.media.canvas import Canvas
from stoker.media.painter import Painter
from stoker.ops._recipe import Recipe
from stoker.order.schedule import Row

_START = "import sys; sys.path[:] = sys.argv[3:]; from stoker.loader.child import main; main()"


class Processes:
    rows_at_once = ALL_ROWS

    def __init__(self, source: Source, recipe: Recipe, drafts: bool) -> None:
        self._drafts = drafts
        self._work = pickle.dumps((dumps(source, "source"), dumps(recipe.ops, "ops")))
        self._idle: queue.SimpleQueue[_Child] = queue.SimpleQueue()
        self._children: set[_Child] = set()
        self._lock, self._stopped = threading.RLock(), False

    def prepare_in_bulk(self, rows: Sequence[Row], painter: Painter) -> list[Canvas | SampleError]:
        child, fresh = self._child()
        try:
            if fresh:
                child.connection.send_bytes(self._work)
            child.connection.send((list(rows), self._drafts))
            reply = child.connection.recv_bytes()
        except (EOFError, OSError):
            self._children.discard(child)
            code = child.stop(patience=1)
            how = f"was killed by signal {-code}" if code < 0 else f"ended with status {code}"
            raise StokerError(
                f"A worker process {how} while it made the samples {[row.index for row in rows]}."
            ) from None
        self._idle.put(child)
        results, tally = pickle.loads(reply)
        if isinstance(results, BaseException):
            raise results
        painter.tally.add(tally)
        canvases: list[Canvas | SampleError] = results
        return canvases

    def stop(self) -> None:
        with self._lock:
            self._stopped = True
        # An idle child ends when its connection does, and writes out its seek-cache entries first.
        idle = []
        with contextlib.suppress(queue.Empty):
            while True:
                idle.append(self._idle.get_nowait())
                idle[-1].connection.close()
        for child in list(self._children):
            child.stop(patience=0.2 if child in idle else 0)

    def _child(self) -> tuple["_Child", bool]:
        with self._lock:
            if self._stopped:
                raise StokerError("The loader is closed.")
            with contextlib.suppress(queue.Empty):
                return self._idle.get_nowait(), False
            self._children.add(child := _Child())
            return child, True


class _Child:
    def __init__(self) -> None:
        ours, theirs = socket.socketpair()
        with ours, theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-c", _START, str(theirs.fileno()), str(os.getpid()), *map(str, sys.path)],
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                env={**os.environ, "OMP_NUM_THREADS": "1"},
                process_group=0,  # Ctrl-C is the parent's to handle
            )
            ours.setblocking(True)
            self.connection = Connection(ours.detach())

    def stop(self, patience: float) -> int:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(patience)
        self._process.kill()
        return self._process.wait()
