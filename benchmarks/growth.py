"""Opens a dataset of a usual size and one ten times as large, and takes 200 shuffled samples and a state."""

import io
import json
import struct
import sys
import tempfile
import time
from pathlib import Path

import psutil
from harness import figures_of, machine, peak_megabytes, show_table
from PIL import Image

import stoker


def write_list(path, count):
    with open(path, "w") as file:
        file.writelines(f"a.jpg {i % 1000}\n" for i in range(count))


def write_records(path, count):
    Image.new("L", (1, 1)).save(image := io.BytesIO(), "PNG")
    content = image.getvalue() + bytes(-image.tell() % 4)
    with open(path, "wb") as file:
        head = struct.pack("<II", 0xCED7230A, 24 + len(content))
        file.writelines(head + struct.pack("<IfQQ", 0, i % 1000, i, 0) + content for i in range(count))


def write_coco(path, count):
    with open(path, "w") as file:
        file.write('{"categories": [{"id": 1, "name": "x"}], "images": [')
        image = '{"id": %d, "file_name": "a.jpg", "width": 64, "height": 64}'
        file.writelines("," * bool(i) + image % i for i in range(count))
        file.write('], "annotations": [')
        box = '{"id": %d, "image_id": %d, "category_id": 1, "bbox": [1, 2, 30, 40]}'
        file.writelines("," * bool(i) + box % (i, i % count) for i in range(7 * count))
        file.write("]}")


def write_photo(path, pixels):
    side = round(pixels**0.5)
    Image.effect_noise((side, side), 5).convert("RGB").save(path.with_name("a.jpg"))
    path.write_text("a.jpg 0\n" * 200)


JOBS = {
    "A list's lines": ("x.txt", write_list, 1_280_000),
    "RecordIO's records, with no .idx": ("x.rec", write_records, 1_280_000),
    "COCO's images, with 7 boxes each": ("x.json", write_coco, 118_000),
    "A photo's pixels": ("x.txt", write_photo, 12_000_000),
}


def main():
    rows = []
    for job, (name, write, usual) in JOBS.items():
        runs = []
        for count in (usual, 10 * usual):
            with tempfile.TemporaryDirectory() as scratch:
                Image.new("RGB", (64, 64)).save(Path(scratch, "a.jpg"))
                write(path := Path(scratch, name), count)
                runs.append(figures_of([sys.executable, __file__, path], STOKER_CACHE=f"{scratch}/cache"))
        small, large = runs
        rows.append([job, f"{usual:,}", *(x for key in small for x in (small[key], f"{large[key] / small[key]:.1f}x"))])
    print(f"{machine()}; one run each")
    show_table(["", "usual", "seconds", "at ten times", "MB added", "at ten times"], rows)


def use(path):
    before, start = psutil.Process().memory_info().rss / 2**20, time.perf_counter()
    source = stoker.open(path, **({"images": Path(path).parent} if path.endswith(".json") else {}))
    with stoker.Loader(source, [stoker.ops.RandomResizedCrop(32)], batch_size=200, shuffle=True, prefetch=0) as loader:
        next(iter(loader)), loader.state_dict()
    print(json.dumps({"seconds": time.perf_counter() - start, "added": peak_megabytes(psutil.Process()) - before}))


if __name__ == "__main__":
    use(sys.argv[1]) if sys.argv[1:] else main()
