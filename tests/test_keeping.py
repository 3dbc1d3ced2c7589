"""What `keep` registers is restored into the objects that others already refer to."""

import pickle
import random
from collections import deque

import numpy as np
import pytest
import torch

import stoker
from stoker.workflow import Workflow


class Holder:
    def __init__(self):
        self.layer, self.count = torch.nn.Linear(2, 2), 0


def started():
    w = Workflow()
    w.weights, w.best, w.step = np.zeros(3), None, 0
    w.others = {
        "params": [w.weights, torch.zeros(2, requires_grad=True)],
        "nets": {"a": torch.nn.Linear(2, 2), "pair": (torch.nn.Linear(1, 1), 1)},
        "holder": Holder(),
        "draws": (random.Random(), np.random.default_rng(), torch.Generator()),
        "recent": deque(maxlen=2),
    }
    w.keep(best=w.best, step=w.step, **w.others)
    w._kept.seal()
    return w


def test_nested_objects_are_restored_in_place():
    old, new = started(), started()
    old.weights += 3
    old.others["params"][1].data += 2
    old.others["holder"].count, old.step, old.best = 4, 9, torch.nn.Linear(3, 3)
    old.others["recent"].extend("abc")
    torch.rand(1, generator=old.others["draws"][2])
    nets, holder, draws = new.others["nets"], new.others["holder"], new.others["draws"]
    held = [nets["a"].weight, nets["pair"][0].weight, holder.layer.weight, new.others["params"][1]]
    new._kept.restore(pickle.loads(pickle.dumps(old._kept.capture())))
    theirs = [old.others["nets"]["a"].weight, old.others["nets"]["pair"][0].weight, old.others["holder"].layer.weight]
    assert all(map(torch.equal, held, [*theirs, torch.full([2], 2.0)]))
    assert (new.weights.tolist(), new.step, holder.count, [*new.others["recent"]]) == ([3] * 3, 9, 4, ["b", "c"])
    assert torch.equal(new.best.weight, old.best.weight)
    assert [one.random() for one in draws[:2]] == [one.random() for one in old.others["draws"][:2]]
    assert torch.equal(draws[2].get_state(), old.others["draws"][2].get_state())


def test_what_could_not_be_restored_is_refused():
    with pytest.raises(stoker.ConfigError, match=r"self\.step"):
        Workflow().keep(step=3)
    with pytest.raises(stoker.ConfigError, match="belongs in initialize"):
        started().keep(more=[])
    with pytest.raises(stoker.ConfigError, match="the workflow keeps"):
        Workflow()._kept.restore(started()._kept.capture())
