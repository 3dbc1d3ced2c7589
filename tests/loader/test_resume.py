"""A state restores a run exactly, at any step, on any number of threads and ranks."""

import itertools
import json
import shutil

import pytest
from pictures import TRAIN, epochs, frozen, numbered

import stoker


def make(**options):
    return stoker.Loader(numbered(10), TRAIN, **{"batch_size": 4, "shuffle": True, "seed": 7, **options})


def restored(state, **options):
    loader = make(**options)
    loader.load_state_dict(json.loads(json.dumps(state)))
    return loader


@pytest.mark.parametrize("last_batch", ["keep", "drop", "pad"])
@pytest.mark.parametrize("shuffle", [False, True, stoker.Weighted(range(10))])
def test_the_rest_equals_the_unbroken_run_from_every_step(last_batch, shuffle):
    options = {"last_batch": last_batch, "shuffle": shuffle}
    loader, batches = make(**options), []
    states = [(0, loader.state_dict())]
    for _ in range(3):
        for batch in loader:
            batches.append(frozen(batch))
            states.append((len(batches), loader.state_dict()))
        states.append((len(batches), loader.state_dict()))
    for done, state in states:
        assert len(json.dumps(state)) < 250
        assert epochs(restored(state, threads=done % 4, seed=99, **options), 3) == batches[done:]


def test_a_state_after_a_break_holds_the_place_reached():
    loader = make()
    for _ in loader:
        break
    assert epochs(restored(loader.state_dict()), 2) == epochs(make(), 2)[1:]


def test_set_epoch_keeps_a_restored_place_in_that_epoch_only():
    loader = make()
    next(iter(loader))
    for epoch, steps in ((0, 2), (1, 3)):
        again = restored(loader.state_dict())
        again.set_epoch(epoch)
        assert len(list(again)) == steps


def test_an_endless_stream_resumes():
    whole = list(map(frozen, itertools.islice(make(endless=True), 12)))
    loader = make(endless=True)
    for done in range(1, 9):
        next(iter(loader))
        rest = restored(loader.state_dict(), endless=True)
        assert list(map(frozen, itertools.islice(rest, 3))) == whole[done : done + 3]


@pytest.mark.parametrize(("world", "size"), [(4, 1), (1, 4), (3, 1), (2, 5)])
def test_a_state_from_two_ranks_restores_on_any_number(world, size):
    def rows(loaders):
        steps = (step for _ in range(2) for step in zip(*map(list, loaders), strict=True))
        return [[image.tobytes() for batch in step for image in batch["image"][batch.valid]] for step in steps]

    pair = [make(batch_size=2, shard=(rank, 2)) for rank in range(2)]
    for loader in pair:
        next(iter(loader))
    assert pair[0].state_dict() == pair[1].state_dict()
    rest = rows([restored(pair[0].state_dict(), batch_size=size, shard=(rank, world)) for rank in range(world)])
    unbroken = rows([make()])[1:]
    assert list(itertools.chain(*rest)) == list(itertools.chain(*unbroken))
    assert (rest == unbroken) == (world * size == 4)


def test_a_dataset_may_move_but_not_change(photos, tmp_path):
    state = stoker.Loader(stoker.open(photos)).state_dict()
    moved = shutil.copytree(photos, tmp_path / "moved")
    stoker.Loader(stoker.open(moved)).load_state_dict(state)
    (moved / "a/00.jpg").rename(moved / "b/00.jpg")
    other = stoker.open(moved)
    with pytest.raises(
        stoker.ConfigError, match=f"(?s)the state: .*{state['fingerprint']}.*loader: .*{other.fingerprint}"
    ):
        stoker.Loader(other).load_state_dict(state)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 2}, "Upgrade stoker"),
        ({"position": -1}, "position"),
        ({"epoch": "3"}, "epoch"),
        ({"samples": 11}, "differs in samples"),
        ({"order": "in order"}, "differs in order"),
    ],
)
def test_a_wrong_state_is_refused(change, message):
    with pytest.raises(stoker.ConfigError, match=message):
        restored(make().state_dict() | change)


def test_torchs_subsets_and_the_users_samplers_are_told_apart():
    from torch.utils.data import Subset

    class Every:
        def __init__(self, step):
            self.step = step

        def order(self, source, seed, epoch):
            return range(0, len(source), self.step)

    with pytest.raises(stoker.ConfigError, match="differs in order"):
        restored(make(shuffle=Every(2)).state_dict(), shuffle=Every(3))
    first, second = (stoker.Loader(Subset(numbered(4), part)) for part in ([0, 1], [2, 3]))
    with pytest.raises(stoker.ConfigError, match="differs in fingerprint"):
        first.load_state_dict(second.state_dict())


def test_a_trainer_may_not_drive_an_endless_loader_by_epochs():
    with pytest.raises(stoker.ConfigError, match="max_steps"):
        make(endless=True).sampler.set_epoch(0)
