"""What a source is, and how the loader gets a sample out of any of them."""

import os
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np

from stoker.core.errors import ConfigError
from stoker.core.targets import NOTES, Noted

Sample = dict[str, Any]

COLORS = ("rgb", "bgr", "gray")
AS_STORED = "as stored"  # Caffe's way: BGR, except that a grey image keeps its one channel


@runtime_checkable
class Source(Protocol):
    """A dataset with random access. Several threads read it at once.

    An item is a dict of fields, or an `(image, label)` tuple. The field "image" is encoded bytes, a path, a PIL
    image, an HWC array or a CHW tensor.

    A source may also have, all known without decoding: `classes` (names, by label), `labels`, `sizes`, and a
    `fingerprint`, a string that tells it from other datasets and does not depend on where it lies.
    """

    def __len__(self) -> int: ...
    def __getitem__(self, index: int, /) -> Any: ...


class Stored(NamedTuple):
    """An image that has not been read yet, with the way to decode it."""

    content: Any  # anything that the field "image" may be; a path is a str
    color: str | None = None  # None is RGB, except that an array keeps its number of channels
    orient: bool = False
    name: Any = None  # for messages; it is made a str only when one is needed
    channels_last: bool = False  # an array is HWC, whatever its shape suggests


class Uncut(dict[str, Any]):
    """The fields of a video, of which a clip is still to be chosen."""

    name: str | None
    cut: Callable[[Any, Any], Sample]  # takes the row and the seek cache


def checked_source(source: Any) -> Source:
    if isinstance(source, str | bytes | os.PathLike):
        raise ConfigError(f"{source!r:.200} is a path, not a source. Open it first, with stoker.open.")
    if not isinstance(source, Source):
        raise ConfigError(
            f"A source needs len() and [index], for random access, and {type(source).__name__} lacks one."
        )
    return source


def locator(source: Source) -> Callable[[int], Any]:
    """A function from an index to a fresh dict of fields, in which "image" is a `Stored`.

    Our own sources have a `_locate` that does this, or gives a `Pending`, so that files are read in bulk and without
    the GIL. `stoker.storage.pending.fetch` takes it from there.
    """
    # Looked up on the type: a wrapper that forwards attributes, or a subclass, may have its own idea of an item.
    for kind in type(source).__mro__:
        if "_locate" in vars(kind):
            return source._locate  # type: ignore[attr-defined, no-any-return]
        if "__getitem__" in vars(kind):
            break
    return partial(_locate_item, source)


def as_sample(item: Any) -> Sample:
    if isinstance(item, tuple | list):
        names = ["image", "label", *(f"item{i}" for i in range(2, len(item)))]
        return dict(zip(names, item, strict=False))
    if type(item) is Noted:
        return {**item, NOTES: item.notes}
    return dict(item) if isinstance(item, Mapping) else {"image": item}


def _locate_item(source: Source, index: int) -> Sample:
    item = source[index]
    if type(item) is tuple and len(item) == 2 and type(item[0]) is np.ndarray:  # tiny images make this worth it
        return {"image": tuple.__new__(Stored, (item[0], None, False, None, False)), "label": item[1]}
    sample = as_sample(item)
    if "image" in sample:
        image = sample["image"]
        path = os.fsdecode(image) if isinstance(image, str | os.PathLike) else None
        sample["image"] = Stored(image) if path is None else Stored(path, name=path)
    return sample
