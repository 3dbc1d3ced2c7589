"""Datasets for the drop-in's tests, in a module that spawned workers can import, and the comparison with torch."""

import random
import warnings

import numpy as np
import torch
from PIL import Image
from torch.utils.data import IterableDataset, get_worker_info
from torchvision import transforms as tv

from stoker.compat.torch import DataLoader

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
TAIL = [tv.ToTensor(), tv.Normalize(MEAN, STD)]
TRAIN = tv.Compose([tv.RandomResizedCrop(64), tv.RandomHorizontalFlip(), *TAIL])


class Files:
    def __init__(self, paths, transform=TRAIN):
        self.paths, self.transform, self.offset = paths, transform, 0

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        with Image.open(self.paths[index]) as image:
            rgb = image.convert("RGB")
        draws = random.random(), np.random.random()  # noqa: NPY002
        return {"image": self.transform(rgb), "index": index + self.offset, "draws": draws}


class Stream(IterableDataset):
    """With a buffer for shuffling, which holds samples from one batch to the next."""

    def __init__(self, paths, buffered=0):
        self.files, self.buffered = Files(paths), buffered

    def __iter__(self):
        info, held = get_worker_info(), []
        for index in range(info.id if info else 0, len(self.files), info.num_workers if info else 1):
            held.append(self.files[index])
            if len(held) > self.buffered:
                yield held.pop(random.randrange(len(held)))
        yield from held


def set_offset(worker):
    info = get_worker_info()
    assert type(info.dataset) is Files
    info.dataset.offset = 1000 * worker + info.seed % 997


def seed_all(seed=0):
    random.seed(seed), np.random.seed(seed), torch.manual_seed(seed)  # noqa: NPY002


def described(value):
    """All that can be seen of a batch, in a form that compares with ==."""
    if isinstance(value, torch.Tensor):
        flat = value.as_subclass(torch.Tensor).contiguous().flatten().view(torch.uint8)
        return type(value), value.dtype, value.shape, value.stride(), hash(flat.numpy().tobytes())
    if isinstance(value, Image.Image):
        return type(value), value.mode, value.size, hash(value.tobytes())
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, hash(value.tobytes())
    if isinstance(value, dict):
        return type(value), {key: described(one) for key, one in value.items()}
    return (type(value), [described(one) for one in value]) if isinstance(value, list | tuple) else value


def history(loader, epochs=2):
    """The batches, all held to the end so that one that is overwritten shows, and then the global generators."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "This DataLoader will create|'pin_memory' argument")
        batches = [batch for _ in range(epochs) for batch in loader]
    assert batches
    return described([batches, random.getstate(), np.random.get_state(), torch.get_rng_state()])  # noqa: NPY002


def assert_as_torch(build, epochs=2):
    """`build` makes a loader of the class that it is given. Returns ours."""
    seed_all()
    expected = history(build(torch.utils.data.DataLoader), epochs)
    seed_all()
    loader = build(DataLoader)
    assert history(loader, epochs) == expected
    return loader
