"""What version 1 pickled still loads, and goes on as the object itself did. stored.py wrote the files."""

import json
import pickle
import tarfile
from pathlib import Path

import pytest
from commands import result, walk
from contract.digests import assert_same, recorded
from contract.stored import RELEASED, WORKFLOW, use

EXPECTED = recorded(RELEASED / "1.pickles.json")

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    root = tmp_path_factory.mktemp("stored")
    with tarfile.open(RELEASED / "1.pickles.tar.xz") as archive:
        for member in archive:
            (root / member.name).parent.mkdir(parents=True, exist_ok=True)
            (root / member.name).write_bytes(archive.extractfile(member).read())
    return root


@pytest.fixture(autouse=True)
def _among_the_datasets(unpacked, monkeypatch):
    monkeypatch.chdir(unpacked)


@pytest.mark.parametrize("name", EXPECTED)
def test_a_pickle_loads_and_gives_the_same(name):
    assert_same(use(name, pickle.loads(Path("pickles", name).read_bytes())), EXPECTED[name])


@pytest.mark.parametrize("name", EXPECTED)
def test_what_was_loaded_can_be_pickled_again(name):
    again = pickle.dumps(pickle.loads(Path("pickles", name).read_bytes()))
    assert_same(use(name, pickle.loads(again)), EXPECTED[name])


def test_a_snapshot_with_a_loader_made_in_mid_run_resumes(tmp_path):
    walk("--snapshot", "mid_run.snapshot", "--run-dir", tmp_path, workflow=WORKFLOW)
    assert result(tmp_path) == json.loads(Path("mid_run.result.json").read_text())
