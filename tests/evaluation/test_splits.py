import numpy as np
import pytest

from ssdmm import InputError
from ssdmm.evaluation import Split, given_split, hold_out, k_fold
from ssdmm.evaluation.splits import check_splits


def patients(seed, count=60, classes=3):
    rng = np.random.default_rng(seed)
    groups = np.repeat(np.arange(count), rng.integers(1, 7, count))
    return groups % classes, groups


@pytest.mark.parametrize("seed", range(5))
def test_folds_test_each_row_once_keep_patients_whole_and_stratify(seed):
    y, groups = patients(seed)
    splits = k_fold(y, groups, folds=5, repeats=2, seed=seed)
    for repeat in (splits[:5], splits[5:]):
        assert sorted(np.concatenate([split.test for split in repeat])) == list(range(len(y)))
    for split in splits:
        assert not set(groups[split.train]) & set(groups[split.test])
        assert len(split.train) + len(split.test) == len(y)
        assert np.abs(np.bincount(y[split.test]) - np.bincount(y) / 5).max() <= 4


def test_repeats_differ_and_a_longer_run_extends_a_shorter_one():
    y, groups = patients(0)
    long = [tuple(split.test) for split in k_fold(y, groups, 5, 4)]
    assert len(set(long)) == 20
    assert [tuple(split.test) for split in k_fold(y, groups, 5, 2)] == long[:10]


def test_every_fold_gets_a_patient_of_a_class_that_has_just_enough():
    groups = np.r_[np.repeat(np.arange(4), [1, 2, 9, 30]), np.arange(4, 44)]
    y = groups < 4
    assert all(y[split.test].any() for split in k_fold(y, groups, 4, 20))


def test_too_few_patients_are_named_and_the_grouping_is_kept():
    y, groups = ["ill"] * 12 + ["well"] * 12, np.r_[np.arange(12) // 4, np.arange(3, 15)]
    with pytest.raises(InputError, match=r"class ill has 3.*at most 3 folds"):
        k_fold(y, groups, folds=5)


def test_hold_out_meets_each_class_share():
    y = np.repeat(["a", "b"], [200, 100])
    for split in hold_out(y, test={"a": 0.1, "b": 0.3}, validation=0.2, repeats=3):
        assert np.unique(y[split.test], return_counts=True)[1].tolist() == [20, 30]
        assert np.unique(y[split.train], return_counts=True)[1].tolist() == [140, 50]


def test_a_given_split_stops_training_on_tested_patients():
    side = ["train"] * 4 + ["validation", "test", "test"]
    (split,) = given_split(side, [0, 1, 0, 1, 0, 0, 1], list("abcdecf"))
    assert (split.train.tolist(), split.test.tolist()) == ([0, 1, 3], [5, 6])


@pytest.mark.parametrize(
    ("train", "test", "groups", "message"),
    [
        ([0, 1], [2, 3], [0, 1, 1, 2], "both sides"),
        ([0, 2], [1, 3], None, "no training rows of class 1"),
        ([0, 1], [2, 3], [0, None, 1, 2], "blank in rows 1"),
    ],
)
def test_bad_splits_are_refused(train, test, groups, message):
    with pytest.raises(InputError, match=message):
        check_splits([Split(0, 0, np.array(train), np.array(test))], [0, 1, 0, 1], groups)
