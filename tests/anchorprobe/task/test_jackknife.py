import numpy as np
import pytest
from sklearn import metrics as oracle

from anchorprobe.task.metrics import METRICS
from benchmarks import metrics as simulation

OF_CLASSES = {
    "accuracy": oracle.accuracy_score,
    "balanced_accuracy": lambda truth, guesses: oracle.recall_score(
        truth, guesses, labels=[*set(truth)], average="macro"
    ),
    "macro_f1": lambda truth, guesses: oracle.f1_score(truth, guesses, labels=[*set(truth)], average="macro"),
}
OF_A_COLUMN = {
    "auroc": lambda flags, scores: oracle.roc_auc_score(flags, scores) if len(set(flags)) > 1 else None,
    "average_precision": lambda flags, own: oracle.average_precision_score(flags, own) if len(set(flags)) > 1 else None,
    "macro_f1": lambda flags, scores: oracle.f1_score(flags, scores > 0) if flags.any() else None,
    "r2": lambda truth, answers: oracle.r2_score(truth, answers) if len(set(truth)) > 1 else None,
    "mae": oracle.mean_absolute_error,
}


def assert_is_brute_force(name, by_hand, truth, answers):
    found = METRICS[name].measure(truth, answers)
    assert found.score == pytest.approx(by_hand(truth, answers))
    without = [by_hand(np.delete(truth, row, 0), np.delete(answers, row, 0)) for row in range(len(truth))]
    np.testing.assert_allclose(found.without, without, atol=1e-9)
    jackknife = (len(truth) - 1) * np.var(without)
    assert (found.values().mean(), found.values().var(ddof=1) / len(truth)) == pytest.approx((found.score, jackknife))
    assert found.weights.sum() == pytest.approx(1)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", OF_CLASSES)
def test_a_metric_of_classes_is_scikit_learns_with_and_without_each_image(name, seed):
    """Class 3 has one image, class 2 none, and -1 is a guess of no class here."""
    rng = np.random.default_rng(seed)
    truth = np.append(rng.choice([0, 1, 4], 24, p=[0.6, 0.3, 0.1]), 3)
    guesses = np.where(rng.random(25) < 0.5, truth, rng.integers(-1, 6, 25))
    assert_is_brute_force(name, OF_CLASSES[name], truth, guesses)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", OF_A_COLUMN)
def test_a_mean_over_columns_is_scikit_learns_with_and_without_each_image(name, seed):
    """With ties and gaps. One column has a single positive, and one has none."""
    rng = np.random.default_rng(seed)
    truth = np.column_stack([rng.random((18, 2)) < 0.4, np.arange(18) == 5, np.zeros(18)])
    answers = np.round(truth + rng.normal(-0.4, 1, truth.shape), 0 if seed else 3)
    truth[:4, 0] = np.nan

    def by_hand(truth, answers):
        columns = zip(truth.T, answers.T, ~np.isnan(truth.T), strict=True)
        found = [OF_A_COLUMN[name](own[rows], given[rows]) for own, given, rows in columns]
        return np.mean([one for one in found if one is not None])

    assert_is_brute_force(name, by_hand, truth, answers)


@pytest.mark.parametrize("name", ["auroc", "average_precision"])
def test_images_are_ranked_within_their_folds_with_and_without_each(name):
    """One fold has a single positive, and one has none."""
    rng, folds = np.random.default_rng(0), np.repeat([0, 1, 2, 4], [12, 9, 6, 3])
    flags = np.r_[rng.random(21) < 0.4, np.arange(9) == 2].astype(float)
    scores = np.round(flags + rng.normal(size=30)) - 3 * folds

    def by_hand(kept):
        parts = [rows for fold in range(5) if len(set(flags[rows := kept & (folds == fold)])) > 1]
        pairs = [flags[rows].sum() * (1 - flags[rows]).sum() for rows in parts]
        return np.average([OF_A_COLUMN[name](flags[rows], scores[rows]) for rows in parts], weights=pairs)

    found = METRICS[name].measure(flags[:, None], scores[:, None], folds)
    assert (found.score, found.weights.sum()) == pytest.approx((by_hand(folds >= 0), 1))
    np.testing.assert_allclose(found.without, list(map(by_hand, ~np.eye(30, dtype=bool))))


@pytest.mark.parametrize("name", ["auroc", "average_precision", "macro_f1", "r2"])
def test_a_metric_without_a_positive_is_undefined_and_not_zero(name):
    assert METRICS[name].measure(np.zeros((5, 2)), np.arange(10.0).reshape(5, 2)) is None


@pytest.mark.parametrize("case", ["macro F1, the same", "average precision, 5% positive", "MAE, skewed"])
def test_an_interval_covers_in_simulation(case, monkeypatch):
    monkeypatch.setattr(simulation, "_POPULATION", 60_000)
    assert all(0.9 <= share <= 0.99 for share in simulation.coverage(simulation.CASES[case], 200))


def test_the_worst_of_many_equal_subgroups_is_covered_where_its_own_interval_fails(monkeypatch):
    monkeypatch.setattr(simulation, "_POPULATION", 100_000)
    own, ours, *_ = simulation.worst_coverage(simulation.WORST["MAE"], (1,) * 16, 100)
    assert own < 0.85 and ours >= 0.93
