"""What the ranks of one run must agree on."""

import contextlib
import importlib.util
import json
import os
import sys
import time
from functools import cache
from pathlib import Path
from typing import Any

from stoker.core.errors import ConfigError
from stoker.device.handoff import framework
from stoker.order.shard import Shard

_PATIENCE = 120  # seconds


def has_store() -> bool:
    return "MASTER_ADDR" in os.environ and "MASTER_PORT" in os.environ and bool(importlib.util.find_spec("torch"))


def from_rank_zero(value: Any, shard: Shard, folder: Path) -> Any:
    """Before any process group exists: through torch's store, or else through files in a folder that all can see."""
    if not has_store():
        return _by_files(value, shard, folder)
    store, key = _store(shard), f"stoker/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}"
    if shard.rank == 0:
        store.set(key, json.dumps(value))
    value = json.loads(store.get(key))
    store.set(f"{key}/{shard.rank}", "")
    store.wait([f"{key}/{rank}" for rank in range(shard.world)] if shard.rank == 0 else [key])
    return value


def highest(values: list[int]) -> list[int]:
    """Each one's greatest over the ranks, if torch.distributed is running; which also makes it a barrier."""
    distributed = sys.modules.get("torch.distributed")
    if not (distributed and distributed.is_available() and distributed.is_initialized()):
        return values
    tensor = framework("torch").tensor(values, device="cpu")
    distributed.all_reduce(tensor, distributed.ReduceOp.MAX, _on_host(distributed.group.WORLD))
    return list(tensor.tolist())


@cache
def _on_host(world: Any) -> Any:
    """Agreeing over NCCL would make the host wait for the GPU."""
    distributed = framework("torch.distributed")
    return world if distributed.get_backend() == "gloo" else distributed.new_group(backend="gloo")


@cache
def _store(shard: Shard) -> Any:
    """It lives on, since rank 0's may be the server that the workflow's process group will share."""
    return next(framework("torch.distributed").rendezvous("env://", shard.rank, shard.world))[0]


def _by_files(value: Any, shard: Shard, folder: Path) -> Any:
    """Each rank asks under a new random name and removes its question once answered, so old files mislead nobody."""
    folder.mkdir(parents=True, exist_ok=True)
    deadline, question = time.monotonic() + _PATIENCE, folder / f".rank{shard.rank}.{os.urandom(8).hex()}.question"
    answered: set[Path] = set()
    if shard.rank:
        question.touch()
    try:
        while time.monotonic() < deadline:
            if shard.rank:
                with contextlib.suppress(OSError, ValueError):
                    return json.loads(question.with_suffix(".answer").read_text())
            else:
                waiting = set(folder.glob(".rank*.question"))
                for other in waiting - answered:
                    other.with_suffix(".answer").write_text(json.dumps(value))
                answered |= waiting
                if len({other.name.split(".")[1] for other in answered - waiting}) >= shard.world - 1:
                    return value
            time.sleep(0.02)
    finally:
        question.unlink(missing_ok=True)
        question.with_suffix(".answer").unlink(missing_ok=True)
    raise ConfigError(f"The {shard.world} ranks did not meet in {folder} to share a seed. Give them one, with -r.")
