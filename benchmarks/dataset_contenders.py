"""The jobs of user_datasets.py, each in its own process: dataset_contenders.py LOADER DATASET FOLDER."""

import json
import os
import sys
import time

import numpy as np
import torch
from harness import BATCH, MEAN, SIDE, STD, cpu_seconds, jpegs_in
from PIL import Image
from torch.utils.data import DataLoader, Dataset, TensorDataset


class Images(Dataset):
    """The train job, as a user writes it."""

    def __init__(self, folder):
        from torchvision import transforms

        moves = [transforms.RandomResizedCrop(SIDE), transforms.RandomHorizontalFlip()]
        self.transform = transforms.Compose([*moves, transforms.ToTensor(), transforms.Normalize(MEAN, STD)])
        self.files = jpegs_in(folder)

    def __len__(self):
        return len(self.files)

    def __getitem__(self, index):
        return self.transform(Image.open(self.files[index]).convert("RGB")), index % 10


class LargeArray(Dataset):
    """Holds 1 GB of images. A sample is a view of them."""

    def __init__(self, _):
        self.images = np.full((10**9 // (3 * SIDE * SIDE), 3, SIDE, SIDE), 7, np.uint8)

    def __len__(self):
        return len(self.images)

    def __getitem__(self, index):
        return torch.from_numpy(self.images[index]), index % 10


def tensors(_):
    return TensorDataset(torch.rand(8192, 3, 32, 32), torch.arange(8192) % 10)


def run(name, case, folder):
    dataset = {"images": Images, "tensors": tensors, "array": LargeArray}[case](folder)
    if name == "stoker":
        from stoker import Loader as make

        options = {}
    else:
        make = DataLoader
        options = {"num_workers": min(32, len(os.sched_getaffinity(0))), "persistent_workers": "persistent" in name}

    spent, start, first_batch = cpu_seconds(), time.perf_counter(), None
    loader = make(dataset, batch_size=BATCH, shuffle=True, **options)
    for _ in range(2):
        epoch_start = time.perf_counter()
        for _batch in loader:
            first_batch = first_batch or time.perf_counter() - start
    end = time.perf_counter()
    figures = {"wall_s": end - start, "first_batch_s": first_batch, "last_epoch_s": end - epoch_start}
    print(json.dumps(figures | {"cpu_s": cpu_seconds() - spent}))


if __name__ == "__main__":
    run(*sys.argv[1:])
