"""What LMDB and LevelDB share: records in the order of their keys, each a Caffe Datum or a bare image file."""

from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from stoker.core.errors import FormatError, damaged
from stoker.plan.sample import Sample
from stoker.sources.container import Container, key_in, saved_classes
from stoker.sources.datum import messages, read_datum
from stoker.sources.names import is_image_file
from stoker.storage.indexes import Index, indexed
from stoker.storage.location import Location


class Datums(Container):
    def __init__(
        self,
        place: Location,
        files: Sequence[Location],
        index: Index,
        classes: Iterable[str] | None,
        color: str | None,
        orient: bool,
    ) -> None:
        super().__init__(place, saved_classes(place, classes), color, orient)
        self._files, self._index, self._sizes = files, index, index["sizes"]
        if not len(self):
            raise FormatError(f"{place} holds no records.")
        messages()  # so that a missing extra is reported now, and not for each sample

    @cached_property
    def labels(self) -> NDArray[np.int64] | None:
        """The first use reads every record. They are then cached."""
        if "label" not in self[0]:
            return None

        def scan() -> Index:
            return {"labels": np.fromiter((sample.get("label", 0) for sample in self._all()), np.int64, len(self))}

        return indexed(f"{self.format} labels", self._files, scan)["labels"]

    def _key(self, index: int) -> str:
        return key_in(self._index, index)

    def _sample(self, index: int, value: memoryview, file: Location, offset: int) -> Sample:
        if value and value[0] not in b"\x08\x22" and is_image_file(value):  # as LSUN has them
            return {"image": self._image_ref(index, value)}
        try:
            image, label = read_datum(value)
        except ValueError as error:
            raise damaged(file, offset, f"key {self._key(index)}: {error}") from None
        return {"image": self._image_ref(index, image), "label": label}
