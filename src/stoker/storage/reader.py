"""Reads what records point to, many files and ranges at once."""

from collections.abc import Sequence
from typing import Any

from stoker import _native
from stoker.plan.request import request_for
from stoker.plan.sample import Sample
from stoker.plan.timings import READ, Timings
from stoker.storage.location import Span, look_into, read_spans
from stoker.storage.records import Deferred, Pending, Records, namer, records_of, samples_in, sliced, tried
from stoker.storage.source import Locate

READ_BUDGET = 32 << 20  # bytes that one request holds at a time, and that those read further ahead hold together
_ROW_BUDGET = 192 << 10  # on fast storage: enough for usual photos in one go, while larger files are read in turns
_MOST_WAITING = 32  # threads, on storage that is slow


class Reader:
    """Several threads may use it at once.

    Attributes:
        last_size: The bytes of the last read.
    """

    def __init__(self, decoders: _native.Pool, threads: int) -> None:
        self._native = _native.Reader(decoders, _MOST_WAITING)
        self._least, self._is_remote, self.last_size = max(2 * threads, 1), False, 0

    @property
    def is_slow(self) -> bool:
        return self._is_remote or self._native.is_slow

    def read(self, records: Records, turn: _native.Turn, timings: Timings) -> Records:
        """The first rows, as many as the budget holds, with each file in memory and its header parsed."""
        if Pending in set(map(type, records.images)):
            spans = [image.span if type(image) is Pending else None for image in records.images]
            contents = self._read(spans, turn, False, timings)
            if not contents:
                return Records([])
            if len(contents) < len(spans):
                records = sliced(records, 0, len(contents))
            samples = records.images if None not in spans else samples_in(records)
            records = timings.timed(READ, lambda: records_of(list(map(_parsed, samples, contents))))
        images = self._read(records.images, turn, True, timings)
        if len(images) < len(records.images):
            records = sliced(records, 0, len(images))
        return Records(images, records.fields, records.color, records.orient, records.channels_last, namer(records))

    def stop(self, patience: float) -> None:
        self._native.stop(patience)

    def _read(self, items: list[Any], turn: _native.Turn, are_images: bool, timings: Timings) -> list[Any]:
        budget = READ_BUDGET if self.is_slow else min(max(len(items), 32) * _ROW_BUDGET, READ_BUDGET)
        contents, doubtful, size, seconds = self._native.read(items, Span, turn, are_images, budget, self._least)
        timings.seconds[READ] += seconds
        if (doubtful or type(items[0]) is Span) and (
            fetched := timings.timed(READ, look_into, items, contents, doubtful)
        ):
            self._is_remote, size = True, size + fetched
            if are_images:
                contents = self._native.read(contents, Span, turn, True, READ_BUDGET, len(contents))[0]
        self.last_size = size or self.last_size
        return contents


def fetch(locate: Locate, indices: Sequence[int]) -> list[Any]:
    """Each sample, or its fault, outside any loader. Ranges are read, and paths are left as they are."""
    samples = samples_in(locate(request_for(indices)))
    wanted = [
        one.span if type(one) is Pending else one["image"].content if type(one) is dict and "image" in one else None
        for one in samples
    ]
    contents = iter(read_spans([span for span in wanted if type(span) is Span]))
    for row, (sample, span) in enumerate(zip(samples, wanted, strict=True)):
        content = next(contents) if type(span) is Span else span
        if type(sample) is Deferred:
            samples[row] = tried(sample.make)
        elif type(sample) is Pending or isinstance(content, Exception):
            samples[row] = content if isinstance(content, Exception) else _parsed(sample, content)
        elif type(span) is Span:
            sample["image"] = sample["image"]._replace(content=content)
    return samples


def fetch_one(locate: Locate, index: int) -> Sample:
    [sample] = fetch(locate, [index])
    if isinstance(sample, Exception):
        raise sample
    return sample  # type: ignore[no-any-return]


def known_fields(locate: Locate, index: int) -> Sample:
    """What can still be told of a bad sample."""
    try:
        return fetch_one(locate, index)
    except Exception:
        image = locate(request_for([index])).images[0]
        return image.known() if type(image) is Deferred else {}


def _parsed(sample: Any, content: Any) -> Any:
    if type(sample) is not Pending:
        return sample
    return content if isinstance(content, Exception) else tried(sample.parse, memoryview(content))
