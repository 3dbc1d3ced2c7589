"""What a seed gives is a promise to users. These figures are never to be updated."""

import zlib

import numpy as np
import pytest
from pictures import Numbers, indices

import stoker
from stoker import ops

ORDERS = {
    "shuffle": lambda: stoker.Loader(Numbers(10), shuffle=True, seed=1),
    "a large shuffle": lambda: [stoker.Loader(Numbers(10**9), batch_size=3, shuffle=True, seed=1).peek()],
    "blocks": lambda: stoker.Loader(Numbers(10), shuffle=stoker.BlockShuffle(2, 2), seed=1),
    "repeats": lambda: stoker.Loader([{"label": i // 5} for i in range(6)], shuffle=stoker.RepeatFactor(0.9), seed=1),
    "weighted": lambda: stoker.Loader(Numbers(10), shuffle=stoker.Weighted(range(10)), seed=1),
}

OPS = [
    ops.RandomResizedCrop(16),
    ops.RandomCrop(16, padding=2),
    ops.RandomHorizontalFlip(),
    ops.RandomVerticalFlip(),
    ops.ColorJitter(0.4, 0.4, 0.4, 0.1),
    ops.RandomGrayscale(0.5),
    ops.GaussianBlur(5),
    ops.RandomRotation(30),
    ops.RandomAffine(30, (0.1, 0.1), (0.8, 1.2), 10),
    ops.RandAugment(),
    ops.TrivialAugmentWide(),
    ops.RandomErasing(value="random"),
    ops.RandomApply([ops.Grayscale(3)]),
    ops.RandomChoice([ops.Grayscale(3), ops.RandomVerticalFlip(1)]),
    ops.Views([ops.RandomCrop(9), ops.RandomCrop(9)]),
    ops.RandomShortestSize([8, 12]),
    ops.ScaleJitter(16),
    ops.FixedSizeCrop(22),
    ops.RandomRelativeCrop(0.5, 1),
    ops.RandomAbsoluteCrop(8, 16),
    ops.RandomExtent((0.8, 1.2), (0.2, 0.2)),
    ops.RandomBrightness(0.5, 1.5),
    ops.RandomContrast(0.5, 1.5),
    ops.RandomSaturation(0.5, 1.5),
    ops.RandomLighting(),
    ops.MixUp(num_classes=16),
    ops.CutMix(num_classes=16),
]


UNEQUAL = OPS[15:21]  # those that give images of several sizes


def checksum_of(op):
    source = [((np.arange(24 * 20 * 3) * (7 + 2 * i) % 251).astype(np.uint8).reshape(20, 24, 3), i) for i in range(16)]
    loader = stoker.Loader(source, [op, ops.PadBatch()] if op in UNEQUAL else [op], batch_size=8, seed=1)
    return zlib.crc32(b"".join(np.asarray(batch["image"]).tobytes() for _ in range(2) for batch in loader))


@pytest.mark.parametrize("name", ORDERS)
def test_orders(name):
    assert indices(ORDERS[name]()) == PINNED[name]


@pytest.mark.parametrize("op", OPS, ids=lambda op: type(op).__name__)
def test_draws(op):
    assert checksum_of(op) == PINNED[type(op).__name__]


def test_subsets():
    assert [sample["label"] for sample in stoker.subset(Numbers(100), 4, seed=1)] == PINNED["subset"]


@pytest.mark.filterwarnings("ignore:.*see loader.errors")
def test_replacements():
    source = [{"label": i} if i % 2 else (b"", i) for i in range(10)]
    assert indices(stoker.Loader(source, on_error="replace", seed=1)) == PINNED["replaced"]


PINNED = {
    "shuffle": [2, 9, 6, 4, 8, 7, 5, 1, 0, 3],
    "a large shuffle": [523091203, 635565726, 750815991],
    "weighted": [7, 9, 9, 6, 8, 1, 9, 4, 8, 6],
    "RandomResizedCrop": 1540616119,
    "RandomCrop": 4099933066,
    "RandomHorizontalFlip": 60493939,
    "RandomVerticalFlip": 775114850,
    "ColorJitter": 2404117201,
    "RandomGrayscale": 798289436,
    "GaussianBlur": 3267262555,
    "RandomRotation": 550422458,
    "RandomAffine": 1755292186,
    "RandAugment": 1557901346,
    "TrivialAugmentWide": 245058778,
    "RandomErasing": 1849736430,
    "RandomApply": 699801549,
    "RandomChoice": 247515482,
    "Views": 1956813961,
    "MixUp": 2431997248,
    "CutMix": 2859830589,
    "blocks": [8, 9, 4, 5, 6, 7, 3, 2, 0, 1],
    "repeats": [2, 3, 5, 4, 0, 1, 5],
    "RandomShortestSize": 2651038439,
    "ScaleJitter": 3066390165,
    "FixedSizeCrop": 4192668168,
    "RandomRelativeCrop": 2080930763,
    "RandomAbsoluteCrop": 460803677,
    "RandomExtent": 805219375,
    "RandomBrightness": 1498086547,
    "RandomContrast": 1996182619,
    "RandomSaturation": 2855386959,
    "RandomLighting": 2844548785,
    "subset": [72, 19, 36, 71],
    "replaced": [3, 1, 9, 3, 1, 5, 9, 7, 5, 9],
}
