"""`normalize: auto`, and copies among the training rows."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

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


def test_the_default_suits_a_few_rows_of_features():
    X, y = rectified(10, 0)
    test = rectified(500, 99)
    assert LinearProbe().fit(X, y).score(*test) > LinearProbe(normalize="standardize").fit(X, y).score(*test) + 0.1


@pytest.mark.parametrize(
    "units",
    [np.logspace(-3, 3, 256), np.repeat([1, 100], 128), np.append(1000, np.ones(255)), np.arange(1, 9)],
    ids=["every size", "two sizes", "one large", "few"],
)
def test_the_default_does_not_depend_on_the_units_of_measurements(units):
    X, y = np.random.default_rng(0).normal(size=(30, len(units))), np.arange(30) % 3
    oracle = make_pipeline(StandardScaler(), LogisticRegression(tol=1e-12, max_iter=10_000)).fit(X, y)
    found = LinearProbe(1.0, tol=1e-14).fit(X * units, y).predict_proba(X * units)
    np.testing.assert_allclose(found, oracle.predict_proba(X), atol=1e-4)


def test_few_images_are_scaled_by_the_stated_formula():
    X, y = rectified(20, 0, 60)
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
    X, y = rectified(PLENTY_OF_IMAGES, 0, 64)
    expected = LinearProbe(1.0, "standardize").fit(X, y).coef_
    assert np.array_equal(LinearProbe(1.0, "auto").fit(X, y).coef_, expected)
    assert not np.allclose(LinearProbe(1.0, "auto").fit(X, y, groups=np.arange(len(y)) % 500).coef_, expected)
    assert Linear().for_metric("accuracy").for_images(PLENTY_OF_IMAGES, 100).key() == {}
    assert Linear().for_metric("accuracy").for_images(PLENTY_OF_IMAGES, 101).key() == {"normalize": "auto"}
    assert Linear().for_metric("accuracy").for_images(PLENTY_OF_IMAGES - 1, 2).key() == {"normalize": "auto"}
    assert Linear(normalize="standardize").for_metric("accuracy").for_images(2, 2).key() == {}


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
