"""Batches as torch's and JAX's arrays, on the host and on a GPU."""

import contextlib
import itertools

import jax
import numpy as np
import pytest
import torch
from pictures import MEAN, STD, TRAIN, numbered

import stoker
from stoker import ops
from stoker.loader.buffers import BufferPool

RECIPE = [*TRAIN, ops.Normalize(MEAN, STD)]
FULL = [*RECIPE, ops.RandomErasing(value="random"), ops.RandomChoice([ops.MixUp(num_classes=40), ops.CutMix()])]

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


def make(recipe=RECIPE, **options):
    return stoker.Loader(numbered(40), recipe, **{"batch_size": 4, "shuffle": True, **options})


@pytest.mark.parametrize("output", ["torch", "jax"])
@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_the_framework_gets_the_very_buffer(monkeypatch, output, dtype):
    addresses, allocate = [], BufferPool.allocate

    def noting(*arguments):
        addresses.append((array := allocate(*arguments)).ctypes.data)
        return array

    expected = torch.from_numpy(make().peek()["image"]).to(getattr(torch, dtype)).float().numpy()
    monkeypatch.setattr(BufferPool, "allocate", noting)
    batch = make(output=output, dtype=dtype).peek()
    image, kind = batch["image"], torch.Tensor if output == "torch" else jax.Array
    assert all(isinstance(part, kind) for part in (image, batch["label"], batch.index, batch.valid))
    assert str(image.dtype).endswith(dtype)
    assert addresses == [image.data_ptr() if output == "torch" else image.unsafe_buffer_pointer()]
    np.testing.assert_array_equal(image.float() if output == "torch" else image.astype("float32"), expected)


def test_jax_arrays_keep_their_values():
    kept = [batch["image"] for batch in make(output="jax")]
    np.testing.assert_array_equal(kept, [batch["image"] for batch in make()])


def test_jax_is_not_left_to_cut_a_label():
    with pytest.raises(stoker.ConfigError, match="jax_enable_x64"):
        stoker.Loader([{"label": 2**40}], output="jax").peek()


class LateDevice:
    """Stands in for torch.cuda, with a device as slow as CUDA allows: no copy ends until somebody waits for it."""

    def __init__(self, monkeypatch):
        self.copies, self.sent = [], []  # those in flight, with the bytes that their sources held; the types of all
        device = self

        class Event:
            def record(self, stream):
                self.copies, device.copies = device.copies, []

            def query(self):
                return False

            def synchronize(self):
                for address, content in self.copies:
                    now = np.ctypeslib.as_array((np.ctypeslib.ctypes.c_uint8 * len(content)).from_address(address))
                    assert now.tobytes() == content, "a buffer was reused while its copy was in flight"
                device.checked += len(self.copies)

        def send_pinned(transfer, array):
            self.copies.append((array.ctypes.data, array.tobytes()))
            self.sent.append(array.dtype)
            return torch.from_numpy(array.copy())

        self.checked = 0
        stream = type("Stream", (), {"wait_event": lambda self, event: None})()
        fakes = {"is_available": lambda: True, "current_device": lambda: 0, "Event": Event}
        fakes |= dict.fromkeys(("Stream", "current_stream"), lambda _: stream)
        for name, fake in (fakes | {"stream": contextlib.nullcontext}).items():
            monkeypatch.setattr(torch.cuda, name, fake)
        monkeypatch.setattr(torch.Tensor, "record_stream", lambda *_: None)
        monkeypatch.setattr("stoker.device.cuda.Transfer.send_pinned", send_pinned)
        monkeypatch.setattr("stoker.device.cuda.Transfer.send", lambda _, value: torch.tensor(value))
        monkeypatch.setattr("stoker.device.cuda.SideStream.pinned", lambda _, size: np.empty(size, np.uint8))


@pytest.mark.parametrize("device", ["stand-in", pytest.param("real", marks=needs_gpu)])
@pytest.mark.parametrize(("recipe", "dtype"), [(TRAIN, None), (RECIPE, "bfloat16"), (FULL, None), (FULL, "float16")])
@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
def test_a_device_gives_the_hosts_values(monkeypatch, device, recipe, dtype, layout):
    options = {"dtype": dtype, "layout": layout, "output": "torch"}
    on_host = list(make(recipe, **options))
    late = LateDevice(monkeypatch) if device == "stand-in" else None
    with make(recipe, device="cuda", **options) as loader:
        for ours, theirs in zip(loader, on_host, strict=True):
            assert ours["image"].is_cuda == (device == "real")
            torch.testing.assert_close(dict(ours.to("cpu")), dict(theirs))
    if late:
        assert set(late.sent) == {np.dtype(np.uint8)}
        assert late.checked == len(late.sent) >= 10


@needs_gpu
def test_batches_survive_a_busy_gpu():
    recipe = [ops.RandomResizedCrop(224), ops.Normalize(MEAN, STD)]
    work, sums = torch.ones(4096, 4096, device="cuda"), []
    for batch in itertools.islice(make(recipe, device="cuda", endless=True), 100):
        work @ work  # the host runs ahead of this, so the batch is read long after it is dropped
        sums.append(batch["image"].double().sum())
    expected = [b["image"].sum(dtype=np.float64) for b in itertools.islice(make(recipe, endless=True), 100)]
    np.testing.assert_allclose(torch.stack(sums).cpu(), expected)


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no CUDA device")
def test_a_missing_gpu_is_reported():
    with pytest.raises(stoker.ConfigError, match="no CUDA device"):
        make(device="cuda")
