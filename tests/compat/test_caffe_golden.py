"""Every case recorded from the real Caffe."""

import itertools
import warnings
import zlib
from pathlib import Path

import numpy as np
import pytest
from golden import assert_matches, cases

import stoker
from stoker.compat import caffe

IGNORED_BY_CAFFE = ("raw_gray_force_color", "png_gray_force_encoded_color", "syntax_current_old_fields")
NEEDLESS_REFUSALS = ("error_leveldb_opened_twice", "error_mean_3d")


@pytest.fixture(autouse=True)
def in_its_folder(shared, monkeypatch):
    monkeypatch.chdir(shared / "data/caffe")
    monkeypatch.syspath_prepend("python")
    monkeypatch.setattr("sys.dont_write_bytecode", True)


def net_of(case):
    return caffe.Net(case["params"]["prototxt"], getattr(caffe, case["params"]["phase"]))


def read_mean(path):
    return caffe.io.blobproto_to_array(caffe.proto.caffe_pb2.BlobProto.FromString(Path(path).read_bytes()))


@cases("caffe", "batches")
def test_batches(case, kernels):
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always", UserWarning)
        net, expected = net_of(case), np.load(case["expected"])
    assert any("has no effect" in str(w.message) for w in warned) == (case["name"] in IGNORED_BY_CAFFE)
    if case["name"] == "rand_skip":  # ours works, and has a test of its own
        net.layers[0].loader.load_state_dict(net.layers[0].loader.state_dict() | {"position": 0})
    assert {f"b0_{name}" for name in net.blobs} == {name for name in expected if name.startswith("b0_")}
    for call in range(case["params"]["forward_calls"]):
        net.forward()
        for name, blob in net.blobs.items():
            assert_matches(blob.data, expected[f"b{call}_{name}"], case["match"] if name == "data" else {})


@cases("caffe", "error")
def test_errors(case):
    def run():
        net = net_of(case)
        return [net.forward() for _ in range(case["params"]["forward_calls"])]

    if case["name"] in NEEDLESS_REFUSALS:
        assert all(np.ptp(data) > 0 for data in run()[0].values())
    else:
        with pytest.raises(stoker.StokerError):
            run()


@cases("caffe", "records")
def test_records(case):
    source, expected = stoker.open(case["inputs"][0]), np.load(case["expected"])
    assert [source.key(i) for i in range(len(source))] == expected["key"].astype(str).tolist()
    assert source.labels.tolist() == expected["fields"][:, 3].tolist()
    for sample, crc, fields in zip(source, expected["crc32"], expected["fields"], strict=True):
        if isinstance(image := sample["image"], bytes):
            datum = caffe.proto.caffe_pb2.Datum(data=image, label=sample["label"], encoded=True)
        else:
            datum = caffe.io.array_to_datum(
                (image[..., ::-1] if fields[0] == 3 else image).transpose(2, 0, 1), sample["label"]
            )
        contents = [datum.SerializeToString()]
        datum.encoded = datum.encoded  # convert_imageset writes it also when it is false
        assert crc in map(zlib.crc32, [*contents, datum.SerializeToString()])


@cases("caffe", "blob")
def test_blobs(case):
    expected = np.load(case["expected"])["mean"]
    np.testing.assert_array_equal(read_mean(case["inputs"][0]), expected)
    planes = stoker.open(case["inputs"][0])[0]["image"].transpose(2, 0, 1)
    np.testing.assert_array_equal(planes[::-1] if len(planes) == 3 else planes, expected.reshape(planes.shape))


@cases("caffe", "transformer")
def test_transformer(case):
    params, expected = dict(case["params"]), np.load(case["expected"])
    transformer = caffe.io.Transformer({"data": params.pop("input_shape")})
    for name, value in params.items():
        getattr(transformer, f"set_{name}")("data", read_mean(value)[0] if isinstance(value, str) else value)
    image = caffe.io.load_image(case["inputs"][0])
    output = transformer.preprocess("data", image)
    assert_matches(image, expected["input"], {})
    assert_matches(output, expected["output"], case["match"])
    assert_matches(transformer.deprocess("data", output), expected["deprocessed"], case["match"])


@cases("caffe", "behaviour")
def test_random_crops(case, kernels):
    phase, observed = getattr(caffe, case["params"]["phase"]), case["observed"]
    crops, centred = (caffe.Net(path, phase).forward()["data"] for path in case["inputs"][:2])
    whole = stoker.open("db/coordinates_lmdb", color="bgr")[0]["image"].transpose(2, 0, 1)
    places = {
        whole[:, top : top + 5, left : left + 5][..., ::step].tobytes(): (top, left, step < 0)
        for top, left, step in itertools.product(range(4), range(5), (1, -1))
    }
    rows, columns, mirrored = zip(*(places[crop.astype(np.uint8).tobytes()] for crop in crops), strict=True)
    assert (sorted(set(rows)), sorted(set(columns))) == (observed["rows"], observed["columns"])
    assert 0.44 < np.mean(mirrored) < 0.56
    assert np.abs(centred).max() == observed["largest_value_after_mean"]
