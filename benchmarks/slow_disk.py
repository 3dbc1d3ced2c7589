"""Measures the share of its rate that train keeps on two threads when each open of a file takes 5 ms. It needs cc."""

import ctypes
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from contenders import with_stoker
from harness import copy_distinct, interleave, machine, options, show_table

FILES, SECONDS = 2048, 2.5


def main():
    parser = options(__doc__, ["train", "eval"], rounds=3)
    parser.set_defaults(cases=["train"])
    arguments, commands, rows = parser.parse_args(), {}, []
    with tempfile.TemporaryDirectory() as scratch:
        folder, library = copy_distinct(arguments.data, Path(scratch, "data"), FILES), Path(scratch, "slow_open.so")
        source = Path(__file__).with_name("slow_open.c")
        subprocess.run(["cc", "-O2", "-shared", "-fPIC", "-o", library, source, "-ldl"], check=True)
        for case in arguments.cases:
            commands[case, "fast"] = [sys.executable, __file__, "--run", case, folder]
            commands[case, "slow"] = ["env", f"LD_PRELOAD={library}", *commands[case, "fast"]]
        results = interleave(commands, arguments.rounds)

    for case in arguments.cases:
        fast, slow = results[case, "fast"], results[case, "slow"]
        if not slow["opens"]:
            sys.exit("No open was slowed: the loader opens files by a call that slow_open.c does not replace.")
        kept = [f"{slow[key] / fast[key]:.0%}" for key in ("later", "first")]
        rows.append([case, fast["later"], slow["later"], *kept, slow["opens"]])
    print(f"{machine()}; {FILES:,} files; medians of {arguments.rounds}")
    # Well under one open for each image would mean that the loader lived on what it had read before the clock started.
    show_table(["Case", "images/s", "on the slow disk", "kept", "kept, first epoch", "slow opens per image"], rows)


def run(workload, folder):
    opens = ctypes.c_long()
    if "slow_open" in os.environ.get("LD_PRELOAD", ""):
        opens = ctypes.c_long.in_dll(ctypes.CDLL(None), "slow_opens")
    build = with_stoker(workload, sorted(Path(folder).iterdir()), 2)
    start = time.perf_counter()
    epoch = build()
    first = sum(map(len, epoch())) / (time.perf_counter() - start)

    start, opened, count = time.perf_counter(), opens.value, 0
    for images in (images for _ in range(1000) for images in epoch()):
        count += len(images)
        if (seconds := time.perf_counter() - start) > SECONDS:
            break
    print(json.dumps({"first": first, "later": count / seconds, "opens": (opens.value - opened) / count}))


if __name__ == "__main__":
    run(*sys.argv[2:]) if sys.argv[1:2] == ["--run"] else main()
