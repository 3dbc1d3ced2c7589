"""How many threads this process should use."""

import contextlib
import math
import os
from collections.abc import Iterator
from pathlib import Path

from stoker.core import ambient

# Beyond this one process gains little: batches come faster than a model takes them.
MOST_BY_DEFAULT = 32

_LOCAL_RANKS = ("LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS", "SLURM_STEP_TASKS_PER_NODE")


def default_threads(root: Path = Path("/")) -> int:
    """The cores that affinity and the container's quota allow, divided among the ranks of this machine."""
    present = os.cpu_count() or 1
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else present
    cores = math.floor(min([allowed, ambient.cores, *_quotas(root)]))
    name, ranks = _local_ranks()
    if name.startswith("SLURM") and os.environ.get("SLURM_CPUS_PER_TASK") == str(allowed):
        ranks = 1  # Slurm has divided them already
    return min(max(cores // ranks, 1), MOST_BY_DEFAULT)


def _local_ranks() -> tuple[str, int]:
    for name in _LOCAL_RANKS:
        count = os.environ.get(name, "").partition("(")[0].partition(",")[0]  # Slurm writes "8(x4),2"
        if count.isdecimal() and int(count) > 0:
            return name, int(count)
    return "", 1


def _quotas(root: Path) -> Iterator[float]:
    """In cores, for our cgroup and each above it, under cgroup v1 and v2."""
    mount, groups = root / "sys/fs/cgroup", {Path()}
    with contextlib.suppress(OSError, ValueError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or "cpu" in controllers.split(","):
                groups |= {Path(path.lstrip("/")), *Path(path.lstrip("/")).parents}
    for group in groups:
        v1 = [
            [mount / name / group / f"cpu.cfs_{part}_us" for part in ("quota", "period")]
            for name in ("cpu", "cpu,cpuacct")
        ]
        for files in [[mount / group / "cpu.max"], *v1]:
            with contextlib.suppress(OSError, ValueError):  # no such file, or "max"
                quota, period = map(int, " ".join(file.read_text() for file in files).split())
                if quota > 0 and period > 0:
                    yield quota / period
