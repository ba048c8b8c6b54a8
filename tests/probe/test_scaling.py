"""`normalize: auto`, and copies among the training rows."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from probe import LinearProbe
from probe.kinds.linear import PLENTY_OF_IMAGES, Linear
from probe.selection import held_out_folds


def rectified(rows, seed, columns=256):
    """As a ResNet's features are: most columns are rarely active, and rows differ in length."""
    shared, rng, y = np.random.default_rng(0), np.random.default_rng([1, seed]), np.arange(rows) % 5
    centres, bias = shared.normal(size=(5, columns)), shared.uniform(-3, 0, columns)
    X = np.log1p(np.exp(6 * (0.7 * centres[y] + rng.normal(size=(rows, columns)) + bias)))
    return X * rng.lognormal(0, 0.3, (rows, 1)), y


def test_one_shot_is_as_good_as_l2_where_standardize_fails():
    test = rectified(500, 99)
    auto, l2, standardize = (
        np.mean([LinearProbe(normalize=how).fit(*rectified(5, seed)).score(*test) for seed in range(10)])
        for how in ("auto", "l2", "standardize")
    )
    assert auto > l2 - 0.03
    assert standardize < l2 - 0.2


def test_few_images_are_scaled_by_the_stated_formula():
    X, y = rectified(20, 0, 30)
    lengths = np.linalg.norm(X, axis=1, keepdims=True)
    evened = X * (lengths.mean() / lengths) ** (10 / (10 + 4))
    scale = np.sqrt((20 * evened.var(0) + 50 * evened.var(0).mean()) / 70)
    oracle = LogisticRegression(C=0.5, tol=1e-12, max_iter=10_000).fit(evened / scale, y)
    probe = LinearProbe(0.5, "auto", tol=1e-14).fit(X, y)
    np.testing.assert_allclose(probe.predict_proba(X), oracle.predict_proba(X / scale), atol=1e-5)


@pytest.mark.parametrize("X", [np.zeros((4, 3)), np.eye(4, 3), np.ones((4, 3))])
def test_empty_rows_and_constant_columns_stay_finite(X):
    assert np.isfinite(LinearProbe(normalize="auto").fit(X, [0, 0, 1, 1]).coef_).all()


def test_plenty_of_distinct_images_are_standardized_under_the_first_releases_key():
    X, y = rectified(PLENTY_OF_IMAGES, 0, 8)
    expected = LinearProbe(1.0).fit(X, y).coef_
    assert np.array_equal(LinearProbe(1.0, "auto").fit(X, y).coef_, expected)
    assert not np.allclose(LinearProbe(1.0, "auto").fit(X, y, groups=np.arange(len(y)) % 500).coef_, expected)
    assert Linear().for_images(PLENTY_OF_IMAGES, 100).key() == {}
    assert Linear().for_images(PLENTY_OF_IMAGES, 101).key() == {"normalize": "auto"}
    assert Linear().for_images(PLENTY_OF_IMAGES - 1, 2).key() == {"normalize": "auto"}
    assert Linear(normalize="standardize").for_images(2, 2).key() == {}


@pytest.mark.parametrize("seed", range(5))
def test_copies_are_held_out_together_and_every_class_is_left_something_to_fit(seed):
    rng = np.random.default_rng(seed)
    groups = rng.integers(30, size=90)
    labels = np.unique(groups // 3, return_inverse=True)[1]
    labels[0] = (labels[0] + 1) % labels.max()
    folds = held_out_folds(labels, seed, groups)
    assert len(folds) == 5
    for held in folds:
        assert set(groups[held]).isdisjoint(groups[~held])
        assert set(labels[~held]) == set(labels)
