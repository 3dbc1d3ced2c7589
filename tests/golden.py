"""The cases recorded from the real Caffe and MXNet."""

import json

import numpy as np
import pytest
from conftest import SHARED


def cases(tool, *kinds):
    """Parametrises `case`. Without the shared folder there is one test, which the fixture skips or fails."""
    path = SHARED / "data" / tool / "cases.json"
    found = [case for case in json.loads(path.read_text()) if case["kind"] in kinds] if path.exists() else [{}]
    return pytest.mark.parametrize("case", found, ids=lambda case: case.get("name"))


def assert_matches(ours, theirs, match):
    assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
    np.testing.assert_allclose(ours, theirs, atol=match.get("atol", 0), rtol=match.get("rtol", 0))
    assert np.abs(ours.astype(float) - theirs).mean() <= match.get("mean_abs", np.inf)
