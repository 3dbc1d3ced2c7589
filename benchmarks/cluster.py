"""CPU time per image of a local loader, and of the consumer and all of a Ray cluster on this machine.

The consumer's node has no CPUs to offer, so every batch crosses from another node's store, as over a network.
"""

import argparse
import contextlib
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

import psutil
from harness import MEAN, ROOT, SHARED, SIDE, STD, jpegs_in, machine, show_table, write_distinct

import stoker
from stoker import ops

sys.path.append(str(ROOT / "examples"))
from local_cluster import local_cluster

RECIPE = [ops.RandomResizedCrop(SIDE), ops.RandomHorizontalFlip(), ops.Normalize(MEAN, STD)]


def spent(processes):
    total = 0
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:2])
    return total


def timed(source, groups, batch_size, **options):
    """CPU ms per image of this process and of each group, and images a second, over four warm epochs."""
    with stoker.Loader(source, RECIPE, batch_size=batch_size, shuffle=True, **options) as loader:
        for _ in loader:
            pass
        groups = [[psutil.Process()], *groups()]
        before, start = list(map(spent, groups)), time.perf_counter()
        count = sum(len(batch.index) for _ in range(4) for batch in loader)
        costs = [1e3 * (spent(group) - earlier) / count for group, earlier in zip(groups, before, strict=True)]
        rate = count / (time.perf_counter() - start)
    time.sleep(2)  # for the batches that were in flight
    return [*costs, rate]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", default=SHARED / "data/imagenet", help="a folder of JPEG files")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--batch-size", type=int, default=256)
    parser.add_argument("--one-node", action="store_true", help="put the workers on the consumer's node")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["STOKER_CACHE"] = f"{scratch}/cache"
        contents = [path.read_bytes() for path in jpegs_in(arguments.data)[:4096]]
        source = stoker.open(write_distinct(contents, Path(scratch, "files"), 4096))
        with local_cluster(*((0, 2) if arguments.one_node else (2, 0))) as cluster:
            store = psutil.Process(cluster.head_node.all_processes["raylet"][0].process.pid)

            def parts():
                others = [child for child in psutil.Process().children(recursive=True) if child != store]
                workers = [child for child in others if child.name().startswith("ray::")]
                return [store], workers, [child for child in others if child not in workers]

            rounds = [
                [
                    *timed(source, list, arguments.batch_size),
                    *timed(source, parts, arguments.batch_size, cluster=cluster.address, prefetch=6),
                ]
                for _ in range(arguments.rounds)
            ]
    local, local_rate, consumer, receiving, workers, others, rate = map(statistics.median, zip(*rounds, strict=True))
    costs = {
        "A local loader": local,
        "The consumer's process": consumer,
        "The workers": workers,
        "Ray on the workers' nodes, which sends, and its head": others,
        "Ray on the consumer's node, which receives": receiving,
        "The cluster as a whole": consumer + workers + others + receiving,
    }
    print(f"{machine()}; batches of {arguments.batch_size}; medians of {arguments.rounds}")
    show_table(["", "CPU ms per image", "Of a local loader's"], [[n, ms, ms / local] for n, ms in costs.items()])
    print(f"\n{local_rate:,.0f} images/s locally, and {rate:,.0f} through the cluster")


if __name__ == "__main__":
    main()
