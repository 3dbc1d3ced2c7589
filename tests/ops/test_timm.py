"""timm's transforms as ops: its pixels where the draws are pinned, and its distributions where they are not."""

import random
from collections import Counter

import numpy as np
import pytest
import torch
from pictures import distance, encode, jpeg, load, picture, pillows, through
from PIL import Image
from scipy import stats
from timm.data import auto_augment, create_transform, transforms
from timm.data.random_erasing import RandomErasing
from torchvision.transforms import Compose, ToTensor

import stoker
from stoker import ops

IMAGE = picture(45, 27).point(lambda level: 20 + level * 4 // 5)
STYLE = {"translate_const": 11, "img_mean": (124, 116, 104)}


@pytest.fixture(autouse=True)
def _seeded():
    random.seed(0)
    np.random.seed(0)  # noqa: NPY002
    torch.manual_seed(0)


def explained(transform):
    return stoker.Loader([(IMAGE, 0)], transform).explain()


def both(transform, count, image=IMAGE):
    """Many outcomes of ours, and as many of timm's, as HWC arrays."""
    assert "Not fused" not in explained(transform)
    theirs = [transform(image) for _ in range(count)]
    return (
        [sample["image"] for sample in load([image] * count, transform, collate=list)],
        [one.permute(1, 2, 0).numpy() if torch.is_tensor(one) else np.asarray(one) for one in theirs],
    )


def assert_alike(ours, theirs, *measures):
    for measure in measures:
        sides = ([round(float(measure(image)), 3) for image in images] for images in (ours, theirs))
        assert stats.ks_2samp(*sides, method="asymp").pvalue > 0.001


def assert_same_outcomes(ours, theirs):
    ours, theirs = (Counter(image.tobytes() for image in images) for images in (ours, theirs))
    assert ours.keys() == theirs.keys()
    assert stats.chi2_contingency([[side[key] for key in ours] for side in (ours, theirs)]).pvalue > 0.0001


@pytest.mark.parametrize("name", sorted(set(auto_augment.NAME_TO_OP) - {"GaussianBlurRand"}))
def test_each_change_has_timms_pixels(name):
    for magnitude in (0, 3, 7.7, 10, 14):
        change = auto_augment.AugmentOp(name, 1, magnitude, STYLE | {"magnitude_max": 13})
        assert_same_outcomes(*both(change, 40))


@pytest.mark.usefixtures("kernels")
@pytest.mark.parametrize("size", [(1, 1), (2, 70), (67, 3)])
def test_the_blur_on_thin_images(size):
    change, image = auto_augment.AugmentOp("GaussianBlur", 1, 9), picture(*size)
    assert distance(through(image, change), change(image)) == 0


@pytest.mark.parametrize("spread", [0.5, 4, float("inf")])
@pytest.mark.parametrize("name", ["Brightness", "GaussianBlurRand"])
def test_magnitudes_are_spread_alike(name, spread):
    assert_alike(*both(auto_augment.AugmentOp(name, 0.8, 8, {"magnitude_std": spread}), 400), np.std)


@pytest.mark.parametrize("changes", [["Invert", "Solarize", "Color"], {"Invert": 6, "Solarize": 3, "Color": 1}])
def test_rand_augment_chooses_as_timm_does(changes):
    assert_same_outcomes(*both(auto_augment.rand_augment_transform("rand-m7-p0.8", transforms=changes), 1000))


def test_auto_augment_chooses_as_timm_does():
    parts = [[("Invert", 0.7, 1), ("Color", 0.4, 9)], [("Solarize", 0.9, 3)], [("Equalize", 1, 0), ("Invert", 0.5, 0)]]
    policy = auto_augment.AutoAugment([[auto_augment.AugmentOp(*step) for step in part] for part in parts])
    assert_same_outcomes(*both(policy, 600))


@pytest.mark.parametrize("blended", [False, True])
def test_aug_mix_has_timms_pixels(blended):
    """A huge alpha pins the shares, all but their last bits."""
    changes = [auto_augment.AugmentOp("Solarize", 1, 4)]
    mix = auto_augment.AugMixAugment(changes, 1e12, 3, 1, blended)
    assert distance(through(IMAGE, mix), mix(IMAGE)) <= 1 + blended


def test_a_grey_file_takes_a_coloured_fill_in_a_mix():
    file = encode(IMAGE.convert("L"))
    mix = ops.TimmAugMix([ops.TimmChange("Rotate", fill=(255, 0, 9)), ops.TimmChange("Invert")])
    assert np.array_equal(load([file] * 20, [mix])["image"], load([pillows(file)] * 20, [mix])["image"])


@pytest.mark.parametrize(
    "options",
    [
        {"auto_augment": "rand-m9-mstd0.5-inc1", "interpolation": "bicubic", "re_prob": 0.25, "re_mode": "pixel"},
        {"auto_augment": "rand-m7-n3-mstd101-tweights", "interpolation": "random"},
        {"auto_augment": "original-mstd0.5"},
        {"auto_augment": "v0r", "use_prefetcher": True},
        {"auto_augment": "3a", "color_jitter_prob": 0.5, "grayscale_prob": 0.2},
        {"auto_augment": "augmix-m5-w4-d2"},
        {"auto_augment": "augmix-m8-b1"},
        {"train_crop_mode": "rkrc", "vflip": 0.5},
        {"train_crop_mode": "rkrr", "interpolation": "random"},
    ],
    ids=lambda options: str(next(iter(options.values()))),
)
def test_a_training_transform_has_timms_distribution(options):
    ours, theirs = both(create_transform(24, is_training=True, **options), 300)
    assert (ours[0].shape, ours[0].dtype) == (theirs[0].shape, theirs[0].dtype)
    assert_alike(ours, theirs, np.mean, np.std, lambda image: image[:3, :3].mean())


@pytest.mark.parametrize(
    "options",
    [{}, {"crop_mode": "squash"}, {"crop_mode": "border"}, {"crop_border_pixels": 3}, {"normalize": False}],
    ids=repr,
)
@pytest.mark.parametrize("size", [24, (3, 20, 31)])
def test_an_evaluation_transform_has_timms_pixels(size, options):
    file, transform = jpeg(83, 50), create_transform(size, interpolation="bicubic", **options)
    assert "Not fused" not in explained(transform)
    ours = through(file, transform, layout="NCHW", output="torch")
    theirs = transform(Image.fromarray(np.asarray(pillows(file))))
    torch.testing.assert_close(ours, theirs, atol=1e-5, rtol=0)


@pytest.mark.parametrize(
    "transform",
    [
        transforms.RandomResizedCropAndInterpolation(9, (1, 1), (45 / 27, 45 / 27), "random"),
        transforms.RandomCropOrPad((30, 43), padding_mode="reflect"),
        transforms.CenterCropOrPad((30, 42), (1, 2, 3)),
        transforms.ResizeKeepRatio(20, 0.3, "random", 0.5, (0.7, 0.7), True, 0.5, (1.4, 1.4)),
    ],
    ids=lambda transform: type(transform).__name__,
)
def test_crops_and_resizes_have_timms_outcomes(transform):
    assert_same_outcomes(*both(transform, 300))


@pytest.mark.parametrize("mode", ["const", "rand", "pixel"])
def test_erasing(mode):
    plain = np.asarray(IMAGE) / 255
    ours, theirs = both(Compose([ToTensor(), RandomErasing(0.8, mode=mode, max_count=3, device="cpu")]), 400)
    assert_alike(ours, theirs, np.mean, np.std, lambda image: (np.abs(image - plain) > 1e-4).mean())


def test_a_change_of_the_users_is_called():
    policy = auto_augment.rand_augment_transform("rand-n1-p1", transforms=["Invert"])
    policy.ops[0].aug_fn = lambda image, **_: image.rotate(180)
    assert "its Invert is your own code" in explained(policy)
    assert distance(through(IMAGE, policy), IMAGE.rotate(180)) == 0


def test_a_tensor_of_the_users_is_not_scaled():
    steps = Compose([transforms.F.pil_to_tensor, transforms.MaybeToTensor()])
    assert distance(through(IMAGE, steps), IMAGE) == 0
