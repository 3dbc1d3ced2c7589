"""The drop-in against torch's DataLoader: batches, their types and strides, and the generators afterwards."""

import copy
import inspect
import pickle
import random
import threading
from collections import namedtuple
from pathlib import Path

import numpy as np
import pytest
import torch
from drop_in_data import MEAN, STD, TAIL, TRAIN, Files, Stream, assert_as_torch, described, seed_all, set_offset
from pictures import encode, jpeg, picture
from PIL import Image, ImageFile, ImageOps
from torch.utils import data
from torchvision import transforms as tv
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

from stoker import _native
from stoker.compat.torch import DataLoader

Pair = namedtuple("Pair", "first second")
CROP, CROP2 = tv.RandomResizedCrop(64), v2.RandomResizedCrop(64)
both_ways = pytest.mark.parametrize("workers", [0, 2])


@pytest.fixture(scope="module")
def paths(photos):
    return sorted(photos.rglob("*.jpg"))


def with_strides(tensor):
    """Code after the conversion can tell a tensor's layout, as `randn_like` does."""
    return tensor + torch.randn_like(tensor, dtype=torch.float32), str((type(tensor), tensor.stride(), tensor.dtype))


FUSED = {
    "train": [CROP, tv.RandomHorizontalFlip(), *TAIL],
    "eval": [tv.Resize(80, tv.InterpolationMode.BICUBIC), tv.CenterCrop(64), *TAIL],
    "bytes": [CROP, tv.PILToTensor()],
    "converted": [CROP, tv.PILToTensor(), tv.ConvertImageDtype(torch.float16), tv.Normalize(MEAN, STD, inplace=True)],
    "grey": [CROP, tv.Grayscale(), tv.ToTensor(), tv.Normalize(0.4, 0.3)],
    "after Pillow": [CROP, tv.ColorJitter(0.4, 0.4, 0.4, 0.1), tv.RandAugment(), *TAIL],
    "erased": [CROP, *TAIL, tv.RandomErasing(value="random")],
    "erased in place": [CROP, *TAIL, tv.RandomErasing(inplace=True)],
    "a mean image": [CROP, tv.ToTensor(), tv.Normalize(torch.linspace(0, 1, 64).expand(3, 64, 64), STD)],
    "v2": [CROP2, v2.RandomHorizontalFlip(), v2.ToImage(), v2.ToDtype(torch.float32, True), v2.Normalize(MEAN, STD)],
    "v2 unscaled": [
        CROP2,
        v2.PILToTensor(),
        v2.ToDtype(torch.float64),
        v2.Normalize(torch.tensor(MEAN), np.array(STD)),
    ],
    "v2 bfloat16": [CROP2, v2.ToImage(), v2.ToDtype(torch.bfloat16, True), v2.Normalize(MEAN, STD), v2.ToPureTensor()],
    "v2 grey": [CROP2, v2.Grayscale(), v2.ToImage(), v2.ToDtype(torch.float32, True)],
    "v2 on tensors": [v2.ToImage(), CROP2, v2.ToDtype(torch.float32, True)],
}


@pytest.mark.parametrize("name", FUSED)
def test_fused_conversions_give_torchs_bits_types_and_strides(name, photos, paths):
    compose = v2.Compose if name.startswith("v2") else tv.Compose
    for dataset in (ImageFolder(photos, compose(FUSED[name])), Files(paths, compose([*FUSED[name], with_strides]))):
        loader = assert_as_torch(lambda kind: kind(dataset, 13, True), epochs=1)  # noqa: B023
        assert "24 tensors were made in one pass" in loader.explain()


class Hooked(tv.Compose):
    def __init__(self):
        super().__init__([CROP, tv.ToTensor(), tv.Normalize(MEAN, STD)])
        self.transforms[-1].register_forward_hook(lambda module, given, made: made - made.mean())


class Varying(tv.Compose):
    def __call__(self, image):
        self.transforms[-1].mean = [random.random()] * 3
        return super().__call__(image)


UNUSUAL = {
    "a hook": Hooked(),
    "a mean that changes": Varying([CROP, tv.ToTensor(), tv.Normalize(MEAN, STD)]),
    "two views": lambda image: Pair(TRAIN(image), TRAIN(image)),
    "one view twice": lambda image: [TRAIN(image)] * 2,
    "one view of two": lambda image: [TRAIN(image), TRAIN(image)][random.randrange(2)],
    "a view of a view": lambda image: TRAIN(image).transpose(1, 2),
    "ten crops": tv.Compose([tv.Resize(80), tv.TenCrop(64), lambda crops: [tv.Compose(TAIL)(one) for one in crops]]),
    "one column": tv.Compose([tv.Resize((64, 1)), *TAIL, with_strides]),
    "one channel made three": v2.Compose(
        [CROP2, v2.Grayscale(), v2.ToImage(), v2.ToDtype(torch.float32), v2.Normalize(MEAN, STD)]
    ),
    "no Compose": lambda image: [
        with_strides(tv.functional.to_tensor(CROP(image).convert(m))) for m in ("RGB", "L", "P")
    ],
    "no Compose, and an array": lambda image: tv.ToTensor()(np.array(CROP(image))),
    "NumPy": lambda image: np.array(CROP(image)),
}


@pytest.mark.parametrize("name", UNUSUAL)
def test_unusual_transforms_give_the_same(name, paths):
    assert_as_torch(lambda kind: kind(Files(paths, UNUSUAL[name]), 8), epochs=1)


def test_the_default_dtype_is_followed(paths):
    for dtype in (torch.float64, torch.float32):
        torch.set_default_dtype(dtype)
        try:
            assert_as_torch(lambda kind: kind(Files(paths[:8]), 8), epochs=1)
        finally:
            torch.set_default_dtype(torch.float32)


ARGUMENTS = {
    "shuffled": lambda: {"batch_size": 5, "shuffle": True, "drop_last": True, "pin_memory": True},
    "generator": lambda: {"batch_size": 7, "shuffle": True, "generator": torch.Generator().manual_seed(3)},
    "sampler": lambda: {"batch_size": 8, "sampler": data.WeightedRandomSampler(range(1, 25), 20)},
    "batch sampler": lambda: {"batch_sampler": [[3, 1, 4, 1, 5], [9], list(range(12))]},
    "no batches": lambda: {"batch_size": None, "sampler": range(5)},
    "collate": lambda: {"batch_size": 8, "collate_fn": lambda samples: (samples, torch.rand(1))},
}


@both_ways
@pytest.mark.parametrize("name", ARGUMENTS)
def test_torchs_arguments_work(name, workers, paths):
    loader = assert_as_torch(lambda kind: kind(Files(paths), num_workers=workers, **ARGUMENTS[name]()))
    assert "(100%) took the fast path" in loader.explain()


@pytest.mark.parametrize(
    "method", ["fork", *(pytest.param(one, marks=pytest.mark.slow) for one in ("forkserver", "spawn"))]
)
def test_persistent_workers_start_in_every_way(method, paths):
    def build(kind):
        context = method if kind is DataLoader else "fork"  # the same draws, without the wait for imports
        options = {"worker_init_fn": set_offset, "multiprocessing_context": context, "persistent_workers": True}
        return kind(Files(paths), 6, True, num_workers=2 if method == "fork" else 1, **options)

    loader = assert_as_torch(build)
    assert loader.worker_init_fn is set_offset
    assert "48 of them straight in the batch" in loader.explain()


@both_ways
@pytest.mark.parametrize("buffered", [0, 5])
def test_iterable_datasets_work(buffered, workers, paths):
    loader = assert_as_torch(lambda kind: kind(Stream(paths, buffered), 5, num_workers=workers))
    assert loader.explain().startswith("48 of 48 images")


@both_ways
def test_pillow_images_in_a_batch_are_pillows_own(workers, paths):
    assert_as_torch(lambda kind: kind(Files(paths, CROP), 8, num_workers=workers, collate_fn=list), epochs=1)


@both_ways
def test_a_dataset_without_images_is_left_to_torch(workers):
    dataset = data.TensorDataset(torch.arange(300.0).view(100, 3), torch.arange(100))
    loader = assert_as_torch(lambda kind: kind(dataset, 2, True, num_workers=workers), epochs=1)
    assert loader.explain().startswith("No file has been read")


class Remembering(Files):
    def __init__(self, paths):
        super().__init__(paths)
        self.samples = {}

    def __getitem__(self, index):
        return self.samples.get(index) or self.samples.setdefault(index, super().__getitem__(index))


@both_ways
def test_a_batch_shares_no_memory_with_samples_that_the_dataset_keeps(workers, paths):
    loader, epochs = DataLoader(Remembering(paths), 6, num_workers=workers, persistent_workers=workers > 0), [[], []]
    for epoch in epochs:
        for batch in loader:
            epoch.append(described(batch["image"]))
            batch["image"].zero_()
    assert epochs[0] == epochs[1]


@both_ways
def test_memory_is_used_again_but_never_while_a_view_is_held(workers, paths):
    def run(kind):
        seed_all()
        places, held, seen = set(), [], []
        for number, batch in enumerate(kind(Files(paths * 5), 4, num_workers=workers)):
            places.add(batch["image"].data_ptr()), seen.append(described(batch))
            held += [batch["image"][1, 2].numpy()] if number in (0, 9) else []
        return len(places), seen, described(held)

    def mappings():
        return Path("/proc/self/maps").read_text().count("memfd:stoker")

    before = mappings()
    count, *ours = run(DataLoader)
    assert ours == list(run(data.DataLoader)[1:])
    assert count <= 18
    assert mappings() <= before


def test_a_loop_may_be_left_early(paths):
    def firsts(kind):
        seed_all()
        loader = kind(Files(paths), 4, True, num_workers=2, persistent_workers=True)
        return described([next(iter(loader)) for _ in range(4)])

    assert firsts(DataLoader) == firsts(data.DataLoader)


def test_a_later_epoch_decodes_each_file_once_through_the_cache_and_stacks_nothing(photos, monkeypatch):
    loader = DataLoader(ImageFolder(photos, TRAIN), 8, num_workers=2)
    assert len(list(loader)) == 3  # the workers leave their entries behind
    hits, stacks, render, stack = [], [], _native.render, torch.stack
    loader.num_workers = 0
    list(loader)  # and this tries the filters against Pillow
    monkeypatch.setattr(_native, "render", lambda *given: (hits.append((made := render(*given))[2]), made)[1])
    monkeypatch.setattr(torch, "stack", lambda *given, **named: stacks.append(1) or stack(*given, **named))
    list(loader)
    assert (hits, stacks) == ([1] * 24, [])


def test_workers_leave_entries_for_the_next_epoch(photos, cache):
    list(DataLoader(ImageFolder(photos, TRAIN), 8, num_workers=2))
    assert sum(path.stat().st_size for path in cache.glob("seek/*.keys")) == 24 * 16


@both_ways
def test_errors_are_torchs(workers, paths, tmp_path):
    (tmp_path / "cut.jpg").write_bytes(paths[0].read_bytes()[:-3000])
    cases = {
        "image file is truncated": (OSError, Files([*paths[:3], tmp_path / "cut.jpg", *paths[:4]])),
        "equal size|not resizable": (RuntimeError, Files([*paths[:4], *[paths[0]] * 4], tv.Compose(TAIL))),
        "std evaluated to zero": (ValueError, Files(paths[:4], tv.Compose([CROP, tv.ToTensor(), tv.Normalize(0, 0)]))),
    }
    for message, (error, dataset) in cases.items():
        batches = iter(DataLoader(dataset, 4, num_workers=workers))
        with pytest.raises(error, match=message):
            next(batches)
        assert [batch["index"].tolist() for batch in batches] == [[4, 5, 6, 7]][: len(dataset) // 4 - 1]


def test_nothing_is_changed_outside_the_loaders_calls(paths):
    def elsewhere():
        kinds.append(type(Image.open(paths[0]).convert("RGB")))

    def starting_a_thread(image):
        (thread := threading.Thread(target=elsewhere)).start()
        thread.join()
        return TRAIN(image)

    def methods():
        return [dict(vars(kind)) for kind in (ImageFile.ImageFile, Image.Image, tv.Compose, v2.Compose, tv.functional)]

    kinds, before = [], methods()
    for _ in DataLoader(Files(paths[:4], starting_a_thread), 2):
        assert methods() == before
    assert kinds == [Image.Image] * 4


def test_it_looks_like_torchs_class(paths):
    ours, theirs = (kind(Files(paths), 8) for kind in (DataLoader, data.DataLoader))
    assert isinstance(ours, data.DataLoader)
    assert inspect.signature(DataLoader).parameters == inspect.signature(data.DataLoader).parameters
    assert {name for name in vars(ours) if name[0] != "_"} == {name for name in vars(theirs) if name[0] != "_"}
    assert ours.collate_fn is theirs.collate_fn
    assert [len(list(clone)) for clone in (copy.deepcopy(ours), pickle.loads(pickle.dumps(ours)))] == [3, 3]


@both_ways
def test_explain_says_what_stopped_the_others(workers, tmp_path):
    class Mixed(Files):
        def __getitem__(self, index):
            image = Image.open(self.paths[index])
            image = (image.draft("RGB", (60, 60)), image)[1] if index == 3 else image
            image = image.resize((70, 70), reducing_gap=2) if index == 4 else image
            image = CROP(ImageOps.autocontrast(image) if index == 5 else image.convert("RGB"))
            return tv.Compose(TAIL)(image.rotate(9) if index == 6 else image)

    image = picture(200, 150)
    contents = [encode(image, "PNG"), encode(image, "PNG"), encode(image.convert("CMYK")), *[jpeg(200, 150)] * 5]
    for number, content in enumerate(contents):
        (tmp_path / str(number)).write_bytes(content)
    loader = assert_as_torch(lambda kind: kind(Mixed(sorted(tmp_path.iterdir())), 4, num_workers=workers), epochs=1)
    assert sorted(" ".join(line.split()) for line in loader.explain().splitlines()) == sorted(
        [
            "2 of 8 images (25%) took the fast path.",
            "The others were stopped by:",
            "2 PNG files",
            "1 JPEG files in CMYK",
            "1 draft",
            "1 resize, with a filter, box or reducing_gap that is left to Pillow",
            "1 autocontrast",
            "After it, Pillow ran:",
            "1 Image.rotate",
            "8 tensors were made in one pass, 8 of them straight in the batch.",
        ]
    )


class Forgiving(Files):
    """Whatever the file is. An error becomes the sample's text, with the call that raised it."""

    def __getitem__(self, index):
        call = "open"
        try:
            with Image.open(self.paths[index]) as image:
                if image.format in ("EPS", "WMF") or image.width * image.height > 1 << 24:
                    return torch.zeros(3, 64, 64), "passed over"
                call = "load"
                upright = ImageOps.exif_transpose(image).convert("RGB")
            call = "transform"
            return self.transform(upright), ""
        except Exception as error:
            return torch.zeros(3, 64, 64), f"{call}: {error!r}"


@both_ways
@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:::PIL")
def test_every_shared_file_gives_the_same(workers, shared):
    files = sorted(path for path in (shared / "data").rglob("*") if path.is_file())
    loader = assert_as_torch(lambda kind: kind(Forgiving(files), 32, num_workers=workers))
    assert int(loader.explain().split()[0]) > 2 * 250
