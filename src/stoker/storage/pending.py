"""Samples whose bytes are still to be read, so that a thread can read those of many rows in one go."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from stoker.core.errors import StorageError
from stoker.core.sample import Sample
from stoker.storage.location import Location, Span


class Pending(NamedTuple):
    span: Span
    finish: Callable[[memoryview], Sample]


def pending(file: Location, offset: int, size: int, finish: Callable[[memoryview], Sample]) -> Pending:
    """The same as `Pending(Span(...), finish)`, without the two Python calls that their constructors cost."""
    return tuple.__new__(Pending, (tuple.__new__(Span, (file, offset, size)), finish))


class Fetched(NamedTuple):
    samples: list[Sample | Exception]
    from_afar: bool
    size: int  # in bytes, of the ranges that were read


def fetch(locate: Callable[[int], Any], indices: Sequence[int]) -> Fetched:
    """Each sample, or its fault. What is not a sample's fault is raised."""
    results = [_tried(locate, index) for index in indices]
    kinds: dict[bool, list[int]] = {}
    for slot, result in enumerate(results):
        if type(result) is Pending:
            kinds.setdefault(result.span.file.is_remote, []).append(slot)
    size = 0
    for slots in kinds.values():
        spans = [results[slot].span for slot in slots]
        size += sum([span.size or 0 for span in spans])
        for slot, content in zip(slots, spans[0].file.read_all(spans), strict=True):
            results[slot] = content if isinstance(content, Exception) else _tried(results[slot].finish, content)
    return Fetched(results, True in kinds, size)


def fetch_one(locate: Callable[[int], Any], index: int) -> Sample:
    [sample] = fetch(locate, [index]).samples
    if isinstance(sample, Exception):
        raise sample
    return sample


def _tried(function: Callable[[Any], Any], argument: Any) -> Any:
    try:
        return function(argument)
    except (MemoryError, StorageError):
        raise
    except Exception as error:
        return error
