import numpy as np
import pytest
import torch
from scipy.special import logsumexp, softmax
from sklearn.datasets import load_digits
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import StandardScaler, normalize
from sklearn.utils.estimator_checks import check_estimator

from anchorprobe.task.classes import Classes
from probe import LinearProbe, logistic_path
from probe.method import Examples, Method
from probe.selection import Score, held_out_folds, search


def blobs(rows=120, columns=10, classes=4, seed=0):
    rng = np.random.default_rng(seed)
    y = np.arange(rows) % classes
    X = rng.normal(size=(classes, columns))[y] + 1.5 * rng.normal(size=(rows, columns))
    return X * np.logspace(0, -1, columns) + 3, y


def awkward(name):
    X, y = blobs(**{"two classes": {"classes": 2}, "wide": {"rows": 20, "columns": 60}}.get(name, {}))
    if name == "one example":
        y[0] = 9
    if name == "constant columns":
        X[:, :3] = [0, 0.1, 7]
    return X, y


def oracle(C, **options):
    return LogisticRegression(C=C, tol=1e-12, max_iter=10_000, **options)


def test_scikit_learn_accepts_the_estimator():
    checks = check_estimator(LinearProbe(), on_skip=None)
    assert sum(check["status"] == "passed" for check in checks) > 40


@pytest.mark.parametrize("name", ["plain", "two classes", "one example", "constant columns", "wide"])
@pytest.mark.parametrize("how", ["none", "standardize", "l2"])
@pytest.mark.parametrize("C", [0.01, 30])
def test_probabilities_match_scikit_learn(name, how, C):
    X, y = awkward(name)
    new = X + np.random.default_rng(1).normal(size=X.shape)
    scale = {"none": np.asarray, "standardize": StandardScaler().fit(X).transform, "l2": normalize}[how]
    ours = LinearProbe(C, how, tol=1e-12).fit(X, y)
    assert ours.converged_
    np.testing.assert_allclose(ours.predict_proba(new), oracle(C).fit(scale(X), y).predict_proba(scale(new)), atol=1e-3)


@pytest.mark.parametrize("solver", ["lbfgs", "sklearn"])
@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("weight", ["balanced", {0: 5.0}])
def test_class_weights_match_scikit_learn(solver, classes, weight):
    X, y = blobs(classes=classes)
    y[:40] = 0
    ours = LinearProbe(0.5, "none", class_weight=weight, solver=solver, tol=1e-10).fit(X, y)
    np.testing.assert_allclose(
        ours.predict_proba(X), oracle(0.5, class_weight=weight).fit(X, y).predict_proba(X), atol=1e-3
    )


@pytest.mark.parametrize("classes", [2, 5])
def test_the_path_comes_in_the_order_given(classes):
    X, y = blobs(classes=classes)
    Cs = [1.0, 0.001, 10.0, 0.1, 1.0]
    for C, head in zip(Cs, logistic_path(X, y, Cs, tol=1e-12), strict=True):
        expected = oracle(C).fit(X, y)
        np.testing.assert_allclose(head.coef_, expected.coef_, atol=1e-3)
        np.testing.assert_allclose(head.intercept_, expected.intercept_, atol=5e-3)


def test_a_problem_large_enough_for_float32_reaches_the_same_objective():
    X, y = blobs(4000, 128, 40)

    def objective(head):
        logits = X @ head.coef_.T + head.intercept_
        return (logsumexp(logits, 1) - logits[np.arange(len(y)), y]).sum() + np.square(head.coef_).sum() / 2

    fast, exact = (logistic_path(X.astype(np.float32), y, [0.01, 1], tol=tol)[1] for tol in (1e-5, 1e-12))
    assert fast.converged_
    assert objective(fast) == pytest.approx(objective(exact), rel=1e-3)


@pytest.mark.parametrize("how", ["none", "standardize", "l2"])
def test_rescaled_features_give_the_same_predictions(how):
    X, y = load_digits(return_X_y=True)
    first, second = (LinearProbe(normalize=how).fit(s * X[:300], y[:300]).predict(s * X[300:]) for s in (1, 0.48))
    assert np.array_equal(first, second)
    assert (first == y[300:]).mean() > 0.8


def test_the_chosen_C_is_refitted_on_every_row():
    X, y = blobs()
    tuned = LinearProbe(tol=1e-12).fit(X, y)
    np.testing.assert_allclose(tuned.coef_, LinearProbe(tuned.C_, tol=1e-12).fit(X, y).coef_, atol=1e-3)


def test_folds_are_stratified_and_spare_a_single_example():
    labels = np.array([0] * 50 + [1] * 10 + [2])
    folds = held_out_folds(labels, 0)
    assert [np.bincount(labels[fold], minlength=3).tolist() for fold in folds] == [[10, 2, 0]] * 5
    assert np.sum(folds, 0).tolist() == [1] * 60 + [0]
    assert [fold.sum() for fold in held_out_folds(np.arange(5000) % 10, 0)] == [1000]
    assert LinearProbe().fit(np.eye(3), [0, 1, 2]).predict(np.eye(3)).tolist() == [0, 1, 2]


@pytest.mark.parametrize(("peak", "found"), [(-4, (-4, False)), (3, (3, False)), (-11, (-11, False)), (50, (8, True))])
def test_the_grid_extends_past_its_edge(peak, found):
    def score(step):
        return Score(abs(step - peak), (np.arange(1000) >= 10 * abs(step - peak)).astype(float))

    assert search(score, "accuracy") == found


def test_noise_in_accuracy_does_not_outweigh_a_much_better_likelihood():
    def score(errors):
        return lambda step: Score(abs(step + 2), (np.arange(1000) >= errors * (step != -8)).astype(float))

    assert search(score(2), "accuracy")[0] == -2
    assert search(score(30), "accuracy")[0] == -8
    assert search(score(30), "nll")[0] == -2


def test_stopping_short_warns():
    with pytest.warns(ConvergenceWarning):
        assert not LinearProbe(10.0, max_iter=1).fit(*blobs()).converged_


@pytest.mark.parametrize("target", ["uniform", "label"])
def test_the_anchored_probe_minimises_its_stated_loss(target):
    (X, y), rng = blobs(40, 5, 3), np.random.default_rng(0)
    views, masked = X[:, None] + rng.normal(size=(40, 2, 5)), X[:, None] / 2 + rng.normal(size=(40, 2, 5))
    method = Method.of({"kind": "anchored", "C": 0.7, "normalize": "none", "masked_target": target, "tol": 1e-14})
    features = {"mean": views.mean(1), "views": views, "masked_views": masked}
    head = method.fit(Examples(list("abc"), features, y, np.arange(40), np.arange(40), Classes(), None))
    coef, intercept = (torch.tensor(values, requires_grad=True) for values in (head.coef, head.intercept))
    plain, hidden = ((torch.tensor(rows) @ coef.T + intercept).log_softmax(2).mean(1) for rows in (views, masked))
    toward = hidden.mean(1) if target == "uniform" else hidden[range(40), y]
    (-0.7 * (0.6 * plain[range(40), y] + 0.4 * toward).sum() + coef.square().sum() / 2).backward()
    assert max(coef.grad.abs().max(), intercept.grad.abs().max()) < 1e-4


def test_knn_matches_scikit_learn():
    X, y = blobs()
    X = (X - 3).astype(np.float32)
    examples = Examples(list("abcd"), {"mean": X[:80]}, y[:80], np.arange(80), np.arange(80), Classes(), None)
    head = Method.of({"kind": "knn", "neighbours": 7}).fit(examples)
    expected = KNeighborsClassifier(7, metric="cosine", weights=lambda d: np.exp((1 - d) / 0.07)).fit(X[:80], y[:80])
    np.testing.assert_allclose(softmax(head.logits(X[80:]), 1), expected.predict_proba(X[80:]), atol=1e-4)
