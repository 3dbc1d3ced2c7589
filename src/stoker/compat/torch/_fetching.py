"""Makes a batch with torch's own fetcher, while images are deferred and conversions fused."""

import multiprocessing.util
import sys
import weakref
from collections.abc import Callable, Sized
from dataclasses import dataclass
from typing import Any

import torch.utils.data
from torch.utils.data._utils.collate import default_collate
from torch.utils.data.dataloader import _DatasetKind

from stoker.compat.torch._fusing import Fusing
from stoker.compat.torch._stacking import Stacker
from stoker.compat.torch._tally import Tally
from stoker.compat.torch._transport import Outbox
from stoker.device.buffers import BufferPool
from stoker.media.deferred.scope import Deferring
from stoker.media.seek_cache import seek_cache

_SPARE_BUFFERS = 4
_PATIENCE, _SELDOM = 32, 16  # after so many batches in a row with no image, only one in so many is watched for any


class Fetcher:
    """Stands in for torch's. It counts into a tally, or in a worker sends the counts with each batch."""

    def __init__(self, fetcher: Any, recipient: Tally | Outbox) -> None:
        self._fetcher, self._recipient, self._cache = fetcher, recipient, seek_cache()
        self._without_images = 0
        self._stacker: Stacker | None = None
        if fetcher.auto_collation and fetcher.collate_fn is default_collate:
            memory = recipient if isinstance(recipient, Outbox) else BufferPool(_SPARE_BUFFERS)
            self._stacker = Stacker(memory.allocate)
            fetcher.collate_fn = self._stacker.collate
        if self._cache and isinstance(recipient, Outbox):
            multiprocessing.util.Finalize(self, self._cache.flush, exitpriority=0)  # a worker runs no atexit hooks
        elif self._cache:
            weakref.finalize(self, self._cache.flush)

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self)["_fetcher"], name)

    def fetch(self, index: Any) -> Any:
        self._without_images += 1
        if self._without_images > _PATIENCE and self._without_images % _SELDOM:
            return self._fetcher.fetch(index)
        stacker = self._stacker
        fusing = Fusing(stacker, _last_transform(self._fetcher.dataset) if stacker else None)
        deferring = Deferring(self._cache)
        if stacker:
            stacker.begin(len(index) if isinstance(index, Sized) else 0, lambda: deferring.trails or fusing.count)
        try:
            with deferring, fusing:
                batch = self._fetcher.fetch(index)
        finally:
            in_place = stacker.end() if stacker else 0
        if not deferring.trails and not fusing.count:
            return batch
        self._without_images = 0
        if self._cache:
            self._cache.add(())  # writes what is due, for the other workers
        tally = Tally(fused=fusing.count, in_place=in_place)
        tally.count(deferring.trails)
        if isinstance(self._recipient, Outbox):
            return self._recipient.parcel(batch, tally)
        self._recipient.add(tally)
        return batch


@dataclass
class WorkerStart:
    """A `worker_init_fn`, which torch calls just before it makes the worker's fetcher."""

    users: Callable[[int], object] | None
    address: int

    def __call__(self, worker: int) -> None:
        create, outbox, info = _DatasetKind.create_fetcher, Outbox(self.address), torch.utils.data.get_worker_info()

        def create_fetcher(kind: Any, dataset: Any, *rest: Any) -> Any:
            fetcher = create(kind, dataset, *rest)  # type: ignore[no-untyped-call]
            return Fetcher(fetcher, outbox) if info and dataset is info.dataset else fetcher

        _DatasetKind.create_fetcher = staticmethod(create_fetcher)  # type: ignore[method-assign]
        if self.users is not None:
            self.users(worker)


def _last_transform(dataset: Any) -> Any:
    """The transform whose result goes to `collate` unseen by any code of the user's, where that is certain."""
    while type(dataset) is torch.utils.data.Subset:
        dataset = dataset.dataset
    folders = sys.modules.get("torchvision.datasets.folder")
    return dataset.transform if folders and type(dataset) in (folders.ImageFolder, folders.DatasetFolder) else None
