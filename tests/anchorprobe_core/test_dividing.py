import numpy as np
import pytest
from sklearn.model_selection import StratifiedGroupKFold

from anchorprobe_core import dividing
from probe.selection import held_out_folds


def grouped(rng):
    """Classes of any size, and groups of any size, of which some hold several classes."""
    count = rng.integers(10, 120)
    groups = np.repeat(rng.integers(1, 2**63, count), rng.geometric(rng.uniform(0.1, 1), count))
    shares = rng.dirichlet(np.full(rng.integers(2, 8), 2))
    classes = rng.choice(len(shares), count, p=shares)[np.unique(groups, return_inverse=True)[1]]
    strays = rng.random(len(groups)) < rng.choice([0, 0.1, 1])
    return np.where(strays, rng.choice(len(shares), len(groups), p=shares), classes), groups


def is_whole(groups, sides):
    return len(set(zip(groups.tolist(), sides.tolist(), strict=True))) == len(set(groups.tolist()))


@pytest.mark.parametrize("seed", range(40))
def test_no_group_is_parted_and_the_order_has_no_say(seed):
    classes, groups = grouped(rng := np.random.default_rng(seed))
    order, count, share = rng.permutation(len(groups)), int(rng.integers(2, 8)), rng.uniform(0.1, 0.5)
    test, folds = dividing.held_out(classes, groups, share, seed), dividing.folds(classes, groups, count, seed)
    assert is_whole(groups, test) and is_whole(groups, folds)
    assert set(classes[~test]) == set(classes) and test.any()
    assert set(folds) == set(range(count))
    assert np.array_equal(dividing.held_out(classes[order], groups[order], share, seed), test[order])
    assert np.array_equal(dividing.folds(classes[order], groups[order], count, seed), folds[order])
    labels = np.unique(classes, return_inverse=True)[1]
    for pictures in (groups, np.arange(len(groups))):
        for held in held_out_folds(labels, seed, pictures, groups):
            assert is_whole(groups, held) and held.any()
            assert set(labels[~held]) == set(labels) or pictures is groups


@pytest.mark.filterwarnings("ignore:The least populated class")
def test_classes_are_about_as_even_as_scikit_learn_makes_them():
    def unevenness(classes, folds):
        return np.mean(
            [np.std(np.bincount(folds[classes == one], minlength=5) / sum(classes == one)) for one in set(classes)]
        )

    rng, found = np.random.default_rng(0), []
    for _ in range(30):
        classes, groups = grouped(rng)
        theirs = np.empty(len(groups), int)
        for fold, (_, rows) in enumerate(StratifiedGroupKFold(5).split(groups, classes, groups)):
            theirs[rows] = fold
        chance = rng.integers(0, 5, len(groups))[np.unique(groups, return_inverse=True)[1]]
        found.append([unevenness(classes, folds) for folds in (dividing.folds(classes, groups, 5, 0), theirs, chance)])
    ours, theirs, chance = np.mean(found, 0)
    assert ours - theirs < 0.15 * (chance - theirs)


def test_lone_images_are_split_to_the_image_and_new_ones_move_next_to_none():
    rng = np.random.default_rng(0)
    classes, groups = np.repeat(np.arange(4), [500, 250, 50, 10]), rng.integers(1, 2**63, 810)
    test, folds = dividing.held_out(classes, groups, 0.2, 0), dividing.folds(classes, groups, 5, 0)
    assert np.bincount(classes[test]).tolist() == [100, 50, 10, 2]
    assert np.bincount(5 * classes + folds).tolist() == np.repeat([100, 50, 10, 2], 5).tolist()
    assert not np.array_equal(dividing.held_out(classes, groups, 0.2, 1), test)
    more = np.append(classes, rng.integers(0, 3, 40)), np.append(groups, rng.integers(1, 2**63, 40))
    assert (dividing.held_out(*more, 0.2, 0)[:810] != test).sum() <= 6
    assert (dividing.folds(*more, 5, 0)[:810] != folds).sum() <= 20


def test_the_split_of_known_groups_never_changes():
    """Stored models and heads are named by it."""
    classes, groups = np.arange(20) % 3, np.arange(20) // 2
    assert np.flatnonzero(dividing.held_out(classes, groups, 0.3, 0)).tolist() == [6, 7, 10, 11, 14, 15]
