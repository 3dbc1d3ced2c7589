"""Resizes, crops, flips, padding and the store, against Pillow, torchvision and OpenCV."""

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from pictures import MEAN, STD, distance, encode, jpeg, load, picture, pillows, through
from PIL import Image
from torchvision import transforms as tv

import stoker
from stoker import ops

FILTERS = {"nearest": (0, cv2.INTER_NEAREST), "bilinear": (2, cv2.INTER_LINEAR), "bicubic": (3, cv2.INTER_CUBIC)}
sides = st.one_of(st.integers(1, 12), st.integers(1, 150), st.integers(100, 700))
sizes = st.tuples(sides, sides)


@settings(max_examples=200)
@given(size=sizes, target=sizes, kind=st.sampled_from([Image.Resampling(code) for code in range(6)]))
def test_antialiased_resizing_equals_pillows(kernels, size, target, kind):
    image = picture(*size, noise=200)
    assert distance(through(image, [ops.Resize(target[::-1], kind.name.lower())]), image.resize(target, kind)) == 0


@settings(max_examples=200)
@given(size=sizes, target=sizes, name=st.sampled_from(list(FILTERS)))
def test_plain_resizing_is_within_a_level_of_opencvs(kernels, size, target, name):
    image = picture(*size, noise=200)
    expected = cv2.resize(np.asarray(image), target, interpolation=FILTERS[name][1])
    ours = through(image, [ops.Resize(target[::-1], name, antialias=False)])
    assert distance(ours, expected) <= (name != "nearest")


@pytest.mark.parametrize("name", ["bilinear", "bicubic"])
def test_resize_then_centre_crop_equals_torchvision(imagenet, kernels, name):
    board = Image.fromarray((np.indices((601, 803)).sum(axis=0) % 2 * 255).astype(np.uint8))
    files = [encode(board, "PNG"), encode(board, quality=100), *imagenet[::5]]
    theirs = tv.Compose([tv.Resize(256, FILTERS[name][0]), tv.CenterCrop(224)])
    ours = load(files, [ops.Resize(256, name), ops.CenterCrop(224)])["image"]
    assert distance(ours, [np.asarray(theirs(pillows(file))) for file in files]) == 0


small = st.integers(1, 40)
pads = st.tuples(*[st.integers(0, 9)] * 4)
moves = st.one_of(
    st.tuples(st.just("Resize"), st.tuples(small, small), st.sampled_from([0, 2, 3])),
    st.tuples(st.just("Resize"), small),
    st.tuples(st.just("CenterCrop"), st.tuples(small, small)),
    st.tuples(st.sampled_from(["RandomHorizontalFlip", "RandomVerticalFlip"]), st.just(1.0)),
    st.tuples(st.just("Pad"), pads, st.sampled_from([0, 77, (1, 2, 3)])),
    st.tuples(st.just("Pad"), pads, st.just(0), st.sampled_from(["edge", "reflect", "symmetric"])),
)


@settings(max_examples=600)
@given(chain=st.lists(moves, max_size=6), size=st.tuples(st.integers(5, 60), st.integers(5, 60)), grey=st.booleans())
def test_any_chain_of_moves_equals_torchvisions(kernels, chain, size, grey):
    content = encode(picture(*size).convert("L" if grey else "RGB"))
    expected = tv.Compose([getattr(tv, name)(*arguments) for name, *arguments in chain])(pillows(content))
    assert distance(through(content, [getattr(ops, name)(*arguments) for name, *arguments in chain]), expected) == 0


def test_negative_padding_crops():
    image = picture(20, 16)
    assert distance(through(image, [ops.Pad((-2, 3, 1, -4), 9)]), tv.Pad((-2, 3, 1, -4), 9)(image)) == 0


@pytest.mark.parametrize("size", [(90, 31), (31, 90), (50, 50)])
def test_max_size_bounds_the_long_side_as_in_torchvision(size):
    from torchvision.transforms import v2

    image = picture(*size)
    for short in (20, None):
        assert distance(through(image, [ops.Resize(short, max_size=41)]), v2.Resize(short, max_size=41)(image)) == 0


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize(("width", "count"), [(3, 1), (37, 2), (224, 16)])  # the last is large enough to be streamed
def test_normalising_and_storing_match_torch(kernels, layout, dtype, width, count):
    content = jpeg(width, 224)
    options = {"layout": layout, "output": "torch"}
    full = load([content] * count, [ops.Normalize(MEAN, STD)], **options)["image"]
    expected = tv.Normalize(MEAN, STD)(tv.ToTensor()(pillows(content)))
    torch.testing.assert_close(full[-1], expected if layout == "NCHW" else expected.permute(1, 2, 0), atol=1e-6, rtol=0)
    narrow = load([content] * count, [ops.Normalize(MEAN, STD)], dtype=dtype, **options)["image"]
    assert narrow.is_contiguous()
    assert torch.equal(narrow, full.to(getattr(torch, dtype)))


@pytest.mark.parametrize("std", [1e-7, 1e-3, 1e4, 1e7])
def test_float16_overflows_and_underflows_as_numpy_does(kernels, std):
    ramp = np.arange(256, dtype=np.uint8).reshape(16, 16, 1)
    with np.errstate(over="ignore"):
        expected = through(ramp, [ops.Normalize(0.5, std)]).astype(np.float16)
    assert through(ramp, [ops.Normalize(0.5, std)], dtype=np.float16).tobytes() == expected.tobytes()


def test_a_float_type_without_normalize_keeps_the_levels():
    image = picture(9, 7)
    assert distance(through(image, [], dtype="float32"), image) == 0


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
def test_bgr_and_gray(photos, kernels, layout):
    def first(color, *recipe):
        source = stoker.open(photos, color=color)
        image = stoker.Loader(source, [ops.Resize((20, 30)), *recipe], layout=layout).peek()["image"][0]
        return image.transpose(1, 2, 0) if layout == "NCHW" else image

    original = pillows(photos / "a/00.jpg")
    bgr = np.asarray(original.resize((30, 20), 2))[..., ::-1]
    assert distance(first("bgr"), bgr) == 0
    assert distance(first("bgr", ops.Normalize(MEAN, STD)), (bgr / 255 - MEAN) / STD) < 1e-6
    assert first("bgr", ops.Pad(1, fill=(1, 2, 3)))[0, 0].tolist() == [1, 2, 3]
    assert distance(first("gray"), original.convert("L").resize((30, 20), 2)) == 0


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_arrays_with_any_strides_are_images(kernels, channels):
    array = np.random.default_rng(0).integers(0, 256, (20, 31, channels), np.uint8)
    for view in (array, array[::-1, ::2], np.asfortranarray(array), array[..., ::-1]):
        assert distance(through(view, [ops.RandomHorizontalFlip(1)]), view[:, ::-1]) == 0


@given(chain=st.lists(moves, max_size=4), seed=st.integers(0, 99))
def test_geometry_says_where_each_pixel_came_from(chain, seed):
    y, x = np.indices((50, 60))
    ramps = np.stack([4 * x, 4 * y, np.full_like(x, 255)], axis=2).astype(np.uint8)
    chain = [move for move in chain if move[0] in ("CenterCrop", "RandomHorizontalFlip", "RandomVerticalFlip")]
    recipe = [
        ops.RandomResizedCrop((70, 64), (0.5, 1)),
        ops.RandomRotation(40),
        *(getattr(ops, n)(*a) for n, *a in chain),
    ]
    batch = load([ramps], recipe, seed=seed)
    image, geometry = batch["image"][0], batch.geometry[0]
    assert (geometry.source_size, geometry.size) == ((50, 60), image.shape[:2])
    rows, columns = np.nonzero(image[..., 2] == 255)
    origins = geometry.inverse().points(np.stack([columns, rows], axis=1) + 0.5)
    np.testing.assert_allclose(origins, image[rows, columns, :2] / 4 + 0.5, atol=1)


def test_geometry_moves_boxes():
    geometry = load([picture(100, 50)], [ops.RandomHorizontalFlip(1), ops.Resize((25, 200)), ops.Pad((3, 0))]).geometry[
        0
    ]
    assert geometry.boxes([[10, 10, 30, 20]]).tolist() == [[143, 5, 183, 10]]
    assert geometry.boxes([]).shape == (0, 4)
