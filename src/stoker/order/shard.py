"""Finds out which rank this process is."""

import os
import sys
from typing import Any, NamedTuple

from stoker.core.arguments import integer
from stoker.core.errors import ConfigError

# Those of torchrun and its like, Open MPI, MPICH and Slurm's srun. Slurm's are for the step: a job's own task count
# is also set in a batch script that runs a single process.
_LAUNCHERS = (
    ("RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
)


class Shard(NamedTuple):
    rank: int
    world: int


def checked_shard(shard: Any) -> Shard:
    if not isinstance(shard, tuple | list) or len(shard) != 2:
        raise ConfigError(f'shard must be (rank, world) or "auto", not {shard!r}.')
    world = integer("the world size in shard", shard[1], 1)
    return Shard(integer("the rank in shard", shard[0], 0, world - 1), world)


def find_shard() -> Shard:
    """From torch.distributed if it is running, else from the launcher's variables, else (0, 1)."""
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return Shard(distributed.get_rank(), distributed.get_world_size())
    for rank_name, world_name in _LAUNCHERS:
        rank, world = os.environ.get(rank_name, "").strip(), os.environ.get(world_name, "").strip()
        if world == "1":
            return Shard(0, 1)
        if world:
            if not (rank.isdecimal() and world.isdecimal() and int(rank) < int(world)):
                raise ConfigError(
                    f'shard="auto" found {world_name}={world!r} and {rank_name}={rank!r}, which make no rank. '
                    "Start torch.distributed first, or give shard=(rank, world)."
                )
            return Shard(int(rank), int(world))
    return Shard(0, 1)


def launched_world_size() -> int:
    """How many ranks there seem to be."""
    if (world := os.environ.get("WORLD_SIZE", "")).isdecimal():
        return int(world)
    try:
        return find_shard().world
    except ConfigError:
        return 1
