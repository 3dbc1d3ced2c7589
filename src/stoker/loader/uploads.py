"""Delivers batches on a CUDA device: uint8 goes up, and normalising and all that follows it happen there."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stoker.device.cuda import SideStream, Transfer
from stoker.loader.finishing import Collated, mix, to_output, wrap
from stoker.loader.workshop import Settings
from stoker.media.stack import Stack, arranged


class Uploads:
    def __init__(self, settings: Settings) -> None:
        assert settings.device is not None
        self._settings = settings
        self._stream = SideStream(settings.device)

    def pinned(self, size: int) -> NDArray[np.uint8]:
        return self._stream.pinned(size)

    def start(self, batch: Collated) -> tuple[Any, Transfer]:
        """Queues the copies and the arithmetic, and does not wait for them."""
        settings = self._settings
        with self._stream.transfer(holding=batch.images) as transfer:
            if settings.collate:
                return _moved(to_output(settings, batch), transfer), transfer
            images = [self._finished(stack, transfer) for stack in batch.rows.stacks]
            if settings.recipe.per_batch:
                images = [image.float() for image in images]
                mix(settings, batch, images)
            for view, stack in enumerate(batch.rows.stacks):
                images[view] = transfer.cast(images[view], settings.final_dtype(stack.form))
            return wrap(settings, batch, images, transfer.send), transfer

    def finish(self, started: tuple[Any, Transfer]) -> Any:
        batch, transfer = started
        self._stream.hand_over(transfer)
        return batch

    def wait(self) -> None:
        self._stream.wait()

    @staticmethod
    def _finished(stack: Stack, transfer: Transfer) -> Any:
        """The same float32 operations as the host's store, so the same values."""
        images = transfer.send_pinned(stack.array)
        if not stack.defers:
            return images
        images = images.float()
        pixels = arranged(images, stack.layout, "NTHWC")
        pixels.mul_(transfer.send(np.array(stack.scale, np.float32))).add_(
            transfer.send(np.array(stack.shift, np.float32))
        )
        for row, patches in stack.deferred.items():
            for left, top, width, height, values in patches:
                ordered = values[..., ::-1] if stack.form.bgr else values
                pixels[row, ..., top : top + height, left : left + width, :] = transfer.send(ordered.copy())
        return images


def _moved(value: Any, transfer: Transfer) -> Any:
    """Sends the arrays inside whatever the user's `collate` made."""
    if hasattr(value, "_converted"):
        return value._converted(lambda item: _moved(item, transfer))
    if isinstance(value, Mapping):
        return {name: _moved(item, transfer) for name, item in value.items()}
    if isinstance(value, tuple) and hasattr(value, "_make"):
        return value._make(_moved(item, transfer) for item in value)
    if type(value) in (list, tuple):
        return type(value)(_moved(item, transfer) for item in value)
    return transfer.send(value)
