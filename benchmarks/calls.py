"""Counts the calls from Python for each image, to Python and C functions, in all threads, in batches of 400."""

import itertools
import json
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
from harness import MEAN, SIDE, STD, copy_distinct, interleave, options, show_table

import stoker
from stoker import ops

BATCH, IMAGES, EPOCHS = 400, 2000, 2
MOVES, NORMALIZE = [ops.RandomResizedCrop(SIDE), ops.RandomHorizontalFlip()], ops.Normalize(MEAN, STD)
RECIPES = {
    "folder": [*MOVES, NORMALIZE],
    "tar": [*MOVES, NORMALIZE],
    "RandAugment": [*MOVES, ops.RandAugment(), NORMALIZE, ops.RandomErasing()],
    "32x32": [ops.RandomCrop(32, padding=4), ops.RandomHorizontalFlip(), NORMALIZE],
}


def main():
    arguments = options(__doc__, RECIPES, rounds=1).parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder, tar = copy_distinct(arguments.data, Path(scratch, "files/class"), IMAGES).parent, f"{scratch}/x.tar"
        if "tar" in arguments.cases:
            subprocess.run([sys.executable, "-m", "stoker", "convert", folder, tar], check=True, stdout=sys.stderr)
        command = [sys.executable, __file__, "--run"]
        commands = {case: [*command, case, tar if case == "tar" else folder] for case in arguments.cases}
        results = interleave(commands, arguments.rounds)
    rows = [[case, sum(figures.values()), figures["call"], figures["c_call"]] for case, figures in results.items()]
    show_table(["Case", "calls per image", "to Python", "to C"], rows)


def run(case, path):
    # next() of a counter is atomic, so threads lose no calls.
    counters = {"call": itertools.count(), "c_call": itertools.count()}

    def count(_frame, event, _argument):
        if event in counters:
            next(counters[event])

    def calls_after(epochs):
        for _ in range(epochs):
            for _batch in loader:
                pass
        time.sleep(1)  # until the work ahead is done, so that both readings include as much of it
        return {event: next(counter) for event, counter in counters.items()}

    if case == "32x32":
        source = [(image, 0) for image in np.random.default_rng(0).integers(256, size=(IMAGES, 32, 32, 3), dtype="u1")]
    else:
        source = stoker.open(path)
    threading.setprofile(count)
    sys.setprofile(count)
    with stoker.Loader(source, RECIPES[case], batch_size=BATCH, shuffle=True, threads=2) as loader:
        before, after = calls_after(1), calls_after(EPOCHS)
    sys.setprofile(None)
    print(json.dumps({event: (after[event] - before[event]) / (EPOCHS * IMAGES) for event in counters}))


if __name__ == "__main__":
    run(*sys.argv[2:]) if sys.argv[1:2] == ["--run"] else main()
