"""Takes training steps with torchvision's Mask R-CNN: train_detector.py [INSTANCES.json], or on pictures of its own."""

import itertools
import json
import sys
import tempfile
from pathlib import Path

import torch
from PIL import Image, ImageDraw
from torchvision.models.detection import MaskRCNN
from torchvision.models.detection.backbone_utils import resnet_fpn_backbone

import stoker
from stoker import ops


def main(annotations):
    source = stoker.open(annotations, masks=True, first_class=1, filter_empty=True)  # torchvision's 0 is background
    recipe = [ops.RandomShortestSize([96, 128], 192), ops.RandomHorizontalFlip(), ops.Normalize(0, 1), ops.PadBatch(32)]
    loader = stoker.Loader(source, recipe, batch_size=2, shuffle=True, group_by="aspect", output="torch")

    torch.manual_seed(0)
    backbone = resnet_fpn_backbone(backbone_name="resnet18", weights=None, norm_layer=torch.nn.BatchNorm2d)
    model = MaskRCNN(backbone, len(source.classes), min_size=128, max_size=192, box_batch_size_per_image=16)
    optimizer = torch.optim.SGD(model.parameters(), 0.002, momentum=0.9)
    for batch in itertools.islice(loader, 4):
        rows = zip(batch["boxes"], batch["classes"], batch["masks"], strict=True)
        targets = [{"boxes": boxes, "labels": classes, "masks": masks} for boxes, classes, masks in rows]
        loss = sum(model(list(batch["image"]), targets).values())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        print(f"loss {loss.item():.3f}")

    # A prediction goes back to the file's own pixels and category ids.
    with torch.no_grad():
        found = model.eval()(list(batch["image"]))[0]
    boxes = batch.geometry[0].inverse().boxes(found["boxes"][:3])
    print("found", boxes.round().tolist(), [source.category_ids[label] for label in found["labels"][:3]])


def write_triangles(folder):
    coco = {"images": [], "annotations": [], "categories": [{"id": 5, "name": "triangle"}]}
    for i in range(8):
        (width, height), left = (160, 120) if i % 2 else (120, 160), 5 * i
        corners = [left, 90, left + 60, 90, left + 30, 20]
        ImageDraw.Draw(image := Image.new("RGB", (width, height), "navy")).polygon(corners, "gold")
        image.save(folder / f"{i}.jpg")
        coco["images"].append({"id": i, "file_name": f"{i}.jpg", "width": width, "height": height})
        shape = {"bbox": [left, 20, 60, 70], "segmentation": [corners]}
        coco["annotations"].append({"id": i, "image_id": i, "category_id": 5, **shape})
    (folder / "instances.json").write_text(json.dumps(coco))
    return folder / "instances.json"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(sys.argv[1] if sys.argv[1:] else write_triangles(Path(scratch)))
