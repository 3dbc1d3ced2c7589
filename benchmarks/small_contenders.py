"""The small-image jobs of hard_cases.py: small_contenders.py LOADER WORKLOAD PATH THREADS.

"cifar" takes a .npy of 32x32 images into memory, pads by 4, crops, flips and normalises. "faces" takes a RecordIO file
of 112x112 JPEGs, flips and normalises. Both shuffle, and give float32 NCHW batches of 256.
"""

import sys

import numpy as np
from harness import MEAN, STD, measure

BATCH = 256
SHIFT, SPREAD = 255 * np.float32(MEAN), 255 * np.float32(STD)


def with_stoker(workload, path, threads):
    import stoker
    from stoker import ops

    source = [(image, 0) for image in np.load(path)] if workload == "cifar" else stoker.open(path)
    recipe = [*[ops.RandomCrop(32, padding=4)] * (workload == "cifar"), ops.RandomHorizontalFlip()]

    def build():
        options = {"batch_size": BATCH, "shuffle": True, "threads": threads}
        loader = stoker.Loader(source, [*recipe, ops.Normalize(MEAN, STD)], **options)
        return lambda: (batch["image"] for batch in loader)

    return build


def with_mlx_data(_, path, threads):
    import mlx.data

    buffer = mlx.data.buffer_from_vector([{"x": image, "label": 0} for image in np.load(path)])

    def to_floats(images):
        floats = np.ascontiguousarray(np.moveaxis(images, 3, 1), np.float32)
        floats -= SHIFT.reshape(3, 1, 1)
        floats *= 1 / SPREAD.reshape(3, 1, 1)
        return floats

    def epoch():
        stream = buffer.shuffle().pad("x", 0, 4, 4, 0).pad("x", 1, 4, 4, 0).image_random_crop("x", 32, 32)
        stream = stream.image_random_h_flip("x", 0.5).batch(BATCH).key_transform("x", to_floats)
        return (batch["x"] for batch in stream.ordered_prefetch(2 * threads, threads))

    return lambda: epoch


def with_dali(workload, path, threads):
    from nvidia.dali import fn, pipeline_def

    images, rng = np.load(path) if workload == "cifar" else None, np.random.default_rng(0)

    @pipeline_def(batch_size=BATCH, num_threads=threads, device_id=None)
    def pipeline():
        options = {"mean": SHIFT.tolist(), "std": SPREAD.tolist(), "mirror": fn.random.coin_flip()}
        if images is None:
            content, _ = fn.readers.mxnet(path=path, index_path=path[:-3] + "idx", random_shuffle=True, name="reader")
            return fn.crop_mirror_normalize(fn.decoders.image(content), **options)
        picked = fn.external_source(lambda: images[rng.integers(len(images), size=BATCH)], layout="HWC")
        padded = fn.crop(picked, crop=(40, 40), out_of_bounds_policy="pad")
        x, y = (fn.random.uniform(range=(0, 1)) for _ in range(2))
        return fn.crop_mirror_normalize(padded, crop=(32, 32), crop_pos_x=x, crop_pos_y=y, **options)

    def build():
        running = pipeline()
        running.build()
        count = running.epoch_size("reader") if images is None else len(images)
        return lambda: (np.asarray(running.run()[0].as_tensor()) for _ in range(count // BATCH))

    return build


def with_torch(_, path, threads):
    """As torchvision's own CIFAR10 does it."""
    import torch
    from PIL import Image
    from torchvision import transforms

    torch.set_num_threads(1)
    images, moves = np.load(path), [transforms.RandomCrop(32, padding=4), transforms.RandomHorizontalFlip()]
    recipe = transforms.Compose([*moves, transforms.ToTensor(), transforms.Normalize(MEAN, STD, inplace=True)])

    class Pictures:
        def __len__(self):
            return len(images)

        def __getitem__(self, index):
            return recipe(Image.fromarray(images[index])), 0

    def build():
        loader = torch.utils.data.DataLoader(Pictures(), BATCH, True, num_workers=threads, persistent_workers=True)
        return lambda: (batch for batch, _ in loader)

    return build


LOADERS = {"stoker": with_stoker, "mlx-data": with_mlx_data, "DALI": with_dali, "torch, Pillow": with_torch}

if __name__ == "__main__":
    name, workload, path, threads = sys.argv[1:]
    measure(LOADERS[name](workload, path, int(threads)), epochs=4)
