"""`--ensemble-train` and `--ensemble-test`."""

import json
import logging
from pathlib import Path
from typing import Any

import numpy as np

from stoker.core.errors import FormatError, StokerError
from stoker.plan.draws import key_of
from stoker.sources.formats import naming_faults
from stoker.workflow import _snapshot_file
from stoker.workflow._parts import RESULT, Outcome, part_of, run_parts
from stoker.workflow._results import for_json, write_json
from stoker.workflow._run import FINAL
from stoker.workflow.request import Request

VERSION = 1
MANIFEST = "ensemble.json"

_log = logging.getLogger("stoker")


def train(request: Request, values: dict[str, Any], seed: int, folder: Path) -> dict[str, Any]:
    """Returns what it writes to ensemble.json. Members that an earlier try has finished stay as they are."""
    assert request.ensemble_train is not None
    count, ratio = request.ensemble_train
    seeds, names = [key_of("member", seed, n) >> 33 for n in range(count)], [f"members/{n:03}" for n in range(count)]
    parts = {
        number: part_of(request, folder / name, seed=seeds[number], values=values, member=(number, ratio))
        for number, name in enumerate(names)
        if not (folder / name / RESULT).exists()
    }
    _results(request, parts, f" Give --run-dir {folder} to train those again.")
    members = [
        {"seed": own, "snapshot": f"{name}/{FINAL}", "result": json.loads((folder / name / RESULT).read_text())}
        for own, name in zip(seeds, names, strict=True)
    ]
    manifest = {"version": VERSION, "folder": str(folder.absolute()), "ratio": ratio, "members": members}
    write_json(folder / MANIFEST, manifest)
    _log.info("To test it, give --ensemble-test %s", folder / MANIFEST)
    return manifest


def members_in(path: Path) -> list[Path]:
    """Their snapshots: beside the file, or in the folder that they were trained in."""
    path = path / MANIFEST if path.is_dir() else path
    with naming_faults(path):
        content = path.read_bytes()
    try:
        manifest = json.loads(content)
        if manifest["version"] != VERSION:
            raise FormatError(f"{path} has version {manifest['version']}, and this stoker reads {VERSION}.")
        names = [member["snapshot"] for member in manifest["members"]]
        folder = (
            path.parent if path.name == MANIFEST and (path.parent / names[0]).exists() else Path(manifest["folder"])
        )
        return [(folder / name).absolute() for name in names]
    except FormatError:
        raise
    except (ValueError, LookupError, TypeError):
        raise FormatError(f"{path} is not what --ensemble-train writes.") from None


def test(request: Request, snapshots: list[Path], folder: Path) -> dict[str, Any]:
    for snapshot in snapshots:
        _snapshot_file.read_header(snapshot)
    given = {"config_file": request.config_file, "overrides": request.overrides, "predicts": True}
    parts = {n: part_of(request, folder / f"members/{n:03}", snapshot=s, **given) for n, s in enumerate(snapshots)}
    results = _results(request, parts, "")
    predictions = [results[number] for number in parts]
    return {"members": predictions, "mean": _mean(predictions)}


def _results(request: Request, parts: dict[int, Request], advice: str) -> dict[int, Any]:
    outcomes: dict[int, Outcome] = {}
    for place, outcome in run_parts(request, list(parts.values())):
        outcomes[number := list(parts)[place]] = outcome
        _log.info("Member %d: %.200s", number, outcome.failure or json.dumps(outcome.result))
    if failed := sorted(number for number, outcome in outcomes.items() if outcome.failure):
        raise StokerError(f"The members {failed} failed. The first: {outcomes[failed[0]].failure}.{advice}")
    return {number: outcome.result for number, outcome in outcomes.items()}


def _mean(values: list[Any]) -> Any:
    """Of numbers and arrays, also inside dicts. What all have alike is itself, and anything else has none."""
    if all(isinstance(value, dict) for value in values):
        return {key: _mean([value.get(key) for value in values]) for key in values[0]}
    if all(value == values[0] for value in values):
        return values[0]
    try:
        stacked = np.array(values)
    except ValueError:
        return None
    return for_json(stacked.mean(axis=0), "the mean") if stacked.dtype.kind in "biuf" else None
