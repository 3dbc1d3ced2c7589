"""A request's way: locate, read, plan and render.

Rows go together as far as they can. One that needs Python for itself, such as a PNG, a clip or the user's code, comes
out of the table, and goes the same way again in a small group, on a Python thread.
"""

import contextlib
import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from stoker import _native
from stoker.core.errors import BadImageError, FormatError, SampleError, StokerError, sample_error
from stoker.core.threads import Threads, results_of
from stoker.loader.generators import Generators
from stoker.media.arrays import is_something_else
from stoker.media.deferred.scope import Deferring, handed_back
from stoker.media.renderer import Renderer, is_clip
from stoker.media.seek_cache import seek_cache
from stoker.ops.recipe import Recipe
from stoker.plan.fields import GEOMETRIC
from stoker.plan.request import Request
from stoker.plan.sample import CLIP_FIELD, Fields, ImageRef, Sample
from stoker.plan.table import CHANNELS, RAW, Table
from stoker.plan.timings import PLAN, READ, Timings
from stoker.storage.reader import Reader
from stoker.storage.records import Deferred, Records, name_text, namer, samples_in, sliced, tried
from stoker.storage.source import Source, locator

# NumPy lets go of the GIL in every operation on more than 500 values, and beside a busy loop each is a wait of 5 ms.
_MOST_ROWS = 480
_MOST_IN_GROUP, _GROUP_BYTES = 16, 4 << 20  # of the rows that a Python thread takes, and of the pixels that it holds


class Ticket:
    """A request's place among those under way. One that is only to be read so far waits for `admit`."""

    __slots__ = ("_before", "_gate", "_unbegun", "begun", "turn")
    begun: threading.Lock

    def __init__(self, number: int = 0, is_admitted: bool = True, before: "Ticket | None" = None) -> None:
        self.turn, self._gate = _native.Turn(number), None if is_admitted else threading.Event()
        self._before, self.begun = before and before.begun, threading.Lock()
        self.begun.acquire()
        self._unbegun = [self.begun]

    def admit(self) -> None:
        if self._gate:
            self._gate.set()

    def cancel(self) -> None:
        self.turn.cancel()
        self.admit()
        self.let_next_in()

    def wait_in_line(self) -> None:
        """Until the request before has given the Python threads its rows, so that they serve the oldest first."""
        if self._before:
            with self._before:
                pass

    def let_next_in(self) -> None:
        with contextlib.suppress(IndexError):
            self._unbegun.pop().release()

    def go_on(self) -> None:
        if self._gate:
            self._gate.wait()
        if self.turn.is_cancelled:
            raise StokerError("The batch is no longer wanted.")


class Rows(NamedTuple):
    """Some of a batch's rows. `slots` are their places in it; None is the whole batch."""

    request: Request
    slots: NDArray[np.int64] | None
    name: Callable[[int], Any] = lambda row: None

    def slot(self, row: int) -> int:
        return row if self.slots is None else int(self.slots[row])

    def some(self, rows: Sequence[int], name: Callable[[int], Any] = lambda row: None) -> "Rows":
        places = np.array(rows, np.int64)
        return Rows(self.request[places], places if self.slots is None else self.slots[places], name)


class Sink(Protocol):
    """Takes planned tables, from several threads at once."""

    errors: dict[int, SampleError]  # by slot
    timings: list[Timings]

    def take(self, table: Table, rows: Rows, renderer: Renderer) -> None:
        """Renders the good rows, and makes those fail that turn out bad."""


class Pipeline:
    """Several threads may use it at once, unless it has `generators` to seed for each sample."""

    def __init__(
        self, source: Source, recipe: Recipe, threads: int, draft: bool, generators: Generators | None
    ) -> None:
        self.locate, self._recipe, self._draft, self._generators = locator(source), recipe, draft, generators
        self._pool, self._threads = _native.Pool(threads), Threads(0 if generators else threads, "stoker-python")
        self.reader, self._cache = Reader(self._pool, threads), seek_cache()

    def make(self, rows: Rows, sink: Sink, ticket: Ticket) -> None:
        """Each row ends up taken by the sink, or among its errors."""
        renderer = Renderer(self._cache, self._draft, ticket.turn, self._pool, self._threads)
        sink.timings.append(timings := renderer.timings)
        if self._generators:
            self._generators.seed_batch(rows.request.keys.item(0), "locate")
        records, count, done = timings.timed(READ, self.locate, rows.request), len(rows.request.indices), 0
        while done < count:
            wanted = sliced(records, done, done + _MOST_ROWS) if done or count > _MOST_ROWS else records
            read = self.reader.read(wanted, ticket.turn, timings)
            ticket.go_on()
            stop, name = done + len(read.images), namer(read)
            some = Rows(rows.request, rows.slots, name) if stop - done == count else rows.some(range(done, stop), name)
            if others := self._together(read, some, sink, renderer):
                self._apart(read, some, others, sink, ticket)
            del read
            ticket.go_on()
            done = stop

    def flush(self) -> None:
        if self._cache:
            self._cache.flush()

    def close(self, patience: float) -> None:
        self._pool.stop(patience)
        self.reader.stop(patience)
        self._threads.stop(patience)
        self.flush()

    def _together(self, records: Records, rows: Rows, sink: Sink, renderer: Renderer) -> Sequence[int]:
        """Returns the rows that are left."""
        count, fields, orient, channels_last = (
            len(records.images),
            records.fields,
            records.orient,
            records.channels_last,
        )
        if self._recipe.row_by_row or not GEOMETRIC.isdisjoint(
            set().union(*fields) if type(fields) is list else fields
        ):
            return range(count)
        orients, is_known = np.array(orient, bool), type(channels_last) is not list and bool(channels_last)
        table = Table(records.images, Fields(fields, count), renderer, records.color, orients, is_known)
        if self._recipe.may_call and (
            np.count_nonzero(table.state[RAW]) or np.count_nonzero(table.state[CHANNELS]) + len(table.others) < count
        ):
            return range(count)
        if len(table.others) < count:
            renderer.timings.timed(PLAN, self._recipe.plan, table, rows.request.keys)
            _hand_over(table, rows, sink, renderer)
        return table.others

    def _apart(self, records: Records, rows: Rows, others: Sequence[int], sink: Sink, ticket: Ticket) -> None:
        samples, threads = samples_in(records, others), self._threads.most
        size = min(max(len(others) // (2 * threads), 1), _MOST_IN_GROUP) if threads else len(others)
        ticket.wait_in_line()
        tasks = [
            self._threads.submit(
                partial(self._in_group, samples[at : at + size], rows.some(others[at : at + size]), sink, ticket)
            )
            for at in range(0, len(others), size)
        ]
        ticket.let_next_in()
        results_of(tasks)

    def _in_group(self, samples: list[Any], rows: Rows, sink: Sink, ticket: Ticket) -> None:
        """Opens each sample in turn, and plans those together that may be."""
        renderer, generators = Renderer(self._cache, self._draft, ticket.turn), self._generators
        sink.timings.append(renderer.timings)
        waiting: dict[int, tuple[ImageRef, Sample]] = {}
        held = 0
        for row, key in enumerate(rows.request.keys.tolist()):
            ticket.go_on()
            begin = partial(self._begin, samples[row], rows, row, renderer)
            begun, samples[row] = generators.seeded(key, begin) if generators else begin(), None
            if isinstance(begun, SampleError):
                sink.errors[rows.slot(row)] = begun
            elif isinstance(begun[0], Table):
                _hand_over(begun[0], begun[1], sink, renderer)
            else:
                waiting[row] = begun
                held += 0 if begun[0].content is None else memoryview(begun[0].content).nbytes
            if waiting and (held > _GROUP_BYTES or row == len(samples) - 1):
                _hand_over(*self._planned(waiting, rows, renderer), sink, renderer)
                waiting, held = {}, 0

    def _begin(self, sample: Any, rows: Rows, row: int, renderer: Renderer) -> Any:
        """The sample's fault; or its open image and its fields; or if it must be alone in a table, that, planned."""
        made = renderer.timings.timed(READ, tried, self._made, sample) if type(sample) is Deferred else dict(sample)
        image = made.pop("image", _NO_IMAGE) if type(made) is dict else ImageRef(made)
        content = image.content
        if isinstance(content, Exception):
            name = sample.known().get("image", image).name if type(sample) is Deferred else None
            name = name or _file_in(content) or name_text(image.name)
            return sample_error(rows.request.indices.item(row), name, getattr(content, "op", "read"), content)
        if image is not _NO_IMAGE and not image.channels_last and is_something_else(content):
            made["image"], image = content, _NO_IMAGE
        elif image is not _NO_IMAGE:
            try:
                image = renderer.open(image)
            except BadImageError as error:
                return SampleError(rows.request.indices.item(row), name_text(image.name), error.op, error)
        recipe, content = self._recipe, image.content
        is_unusual = recipe.may_call and (content is None or getattr(content, "itemsize", 1) > 1)
        if recipe.row_by_row or is_unusual or is_clip(content) or isinstance(made.get("image"), list | tuple):
            return self._planned({row: (image, made)}, rows, renderer)
        return image, made

    def _made(self, sample: Deferred) -> Sample:
        with Deferring(self._cache) as deferring:
            made = sample.make()
            if deferring.trails and type(made) is dict and type(made.get("image")) is ImageRef:
                made["image"] = handed_back(made["image"], self._draft)
        return made

    def _planned(
        self, opened: dict[int, tuple[ImageRef, Sample]], rows: Rows, renderer: Renderer
    ) -> tuple[Table, Rows]:
        images, fields = zip(*opened.values(), strict=True)
        contents, colors, _, names, _ = zip(*images, strict=True)
        table = renderer.table(list(contents), Fields(list(fields), len(fields)), list(colors))
        table.field = fields[0].pop(CLIP_FIELD, table.field) if is_clip(contents[0]) else table.field
        some, has_targets = rows.some(list(opened), names.__getitem__), not GEOMETRIC.isdisjoint(set().union(*fields))
        renderer.timings.timed(PLAN, self._recipe.plan, table, some.request.keys, has_targets)
        return table, some


_NO_IMAGE = ImageRef(None)


def _hand_over(table: Table, rows: Rows, sink: Sink, renderer: Renderer) -> None:
    sink.take(table, rows, renderer)
    for row, (op, cause) in table.errors.items():
        sink.errors[rows.slot(row)] = SampleError(rows.request.indices.item(row), name_text(rows.name(row)), op, cause)


def _file_in(error: Exception) -> str | None:
    name = getattr(error, "filename", None) if isinstance(error, OSError | FormatError) else None
    return None if name is None else str(name)
