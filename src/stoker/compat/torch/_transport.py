"""Carries a worker's batches, and its counts, through torch's queue.

torch gives each batch new shared memory, which costs a fault for every page. So the worker keeps its segments, and
the parent keeps them mapped. A segment's first byte is set until the parent's last view of it is gone.
"""

import io
import itertools
import math
import os
import pickle
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from multiprocessing.reduction import DupFd, ForkingPickler
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from stoker.compat.torch._tables import HOLDERS, as_tensor
from stoker.compat.torch._tally import Tally
from stoker.device.buffers import ALIGNMENT, Memory, lease
from stoker.loader.shared_memory import mapped, new_file, set_free

_MOST_SPARES = 4

_addresses = itertools.count()
_inboxes: "weakref.WeakValueDictionary[int, Inbox]" = weakref.WeakValueDictionary()


@dataclass
class _Segment:
    memory: Memory
    descriptor: int | None  # until the parent has been sent it
    is_leased: bool = False  # in the worker

    def give_back(self, _: Memory) -> None:
        self.is_leased = False


class Outbox:
    """A worker's end."""

    def __init__(self, address: int) -> None:
        self._address, self._numbers = address, itertools.count()
        self._segments: dict[int, _Segment] = {}

    def allocate(self, shape: tuple[int, ...], dtype: Any) -> NDArray[Any]:
        size = math.prod(shape) * np.dtype(dtype).itemsize + ALIGNMENT
        fitting = (self._segments[number] for number in self._spares())
        segment = next((one for one in fitting if size <= one.memory.size <= 2 * size), None)
        if segment is None:
            descriptor = new_file(size)
            segment = self._segments[next(self._numbers)] = _Segment(mapped(descriptor, size), descriptor)
        segment.is_leased = True
        return lease(segment.memory[ALIGNMENT:], shape, np.dtype(dtype), segment.give_back)

    def parcel(self, batch: Any, tally: Tally) -> "_Call":
        """What to put in the queue. It comes out as the batch."""
        starts = {
            segment.memory.ctypes.data + ALIGNMENT: number
            for number, segment in self._segments.items()
            if segment.is_leased and not segment.memory[0]
        }
        places: list[tuple[int, tuple[int, ...], torch.dtype]] = []
        if starts:
            file = io.BytesIO()
            _Pickler(file, starts, places).dump(batch)
            batch = file.getvalue()
        new = []
        for number in {place[0] for place in places}:
            segment = self._segments[number]
            segment.memory[0] = 1
            if segment.descriptor is not None:
                new.append((number, segment.memory.size, DupFd(segment.descriptor)))
                os.close(segment.descriptor)
                segment.descriptor = None
        for number in (dropped := self._spares()[:-_MOST_SPARES]):
            if (descriptor := self._segments.pop(number).descriptor) is not None:
                os.close(descriptor)
        return _Call(_receive, (self._address, os.getpid(), tally, new, dropped, places if starts else None, batch))

    def _spares(self) -> list[int]:
        return [number for number, segment in self._segments.items() if not segment.is_leased and not segment.memory[0]]


class Inbox:
    """The parent's end, for the workers of one iterator."""

    def __init__(self, tally: Tally) -> None:
        self.address, self._tally = next(_addresses), tally
        self._segments: dict[tuple[int, int], Memory] = {}
        _inboxes[self.address] = self

    def receive(self, worker: int, tally: Tally, new: list[Any], dropped: list[int], places: Any, batch: Any) -> Any:
        self._tally.add(tally)
        for number, size, handle in new:
            descriptor = handle.detach()
            try:
                self._segments[worker, number] = mapped(descriptor, size)
            finally:
                os.close(descriptor)
        for number in dropped:
            self._segments.pop((worker, number), None)
        if places is None:
            return batch
        unpickler = _Unpickler(io.BytesIO(batch))
        unpickler.tensors = [_tensor(self._segments[worker, number], *kind) for number, *kind in places]
        return unpickler.load()


@dataclass
class _Call:
    function: Callable[..., Any]
    arguments: tuple[Any, ...]

    def __reduce__(self) -> Any:
        return self.function, self.arguments


def _receive(address: int, *contents: Any) -> Any:
    inbox = _inboxes.get(address)
    return inbox.receive(*contents) if inbox else None  # with its iterator gone, nobody waits for the batch


def _tensor(memory: Memory, shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
    give_back = partial(set_free, os.getpid(), memory)
    return as_tensor(lease(memory[ALIGNMENT:], shape, np.dtype(HOLDERS[dtype]), lambda _: give_back()), dtype)


class _Pickler(ForkingPickler):
    """Notes where the tensors that fill our segments lie, and leaves all else to torch."""

    def __init__(self, file: io.BytesIO, starts: dict[int, int], places: list[Any]) -> None:
        super().__init__(file)
        self._starts, self._places = dict(starts), places

    def reducer_override(self, value: Any) -> Any:
        is_plain = type(value) is torch.Tensor and value.layout is torch.strided and not value.is_nested
        if is_plain and value.ndim == 4 and value.is_contiguous() and value.data_ptr() in self._starts:
            self._places.append((self._starts.pop(value.data_ptr()), tuple(value.shape), value.dtype))
            return _placed, (len(self._places) - 1,)
        return NotImplemented


class _Unpickler(pickle.Unpickler):
    tensors: list[torch.Tensor]

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        return self.tensors.__getitem__ if found is _placed else found


def _placed(number: int) -> None:
    """Stands in a pickle for a tensor that lies in a segment."""
