"""Subsets, splits and concatenations."""

import pickle

import numpy as np
import pytest
from pictures import Numbers, pillows

import stoker


def labels(source):
    return [source[i]["label"] for i in range(len(source))]


def test_a_split_deals_every_sample_once():
    parts = [labels(part) for part in stoker.split(Numbers(101), [0.7, 0.2, 0.1], seed=3)]
    assert list(map(len, parts)) == [71, 20, 10]
    assert sorted(label for part in parts for label in part) == list(range(101))
    assert labels(stoker.split(Numbers(101), [71, 30], seed=3)[0]) == parts[0]
    assert labels(stoker.split(Numbers(101), [71, 30], seed=4)[0]) != parts[0]


def test_subsets_by_index_mask_count_and_share():
    assert labels(stoker.subset(Numbers(5), [4, 0, 4])) == [4, 0, 4]
    assert labels(stoker.subset(Numbers(3), np.array([True, False, True]))) == [0, 2]
    assert labels(stoker.subset(Numbers(40), 0.5))[:5] == labels(stoker.subset(Numbers(40), 5))


def test_images_and_labels_stay_together(photos):
    source = stoker.open(photos)
    made = pickle.loads(pickle.dumps(stoker.concat(stoker.subset(source, [23, 9]), stoker.subset(source, [0]))))
    assert (made.classes, made.labels.tolist(), made[-1]) == (["a", "b", "c"], [2, 1, 0], source[0])
    for batch, index in zip(stoker.Loader(made, layout="NHWC"), [23, 9, 0], strict=True):
        np.testing.assert_array_equal(batch["image"][0], pillows(source.path(index)))
        assert batch["label"].tolist() == [index // 8]


def test_fingerprints_tell_choices_apart(photos):
    source = stoker.open(photos)
    made = [*stoker.split(source, [0.5, 0.5]), stoker.subset(source, 12, seed=1), stoker.concat(source, source), source]
    assert len({part.fingerprint for part in made}) == 5


def test_mistakes_are_refused(photos):
    with pytest.raises(stoker.ConfigError, match="same labels to different classes"):
        stoker.concat(stoker.open(photos), stoker.open(photos, classes=["c", "b", "a"]))
    with pytest.raises(stoker.ConfigError, match="add up to 1"):
        stoker.split(Numbers(10), [0.5, 0.4])
    with pytest.raises(stoker.ConfigError, match="from 0 to 9"):
        stoker.subset(Numbers(10), [10])
