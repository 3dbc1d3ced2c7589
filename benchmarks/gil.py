"""Measures how long each image of the train job holds the GIL, with py-spy, which installs itself: gil.py [FOLDER].

One thread works, so that none waits for the GIL. The share of samples in which it is held is that of the time.
"""

import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harness import BATCH, MEAN, SHARED, SIDE, STD, jpegs_in, machine, python_with, show_table, write_distinct

import stoker
from stoker import ops

RATE, SECONDS = 211, 20
MOVES = [ops.RandomResizedCrop(SIDE), ops.RandomHorizontalFlip()]
RECIPES = {
    "train": [*MOVES, ops.Normalize(MEAN, STD)],
    "eval": [ops.Resize(256), ops.CenterCrop(SIDE), ops.Normalize(MEAN, STD)],
    "with RandAugment and erasing": [*MOVES, ops.RandAugment(), ops.Normalize(MEAN, STD), ops.RandomErasing()],
}


def main(data=SHARED / "data/imagenet"):
    spy, rows = python_with("py-spy", "py-spy").with_name("py-spy"), []
    with tempfile.TemporaryDirectory() as scratch:
        folder = write_distinct([path.read_bytes() for path in jpegs_in(data)[:2048]], Path(scratch, "data"), 2048)
        for name in RECIPES:
            with subprocess.Popen([sys.executable, __file__, folder, name], stdout=subprocess.PIPE) as job:
                job.stdout.readline()
                flags = f"record --gil --nonblocking --format raw --rate {RATE} --duration {SECONDS} --pid {job.pid}"
                done = subprocess.run([spy, *flags.split(), "-o", f"{scratch}/out"], check=True, capture_output=True)
                rate = float(job.stdout.readline())
            # A stack that moves while it is read counts as an error.
            samples, errors = re.search(rb"Samples: (\d+) Errors: (\d+)", done.stdout).groups()
            share = (int(samples) + int(errors)) / (RATE * SECONDS)
            rows.append([name, f"{share:.1%}", 1e6 * share / rate, rate / share, 1 / share])
    print(machine())
    show_table(["Recipe", "holds the GIL", "µs per image", "ceiling, images/s", "which is this many cores"], rows)


def work(folder, name):
    loader = stoker.Loader(stoker.open(folder), RECIPES[name], batch_size=BATCH, shuffle=True, threads=1)
    count = sum(len(batch.index) for batch in loader)
    print("ready", flush=True)
    start, epochs = time.perf_counter(), 0
    while time.perf_counter() - start < SECONDS + 2:
        epochs += all(loader)
    print(count * epochs / (time.perf_counter() - start))


if __name__ == "__main__":
    work(*sys.argv[1:]) if sys.argv[2:] else main(*sys.argv[1:])
