"""The heads for several labels and for quantities, against scikit-learn's."""

import numpy as np
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import average_precision_score, balanced_accuracy_score
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from anchorprobe.task.classes import Classes
from anchorprobe.task.values import Labels, Quantities
from probe.method import Examples, Method
from probe.selection import held_out_folds


def sample(rows=200, width=12, noise=1.0, seed=0):
    """Three noisy linear functions, of which the last is often unknown."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, width)) * np.linspace(0.5, 3, width) + 2
    Y = X @ np.random.default_rng(0).normal(size=(width, 3)) / width**0.5 + noise * rng.normal(size=(rows, 3))
    Y[::4, 2] = np.nan
    return X, Y


def flags_of(Y):
    return np.where(np.isnan(Y), np.nan, np.nanquantile(Y, [0.5, 0.8, 0.9], 0).diagonal() < Y)


def fitted(task, X, Y, groups=None, **settings):
    alone, names = np.arange(len(X)), list(map(str, range(Y.max() + 1 if Y.ndim == 1 else Y.shape[1])))
    examples = Examples(names, {"mean": X}, Y, alone, alone if groups is None else groups, task, None)
    return Method.of(settings).for_metric(task.metrics[0]).fit(examples)


def each_column(model, X, Y):
    for column, own in enumerate(Y.T):
        yield column, model.fit(X[~np.isnan(own)], own[~np.isnan(own)])


@pytest.mark.parametrize("width", [12, 300])
def test_a_ridge_head_is_scikit_learns_on_the_rows_where_each_quantity_is_known(width):
    X, Y = sample(width=width)
    head = fitted(Quantities(), X, 1e6 + Y, C=0.02, normalize="none")
    for column, model in each_column(Ridge(alpha=50), X, Y):
        np.testing.assert_allclose(head.coef[column], model.coef_, atol=1e-8)
        assert head.intercept[column] - 1e6 == pytest.approx(model.intercept_, abs=1e-6)


@pytest.mark.parametrize("balance", [None, "balanced"])
@pytest.mark.parametrize("width", [12, 300])
def test_each_label_gets_scikit_learns_logistic_head(width, balance):
    X, Y = sample(width=width)
    head = fitted(Labels(), X, flags_of(Y), C=0.1, normalize="none", class_weight=balance, tol=1e-12)
    oracle = LogisticRegression(C=0.1, class_weight=balance, tol=1e-10, max_iter=5000)
    for column, model in each_column(oracle, X, flags_of(Y)):
        np.testing.assert_allclose(expit(head.logits(X)[:, column]), model.predict_proba(X)[:, 1], atol=1e-4)


def test_standardising_is_folded_into_a_ridge_head():
    X, Y = sample()
    head, oracle = fitted(Quantities(), X, Y[:, :2], C=0.01, normalize="standardize"), Ridge(alpha=100)
    np.testing.assert_allclose(head.logits(X), make_pipeline(StandardScaler(), oracle).fit(X, Y[:, :2]).predict(X))


@pytest.mark.parametrize(("metric", "power"), [("r2", 2), ("mae", 1)])
def test_ridge_takes_the_c_that_a_plain_search_over_its_folds_does(metric, power):
    X, Y = sample(width=60, noise=2)
    X, y, grid = StandardScaler().fit_transform(X), Y[:, 0], 10 ** (np.arange(-10, 1) / 2)
    y[:6] += 40  # Outliers, which part the two metrics.
    folds = held_out_folds(np.zeros(len(X), int), 0)

    def loss(C):
        return sum((abs(Ridge(1 / C).fit(X[~out], y[~out]).predict(X[out]) - y[out]) ** power).sum() for out in folds)

    head = fitted(Quantities(), X, y[:, None], normalize="standardize", select_by=metric)
    assert head.fit["C"] == pytest.approx(min(grid, key=loss))


@pytest.mark.parametrize("task", [Labels(), Quantities()], ids=["labels", "quantities"])
def test_the_hold_out_parts_no_subject(task):
    """A subject's images share their features and their targets, and those have nothing to do with each other."""
    rng, subjects = np.random.default_rng(0), np.repeat(np.arange(40), 6)
    X = rng.normal(size=(40, 80))[subjects] + 0.05 * rng.normal(size=(240, 80))
    Y = (rng.random((40, 2)) < 0.4)[subjects].astype(float)
    assert fitted(task, X, Y, subjects).fit["C"] < 0.01 < 0.5 < fitted(task, X, Y).fit["C"]


def test_tuned_labels_come_near_the_best_c_even_beside_a_label_with_one_positive():
    (X, Y), (tests, truth) = sample(400, 150, 0.5), sample(2000, 150, 0.5, seed=1)
    flags = np.column_stack([Y[:, :2] > np.median(truth[:, :2], 0), np.arange(400) == 7])

    def score(**settings):
        head = fitted(Labels(), X, flags.astype(float), **settings)
        assert head.fit["converged"]
        return average_precision_score(truth[:, :2] > np.median(truth[:, :2], 0), head.logits(tests)[:, :2])

    assert score() > max(score(C=C) for C in (1e-4, 1e-3, 1e-2, 0.1, 1, 10)) - 0.01


def test_balanced_accuracy_chooses_a_c_at_which_rare_classes_are_named():
    rng = np.random.default_rng(0)
    y = rng.choice(3, 6000, p=[0.86, 0.07, 0.07])
    X = rng.normal(size=(6000, 150)) + 1.3 * np.eye(3, 150)[y]
    heads = [fitted(Classes(), X[:1500], y[:1500], select_by=by) for by in ("accuracy", "balanced_accuracy")]
    plain, balanced = (balanced_accuracy_score(y[1500:], head.logits(X[1500:]).argmax(1)) for head in heads)
    assert heads[1].fit["C"] > heads[0].fit["C"] and balanced > plain + 0.03


def test_neighbours_average_their_quantities_and_their_labels():
    (X, Y), tests = sample(), sample(seed=1)[0]
    oracle = KNeighborsRegressor(20, metric="cosine", weights=lambda distances: np.exp(-distances / 0.07))
    for task, values, link in ((Quantities(), Y, lambda logits: logits), (Labels(), flags_of(Y), expit)):
        found = link(fitted(task, X, values, kind="knn").logits(tests))
        np.testing.assert_allclose(found[:, :2], oracle.fit(X, values[:, :2]).predict(tests), atol=1e-4)
        assert np.isfinite(found).all()
