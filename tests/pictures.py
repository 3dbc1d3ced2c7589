"""Generated pictures, and short ways to run a loader on them."""

import io
import subprocess
import sys
import textwrap

import numpy as np
from PIL import Image

import stoker
from stoker import ops

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
TRAIN = [ops.RandomResizedCrop(32), ops.RandomHorizontalFlip()]


def picture(width, height, seed=0, noise=20):
    """Smooth colours with grain, which is near enough to a photo for a codec."""
    rng = np.random.default_rng(seed)
    smooth = Image.fromarray(rng.integers(0, 256, (5, 6, 3), np.uint8)).resize((width, height))
    grain = rng.normal(0, noise, (height, width, 3))
    return Image.fromarray((np.asarray(smooth) + grain).clip(0, 255).astype(np.uint8))


def encode(image, kind="JPEG", **options):
    content = io.BytesIO()
    image.save(content, kind, **options)
    return content.getvalue()


def jpeg(width, height, seed=0, **options):
    return encode(picture(width, height, seed), **options)


def pillows(data):
    return Image.open(io.BytesIO(data) if isinstance(data, bytes) else data).convert("RGB")


def numbered(count):
    """A source whose label is its index, on pictures that all differ."""
    return [(np.asarray(picture(12, 10, seed=i)), i) for i in range(count)]


def load(images, recipe=(), **options):
    """One batch of the images, in NHWC unless told otherwise."""
    options = {"layout": "NHWC", "threads": 0, "batch_size": len(images), **options}
    with stoker.Loader([{"image": image} for image in images], recipe, **options) as loader:
        return next(iter(loader))


def through(image, recipe, **options):
    return load([image], recipe, **options)["image"][0]


def frozen(batch):
    """All of a batch, in a form that compares with ==."""
    views = batch["image"] if isinstance(batch["image"], list) else [batch["image"]]
    parts = [*views, *(batch[name] for name in batch if name != "image"), batch.index, batch.valid]
    return [np.asarray(part).tobytes() for part in parts]


def epochs(loader, end):
    return [frozen(batch) for _ in range(loader.epoch, end) for batch in loader]


def distance(ours, theirs):
    ours, theirs = np.asarray(ours), np.atleast_3d(np.asarray(theirs))
    assert ours.shape == theirs.shape
    return np.abs(ours.astype(np.float64) - theirs).max()


def python(code, *arguments):
    """The command line that runs a script."""
    return [sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)]


def output_of(command, timeout=300, **options):
    result = subprocess.run(command, capture_output=True, text=True, timeout=timeout, **options)
    assert result.returncode == 0, result.stderr[-4000:]
    return result.stdout


class Numbers:
    """A source of any length, with no images."""

    def __init__(self, count):
        self.count = count

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        return {"label": index}


def indices(batches):
    return [int(index) for batch in batches for index in batch.index]
