"""Asks a pretrained ResNet-18 about each image, through stoker and through Pillow: top1.py [FOLDER]. Needs timm."""

import os
import sys

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

import timm
import torch
from harness import SHARED, jpegs_in
from PIL import Image

import stoker


def main(data=SHARED / "data/imagenet"):
    files = jpegs_in(data)
    model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    resize, crop, _, normalize = transform.transforms
    recipe = [resize, crop, normalize]  # without timm's own step to a tensor, so that all of it is fused
    loader = stoker.Loader([(path, 0) for path in files], recipe, batch_size=50, output="torch")
    assert "Not fused" not in loader.explain()

    same, farthest = 0, 0.0
    with torch.inference_mode():
        for batch in loader:
            theirs = torch.stack([transform(Image.open(files[index]).convert("RGB")) for index in batch.index])
            same += int((model(batch["image"]).argmax(1) == model(theirs).argmax(1)).sum())
            farthest = max(farthest, float((batch["image"] - theirs).abs().max()))
    print(f"The same top-1 answer on {same} of {len(files)} images. The inputs differ by at most {farthest:.1e}.")
    sys.exit(same < 0.99 * len(files))


if __name__ == "__main__":
    main(*sys.argv[1:])
