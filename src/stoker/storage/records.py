"""What a source tells of the rows of a request: where the images lie, and the other fields."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from stoker.core.errors import BadImageError, ConfigError, StorageError
from stoker.plan.sample import Fields, ImageRef, Sample
from stoker.storage.location import Location, Span

NO_FAULT_OF_A_SAMPLE = (ConfigError, MemoryError, StorageError)

_NO_IMAGE = ImageRef(None)


class Pending(NamedTuple):
    """A sample that is one record, which is still to be read."""

    span: Span
    parse: Callable[[memoryview], Sample]


def pending(file: Location, offset: int, size: int, parse: Callable[[memoryview], Sample]) -> Pending:
    """The same as `Pending(Span(...), parse)`, without the two Python calls that their constructors cost."""
    return tuple.__new__(Pending, (tuple.__new__(Span, (file, offset, size)), parse))


class Deferred(NamedTuple):
    """A sample that takes Python's time to make, or the user's code."""

    make: Callable[[], Sample]
    known: Callable[[], Sample]  # what can be told of it if that fails: an "image" that has only a name, and fields


@dataclass(slots=True)
class Records:
    """The rows of a `Request`, in its order.

    Attributes:
        images: For each row a path, encoded bytes, an HWC array, a CHW tensor or a PIL image. None is a sample with no
            image, and an exception a bad sample.
        fields: Each of the other fields, as an array or a list with a value for each row.
        color: "rgb", "bgr" or "gray". By default files are RGB, and arrays keep their channels.
        orient: Turn images upright by their EXIF orientation.
        channels_last: Arrays are HWC, whatever their shapes suggest.
        name: Gives a row's name, for messages, from its number. By default that is its path, if it has one.
    """

    # In our own sources an image may also be a Span, a Pending or a Deferred; `fields` may be a dict for each row; and
    # the next three may be lists.
    images: list[Any]
    fields: Mapping[str, Any] | list[Sample] = field(default_factory=dict)
    color: Any = None
    orient: Any = False
    channels_last: Any = False
    name: Callable[[int], Any] | None = None


def records_of(samples: Sequence[Any]) -> Records:
    """From dicts whose "image" is an `ImageRef`, which is taken out; or what stands for a whole sample."""
    refs = [
        sample.pop("image", _NO_IMAGE) if type(sample) is dict else (sample, None, False, None, False)
        for sample in samples
    ]
    images, colors, orients, names, channels_last = map(list, zip(*refs, strict=True))
    for row in [row for row, image in enumerate(images) if image is None and refs[row] is not _NO_IMAGE]:
        images[row] = BadImageError("the image is None", "read")
    ways = [values[0] if len(set(values)) == 1 else values for values in (colors, orients, channels_last)]
    fields = [sample if type(sample) is dict else {} for sample in samples]
    return Records(images, fields, ways[0], ways[1], ways[2], names.__getitem__)


def samples_in(records: Records, rows: Sequence[int] | None = None) -> list[Any]:
    """The inverse of `records_of`."""
    count, name = len(records.images), namer(records)
    colors, orients, channels_last = (
        way if type(way) is list else [way] * count for way in (records.color, records.orient, records.channels_last)
    )
    fields, samples = Fields(records.fields, count).rows(), list[Any]()
    for row in range(count) if rows is None else rows:
        image = records.images[row]
        if image is None or isinstance(image, Pending | Deferred):
            samples.append(image or fields[row])
        else:
            ref = ImageRef(image, colors[row], orients[row], _Name(name, row), channels_last[row])
            samples.append({"image": ref, **fields[row]})
    return samples


def sliced(records: Records, start: int, stop: int | None) -> Records:
    name, fields, some = namer(records), records.fields, slice(start, stop)
    color, orient, channels_last = (
        way[some] if type(way) is list else way for way in (records.color, records.orient, records.channels_last)
    )
    fields = fields[some] if isinstance(fields, list) else {key: column[some] for key, column in fields.items()}
    return Records(records.images[some], fields, color, orient, channels_last, lambda row: name(start + row))


def namer(records: Records) -> Callable[[int], Any]:
    images = records.images
    return records.name or (lambda row: images[row] if isinstance(images[row], str) else None)


def name_text(name: Any) -> str | None:
    while type(name) is _Name:
        name = name.name(name.row)
    return None if name is None else str(name)


def tried(function: Callable[..., Any], *arguments: Any) -> Any:
    """The result, or the fault of the sample."""
    try:
        return function(*arguments)
    except NO_FAULT_OF_A_SAMPLE:
        raise
    except Exception as error:
        return error


class _Name(NamedTuple):
    name: Callable[[int], Any]
    row: int
