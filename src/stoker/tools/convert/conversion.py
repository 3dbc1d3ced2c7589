"""Turns a source's samples into records for a writer: as they are, or resized and encoded anew."""

import io
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from stoker import ops
from stoker._native import File
from stoker.core.errors import ConfigError, SampleError, printable, sample_error, warn
from stoker.media import pillow
from stoker.order.samplers import sampler_for
from stoker.plan.fields import GEOMETRIC
from stoker.plan.request import Request
from stoker.plan.sample import ImageRef
from stoker.plan.table import Plan
from stoker.sources.datum import as_planes
from stoker.storage.metadata import classes_of, key_of_sample
from stoker.storage.reader import fetch
from stoker.storage.records import Records, records_of
from stoker.storage.source import Source, locator
from stoker.tools.convert.destination import Destination
from stoker.tools.convert.writers import WRITERS, Record
from stoker.tools.scan import Findings, Scan
from stoker.tools.statistics import verdict

_ORIGIN = "stoker origin"  # a field that carries a sample's index and its image as stored
_SUFFIXES = {"JPEG": "jpg", "MPO": "jpg", "JPEG2000": "jp2", "DIB": "bmp"}


@dataclass(frozen=True)
class Conversion:
    source: Source
    size: tuple[int, ...] | None
    encode: str | None
    quality: int | None
    seed: int | None  # of the shuffle, if there is one
    skips_bad: bool

    def write(self, destination: Destination, scan: Scan) -> list[SampleError]:
        """Returns the bad samples that were left out."""
        takes_arrays = destination.format in ("lmdb", "leveldb")
        if self.encode == "raw" and not takes_arrays:
            raise ConfigError("Only LMDB and LevelDB hold raw pixels. For lossless images give --encode png.")
        if self.quality and self.encode != "jpeg" and (self.encode or not self.size):
            raise ConfigError("--quality goes with --encode jpeg.")
        order = sampler_for(self.seed is not None, self.source).order(self.source, self.seed or 0, 0)
        findings, recipe = Findings(), [ops.Resize(self.size)] if self.size else []

        def records() -> Iterator[Record]:
            made = scan.images(
                cast("Source", _Traced(self.source, order)),
                recipe,
                lambda plan, *_: self._record(plan, takes_arrays),
                findings,
            )
            count = 0
            for count, record in enumerate(made, 1):
                if findings.errors and not self.skips_bad:
                    break
                destination.check_apart(record.file)
                if count == 1:
                    _warn_of_losses(record, destination.format)
                yield record
            findings.errors[:] = [_in_source(error, order) for error in findings.errors]
            if findings.errors and not (self.skips_bad and count):
                raise findings.errors[0]

        with destination.draft(classes_of(self.source)) as place:
            WRITERS[destination.format](
                place, records(), len(self.source), classes_of(self.source), destination.shard_size
            )
        return findings.errors

    def _record(self, plan: Plan, takes_arrays: bool) -> Record:
        fields = dict(plan.fields)
        if not GEOMETRIC.isdisjoint(fields):
            raise ConfigError("The samples have boxes or masks, which none of these formats holds.")
        index, stored = fields.pop(_ORIGIN)
        key, label = key_of_sample(self.source, index), fields.pop("label", None)
        if stored is None:
            if not takes_arrays or "data" not in fields:
                raise ConfigError("The samples have no image. Rows of numbers can go to LMDB and LevelDB only.")
            values = np.asarray(fields.pop("data"))
            return Record(
                key,
                values.reshape(-1, 1, 1) if values.ndim < 2 else values.reshape(-1, *values.shape[-2:]),
                "",
                label,
                fields,
            )
        file = stored.content if isinstance(stored.content, str) else None
        content = None if isinstance(stored.content, np.ndarray) else _content(plan, stored)
        changes = (
            self.size
            or self.encode
            or stored.color == "gray"
            or (stored.orient and content and pillow.orientation_of(content) != 1)
        )
        if content is not None and not changes:
            verdict(plan)
            return Record(key, content, _suffix(content), label, fields, file)

        pixels = plan.pixels()
        encode = self.encode or (
            "jpeg" if content and _suffix(content) == "jpg" else "png" if content or not takes_arrays else "raw"
        )
        if encode == "raw":
            return Record(key, as_planes(pixels), "", label, fields, file)
        return Record(
            key, self._encoded(pixels, encode, key), _SUFFIXES.get(encode.upper(), encode), label, fields, file
        )

    def _encoded(self, pixels: NDArray[Any], encode: str, key: str) -> bytes:
        if pixels.dtype != np.uint8 or pixels.shape[2] not in (1, 3):
            raise ConfigError(
                printable(f"{key} is {pixels.dtype} in {pixels.shape[2]} channels, so it can only be kept raw.")
            )
        content = io.BytesIO()
        Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels).save(
            content, encode, quality=self.quality or 95
        )
        return content.getvalue()


class _Traced:
    """A source in a given order, whose samples keep their image as it is stored."""

    thread_safe = True

    def __init__(self, source: Source, order: Any) -> None:
        self._source, self._order = source, order

    def __len__(self) -> int:
        return len(self._order)

    def locate(self, request: Request) -> Records:
        indices = [int(self._order[position]) for position in request.indices.tolist()]
        samples = zip(indices, fetch(locator(self._source), indices), strict=True)
        return records_of(
            [
                one if isinstance(one, Exception) else {**one, _ORIGIN: (index, one.get("image"))}
                for index, one in samples
            ]
        )


def _content(plan: Plan, stored: ImageRef) -> bytes:
    if isinstance(plan.source, File):
        return bytes(plan.source)
    if not isinstance(stored.content, str):
        return bytes(stored.content)
    with open(stored.content, "rb") as file:
        return file.read()


def _suffix(content: bytes) -> str:
    if content.startswith(b"\xff\xd8"):
        return "jpg"
    with Image.open(io.BytesIO(content)) as image:
        return _SUFFIXES.get(str(image.format), str(image.format).lower())


def _in_source(error: SampleError, order: Any) -> SampleError:
    return sample_error(int(order[error.index]), error.path, error.op, error.cause)


def _warn_of_losses(first: Record, kind: str) -> None:
    if first.label is None and kind in ("lmdb", "leveldb", "recordio"):
        warn(f"The samples have no labels, and in {kind} they will read as 0.")
    if first.fields and kind != "tar":
        warn(f"The fields {list(first.fields)} are left out. Only tar can hold them.")
