"""What was public, and what users have stored, stays usable. The files in released/ are only ever added to."""

import json
from pathlib import Path

import pytest
from commands import JOBS, result, walk
from contract.surface import surface
from pictures import indices

import stoker

RELEASED = Path(__file__).with_name("released")


def test_the_public_surface_is_as_recorded():
    recorded, present = set((RELEASED / "surface.txt").read_text().splitlines()), set(surface())
    assert not recorded - present, "These have changed. Record them anew only if every old call still works."
    assert not present - recorded, "These are new. Hide them, or record them: they are then promised."


@pytest.mark.parametrize("name", ["1.rec", "1.tar", "1_folder"])
def test_a_converted_dataset_opens_and_a_state_goes_on(name):
    stored = json.loads((RELEASED / "1.states.json").read_text())[name]
    source = stoker.open(RELEASED / name)
    assert (source.classes, [sample["label"] for sample in source]) == (["cat", "dog"], [0, 0, 1, 1])
    loader = stoker.Loader(source, shuffle=True)
    loader.load_state_dict(stored["state"])
    assert indices(loader) + indices(loader) == stored["then"]


def test_a_snapshot_resumes(tmp_path):
    walk("--snapshot", RELEASED / "1.snapshot", "--run-dir", tmp_path, workflow=JOBS / "released.py")
    assert result(tmp_path) == json.loads((RELEASED / "1.result.json").read_text())
    assert len((tmp_path / "metrics.jsonl").read_text().splitlines()) == 9
