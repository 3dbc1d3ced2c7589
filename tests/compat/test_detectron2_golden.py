"""Every case recorded from the real Detectron2, through the front; and the mappers' through the general API too."""

import copy
import itertools
import json
import os
from pathlib import Path

import numpy as np
import pytest
import shapely
from conftest import SHARED
from pictures import distance
from PIL import Image

import stoker
from stoker import ops
from stoker.compat import detectron2 as d2
from stoker.compat.detectron2 import detection_utils as utils
from stoker.compat.detectron2 import transforms as T
from stoker.ops.op import Op

INDEX = SHARED / "data/detectron2/cases.json"
CASES = json.loads(INDEX.read_text())["cases"] if INDEX.exists() else []
INSTANCES, IMAGES = "../coco/annotations/instances.json", "../coco/images"
COVERED = set()

pytestmark = pytest.mark.filterwarnings("ignore:.*not listed")


def cases(*starts):
    found = [case for case in CASES if case["name"].startswith(starts)]
    COVERED.update(case["name"] for case in found)
    return pytest.mark.parametrize("case", found or [{}], ids=lambda case: case.get("name"))


@pytest.fixture(autouse=True)
def in_its_folder(shared, monkeypatch):
    monkeypatch.chdir(INDEX.parent)
    yield
    d2.DatasetCatalog.clear(), d2.MetadataCatalog.clear()


def expected(case):
    path = Path(case["expected"])
    return json.loads(path.read_text()) if path.suffix == ".json" else np.load(path)


def registered(path=INSTANCES):
    if path not in d2.DatasetCatalog:
        d2.register_coco_instances(path, {}, path, IMAGES)
    return path


def built(steps):
    return [getattr(T, step["op"])(**{name: value for name, value in step.items() if name != "op"}) for step in steps]


def transformed(record, steps):
    image, transforms = T.apply_transform_gens(built(steps), np.zeros((record["height"], record["width"], 3), np.uint8))
    return transforms, image.shape[:2]


class Crop(Op):
    """A crop at a fixed place, for the general API."""

    def __init__(self, x0, y0, w, h, op):
        self._window = x0, y0, w, h

    def apply(self, plan, draws):
        plan.crop(*self._window)


def as_ops(steps):
    flip = {True: ops.RandomHorizontalFlip(1), False: ops.RandomVerticalFlip(1)}
    kinds = {
        "CropTransform": lambda step: Crop(**step),
        "RandomFlip": lambda step: flip[step["horizontal"]],
        "ResizeShortestEdge": lambda step: ops.RandomShortestSize(step["short_edge_length"], step["max_size"]),
    }
    return [kinds[step["op"]](step) for step in steps]


def at_rank(monkeypatch, rank, world):
    monkeypatch.setenv("RANK", str(rank)), monkeypatch.setenv("WORLD_SIZE", str(world))


@cases("load_coco_json")
def test_loading(case):
    theirs = expected(case)
    if "unnamed" in case["name"]:
        dicts = d2.load_coco_json(case["inputs"][0], IMAGES, extra_annotation_keys=["id"])
        assert {str(d["image_id"]): [[a["id"], a["category_id"]] for a in d["annotations"]] for d in dicts} == theirs
        return
    dicts = d2.DatasetCatalog.get(name := registered(case["inputs"][0]))
    for record in dicts:
        record["file_name"] = os.path.basename(record["file_name"])
        for one in record["annotations"]:
            one["bbox_mode"] = one["bbox_mode"].name
    assert json.loads(json.dumps(dicts, default=bytes.decode)) == theirs["dicts"]
    if "id_map" in theirs:
        metadata, source = d2.MetadataCatalog.get(name), stoker.open(name)
        assert metadata.thing_classes == source.classes == theirs["thing_classes"]
        assert {str(key): label for key, label in metadata.thing_dataset_id_to_contiguous_id.items()} == theirs[
            "id_map"
        ]
        assert list(map(str, source.category_ids)) == list(theirs["id_map"])
    else:
        assert [d["image_id"] for d in d2.get_detection_dataset_dicts(name)] == theirs["ids_after_filter_empty"]


@cases("dataset_dicts_filters")
def test_filters(case):
    for row in expected(case):
        filters = {name: row[name] for name in ("filter_empty", "min_keypoints")}
        dicts, source = (
            d2.get_detection_dataset_dicts(registered(row["annotations"]), **filters),
            stoker.open(row["annotations"], **filters),
        )
        assert [d["image_id"] for d in dicts] == [sample["image_id"] for sample in source] == row["image_ids"]


@cases("repeat_factors")
def test_repeat_factors(case):
    threshold, dicts = case["parameters"]["repeat_thresh"], d2.get_detection_dataset_dicts(registered())
    front = d2.RepeatFactorTrainingSampler.repeat_factors_from_category_frequency(dicts, threshold)
    for factors in (front, stoker.RepeatFactor(threshold)._factors(stoker.open(INSTANCES, filter_empty=True))):
        np.testing.assert_allclose(factors, expected(case)["factors"], rtol=1e-6)


@cases("inference_sampler", "training_sampler")
def test_samplers(case, monkeypatch):
    for row in expected(case):
        shares = []
        for rank in range(row["world_size"]):
            at_rank(monkeypatch, rank, row["world_size"])
            sampler = (
                d2.InferenceSampler(row["size"])
                if "shards" in row
                else d2.TrainingSampler(row["size"], row["shuffle"], row["seed"])
            )
            shares.append(list(itertools.islice(sampler, None if "shards" in row else 20)))
        if row.get("shuffle"):  # by another generator
            assert sorted(np.transpose(shares).ravel()[: row["size"]]) == list(range(row["size"]))
        else:
            assert shares == row.get("shards", row.get("first_20"))


@cases("aspect_ratio_grouping")
def test_grouping(case):
    items = json.loads(Path(case["inputs"][0]).read_text())
    for size, batches in expected(case).items():
        assert [[d["image_id"] for d in batch] for batch in d2.AspectRatioGroupedDataset(items, int(size))] == batches
        source = type("Sized", (list,), {"sizes": [(d["height"], d["width"]) for d in items]})(items)
        ours = [batch["image_id"].tolist() for batch in stoker.Loader(source, batch_size=int(size), group_by="aspect")]
        assert ours[: len(batches)] == batches


@cases("train_loader_order")
@pytest.mark.parametrize("workers", [0, 2])
def test_train_loader_order(case, workers):
    dicts = d2.get_detection_dataset_dicts(registered())
    for row in (row for row in expected(case) if row["num_workers"] == 0):
        options = {
            "sampler": d2.TrainingSampler(len(dicts), shuffle=False),
            "total_batch_size": 4,
            "num_workers": workers,
        }
        loader = d2.build_detection_train_loader(
            dicts, mapper=dict, aspect_ratio_grouping=row["aspect_ratio_grouping"], **options
        )
        assert [[d["image_id"] for d in batch] for batch in itertools.islice(loader, 20)] == row["batches"]


@cases("resize_shortest_edge_shapes", "random_crop_sizes", "crop_around_instance_range")
def test_sizes_and_places(case, monkeypatch):
    dicts = {record["image_id"]: record for record in d2.DatasetCatalog.get(registered())}
    for row in expected(case):
        if isinstance(row, list):
            assert list(T.ResizeShortestEdge.get_output_shape(*row[:4])) == row[4:]
        elif "crop_type" in row:
            assert (
                list(T.RandomCrop(row["crop_type"], row["crop_size"]).get_crop_size(row["image_hw"])) == row["crop_hw"]
            )
        else:
            record = dicts[row["image_id"]]
            for end, draw in (("min_xy", lambda low, high: low), ("max_xy", lambda low, high: high - 1)):
                monkeypatch.setattr(np.random, "randint", draw)
                size, instance = (record["height"], record["width"]), record["annotations"][row["annotation_index"]]
                crop = utils.gen_crop_transform_with_instance((200, 240), size, instance)
                assert [crop.x0, crop.y0] == row[end]


def by_the_front(case):
    arguments = case["parameters"] | {"augmentations": built(case["parameters"]["augmentations"])}
    mapper = d2.DatasetMapper(**arguments)
    for record in d2.DatasetCatalog.get(registered(case["inputs"][0])):
        before, result = copy.deepcopy(record), mapper(record)
        assert record == before
        fields = {name[3:]: getattr(value, "tensor", value) for name, value in result["instances"].get_fields().items()}
        yield record["image_id"], result["image"].numpy(), fields


def by_the_general_api(case):
    given = case["parameters"]
    masks = given["use_instance_mask"] and (given["instance_mask_format"] == "bitmask" or "polygons")
    source = stoker.open(case["inputs"][0], masks=masks, tight_boxes=given["recompute_boxes"])
    for batch in stoker.Loader(source, as_ops(given["augmentations"])):
        yield int(batch["image_id"][0]), batch["image"][0], {name: batch[name][0] for name in batch}


@cases("mapper_")
@pytest.mark.parametrize("run", [by_the_front, by_the_general_api])
def test_mappers(case, run):
    theirs, seen = expected(case), []
    for key, image, ours in run(case):
        seen.append(key)
        if str(key) in case.get("raised", ()):  # a bug of Detectron2's
            assert len(ours["boxes"]) == 0
            continue
        assert image.shape[1:] == tuple(theirs[f"{key}/hw"])
        if str(key) in case.get("images", ()):
            assert distance(image.transpose(1, 2, 0), Image.open(case["images"][str(key)])) <= 1
        assert np.asarray(ours["classes"]).tolist() == theirs[f"{key}/classes"].tolist()
        for name in ("boxes", "keypoints"):
            if f"{key}/{name}" in theirs:
                np.testing.assert_allclose(ours[name], theirs[f"{key}/{name}"], atol=1e-3, strict=True)
        if f"{key}/masks" in theirs:
            assert np.array_equal(ours["masks"], np.unpackbits(theirs[f"{key}/masks"], axis=-1, count=image.shape[2]))
        if f"{key}/polygon_xy" in theirs:
            parts = [np.reshape(part, (-1, 2)) for mask in ours["masks"] for part in mask]
            golden = np.split(theirs[f"{key}/polygon_xy"].reshape(-1, 2), np.cumsum(theirs[f"{key}/polygon_points"]))[
                :-1
            ]
            if "abs" in case["tolerance"]["polygon_xy"]:
                np.testing.assert_allclose(np.concatenate(parts), np.concatenate(golden), atol=1e-3)
            areas = [sum(shapely.Polygon(part).area for part in some) for some in (parts, golden)]
            assert areas[0] == pytest.approx(areas[1], rel=1e-6)
    assert seen == theirs["image_ids"].tolist()


@cases("rle_mask")
def test_run_length_masks(case):
    theirs, steps = expected(case), case["parameters"]["augmentations"]
    dicts, source = d2.DatasetCatalog.get(registered()), stoker.open(INSTANCES, masks=True, crowds=True)
    for name in theirs:
        key, number = map(int, name.split("/"))
        [(index, record)] = [pair for pair in enumerate(dicts) if pair[1]["image_id"] == key]
        moved = utils.transform_instance_annotations(record["annotations"][number], *transformed(record, steps))
        np.testing.assert_array_equal(moved["segmentation"], theirs[name])
        batch = stoker.Loader(stoker.subset(source, [index]), as_ops(steps)).peek()
        assert np.array_equal(batch["masks"][0][batch["iscrowd"][0]], theirs[name][None][: int(theirs[name].any())])


@cases("proposals")
def test_proposals(case):
    theirs, given, file = expected(case), case["parameters"], case["inputs"][1]
    limits = {name: given[name] for name in ("proposal_topk", "min_box_size")}
    source = stoker.open(INSTANCES, proposals=file, top_proposals=given["proposal_topk"])
    general = stoker.Loader(source, as_ops(given["augmentations"]))
    for record, batch in zip(d2.get_detection_dataset_dicts(registered(), False, 0, [file]), general, strict=True):
        transforms, size = transformed(record, given["augmentations"])
        utils.transform_proposals(record, size, transforms, **limits)
        results = [(record["proposals"].proposal_boxes.tensor, record["proposals"].objectness_logits)]
        results += [(batch["proposals"][0], batch["proposal_scores"][0])] * (given["min_box_size"] == 0)
        for boxes, scores in results:
            np.testing.assert_allclose(boxes, theirs[f"{record['image_id']}/boxes"], atol=1e-3)
            np.testing.assert_array_equal(scores, theirs[f"{record['image_id']}/objectness_logits"])


@cases("rotated_boxes")
def test_rotated_boxes(case):
    boxes = np.array(json.loads(Path(case["inputs"][0]).read_text())["boxes"])
    sample = {"image": np.zeros((480, 640, 3), np.uint8), "rotated_boxes": boxes}
    for row in expected(case):
        steps = [
            ops.Resize((s["new_h"], s["new_w"])) if "h" in s else ops.RandomHorizontalFlip(1) for s in row["transforms"]
        ]
        general = stoker.Loader([sample], steps).peek()["rotated_boxes"][0]
        for ours in (T.TransformList(built(row["transforms"])).apply_rotated_box(boxes), general):
            np.testing.assert_allclose((ours - row["boxes"] + 180) % 360 - 180, 0, atol=1e-3)
            np.testing.assert_allclose(ours[:, :4], np.array(row["boxes"])[:, :4], atol=1e-3)


@cases("brightness", "contrast", "saturation")
def test_blends(case, kernels):
    image = utils.read_image(case["inputs"][0], "RGB")
    for level, theirs in expected(case).items():
        front = T.apply_transform_gens([getattr(T, case["call"])(float(level), float(level))], image)[0]
        op = getattr(ops, case["call"])(float(level), float(level))
        assert distance(front, theirs) <= 1
        assert distance(stoker.Loader([(image, 0)], [op], layout="NHWC").peek()["image"][0], theirs) <= 1


@cases("lighting", "extent")
def test_pinned_draws(case, monkeypatch):
    image, theirs, (draws, *boxes) = (
        utils.read_image(case["inputs"][0], "RGB"),
        expected(case),
        case["parameters"].values(),
    )
    for k, draw in enumerate(draws):
        if case["name"] == "lighting":
            monkeypatch.setattr(np.random, "normal", lambda draw=draw, **_: np.array(draw))
            transform = T.RandomLighting(0.1).get_transform(image)
        else:
            monkeypatch.setattr(np.random, "rand", iter(draw["rand_xy"]).__next__)
            transform = T.RandomExtent([draw["scale"]] * 2, draw["shift_range"]).get_transform(image)
            np.testing.assert_allclose(transform.src_rect, theirs[f"{k}/src_rect"], atol=1e-3)
            np.testing.assert_allclose(transform.apply_box(boxes[0]), theirs[f"{k}/boxes"], atol=1e-3)
        assert distance(transform.apply_image(image), theirs[f"{k}/image"]) <= 1


def test_no_case_is_left_out():
    assert {case["name"] for case in CASES} == COVERED
