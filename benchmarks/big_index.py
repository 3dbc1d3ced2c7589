"""Opens a million small records in each format, twice."""

import io
import sys
import tempfile
from pathlib import Path

from harness import figures_of, machine, show_table
from PIL import Image

from stoker.tools.convert.writers import WRITERS, Record

COUNT, OPENER = 1_000_000, Path(__file__).with_name("big_tree.py")


def main():
    Image.new("L", (1, 1)).save(image := io.BytesIO(), "PNG")
    rows = []
    for kind, name in {"lmdb": "x_lmdb", "leveldb": "x_leveldb", "recordio": "x.rec", "tar": "x.tar"}.items():
        with tempfile.TemporaryDirectory() as scratch:
            keys = (f"n{i % 1000:08}/n{i % 1000:08}_{i * 7919 % 99991}.JPEG" for i in range(COUNT))
            records = (Record(key, image.getvalue(), "png", i % 1000, {}) for i, key in enumerate(keys))
            WRITERS[kind](path := Path(scratch, name), records, COUNT, None, None)
            first, again = (
                figures_of([sys.executable, OPENER, "stoker", path], STOKER_CACHE=f"{scratch}/cache") for _ in range(2)
            )
            rows.append([kind, first["seconds"], again["seconds"], again["added"]])
    print(f"{machine()}; {COUNT:,} records; one run each")
    show_table(["Format", "first time, s", "again, s", "MB added, again"], rows)


if __name__ == "__main__":
    main()
