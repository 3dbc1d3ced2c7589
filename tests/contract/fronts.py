"""The programs that go through the fronts for Caffe, LRCN, MXNet and Detectron2."""

import itertools
from functools import partial
from pathlib import Path

import numpy as np
from contract import data

from stoker.compat import caffe
from stoker.compat import mxnet as mx


def net(layer, phase=caffe.TRAIN, tops=("data", "label"), **options):
    def program():
        named = " ".join(f'top: "{top}"' for top in tops)
        Path("net.prototxt").write_text(f'layer {{ name: "input" {named} {layer} }}')
        caffe.set_random_seed(5)
        try:
            made = caffe.Net("net.prototxt", phase, **options)
        finally:
            caffe.set_random_seed(0)
        for _ in range(6):
            made.forward()
            yield {top: made.blobs[top].data for top in tops}
        made.close()

    return program


def database(source, transform, more="", **options):
    backend = "LEVELDB" if "leveldb" in source else "LMDB"
    settings = f'source: "{source}" backend: {backend} batch_size: 5 {more}'
    return net(f'type: "Data" transform_param {{ {transform} }} data_param {{ {settings} }}', **options)


def image_list(transform, more):
    settings = f'source: "list.txt" batch_size: 5 {more}'
    return net(f'type: "ImageData" transform_param {{ {transform} }} image_data_param {{ {settings} }}')


def lrcn(phase=caffe.TRAIN, **settings):
    settings = {"root": "lrcn", "batch_size": 3, "clip_length": 4, "resize": [20, 24], "crop_size": 16, **settings}
    python = f'module: "stoker.compat.caffe" layer: "VideoInputLayer" param_str: "{settings}"'
    tops = ("image_data", "input_sequence", "target_sequence", "cont_indicator", "label")
    return net(f'type: "Python" python_param {{ {python} }}', phase, tops)


RANDOM = "crop_size: 15 mirror: true "
VALUES, FILE = "mean_value: [104, 117, 123] scale: 0.017", 'mean_file: "mean.binaryproto" scale: 0.3'
CAFFE = {
    "raw records less values": database("raw_lmdb", RANDOM + VALUES),
    "raw records less a mean image": database("raw_lmdb", RANDOM + FILE),
    "a mean image and no crop": database("raw_lmdb", "mirror: true " + FILE),
    "the test phase": database("raw_lmdb", RANDOM + FILE, phase=caffe.TEST),
    "float records": database("float_lmdb", RANDOM + FILE),
    "gray records": database("gray_lmdb", RANDOM + "mean_value: 33"),
    "encoded records": database("encoded_lmdb", RANDOM + VALUES, "rand_skip: 9"),
    "encoded records made gray": database("encoded_leveldb", RANDOM + "force_gray: true"),
    "a rank": database("encoded_lmdb", RANDOM, shard=(1, 2)),
    "a list": image_list(RANDOM + FILE, "shuffle: true new_height: 20 new_width: 24"),
    "a list in gray": image_list(RANDOM, "is_color: false rand_skip: 4"),
    "LRCN": lrcn(mean=[104, 117, 123]),
    "LRCN, shuffled with a mean image": lrcn(mean_file="mean.binaryproto", shuffle=True, stride=2, short="loop"),
    "LRCN in the test phase": lrcn(caffe.TEST),
}


def passes(make):
    def program():
        iterator = make()
        for _ in range(2):
            for batch in iterator:
                arrays = {"data": batch.data, "label": batch.label}
                yield {name: [part.asnumpy() for part in parts] for name, parts in arrays.items()} | {
                    "pad": batch.pad,
                    "index": batch.index,
                }
            iterator.reset()

    return program


def records(kind=mx.io.ImageRecordIter, **arguments):
    fixed = {"path_imgrec": "data.rec", "data_shape": (3, 20, 24), "batch_size": 5, "shuffle": True, "seed": 3}
    return passes(partial(kind, **fixed | arguments))


def with_a_mean_image():
    Path("mean.nd").unlink(missing_ok=True)
    mx.io.ImageRecordIter(path_imgrec="data.rec", data_shape=(3, 20, 24), batch_size=5, mean_img="mean.nd")
    return records(mean_img="mean.nd", max_random_contrast=0.2, max_random_illumination=9, **CROPS)()


CROPS = {"rand_crop": True, "rand_mirror": True}
MEANS = {"mean_r": 123.7, "mean_g": 116.3, "mean_b": 103.5, "std_r": 58.4, "std_g": 57.1, "std_b": 57.4}
AREAS = {"min_random_area": 0.1, "min_aspect_ratio": 0.75, "max_aspect_ratio": 1.33}
boxes = partial(records, mx.io.ImageDetRecordIter, path_imgrec="boxes.rec")
MXNET = {
    "plain": records(shuffle=False, round_batch=False),
    "crops": records(resize=30, pad=3, fill_value=40, scale=0.5, seed_aug=8, **CROPS, **MEANS),
    "bytes": records(mx.io.ImageRecordUInt8Iter, **CROPS),
    "version 1": records(mx.io.ImageRecordIter_v1, mirror=True, rand_crop=True),
    "float16": records(dtype="float16", **CROPS, **MEANS),
    "gray": records(data_shape=(1, 20, 24), mean_r=100, **CROPS),
    "a part": records(num_parts=2, part_index=1, path_imgidx="data.idx", **CROPS),
    "several labels": records(path_imgrec="vectors.rec", label_width=2),
    "resized crops": records(random_resized_crop=True, **AREAS),
    "crop sizes": records(min_crop_size=16, max_crop_size=36, **CROPS),
    **{f"inter_method {method}": records(resize=26, inter_method=method) for method in (0, 1, 2, 3, 4, 9, 10)},
    "warps": records(
        max_rotate_angle=25, max_shear_ratio=0.2, min_random_scale=0.7, max_random_scale=1.3, max_aspect_ratio=0.2
    ),
    "listed angles": records(rotate_list=(0, 90, 200), **CROPS),
    "colours": records(brightness=0.4, contrast=0.4, saturation=0.4, pca_noise=0.2, **CROPS),
    "HSL": records(random_h=30, random_s=40, random_l=40),
    "contrast and illumination": records(max_random_contrast=0.3, max_random_illumination=20, **CROPS, **MEANS),
    "a mean image": with_a_mean_image,
    "boxes": boxes(label_pad_width=20, rand_mirror_prob=0.5, **MEANS),
    "boxes, padded and cropped": boxes(
        rand_mirror_prob=0.5,
        rand_pad_prob=0.5,
        max_pad_scale=2,
        rand_crop_prob=0.8,
        num_crop_sampler=2,
        min_crop_scales=0.3,
        min_crop_overlaps=(0.1, 0.3),
    ),
    "boxes, with colours": boxes(
        **{f"max_random_{name}": most for name, most in [("hue", 18), ("saturation", 32), ("illumination", 32)]},
        **{f"random_{name}_prob": 0.6 for name in ("hue", "saturation", "illumination", "contrast")},
        max_random_contrast=0.5,
    ),
    "CSVIter": passes(partial(mx.io.CSVIter, data_csv="bare.csv", data_shape=(17,), batch_size=5)),
    "MNISTIter": passes(
        partial(mx.io.MNISTIter, image="train-images-idx3-ubyte", label="train-labels-idx1-ubyte", batch_size=5)
    ),
    "NDArrayIter": passes(lambda: mx.io.NDArrayIter(data.stack(), data.labels(), 5, last_batch_handle="roll_over")),
}


def mapped(augmentations, *, train=True, labels=False, **options):
    def program():
        from stoker.compat import detectron2 as d2

        found = d2.load_coco_json("coco.json", "flat")
        for record in found:
            record["annotations"] = [one | {"category_id": one["category_id"] // 2} for one in record["annotations"]]
            if labels:
                record["sem_seg_file_name"] = f"label_images/{Path(record['file_name']).stem}.png"
        mapper = d2.DatasetMapper(
            train, augmentations=augmentations(d2.transforms), **{"image_format": "BGR", **options}
        )
        before = np.random.get_state()  # noqa: NPY002
        np.random.seed(4)  # noqa: NPY002
        if train:
            loader = d2.build_detection_train_loader(found, mapper=mapper, total_batch_size=3, num_workers=2)
        else:
            loader = d2.build_detection_test_loader(found, mapper=mapper, batch_size=3)
        batches = list(itertools.islice(loader, 6))
        np.random.set_state(before)  # noqa: NPY002
        return [_plain(item) for batch in batches for item in batch]

    return program


def _plain(item):
    fields = dict(item)
    if (instances := fields.pop("instances", None)) is not None:
        fields["image_size"] = tuple(instances.image_size)
        for name, value in instances.get_fields().items():
            fields[name] = getattr(value, "polygons", getattr(value, "tensor", value))
    return fields


def _usual(t):
    return [t.RandomCrop("relative_range", (0.6, 0.6)), t.ResizeShortestEdge((24, 40), 50), t.RandomFlip()]


BITMASKS = {"use_instance_mask": True, "instance_mask_format": "bitmask"}
DETECTRON2 = {
    "polygons": mapped(_usual, use_instance_mask=True),
    "bitmasks and label images": mapped(_usual, labels=True, recompute_boxes=True, **BITMASKS),
    "keypoints": mapped(_usual, use_keypoint=True, keypoint_hflip_indices=[1, 0, 2], image_format="RGB"),
    "gray": mapped(_usual, image_format="L"),
    "large-scale jitter": mapped(
        lambda t: [
            t.ResizeScale(0.3, 2, 40, 40),
            t.FixedSizeCrop((40, 40)),
            t.RandomFlip(horizontal=False, vertical=True),
        ],
        labels=True,
        **BITMASKS,
    ),
    "warps": mapped(lambda t: [t.RandomRotation([-30, 30]), t.RandomExtent((0.7, 1.3), (0.2, 0.2))], labels=True),
    "colours": mapped(
        lambda t: [
            t.Resize((20, 24)),
            t.RandomBrightness(0.6, 1.4),
            t.RandomApply(t.RandomContrast(0.6, 1.4)),
            t.RandomSaturation(0.6, 1.4),
            t.RandomLighting(40),
            t.RandomFlip(),
        ]
    ),
    "the test loader": mapped(lambda t: [t.ResizeShortestEdge(30, 40)], train=False),
}
