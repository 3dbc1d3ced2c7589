"""What runs in a worker process."""

import contextlib
import os
import pickle
import random
import sys
from multiprocessing.connection import Connection

import cloudpickle
import numpy as np

from stoker.core.draws import key_of
from stoker.core.errors import BadImageError, ConfigError, SampleError
from stoker.core.lifeline import end_with
from stoker.core.pickling import dumps, portable, portable_fault
from stoker.loader.preparer import Preparer
from stoker.media.canvas import Canvas
from stoker.media.painter import Painter
from stoker.media.seek_cache import seek_cache
from stoker.media.stack import holds_floats
from stoker.ops._recipe import Recipe
from stoker.order.schedule import Row


def main() -> None:
    descriptor, parent = int(sys.argv[1]), int(sys.argv[2])
    os.set_blocking(descriptor, True)
    end_with(parent)
    connection, cache, preparer = Connection(descriptor), seek_cache(), None
    with contextlib.suppress(EOFError, OSError):
        work = connection.recv_bytes()
        while True:
            rows, drafts = connection.recv()
            painter = Painter(cache, drafts)
            try:
                preparer = preparer or _unpack(work)
                reply = dumps(([_make(preparer, row, painter) for row in rows], painter.tally), "a sample's fields")
            except BaseException as error:
                reply = cloudpickle.dumps((portable(error), None))
            connection.send_bytes(reply)
    if cache:
        cache.flush()
    sys.stdout.flush()
    os._exit(0)  # the user's code may have left threads behind


def _unpack(work: bytes) -> Preparer:
    try:
        source, ops = map(pickle.loads, pickle.loads(work))
    except Exception as error:
        raise ConfigError(f"A worker process cannot unpickle the source or the ops: {error!r}") from error
    return Preparer(source, Recipe(ops))


def _make(preparer: Preparer, row: Row, painter: Painter) -> Canvas | SampleError:
    """One row, as pixels. Normalising and erasing stay planned, so 8-bit pixels travel as such."""
    had_torch = "torch" in sys.modules
    _seed_global_generators(key_of("global generators", row.key))
    [canvas] = preparer.prepare([row], painter)
    if "torch" in sys.modules and not had_torch:  # the user's code imported it too late to be seeded
        return _make(preparer, row, painter)
    if isinstance(canvas, SampleError):
        return portable_fault(canvas)
    try:
        painter.flatten(
            [view for view in canvas.views or [canvas] if view.source is not None and not holds_floats(view)]
        )
    except BadImageError as error:
        return SampleError(row.index, canvas.name, error.op, portable(error))
    if canvas.views:
        canvas.source = None
    for view in [canvas, *(canvas.views or ())]:
        view.painter = None
    return canvas


def _seed_global_generators(key: int) -> None:
    """A process makes one sample at a time, so even code that draws from these is repeatable."""
    random.seed(key)
    np.random.seed(divmod(key, 1 << 32))  # noqa: NPY002
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(key)
