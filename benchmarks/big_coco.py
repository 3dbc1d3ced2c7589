"""Opens annotations the size of COCO train2017, made by repeating a small file's: big_coco.py [INSTANCES.json]."""

import itertools
import json
import sys
import tempfile
import time
from pathlib import Path

import psutil
from harness import SHARED, figures_of, machine, peak_megabytes, show_table

IMAGES, OBJECTS = 118_000, 860_000


def main(small=SHARED / "data/coco/annotations/instances.json"):
    coco, folder = json.loads(Path(small).read_text()), Path(small).parents[1] / "images"
    places = {image["id"]: place for place, image in enumerate(coco["images"])}
    copies = IMAGES // len(places)
    images = [image | {"id": i} for i, image in enumerate(coco["images"] * copies)]
    objects = [
        one | {"id": i, "image_id": places[one["image_id"]] + len(places) * (i // len(coco["annotations"]) % copies)}
        for i, one in zip(range(OBJECTS), itertools.cycle(coco["annotations"]), strict=False)
    ]
    with tempfile.TemporaryDirectory() as scratch:
        (path := Path(scratch, "big.json")).write_text(json.dumps(coco | {"images": images, "annotations": objects}))
        print(f"{machine()}; {len(images):,} images, {len(objects):,} objects, {path.stat().st_size / 1e6:.0f} MB")
        runs = {
            name: figures_of([sys.executable, __file__, path, folder], STOKER_CACHE=f"{scratch}/cache")
            for name in ("first", "again")
        }
    show_table(
        ["Opening", "seconds", "peak MB", "MB once open", "after 1,000 images", "after 4,000"],
        [[name, *run.values()] for name, run in runs.items()],
    )


def open_once(path, images):
    import stoker

    def held():
        return psutil.Process().memory_info().rss / 2**20

    start, source = time.perf_counter(), stoker.open(path, images=images, masks=True)
    figures = {"seconds": time.perf_counter() - start, "peak": peak_megabytes(psutil.Process()), "open": held()}
    loader = stoker.Loader(source, [stoker.ops.Resize((64, 64))], batch_size=10, shuffle=True)
    for epoch in range(4):
        sum(1 for _ in itertools.islice(loader, 100))
        figures[min(epoch, 1)] = held()
    print(json.dumps(figures))


if __name__ == "__main__":
    open_once(*sys.argv[1:]) if len(sys.argv) == 3 else main(*sys.argv[1:])
