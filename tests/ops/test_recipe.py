"""Each op of the modern recipe beside torchvision, with its draw pinned."""

import numpy as np
import pytest
import torch
from pictures import MEAN, STD, distance, jpeg, load, numbered, picture, pillows, through
from PIL import Image
from scipy import stats
from torchvision.transforms import InterpolationMode, v2
from torchvision.transforms.v2 import functional as tv

import stoker
from stoker import ops

pytestmark = pytest.mark.usefixtures("kernels")

IMAGE = picture(75, 53).point(lambda level: 20 + level * 4 // 5)  # with room for autocontrast
FILTERS = ["nearest", "bilinear", "bicubic"]


@pytest.mark.parametrize("factor", [0, 0.3, 0.97, 1.4, 3])
@pytest.mark.parametrize("name", ["brightness", "contrast", "saturation"])
def test_jitter(name, factor):
    ours = through(IMAGE, [ops.ColorJitter(**{name: (factor, factor)})])
    assert distance(ours, getattr(tv, f"adjust_{name}")(IMAGE, factor)) == 0


@pytest.mark.parametrize("shift", [-0.5, -0.13, 0.001, 0.31])
def test_hue_over_a_million_colours(shift):
    image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (1000, 1000, 3), np.uint8))
    assert distance(through(image, [ops.ColorJitter(hue=(shift, shift))]), tv.adjust_hue(image, shift)) == 0


def test_jitter_takes_both_orders():
    batch = load([IMAGE] * 40, [ops.ColorJitter(brightness=(1.8, 1.8), contrast=(0.4, 0.4))])
    one = tv.adjust_contrast(tv.adjust_brightness(IMAGE, 1.8), 0.4)
    other = tv.adjust_brightness(tv.adjust_contrast(IMAGE, 0.4), 1.8)
    assert {image.tobytes() for image in batch["image"]} == {one.tobytes(), other.tobytes()}


@pytest.mark.parametrize(
    ("op", "channels"), [(ops.Grayscale(), 1), (ops.Grayscale(3), 3), (ops.RandomGrayscale(1), 3)], ids=repr
)
def test_gray(op, channels):
    assert distance(through(IMAGE, [op]), tv.rgb_to_grayscale(IMAGE, channels)) == 0


@pytest.mark.parametrize(("kernel", "sigma"), [((3, 3), 0.1), ((5, 9), 1.3), ((23, 23), 2.0), ((1, 7), 30.0)])
def test_blur(kernel, sigma):
    assert distance(through(IMAGE, [ops.GaussianBlur(kernel, sigma)]), tv.gaussian_blur(IMAGE, kernel, [sigma])) <= 1


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "symmetric"])
@pytest.mark.parametrize("padding", [3, (0, 9), (1, 20, 7, 2), (-4, 5, 6, -7)])
def test_pad(padding, mode):
    theirs = tv.pad(IMAGE, padding, (9, 200, 77), mode)
    assert distance(through(IMAGE, [ops.Pad(padding, (9, 200, 77), mode)]), theirs) == 0


@pytest.mark.parametrize("mode", FILTERS)
@pytest.mark.parametrize("options", [{}, {"expand": True, "fill": (1, 99, 200)}, {"center": (10, 40)}], ids=repr)
@pytest.mark.parametrize("angle", [0, 90, 180, -17.3, 45, 271])
def test_rotation(angle, options, mode):
    ours = through(IMAGE, [ops.RandomRotation((angle, angle), mode, **options)])
    assert distance(ours, tv.rotate(IMAGE, angle, InterpolationMode(mode), **options)) <= (mode != "nearest")


@pytest.mark.parametrize("mode", FILTERS)
@pytest.mark.parametrize("center", [None, (5, 9)])
def test_affine(mode, center):
    op = ops.RandomAffine((23, 23), (0.2, 0.1), (1.3, 1.3), (7, 7, -11, -11), mode, 50, center)
    batch = load([IMAGE] * 6, [op])
    pivot = np.array(center or (37.5, 26.5))
    for ours, geometry in zip(batch["image"], batch.geometry, strict=True):
        shift = (geometry.points(pivot) - pivot).round().tolist()
        assert abs(shift[0]) <= 15
        assert abs(shift[1]) <= 5
        theirs = tv.affine(IMAGE, 23, shift, 1.3, [7, -11], InterpolationMode(mode), 50, center)
        assert distance(ours, theirs) <= (mode != "nearest")


def outcomes(policy, steps):
    """Everything that one change of torchvision's policy can make of the image."""
    made = {}
    for name, (magnitudes, signed) in policy._AUGMENTATION_SPACE.items():
        levels = magnitudes(policy.num_magnitude_bins, IMAGE.height, IMAGE.width)
        for step in steps:
            level = 0.0 if levels is None else float(levels[step])
            for sign in (1, -1) if signed else (1,):
                image = policy._apply_image_or_video_transform(
                    IMAGE, name, sign * level, interpolation=policy.interpolation, fill=policy._fill
                )
                made[name, step, sign] = np.asarray(image, np.int16)
    return made


def nearest_of(made, image):
    errors = {key: np.abs(theirs - image).mean() for key, theirs in made.items()}
    return min(errors, key=errors.get), min(errors.values())


@pytest.mark.parametrize(("magnitude", "mode"), [(9, "nearest"), (17, "bilinear"), (30, "bicubic")])
def test_rand_augment_makes_torchvisions_changes_as_often(magnitude, mode):
    made = outcomes(v2.RandAugment(1, magnitude, interpolation=InterpolationMode(mode), fill=(1, 2, 3)), [magnitude])
    images = load([IMAGE] * 420, [ops.RandAugment(1, magnitude, interpolation=mode, fill=(1, 2, 3))])["image"]
    keys, errors = zip(*(nearest_of(made, image) for image in images), strict=True)
    assert max(errors) < 0.05  # torchvision rounds its magnitudes to float32, which moves a pixel here and there
    assert set(keys) == set(made)
    assert stats.chisquare(np.unique([key[0] for key in keys], return_counts=True)[1]).pvalue > 0.001


def test_trivial_augment_makes_torchvisions_changes():
    made = outcomes(v2.TrivialAugmentWide(4), range(4))
    images = load([IMAGE] * 300, [ops.TrivialAugmentWide(4)])["image"]
    keys, errors = zip(*(nearest_of(made, image) for image in images), strict=True)
    assert max(errors) < 0.5
    assert (len({key[0] for key in keys}), {key[1] for key in keys}) == (14, {0, 1, 2, 3})


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
def test_erasing(layout):
    plain = through(IMAGE, [ops.Normalize(MEAN, STD)], layout="NCHW")
    for ours in load([IMAGE] * 9, [ops.Normalize(MEAN, STD), ops.RandomErasing(1, value=(7, 8, 9))], layout=layout)[
        "image"
    ]:
        ours = ours if layout == "NCHW" else ours.transpose(2, 0, 1)
        ys, xs = np.nonzero(ours[0] == 7)
        box = ys.min(), xs.min(), np.ptp(ys) + 1, np.ptp(xs) + 1
        assert distance(ours, tv.erase(torch.tensor(plain), *box, torch.tensor([7.0, 8, 9])[:, None, None])) == 0


def test_erasing_with_noise_and_before_other_ops():
    black = np.zeros((60, 60, 3), np.uint8)
    noise = through(black, [ops.Normalize(0, 1), ops.RandomErasing(1, (0.3, 0.3), value="random")])
    assert stats.kstest(noise[noise != 0], "norm").pvalue > 0.001
    erase = ops.RandomErasing(1, value=200)
    assert distance(through(black, [erase, ops.RandomVerticalFlip(1)]), through(black, [erase])[::-1]) == 0


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
@pytest.mark.parametrize("kind", ["MixUp", "CutMix"])
def test_mixes(kind, layout):
    source = [(np.full((20, 30, 3), (40 * i, i, 255 - i), np.uint8), i) for i in range(5)]
    plain = stoker.Loader(source, [ops.Normalize(MEAN, STD)], batch_size=5, output="torch").peek()
    recipe = [ops.Normalize(MEAN, STD), getattr(ops, kind)(num_classes=6)]
    loader = stoker.Loader(source, recipe, batch_size=5, output="torch", layout=layout)
    assert loader.spec["label"].shape == (5, 6)
    for _ in range(5):
        [batch] = loader
        images = batch["image"] if layout == "NCHW" else batch["image"].permute(0, 3, 1, 2)
        share, (ys, xs) = float(batch["label"][0, 0]), np.nonzero((images != plain["image"])[0, 0].numpy())
        theirs = getattr(v2, kind)(num_classes=6)
        box = (xs.min(), ys.min(), xs.max() + 1, ys.max() + 1) if len(xs) else (0, 0, 0, 0)
        drawn = {"lam": share, "box": box, "lam_adjusted": 1 - len(xs) / 600}
        theirs.make_params = lambda _, drawn=drawn: drawn
        torch.testing.assert_close((images, batch["label"]), theirs(plain["image"], plain["label"]))


def test_mixes_can_be_chosen_between_and_know_the_classes(photos):
    recipe = [ops.CenterCrop(16), ops.RandomApply([ops.RandomChoice([ops.MixUp(), ops.CutMix()])])]
    batches = list(stoker.Loader(stoker.open(photos), recipe, batch_size=2, shuffle=True))
    assert all(batch["label"].shape == (2, 3) and np.allclose(batch["label"].sum(1), 1) for batch in batches)
    assert {batch["label"].max() == 1 for batch in batches} == {True, False}
    with pytest.raises(stoker.ConfigError, match="num_classes"):
        stoker.Loader(numbered(2), [ops.MixUp()]).peek()


def test_containers_choose_with_their_chances():
    paint = [ops.Pad((1, 0, -1, 0), fill=level) for level in (1, 2)]
    recipe = [ops.RandomApply([ops.RandomChoice(paint, p=[1, 3])], p=0.8)]
    levels = load([np.zeros((2, 2, 3), np.uint8)] * 1000, recipe)["image"][:, 0, 0, 0]
    assert stats.chisquare(np.bincount(levels), [200, 200, 600]).pvalue > 0.001


def test_views_come_from_one_decode_with_draws_of_their_own():
    content = jpeg(200, 180, quality=95)
    views = ops.Views([[ops.RandomCrop(40)], [ops.RandomCrop(40)], [ops.CenterCrop(16), ops.Grayscale()]])
    loader = stoker.Loader([(content, 0)], [views, ops.RandomVerticalFlip(1)], layout="NHWC", prefetch=0)
    [batch] = loader
    assert batch.geometry[0][0] != batch.geometry[0][1]
    for image, geometry, mode in zip(batch["image"], batch.geometry[0], ("RGB", "RGB", "L"), strict=True):
        box = geometry.inverse().boxes([0, 0, *geometry.size])[0].tolist()
        assert distance(image[0, ::-1], pillows(content).crop(box).convert(mode)) == 0
    assert sum(loader.stats()["seek_cache"].values()) == 1
    assert list(loader.spec) == ["image[0]", "image[1]", "image[2]", "label"]


@pytest.mark.parametrize("late", [ops.RandomHorizontalFlip(), ops.RandomCrop(8), v2.RandomApply([v2.Resize((10, 12))])])
def test_only_some_rows_may_get_an_op_after_normalize(late):
    recipe = [ops.Normalize(MEAN, STD), ops.RandomErasing(), late]
    singles = [batch["image"][0] for batch in stoker.Loader(numbered(24), recipe)]
    np.testing.assert_array_equal(stoker.Loader(numbered(24), recipe, batch_size=24).peek()["image"], singles)
