"""Measures how much the loader slows a training loop that is busy under the GIL.

The job is train, in batches of 128, with four threads on one core. The loop has another core. Its step is fixed work
that takes 1.6 times as long as the loader needs for a batch. A step with the loader includes taking its batch.
"""

import json
import os
import statistics
import sys
import tempfile
import threading
import time
from pathlib import Path

import psutil
from harness import MEAN, SIDE, STD, copy_distinct, figures_of, machine, options, show_table

BATCH, FILES, THREADS, STEP_OVER_BATCH = 128, 2048, 4, 1.6
ALONE, UNTIMED, TIMED = 6, 4, 12  # steps in a round; the untimed ones use up the batches that were made ahead


def main():
    arguments = options(__doc__, STEPS, rounds=3).parse_args()
    if len(os.sched_getaffinity(0)) < 2:
        sys.exit("The loop and the loader need a core each.")
    with tempfile.TemporaryDirectory() as scratch:
        folder, rows = copy_distinct(arguments.data, Path(scratch, "data"), FILES), []
        for case in arguments.cases:
            got = figures_of([sys.executable, __file__, "--run", case, folder, arguments.rounds], STOKER_CACHE=scratch)
            ratios = [busy / alone for alone, busy in zip(got["alone"], got["busy"], strict=True)]
            times = [1e3 * statistics.median(got[key]) for key in ("batch", "alone", "busy", "taking")]
            rows.append([case, *times, f"{statistics.median(ratios):.2f}x", f"{min(ratios):.2f} to {max(ratios):.2f}"])
    print(f"{machine()}; medians of {arguments.rounds}; ms")
    show_table(
        ["Step", "a batch", "step alone", "with the loader", "of that, in next()", "with / alone", "range"], rows
    )


def python_step():
    def step(size):
        total = 0
        for i in range(size):
            total += i * i % 7

    return step, 200_000


def torch_step():
    import torch

    torch.set_num_threads(1)
    weights = torch.rand(32, 32)

    def step(size):
        for _ in range(size):
            (weights @ weights).add_(1).relu_()

    return step, 2000


STEPS = {"python": python_step, "torch": torch_step}


def run(case, folder, rounds):
    # Threads start on their parent's core, so this one stays on the loader's until the loader has started them.
    loop_core, loader_core = sorted(os.sched_getaffinity(0))[:2]
    os.sched_setaffinity(0, {loader_core})
    import stoker
    from stoker import ops

    step, size = STEPS[case]()
    recipe = [ops.RandomResizedCrop(SIDE), ops.RandomHorizontalFlip(), ops.Normalize(MEAN, STD)]
    loader = stoker.Loader(stoker.open(folder), recipe, batch_size=BATCH, shuffle=True, endless=True, threads=THREADS)
    batches = iter(loader)
    seconds_each(FILES // BATCH, next, batches)  # fills the cache
    os.sched_setaffinity(0, {loop_core})
    batch = seconds_each(FILES // BATCH, next, batches)
    wait_until_idle()
    for _ in range(2):
        size = round(size * STEP_OVER_BATCH * batch / statistics.median(seconds_each(1, step, size) for _ in range(3)))

    figures = {"batch": [batch], "alone": [], "busy": [], "taking": []}
    for _ in range(int(rounds)):
        wait_until_idle()
        figures["alone"].append(seconds_each(ALONE, step, size))
        steps = [(seconds_each(1, next, batches), seconds_each(1, step, size)) for _ in range(UNTIMED + TIMED)]
        figures["busy"].append(statistics.mean(map(sum, steps[UNTIMED:])))
        figures["taking"].append(statistics.mean(taking for taking, _ in steps[UNTIMED:]))
        others = {thread.id for thread in psutil.Process().threads()} - {threading.get_native_id()}
        if any(os.sched_getaffinity(thread) != {loader_core} for thread in others):
            sys.exit("The loader started a thread on the loop's core, so the figure would be wrong.")
    loader.close()
    print(json.dumps(figures))


def seconds_each(times, function, argument):
    start = time.perf_counter()
    for _ in range(times):
        function(argument)
    return (time.perf_counter() - start) / times


def wait_until_idle():
    for _ in range(50):
        spent = time.process_time()
        time.sleep(0.1)
        if time.process_time() - spent < 0.005:
            return
    sys.exit("The loader still uses the CPU after 5 s with no batch taken, so the step cannot be timed alone.")


if __name__ == "__main__":
    run(*sys.argv[2:]) if sys.argv[1:2] == ["--run"] else main()
