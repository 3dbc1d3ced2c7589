"""Tones, zooms, learned policies, presets and wrappers, beside torchvision."""

import itertools
from collections import Counter

import numpy as np
import pytest
import torch
from pictures import distance, load, picture, through
from PIL import Image
from scipy import stats
from torchvision import models, transforms
from torchvision.transforms import AutoAugmentPolicy, InterpolationMode, v2

import stoker
from stoker import ops

IMAGE = picture(45, 27).point(lambda level: 20 + level * 4 // 5)  # with room for autocontrast


def is_fused(transform):
    return "Not fused" not in stoker.Loader([(IMAGE, 0)], transform).explain()


def both(transform, count):
    """Many outcomes of ours, and as many of its own."""
    assert is_fused(transform)
    torch.manual_seed(0)
    ours = load([IMAGE] * count, transform, collate=list)
    return [sample["image"] for sample in ours], [np.asarray(transform(IMAGE)) for _ in range(count)]


def assert_alike(ours, theirs, *measures):
    for measure in measures:
        assert stats.ks_2samp(list(map(measure, ours)), list(map(measure, theirs))).pvalue > 0.001


def change(image):
    return np.abs(image - np.asarray(IMAGE, float)).mean()


@pytest.mark.usefixtures("kernels")
@pytest.mark.parametrize("api", [transforms, v2], ids=["v1", "v2"])
@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("RandomSolarize", [99.5]),
        ("RandomPosterize", [3]),
        ("RandomAdjustSharpness", [2.5]),
        ("RandomInvert", []),
        ("RandomAutocontrast", []),
        ("RandomEqualize", []),
    ],
)
def test_a_tone_has_its_pixels_and_its_chance(api, name, arguments):
    kind = getattr(api, name)
    assert is_fused(kind(*arguments))
    made = Counter(image.tobytes() for image in load([IMAGE] * 300, [kind(*arguments, p=0.3)])["image"])
    assert set(made) == {IMAGE.tobytes(), kind(*arguments, p=1)(IMAGE).tobytes()}
    assert stats.binomtest(made[IMAGE.tobytes()], 300, 0.7).pvalue > 0.001


@pytest.mark.parametrize(
    "transform",
    [
        v2.RandomChannelPermutation(),
        v2.RandomResize(11, 15),
        v2.RandomZoomOut((9, 8, 7), (1.08, 1.08), 0.7),
        v2.RandomOrder([v2.RandomInvert(1), v2.RandomSolarize(70, 1), v2.ColorJitter((1.5, 1.5))]),
        v2.Compose([v2.Grayscale(), v2.Identity(), v2.RGB(), v2.PILToTensor(), v2.ToPILImage()]),
    ],
    ids=lambda transform: type(transform).__name__,
)
def test_the_same_outcomes_come_as_often(transform):
    ours, theirs = (Counter(image.tobytes() for image in images) for images in both(transform, 400))
    assert ours.keys() == theirs.keys()
    assert stats.chi2_contingency([[side[key] for key in ours] for side in (ours, theirs)]).pvalue > 0.001


def test_rgb_drops_alpha():
    pixels = np.random.default_rng(0).integers(0, 256, (9, 8, 4), np.uint8)
    assert distance(through(pixels, [v2.RGB()]), v2.RGB()(Image.fromarray(pixels))) == 0


def test_photometric_distortion():
    pinned = v2.RandomPhotometricDistort((1.3, 1.3), (0.5, 0.5), (1.4, 1.4), (0.1, 0.1), 1)
    ours, theirs = ({image.tobytes() for image in images} for images in both(pinned, 150))
    assert ours == theirs
    assert_alike(*both(v2.RandomPhotometricDistort(), 400), np.mean, np.std, change)


@pytest.mark.parametrize("policy", AutoAugmentPolicy)
def test_auto_augment_makes_torchvisions_images_as_often(policy):
    theirs, chances = transforms.AutoAugment(policy, fill=(1, 2, 3)), Counter()
    space = theirs._augmentation_space(10, (IMAGE.height, IMAGE.width))
    for pair, signs in itertools.product(theirs.policies, itertools.product((0, 1, -1), repeat=2)):
        image, chance = IMAGE, 1 / 25
        for (name, p, step), sign in zip(pair, signs, strict=True):
            levels, is_signed = space[name]
            level = 0 if step is None else float(levels[step]) * (sign if is_signed else 1)
            chance *= p / 2 if sign else 1 - p
            if sign:
                image = transforms.autoaugment._apply_op(image, name, level, theirs.interpolation, theirs.fill)
        chances[image.tobytes()] += chance
    assert is_fused([theirs, v2.AutoAugment(policy)])
    made, chances = Counter(image.tobytes() for image in load([IMAGE] * 3000, [theirs])["image"]), +chances
    assert set(made) <= set(chances)
    assert stats.chisquare([made[key] for key in chances], [3000 * p for p in chances.values()]).pvalue > 0.001


@pytest.mark.parametrize("options", [{}, {"severity": 10, "alpha": 0.4, "chain_depth": 2, "all_ops": False}], ids=repr)
def test_aug_mix_has_torchvisions_distribution(options):
    assert_alike(*both(v2.AugMix(**options), 250), np.mean, np.std, change, lambda image: image[0].mean())


def test_aug_mix_has_torchvisions_pixels():
    """A huge alpha pins the shares at a half."""
    theirs = v2.AugMix(10, 1, 1, 1e12)
    tensor, made = v2.functional.pil_to_tensor(IMAGE), []
    for name, (magnitudes, is_signed) in theirs._AUGMENTATION_SPACE.items():
        levels = magnitudes(10, IMAGE.height, IMAGE.width)
        for level in [0] if levels is None else levels.tolist() + (-levels).tolist() * is_signed:
            changed = theirs._apply_image_or_video_transform(tensor, name, level, theirs.interpolation, theirs._fill)
            made.append((tensor / 2 + changed / 2).byte().permute(1, 2, 0).numpy())
    batch = load([IMAGE] * 200, [theirs])
    assert max(np.abs(np.array(made, np.int16) - ours).max(axis=(1, 2, 3)).min() for ours in batch["image"]) <= 1
    assert {geometry.matrix for geometry in batch.geometry} == {(1, 0, 0, 0, 1, 0)}


def test_aug_mix_refuses_boxes():
    with pytest.raises(stoker.ConfigError, match="does not go with boxes"):
        stoker.Loader([{"image": IMAGE, "boxes": [[1, 1, 9, 9]]}], [ops.AugMix()]).peek()


@pytest.mark.parametrize(
    "weights",
    [
        models.ResNet50_Weights.IMAGENET1K_V2,
        models.Swin_T_Weights.IMAGENET1K_V1,
        models.segmentation.FCN_ResNet50_Weights.DEFAULT,
        models.detection.SSD300_VGG16_Weights.DEFAULT,
    ],
    ids=str,
)
@pytest.mark.parametrize("image", [IMAGE, v2.functional.to_image(IMAGE) / 255], ids=["bytes", "floats"])
def test_a_preset_becomes_ops(weights, image):
    preset = weights.transforms()
    assert is_fused(preset)
    torch.testing.assert_close(through(image, preset, layout="NCHW", output="torch"), preset(image), atol=1e-5, rtol=0)


class Wrapper:
    def __init__(self):
        self.steps = v2.Compose([v2.CenterCrop(9), v2.RandomInvert(1)])

    def __call__(self, picture):
        """As in torchvision's reference scripts."""
        return self.steps(picture)


class Module(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = Wrapper().steps

    def forward(self, x):
        return self.inner(x)


class Twice(Wrapper):
    def __call__(self, picture):
        return self.steps(self.steps(picture))


class Computed(Wrapper):
    steps = property(lambda self: v2.CenterCrop(5), lambda self, steps: vars(self).update(steps=steps))


def hooked(module):
    module.register_forward_hook(lambda module, inputs, image: image.rotate(90))
    return module


@pytest.mark.parametrize(
    ("transform", "fuses"),
    [
        (Wrapper(), True),
        (Module(), True),
        (lambda image: image.convert("RGB"), True),
        (lambda image: image.convert("L"), False),
        (Twice(), False),
        (Computed(), False),
        (hooked(Module()), False),
        (hooked(v2.CenterCrop(9)), False),
        (hooked(Wrapper().steps), False),
        (v2.Compose([lambda image: image.convert("HSV"), v2.RGB()]), False),
    ],
)
def test_only_what_passes_the_image_on_is_seen_through(transform, fuses):
    assert is_fused(transform) == fuses
    assert distance(through(IMAGE, transform), transform(IMAGE)) == 0


def test_a_policy_that_no_op_equals_is_called():
    edited = transforms.AutoAugment()
    edited.policies = edited.policies[:3]
    assert not is_fused(edited)
    assert not is_fused(v2.AugMix(fill=9, interpolation=InterpolationMode.BILINEAR))


def test_a_transform_changed_between_loops_takes_effect():
    wrapper = Wrapper()
    with stoker.Loader([(IMAGE, 0)], wrapper, threads=1) as loader:
        assert [batch["image"].shape[-1] for batch in loader] == [9]
        wrapper.steps = v2.CenterCrop(7)
        assert [batch["image"].shape[-1] for batch in loader] == [7]
