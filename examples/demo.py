"""The main job: a folder of JPEG files becomes training batches. demo.py [FOLDER], or it draws pictures of its own."""

import sys
import tempfile
import time
from pathlib import Path

from shapes import write_shapes

import stoker
from stoker import ops


def main(folder):
    recipe = [
        ops.RandomResizedCrop(224),
        ops.RandomHorizontalFlip(),
        ops.Normalize(mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225)),
    ]
    source = stoker.open(folder)
    print(source)
    some = stoker.subset(source, min(len(source), 5000))
    with stoker.Loader(some, recipe, batch_size=64, shuffle=True, on_error="replace") as loader:
        for epoch in range(4):
            start = time.perf_counter()
            count = sum(len(batch["image"]) for batch in loader)
            print(f"epoch {epoch}: {count / (time.perf_counter() - start):,.0f} images/s")
        batch = loader.peek()
    Path("demo-batch.png").write_bytes(batch._repr_png_())  # what a notebook shows
    print(f"Saved demo-batch.png, a picture of {batch}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        try:
            main(sys.argv[1] if sys.argv[1:] else write_shapes(Path(scratch), 512, (500, 375)))
        except stoker.StokerError as error:
            sys.exit(f"error: {error}")
