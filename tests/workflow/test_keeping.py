"""What `keep` registers is restored into the objects that others already refer to."""

import copy
import functools
import random
import threading
from collections import deque

import numpy as np
import pytest
import torch

import stoker
from stoker.workflow import Workflow, _snapshot_file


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


@pytest.fixture
def carry(tmp_path):
    def carry(old, new):
        _snapshot_file.write(tmp_path / "snapshot", {}, *old._kept.capture())
        links = new._kept.links()
        new._kept.restore(_snapshot_file.read_content(tmp_path / "snapshot", links), links)

    return carry


def made(build):
    pair = Workflow(), Workflow()
    for w in pair:
        build(w)
        w._kept.seal()
    return pair


def test_nested_objects_are_restored_in_place(carry):
    old, new = started(), started()
    old.weights += 3
    old.others["params"][1].data += 2
    old.others["holder"].count, old.step, old.best = 4, 9, torch.nn.Linear(3, 3)
    old.others["recent"].extend("abc")
    torch.rand(1, generator=old.others["draws"][2])
    nets, holder, draws = new.others["nets"], new.others["holder"], new.others["draws"]
    held = [nets["a"].weight, nets["pair"][0].weight, holder.layer.weight, new.others["params"][1]]
    carry(old, new)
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
        Workflow()._kept.restore(*started()._kept.capture())


@pytest.mark.parametrize("starts_as_view", [False, True])
@pytest.mark.parametrize("ends_as_view", [False, True])
def test_the_best_weights_so_far_neither_overwrite_the_model_nor_leave_it(carry, starts_as_view, ends_as_view):
    def take(w, as_view):
        w.best = w.model.state_dict() if as_view else copy.deepcopy(w.model.state_dict())

    def build(w):
        w.model = torch.nn.Linear(2, 2)
        take(w, starts_as_view)
        w.keep(model=w.model, best=w.best)

    old, new = made(build)
    take(old, ends_as_view)
    old.model.weight.data += 1
    carry(old, new)
    for w in (old, new):
        w.model.weight.data += 1
    assert torch.equal(new.model.weight, old.model.weight)
    assert torch.equal(new.best["weight"], old.best["weight"])


def test_an_optimizer_made_in_mid_run_trains_the_model_with_its_pending_gradients(carry):
    def build(w):
        w.model, w.scale, w.optimizer = torch.nn.Linear(2, 2), torch.ones(1, requires_grad=True), None
        w.keep(optimizer=w.optimizer, model=w.model, scale=w.scale)

    def accumulate(w):
        (w.model(torch.ones(2)) * w.scale).square().sum().backward()

    old, new = made(build)
    old.optimizer = torch.optim.Adam([*old.model.parameters(), old.scale], lr=0.1)
    accumulate(old)
    old.optimizer.step()
    accumulate(old)
    carry(old, new)
    for w in (old, new):
        accumulate(w)
        w.optimizer.step()
    assert torch.equal(new.model.weight, old.model.weight)
    assert torch.equal(new.scale, old.scale)


class Tracker:
    def __init__(self, workflow):
        self.workflow, self.config, self.launcher, self.count = workflow, workflow.config, workflow.launcher, 0

    def update(self, _):
        self.count += 1


def test_references_to_the_workflow_and_its_config_stay_references(carry):
    def build(w):
        w.lock, w.tracker = threading.Lock(), Tracker(w)
        w.keep(tracker=w.tracker)

    old, new = made(build)
    old.config.rate, new.config.rate, old.tracker.count = 1, 2, 5
    old.launcher.stop()
    carry(old, new)
    assert (new.tracker.count, new.tracker.config.rate, new.launcher._stopping) == (5, 2, False)
    assert (new.tracker.workflow, new.tracker.launcher) == (new, new.launcher)


@pytest.mark.parametrize("late", [False, True])
def test_callbacks_act_on_the_restored_objects(carry, late):
    def callbacks(w):
        seen = w.seen
        return [w.tracker.update, seen.append, functools.partial(list.append, seen), lambda x: seen.append(-x)]

    def build(w):
        w.tracker, w.seen = Tracker(w), []
        w.callbacks = [] if late else callbacks(w)
        w.keep(callbacks=w.callbacks, tracker=w.tracker, seen=w.seen)

    old, new = made(build)
    old.callbacks = callbacks(old)
    for callback in old.callbacks:
        callback(1)
    carry(old, new)
    for callback in new.callbacks:
        callback(2)
    assert (new.tracker.count, new.seen) == (2, [1, 1, -1, 2, 2, -2])


def test_a_holder_of_a_model_stays_one_object(carry):
    def build(w):
        w.holder, w.others = Holder(), []
        w.keep(holder=w.holder, others=w.others)

    old, new = made(build)
    old.holder.count = 3
    old.others.append(old.holder)
    carry(old, new)
    assert (new.others, new.holder.count) == ([new.holder], 3)


@pytest.mark.parametrize("how", ["plain", "held", "wrapped"])
def test_zipped_loaders_resume_at_every_step(how):
    def steps(states=None):
        a, b = (stoker.Loader([{"label": i} for i in range(n)], shuffle=True, threads=0) for n in (3, 7))
        for loader, state in zip((a, b), states or (), strict=False):
            loader.load_state_dict(state)
        other = iter(b) if how == "held" else b
        for epoch in range(a.epoch, 2):
            if how == "wrapped":
                a.set_epoch(epoch), b.set_epoch(epoch)
                other = (batch for loader in [b] for batch in loader)
            for x, y in zip(a, other, strict=False):
                yield (x["label"].item(), y["label"].item()), (a.state_dict(), b.state_dict())

    whole = list(steps())
    for i, (_, states) in enumerate(whole):
        assert [labels for labels, _ in steps(states)] == [labels for labels, _ in whole[i + 1 :]]


@pytest.mark.parametrize("make", [lambda x: np.full(2, x), lambda x: torch.full([2], x), lambda x: {"x": [x]}])
def test_what_was_replaced_leaves_the_starts_object_alone(carry, make):
    def build(w):
        w.start, w.inner = make(1), np.zeros(1)
        w.now, w.pair = w.start, (w.inner, 0)
        w.keep(now=w.now, pair=w.pair)

    old, new = made(build)
    old.now, old.pair = make(5), (old.inner, 1)
    old.inner += 3
    carry(old, new)
    assert (repr(new.start), repr(new.now)) == (repr(make(1)), repr(make(5)))
    assert (new.pair[0] is new.inner, new.inner[0], new.pair[1]) == (True, 3, 1)


class Slotted:
    __slots__ = ("count",)


def test_freezing_new_groups_and_slots_are_restored(carry):
    def build(w):
        w.model, w.counter = torch.nn.Sequential(torch.nn.Linear(1, 1), torch.nn.BatchNorm1d(1)), Slotted()
        w.optimizer, w.alias = torch.optim.SGD(w.model[0].parameters()), w.counter
        w.keep(model=w.model, optimizer=w.optimizer, counter=w.counter)

    old, new = made(build)
    old.model[1].eval(), old.model[0].bias.requires_grad_(False)
    old.optimizer.add_param_group({"params": [old.model[1].weight], "lr": 7})
    old.counter.count = 4
    carry(old, new)
    assert [one.training for one in new.model] == [True, False]
    assert [one.requires_grad for one in new.model[0].parameters()] == [True, False]
    added = new.optimizer.param_groups[1]
    assert (added["params"][0] is new.model[1].weight, added["lr"], new.alias.count) == (True, 7, 4)
