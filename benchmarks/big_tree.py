"""Opens a tree the size of ImageNet, of empty files, with stoker and with torchvision's ImageFolder."""

import json
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

import psutil
from harness import figures_of, machine, peak_megabytes, show_table

CLASSES, FILES_EACH = 1000, 1280


def main():
    with tempfile.TemporaryDirectory() as scratch:
        tree = Path(scratch, "tree")
        for label in range(CLASSES):
            folder = tree / f"n{label:08}"
            folder.mkdir(parents=True)
            (first := folder / f"{folder.name}_0.JPEG").touch()
            for i in range(1, FILES_EACH):
                os.link(first, folder / f"{folder.name}_{i}.JPEG")
        time.sleep(3)  # a folder that has just changed is not cached

        def run(who):
            return figures_of([sys.executable, __file__, who, tree], STOKER_CACHE=f"{scratch}/cache")

        runs = {"stoker, first time": [run("stoker")], "stoker, again": [], "ImageFolder": []}
        for _ in range(3):
            runs["stoker, again"].append(run("stoker"))
            runs["ImageFolder"].append(run("torchvision"))
    print(f"{machine()}; {CLASSES * FILES_EACH:,} files")
    rows = [[name, *(statistics.median(run[key] for run in done) for key in done[0])] for name, done in runs.items()]
    show_table(["Opened by", "seconds", "MB added at the peak"], rows)
    print(f"\nImageFolder / stoker again: {rows[2][1] / rows[1][1]:.1f}x")


def open_once(who, tree):
    if who == "stoker":
        from stoker import open as opens
    else:
        from torchvision.datasets import ImageFolder as opens
    before, start = psutil.Process().memory_info().rss / 2**20, time.perf_counter()
    assert len(opens(tree)) >= 10**6
    print(json.dumps({"seconds": time.perf_counter() - start, "added": peak_megabytes(psutil.Process()) - before}))


if __name__ == "__main__":
    open_once(*sys.argv[1:]) if sys.argv[1:] else main()
