"""The ops draw as torchvision's do: two-sample tests on what both draw, with fixed seeds."""

import numpy as np
import pytest
import torch
from pictures import load, picture
from scipy.stats import chisquare, ks_2samp
from torchvision.transforms import v2

from stoker import ops

COUNT = 3000


def theirs(transform, width, height):
    torch.manual_seed(0)
    return [transform.make_params([torch.zeros(3, height, width)]) for _ in range(COUNT)]


def geometries(op, width, height):
    return load([np.zeros((height, width, 3), np.uint8)] * COUNT, [op]).geometry


def assert_alike(ours, expected):
    for column, other in zip(np.array(ours).round(3).T, np.array(expected).round(3).T, strict=True):
        assert ks_2samp(column, other, method="asymp").pvalue > 0.001


@pytest.mark.parametrize("size", [(120, 90), (40, 200), (400, 9)])  # the last mostly falls back on the centre
@pytest.mark.parametrize("arguments", [{}, {"scale": (0.5, 0.9), "ratio": (1, 3)}])
def test_random_resized_crop(size, arguments):
    ours = [g.inverse().boxes([0, 0, 8, 8])[0] for g in geometries(ops.RandomResizedCrop(8, **arguments), *size)]
    expected = theirs(v2.RandomResizedCrop(8, **arguments), *size)
    assert_alike(
        [(x, y, right - x, bottom - y) for x, y, right, bottom in ours],
        [(p["left"], p["top"], p["width"], p["height"]) for p in expected],
    )


@pytest.mark.parametrize(
    "arguments", [{"size": 6}, {"size": (8, 10), "padding": (2, 1)}, {"size": 12, "pad_if_needed": True}]
)
def test_random_crop_reaches_the_same_places_equally(arguments):
    ours = [tuple(g.inverse().points([0, 0]).tolist()) for g in geometries(ops.RandomCrop(**arguments), 10, 8)]
    expected = theirs(v2.RandomCrop(**arguments), 10, 8)
    assert set(ours) == {(p["left"] - p["padding"][0], p["top"] - p["padding"][1]) for p in expected}
    assert chisquare(np.unique(ours, axis=0, return_counts=True)[1]).pvalue > 0.001


def test_flips_are_independent_and_follow_p():
    batch = load([picture(2, 2)] * COUNT, [ops.RandomHorizontalFlip(), ops.RandomVerticalFlip(0.2)])
    outcomes = np.bincount([2 * (g.matrix[0] < 0) + (g.matrix[4] < 0) for g in batch.geometry])
    assert chisquare(outcomes, np.array([0.4, 0.1, 0.4, 0.1]) * COUNT).pvalue > 0.001


def test_random_affine():
    from torchvision.transforms.functional import _get_inverse_affine_matrix

    arguments = {"degrees": (-10, 40), "translate": (0.2, 0.1), "scale": (0.5, 2), "shear": (-5, 20, 0, 10)}
    expected = [
        _get_inverse_affine_matrix([15, 10], p["angle"], p["translate"], p["scale"], p["shear"])
        for p in theirs(v2.RandomAffine(**arguments), 30, 20)
    ]
    assert_alike([g.inverse().matrix for g in geometries(ops.RandomAffine(**arguments), 30, 20)], expected)


def test_random_rotation():
    ours = [[np.degrees(np.arcsin(g.matrix[1]))] for g in geometries(ops.RandomRotation((-10, 50)), 4, 4)]
    assert_alike(ours, [[p["angle"]] for p in theirs(v2.RandomRotation((-10, 50)), 4, 4)])


def test_random_erasing():
    erased = load([np.ones((30, 40, 1), np.uint8)] * COUNT, [ops.RandomErasing(1)])["image"][..., 0] == 0
    rows, columns = erased.any(axis=2), erased.any(axis=1)
    ours = np.stack([rows.argmax(axis=1), columns.argmax(axis=1), rows.sum(axis=1), columns.sum(axis=1)], axis=1)
    assert_alike(ours, [[p[key] for key in "ijhw"] for p in theirs(v2.RandomErasing(1), 40, 30)])


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("ColorJitter", (0.4, 0.4, 0.4, 0.1)),
        ("RandomGrayscale", (0.3,)),
        ("GaussianBlur", (5,)),
        ("RandAugment", ()),
        ("TrivialAugmentWide", ()),
    ],
)
def test_photometric_ops_change_a_picture_as_much(name, arguments):
    image = picture(40, 36)
    torch.manual_seed(0)
    transform = getattr(v2, name)(*arguments)

    def measures(images):
        images = np.asarray(images, np.float32)
        return np.concatenate([images.mean(axis=(1, 2)), np.abs(images - image).mean(axis=(1, 2))], axis=1).round(1)

    ours = load([image] * COUNT, [getattr(ops, name)(*arguments)])["image"]
    assert_alike(measures(ours), measures([np.asarray(transform(image)) for _ in range(COUNT)]))


@pytest.mark.parametrize("name", ["MixUp", "CutMix"])
@pytest.mark.parametrize("alpha", [0.2, 1.0, 8.0])
def test_mixing_shares(name, alpha):
    import stoker

    source = [(np.zeros((20, 30, 3), np.uint8), label) for label in (0, 1)]
    loader = stoker.Loader(source, [getattr(ops, name)(alpha, num_classes=2)], batch_size=2, endless=True, threads=0)
    ours = [batch["label"][0, :1] for batch, _ in zip(loader, range(COUNT), strict=False)]
    expected = theirs(getattr(v2, name)(alpha=alpha, num_classes=2), 30, 20)
    assert_alike(np.float64(ours), [[p.get("lam", p.get("lam_adjusted"))] for p in expected])


def test_containers_follow_their_probabilities():
    def paint(level):
        return lambda image: image.point(lambda _: level)

    recipe = [ops.RandomChoice([paint(0), paint(1), paint(2)], p=[1, 0, 3]), ops.RandomApply([paint(1)], p=0.2)]
    levels = load([picture(2, 2)] * COUNT, recipe)["image"][:, 0, 0, 0]
    assert chisquare(np.bincount(levels), np.array([0.2, 0.2, 0.6]) * COUNT).pvalue > 0.001
