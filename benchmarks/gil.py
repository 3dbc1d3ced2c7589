"""Measures how long each image holds the GIL, with py-spy, which installs itself.

One thread works, so that none waits for the GIL. The share of samples in which it is held is that of the time. At 1,500
images/s, 1 µs an image is 22 of the 15,000 samples. The standard error of that count is printed beside the figure.
"""

import math
import os
import re
import select
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harness import BATCH, MEAN, SIDE, STD, copy_distinct, machine, options, python_with, show_table

import stoker
from stoker import ops

MOVES = [ops.RandomResizedCrop(SIDE), ops.RandomHorizontalFlip()]
RECIPES = {
    "train": [*MOVES, ops.Normalize(MEAN, STD)],
    "eval": [ops.Resize(256), ops.CenterCrop(SIDE), ops.Normalize(MEAN, STD)],
    "RandAugment": [*MOVES, ops.RandAugment(), ops.Normalize(MEAN, STD), ops.RandomErasing()],
}


def main():
    parser = options(__doc__, RECIPES)
    parser.add_argument("--rate", type=int, default=997, help="samples a second")
    parser.add_argument("--seconds", type=int, default=15, help="for each recipe")
    arguments, rows = parser.parse_args(), []
    spy, taken = python_with("py-spy", "py-spy").with_name("py-spy"), arguments.rate * arguments.seconds
    # Without --idle, py-spy drops a thread that woke after it read the threads' states, and so misses short holds.
    flags = f"record --gil --idle --nonblocking --format raw --rate {arguments.rate} --duration {arguments.seconds}"
    with tempfile.TemporaryDirectory() as scratch:
        folder = copy_distinct(arguments.data, Path(scratch, "data"), 2048)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "env": os.environ | {"STOKER_CACHE": scratch}}
        for name in arguments.cases:
            with subprocess.Popen([sys.executable, __file__, "--run", folder, name], **pipes) as job:
                if not job.stdout.readline():
                    sys.exit(f"The {name} job failed.")
                record = [spy, *flags.split(), "--pid", str(job.pid), "-o", f"{scratch}/out"]
                done = subprocess.run(record, check=True, capture_output=True)
                rate = float(job.communicate()[0])
            # A stack that moves while it is read counts as an error.
            held = max(1, sum(map(int, re.search(rb"Samples: (\d+) Errors: (\d+)", done.stdout).groups())))
            share = held / taken
            micros = 1e6 * share / rate
            rows.append([name, f"{share:.2%}", micros, micros / math.sqrt(held), rate / share, 1 / share])
    print(machine())
    show_table(["Recipe", "holds the GIL", "µs per image", "±", "ceiling, images/s", "which is this many cores"], rows)


def work(folder, name):
    """Runs until its input is closed, since py-spy takes longer than it was told if it cannot keep up the rate."""
    loader = stoker.Loader(stoker.open(folder), RECIPES[name], batch_size=BATCH, shuffle=True, threads=1)
    count = sum(len(batch.index) for batch in loader)
    print("ready", flush=True)
    start, epochs = time.perf_counter(), 0
    while not select.select([sys.stdin], [], [], 0)[0]:
        epochs += all(loader)
    print(count * epochs / (time.perf_counter() - start))


if __name__ == "__main__":
    work(*sys.argv[2:]) if sys.argv[1:2] == ["--run"] else main()
