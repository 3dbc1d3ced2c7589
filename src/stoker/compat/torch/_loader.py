"""The drop-in. Sampling, seeding, workers and pinning are torch's own; only the fetching of a batch is wrapped."""

import os
import threading
from functools import wraps
from typing import TYPE_CHECKING, Any, TypeVar

import torch.utils.data

from stoker.compat.torch._accelerate import follow_into_accelerate
from stoker.compat.torch._fetching import Fetcher, WorkerStart
from stoker.compat.torch._tally import tally_of
from stoker.compat.torch._transport import Inbox

T = TypeVar("T", covariant=True)

_starting = threading.RLock()


class DataLoader(torch.utils.data.DataLoader[T]):
    """Takes the arguments of `torch.utils.data.DataLoader`, and under the same seeds yields equal batches.

    While it runs the dataset's code, JPEGs that are opened with Pillow are decoded only as far as the crop needs,
    and `ToTensor` and `Normalize` write straight into the batch.
    """

    if not TYPE_CHECKING:  # which then sees torch's signature, as does Lightning when it rebuilds a loader

        @wraps(torch.utils.data.DataLoader.__init__, assigned=())
        def __init__(self, *arguments: Any, **named: Any) -> None:
            super().__init__(*arguments, **named)
            follow_into_accelerate(self, DataLoader)

    def explain(self) -> str:
        """Says what share of the images so far took the fast path, and what stopped the others."""
        return str(tally_of(self))

    def _get_iterator(self) -> Any:
        own, tally = vars(self), tally_of(self)
        if not self.num_workers:
            iterator: Any = super()._get_iterator()
            iterator._dataset_fetcher = Fetcher(iterator._dataset_fetcher, tally)
            return iterator
        # Libraries read `worker_init_fn`, and Lightning seeds workers only if it is None. So it is ours just for now.
        with _starting:
            inbox, users = Inbox(tally), self.worker_init_fn
            own["worker_init_fn"] = WorkerStart(users, inbox.address)
            try:
                iterator = super()._get_iterator()
            finally:
                own["worker_init_fn"] = users
        iterator._stoker_inbox = inbox
        return iterator


def _after_fork() -> None:
    global _starting
    _starting = threading.RLock()


os.register_at_fork(after_in_child=_after_fork)
