"""A user's datasets and transforms, in a module that worker processes can import."""

import random

import numpy as np
from PIL import Image, ImageOps


class Squares:
    """A map-style dataset that returns PIL images."""

    def __init__(self, images):
        self.images = images

    def __len__(self):
        return len(self.images)

    def __getitem__(self, index):
        return Image.fromarray(self.images[index]), index % 3


class Drawing(Squares):
    def __getitem__(self, index):
        return {"image": self.images[index], "label": index % 3, "in_dataset": global_draws()}


class Failing(Squares):
    def __getitem__(self, index):
        if index % 5 == 1:
            raise OSError("gone")
        return super().__getitem__(index)


class Backwards:
    def order(self, source, seed, epoch):
        return np.roll(np.arange(len(source))[::-1], seed + epoch)


def global_draws():
    import torch

    return np.array([random.getrandbits(30), np.random.randint(1 << 30), int(torch.randint(1 << 30, ()))])  # noqa: NPY002


def roll_at_random(image):
    return Image.fromarray(np.roll(np.asarray(image), global_draws() % 7, (0, 1, 2)))


def note_draws(sample, rng):
    return {**sample, "in_map": global_draws()}


def relabel(sample, rng):
    """NumPy keeps a bit generator's raw stream, where a Generator's methods may change."""
    return {**sample, "label": int(rng.bit_generator.random_raw() % 100), "weight": 0.5}


def invert(sample, rng):
    return {**sample, "image": 255 - np.asarray(sample["image"])}


def shift_boxes(sample, rng):
    return {**sample, "boxes": sample["boxes"] + 1}


def refuse_label_one(sample, rng):
    if sample["label"] == 1:
        raise ValueError("not this one")
    return sample


def halve(image):
    return image.crop((0, 0, image.width // 2, image.height // 2))


def both_sides(image):
    return [image, ImageOps.mirror(image)]


def negate(tensor):
    return -tensor


def as_list(samples):
    return samples


def totals(samples):
    return {"total": np.array([np.asarray(sample["image"]).sum(dtype=np.int64) for sample in samples])}
