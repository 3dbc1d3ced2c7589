"""Every case recorded from the real MXNet."""

import itertools
import time
import zlib
from pathlib import Path

import numpy as np
import pytest
from golden import assert_matches, cases

import stoker
from stoker.compat import mxnet as mx

pytestmark = pytest.mark.filterwarnings("ignore:.*as in MXNet")


@pytest.fixture(autouse=True)
def in_its_folder(shared, monkeypatch):
    monkeypatch.chdir(shared / "data/mxnet")


def iterator_of(case):
    return getattr(mx.io, case["tool"].rpartition(".")[2])(**case["params"])


def labels(batches, count):
    return [batch.label[0].asnumpy().tolist() for batch in itertools.islice(batches, count)]


@cases("mxnet", "batches")
def test_batches(case, kernels):
    iterator, expected = iterator_of(case), np.load(case["expected"])
    assert isinstance(iterator, mx.io.MXDataIter)
    for side in ("provide_data", "provide_label"):
        [ours] = getattr(iterator, side)
        described = {"name": ours.name, "shape": list(ours.shape), "dtype": np.dtype(ours.dtype).name}
        assert [described | {"layout": ours.layout}] == case[side]
    for epoch in range(case["epochs"]):
        batches, valid = list(iterator), expected[f"e{epoch}_valid"]
        for number, (batch, rows) in enumerate(zip(batches, valid, strict=True)):
            assert_matches(batch.data[0].asnumpy()[:rows], expected[f"e{epoch}_data"][number, :rows], case["match"])
            np.testing.assert_allclose(batch.label[0][:rows], expected[f"e{epoch}_label"][number, :rows], rtol=2e-7)
            np.testing.assert_array_equal(batch.index[:rows], expected[f"e{epoch}_index"][number, :rows])
        if (name := f"e{epoch}_pad") in expected and name not in case.get("tool_bug_in", ()):
            assert [batch.pad for batch in batches] == expected[name].tolist()
        if not case["params"].get("round_batch", True):
            assert [iterator.batch_size - batch.pad for batch in batches] == valid.tolist()
        iterator.reset()


@cases("mxnet", "error")
def test_errors(case):
    with pytest.raises(mx.MXNetError):
        list(iterator_of(case))


@cases("mxnet", "records")
def test_records_are_read_and_written_alike(case, tmp_path):
    (rec, idx), expected = case["inputs"], np.load(case["expected"])
    reader = mx.recordio.MXIndexedRecordIO(idx, rec, "r")
    payloads = [reader.read_idx(key) for key in reader.keys]
    assert (reader.keys, list(reader.idx.values())) == (expected["key"].tolist(), expected["offset"].tolist())
    assert list(map(zlib.crc32, payloads)) == expected["crc32"].tolist()
    assert list(iter(mx.recordio.MXRecordIO(rec, "r").read, None)) == payloads
    if "labels" in expected:
        headers, images = zip(*map(mx.recordio.unpack, payloads), strict=True)
        for name in ("flag", "id", "id2"):
            assert [getattr(header, name) for header in headers] == expected[name].tolist()
        assert list(map(mx.recordio.pack, headers, images)) == payloads
        for source in (stoker.open(rec), stoker.open(rec, idx=False)):
            np.testing.assert_array_equal(np.hstack([sample["label"] for sample in source]), expected["labels"])
            assert tuple(sample["image"] for sample in source) == images
    with mx.recordio.MXIndexedRecordIO(tmp_path / "idx", tmp_path / "rec", "w") as writer:
        for key, payload in zip(reader.keys, payloads, strict=True):
            writer.write_idx(key, payload)
    assert [(tmp_path / name).read_bytes() for name in ("rec", "idx")] == [
        Path(name).read_bytes() for name in (rec, idx)
    ]


@cases("mxnet", "behaviour")
def test_behaviour(case):
    iterator, observed = iterator_of(case), case["observed"]
    match case["name"]:
        case "debug_skip_load":
            iterator.debug_skip_load()
            assert labels(iterator, 11) == observed["on_new_iterator"]
            iterator.reset()
            assert labels(iterator, 3) == observed["then_reset"]
            labels(other := iterator_of(case), 2)
            other.debug_skip_load()
            assert labels(other, 3) == observed["switched_on_after_two_batches"]
        case "random_crop_range":
            whole = stoker.decode(stoker.open("rec/coordinates.rec")[0]["image"]).transpose(2, 0, 1).astype(np.float32)
            places = {
                whole[:, top : top + 5, left : left + 5][..., ::step].tobytes(): (top, left, step < 0)
                for top, left, step in itertools.product(range(4), range(5), (1, -1))
            }
            crops = [crop for _ in range(30) for crop in (iterator.reset(), next(iterator))[1].data[0]]
            rows, columns, mirrored = zip(*(places[crop.tobytes()] for crop in crops), strict=True)
            assert (sorted(set(rows)), sorted(set(columns))) == (observed["rows"], observed["columns"])
            assert 0.44 < np.mean(mirrored) < 0.56
        # The rest are bugs in MXNet.
        case "iter_next_on_new_iterator":
            seen = [iterator.getlabel().tolist() for _ in iter(iterator.iter_next, False)]
            assert (seen[0], len(seen)) == (observed[0][1], 3)
        case "reset_before_reading":
            time.sleep(0.1)
            iterator.reset()
            assert labels(iterator, 1) == [observed["file_order"][:4]]
        case name:
            assert name == "batch_buffers_are_reused"
            first = next(iterator)
            for _ in range(4):
                list(iterator), iterator.reset()
            assert first.label[0].tolist() == observed["at_once"]
