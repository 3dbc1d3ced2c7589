"""Measures the images per second of two threads against those of one."""

import sys
import tempfile
from pathlib import Path

from compare import CONTENDERS
from harness import copy_distinct, interleave, machine, options, show_table

FILES = 2048


def main():
    parser = options(__doc__, ["train", "eval"], rounds=5)
    parser.set_defaults(cases=["train"])
    arguments, rows = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as scratch:
        folder = copy_distinct(arguments.data, Path(scratch, "data"), FILES)
        commands = {
            (case, threads): [sys.executable, CONTENDERS, "stoker", case, folder, threads]
            for case in arguments.cases
            for threads in (1, 2)
        }
        results = interleave(commands, arguments.rounds)
    for case in arguments.cases:
        one, two = (results[case, threads]["images_per_s"] for threads in (1, 2))
        rows.append([case, one, two, f"{two / one:.2f}x"])
    print(f"{machine()}; {FILES:,} files; medians of {arguments.rounds}; images/s")
    show_table(["Case", "one thread", "two threads", "two / one"], rows)


if __name__ == "__main__":
    main()
