"""Measures Loader, with default arguments, beside torch's DataLoader with as many workers, on users' Datasets.

A run makes the loader and takes two epochs. Memory is sampled in a run of its own, because sampling slows the job.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
from harness import copy_distinct, interleave, machine, megabytes, options, show_table

CONTENDERS = Path(__file__).with_name("dataset_contenders.py")
FIGURES = {"wall_s": "wall, s", "cpu_s": "CPU, s", "first_batch_s": "first batch, s", "last_epoch_s": "second epoch, s"}


def main():
    parser = options(__doc__, ["images", "tensors", "array"], rounds=2)
    parser.add_argument("--persistent", action="store_true", help="DataLoader keeps its workers between epochs")
    arguments, rows = parser.parse_args(), []
    peer = "DataLoader, persistent" if arguments.persistent else "DataLoader"
    with tempfile.TemporaryDirectory() as scratch:
        folder = copy_distinct(arguments.data, Path(scratch, "data"), 256)
        commands = {
            (case, name): [sys.executable, CONTENDERS, name, case, folder]
            for case in arguments.cases
            for name in ("stoker", peer)
        }
        results = interleave(commands, arguments.rounds)
        for case in arguments.cases:
            ours, theirs = (
                [*(results[case, name][key] for key in FIGURES), peak_pss(commands[case, name], scratch)]
                for name in ("stoker", peer)
            )
            ratios = [f"{mine / other:.2f}x" for mine, other in zip(ours, theirs, strict=True)]
            rows += [[case, "stoker", *ours], ["", peer, *theirs], ["", "stoker / DataLoader", *ratios]]
    print(f"{machine()}; a worker for each core; times are medians of {arguments.rounds}")
    show_table(["Dataset", "Loader", *FIGURES.values(), "peak PSS, MB"], rows)


def peak_pss(command, cache):
    """The most megabytes that a command's process tree held at once, with each shared page counted once.

    PSS leaves out shared memory that no process has mapped, such as a batch on its way. So the growth of the machine's
    shared memory is counted where that is more, and nothing else should run.
    """
    before, peak = megabytes("/proc/meminfo")["Shmem"], 0
    with psutil.Popen(command, stdout=subprocess.DEVNULL, env=os.environ | {"STOKER_CACHE": cache}) as job:
        while job.poll() is None:
            tree = living(job)
            sizes = [megabytes(f"/proc/{pid}/smaps_rollup") for pid in tree]
            unmapped = megabytes("/proc/meminfo")["Shmem"] - before - sum(size.get("Pss_Shmem", 0) for size in sizes)
            # A worker that starts or ends between two reads changes the others' shares, and pages would count twice.
            if all(sizes) and tree == living(job):
                peak = max(peak, sum(size["Pss"] for size in sizes) + max(0, unmapped))
            time.sleep(0.01)
    return peak if job.returncode == 0 else sys.exit(f"{command} failed.")


def living(job):
    """The processes of a tree that still have their memory."""
    tree = [job, *job.children(recursive=True)]
    return {process.pid for process in tree if "VmRSS" in megabytes(f"/proc/{process.pid}/status")}


if __name__ == "__main__":
    main()
