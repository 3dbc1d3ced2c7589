"""NDArrayIter."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from stoker.compat.mxnet._iterators import DataDesc, DataIter, Epochs, Rows
from stoker.compat.mxnet.nd import NDArray
from stoker.core.arguments import integer, one_of
from stoker.core.errors import ConfigError
from stoker.loader.loader import Loader
from stoker.sources.recordio_format import exact_floats


class NDArrayIter(DataIter):
    """Batches of an array, or of a list or a dict of arrays. As in MXNet, the shuffle follows `np.random.seed`.

    `last_batch_handle` is "pad", which fills the last batch from the start; "discard"; or "roll_over", which keeps
    what is left for the next epoch's first batch.
    """

    def __init__(
        self,
        data: Any,
        label: Any = None,
        batch_size: int = 1,
        shuffle: bool = False,
        last_batch_handle: str = "pad",
        data_name: str = "data",
        label_name: str = "softmax_label",
    ) -> None:
        super().__init__(integer("batch_size", batch_size, 1))
        self.data, self.label = _named(data, data_name), _named(label, label_name)
        self.last_batch_handle = one_of("last_batch_handle", last_batch_handle, ("pad", "discard", "roll_over"))
        lengths = {name: len(array) for name, array in self.data + self.label}
        if not self.data or len(set(lengths.values())) > 1:
            raise ConfigError(f"NDArrayIter needs data, in arrays of one length; it got {lengths}.")
        self.num_data, self.shuffle = len(self.data[0][1]), bool(shuffle)
        self.provide_data, self.provide_label = (
            [DataDesc(name, (batch_size, *array.shape[1:]), array.dtype.type) for name, array in named]
            for named in (self.data, self.label)
        )
        self.hard_reset()

    def hard_reset(self) -> None:
        """Also drops what was rolled over."""
        seed = int(np.random.randint(2**31)) if self.shuffle else 0  # noqa: NPY002
        options: Any = {"shuffle": self.shuffle, "seed": seed, "last_batch": "pad", "threads": 0, "prefetch": 0}
        loader = Loader(Rows(self.num_data), batch_size=self.batch_size, shard=(0, 1), **options)
        self._epochs = Epochs(loader, self.num_data, wraps=False)
        self._rows = self._waiting = self._carried = np.zeros(0, np.int64)
        self._pad = 0

    def reset(self) -> None:
        ended = not self._epochs.left and len(self._waiting) < self.batch_size
        self._waiting = self._carried = self._waiting[
            : self.batch_size * (ended and self.last_batch_handle == "roll_over")
        ]
        self._epochs.reset()

    def iter_next(self) -> bool:
        self._pad, self._carried = len(self._carried), self._carried[:0]
        while len(self._waiting) < self.batch_size and self._epochs.left:
            batch, filler = self._epochs.take()
            if self.last_batch_handle == "pad":
                self._pad, filler = filler, 0
            self._waiting = np.append(self._waiting, batch.index[: self.batch_size - filler])
        if len(self._waiting) < self.batch_size:
            return False
        self._rows, self._waiting = np.split(self._waiting, [self.batch_size])
        return True

    def getdata(self) -> list[NDArray]:
        return [array[self._rows].view(NDArray) for _, array in self.data]

    def getlabel(self) -> list[NDArray]:
        return [array[self._rows].view(NDArray) for _, array in self.label]

    def getpad(self) -> int:
        return self._pad


def _named(given: Any, name: str) -> list[tuple[str, Any]]:
    """MXNet's own arrays keep their type, and any other becomes float32."""
    if isinstance(given, Mapping):
        pairs = list(given.items()) if type(given) is not dict else sorted(given.items())
    else:
        arrays = [] if given is None else given if isinstance(given, list) else [given]
        pairs = [(name if len(arrays) == 1 else f"_{i}_{name}", array) for i, array in enumerate(arrays)]
    if wrong := [name for name, array in pairs if not getattr(array, "shape", ())]:
        raise ConfigError(f"NDArrayIter takes arrays, or a list or a dict of them, and {wrong[0]} is none.")
    return [(name, array if isinstance(array, NDArray) else _as_floats(np.asarray(array))) for name, array in pairs]


def _as_floats(array: Any) -> Any:
    return exact_floats(array) if array.dtype.kind in "iu" else array.astype(np.float32, copy=False)
