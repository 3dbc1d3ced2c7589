"""The drop-in against torch's DataLoader, in CPU time of the whole process tree, with 2 workers.

Usage: drop_in.py [CASE ...] [--data FOLDER] [--images N] [--rounds N] [--persistent]

The two take turns, an epoch each, in this one process. Workers start anew for each epoch unless they are persistent,
and that is counted. The first epoch has an empty cache, and is shown apart.
"""

import argparse
import os
import resource
import statistics
import tempfile
from pathlib import Path

import torch
from harness import BATCH, MEAN, SHARED, SIDE, STD, cpu_seconds, jpegs_in, machine, show_table, write_distinct
from PIL import Image
from torchvision import transforms as tv
from torchvision.datasets import ImageFolder

from stoker.compat.torch import DataLoader

TRAIN = tv.Compose([tv.RandomResizedCrop(SIDE), tv.RandomHorizontalFlip(), tv.ToTensor(), tv.Normalize(MEAN, STD)])


class HandWritten:
    """As such datasets go: with no `Compose`, so that normalising stays torch's."""

    def __init__(self, root):
        self.paths, self.crop = jpegs_in(root), tv.RandomResizedCrop(SIDE)

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        image = self.crop(Image.open(self.paths[index]).convert("RGB"))
        if torch.rand(1) < 0.5:
            image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
        return {"image": tv.functional.normalize(tv.functional.to_tensor(image), MEAN, STD), "index": index}


def with_timm(root):
    import timm.data

    options = {"auto_augment": "rand-m9-mstd0.5-inc1", "interpolation": "bicubic", "re_prob": 0.25, "re_mode": "pixel"}
    return ImageFolder(root, timm.data.create_transform(SIDE, is_training=True, **options))


def from_hub(root):
    import datasets

    def transform(rows):
        return {"pixel_values": [TRAIN(image.convert("RGB")) for image in rows["image"]], "label": rows["label"]}

    images = [{"bytes": path.read_bytes(), "path": None} for path in jpegs_in(root)]
    table = datasets.Dataset.from_dict({"image": images, "label": [0] * len(images)})
    return table.cast_column("image", datasets.Image()).with_transform(transform)


def without_images(root):
    count = 20 * len(jpegs_in(root))
    return torch.utils.data.TensorDataset(torch.randn(count, 128), torch.arange(count))


CASES = {  # each with its title and the ratio that it is meant to reach
    "folder": ("`ImageFolder` with the standard training transform", 4.0, lambda root: ImageFolder(root, TRAIN)),
    "hand-written": ("A hand-written Dataset that opens files with Pillow", 2.8, HandWritten),
    "timm": ("timm's training transform with RandAugment", 2.5, with_timm),
    "hub": ("A hub `datasets` image set with `with_transform`", 2.0, from_hub),
    "no-images": ("A Dataset with no images in it", 1.0, without_images),
}


def spent():
    """Workers that have ended count too."""
    return cpu_seconds() + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def epoch_ms(loader, seed):
    torch.manual_seed(seed)  # so that both have the same crops, which differ from epoch to epoch
    start = spent()
    for _ in loader:
        pass
    return 1e3 * (spent() - start) / len(loader.dataset)


def compare(dataset, rounds, persistent):
    """Gives the two medians of later epochs, the median of their ratios, and the first epoch's ratio."""
    options = {"shuffle": True, "num_workers": 2, "persistent_workers": persistent}
    loaders = [kind(dataset, BATCH, **options) for kind in (torch.utils.data.DataLoader, DataLoader)]
    pairs = []
    for number in range(rounds + 1):
        order = -1 if number % 2 else 1
        pairs.append([epoch_ms(loader, number) for loader in loaders[::order]][::order])
    first, *later = pairs
    ratio = statistics.median(theirs / ours for theirs, ours in later)
    return *map(statistics.median, zip(*later, strict=True)), ratio, first[0] / first[1]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"any of {', '.join(CASES)}; by default all")
    parser.add_argument("--data", default=SHARED / "data/imagenet", help="a folder of JPEGs")
    parser.add_argument("--images", type=int, default=1536, help="in an epoch")
    parser.add_argument("--rounds", type=int, default=2, help="epochs after the first")
    parser.add_argument("--persistent", action="store_true", help="keep the workers from one epoch to the next")
    given = parser.parse_args()
    if unknown := set(given.cases) - set(CASES):
        parser.error(f"there is no case {unknown.pop()}")

    rows = []
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder, "images")
        write_distinct([path.read_bytes() for path in jpegs_in(given.data)[: given.images]], root / "a", given.images)
        for name in given.cases or CASES:
            title, target, build = CASES[name]
            os.environ["STOKER_CACHE"] = str(Path(folder, name))
            rows.append([title, *compare(build(root), given.rounds, given.persistent), target])
    print(machine())
    show_table(["CPU ms a sample", "torch", "drop-in", "Ratio", "Ratio, first epoch", "Target"], rows)


if __name__ == "__main__":
    main()
