import numpy as np
import pytest
import relplot
from scipy import stats
from scipy.special import softmax
from sklearn import metrics as oracle

from probe.calibration import smoothed_ece
from probe.comparison import Difference, PairedCell
from probe.metrics import per_image, rejection, summarise


def test_metrics_match_scikit_learn():
    rng = np.random.default_rng(0)
    labels = rng.choice(8, 500, p=np.arange(1, 9) / 36)
    logits = 2 * rng.normal(size=(500, 8)) + 2 * np.eye(8)[labels]
    ours, probabilities = summarise(per_image(logits, labels), labels), softmax(logits, 1)
    assert ours["accuracy"] == pytest.approx(oracle.accuracy_score(labels, logits.argmax(1)))
    assert ours["balanced_accuracy"] == pytest.approx(oracle.balanced_accuracy_score(labels, logits.argmax(1)))
    assert ours["top5"] == pytest.approx(oracle.top_k_accuracy_score(labels, logits, k=5))
    assert ours["nll"] == pytest.approx(oracle.log_loss(labels, probabilities))
    assert ours["brier"] == pytest.approx(oracle.brier_score_loss(labels, probabilities))


def test_ece_is_over_the_whole_split():
    """Each half is off by 0.25, in opposite directions, so an average over batches would give 0.25."""
    logits, labels = np.log([[0.75, 0.25]] * 8), np.array([0, 0, 0, 0, 0, 0, 1, 1])
    whole, half = (summarise(per_image(logits[:n], labels[:n]), labels[:n])["ece"] for n in (8, 4))
    assert (whole, half) == pytest.approx((0, 0.25))


@pytest.mark.parametrize("power", [0.4, 1, 1.3, 3])
def test_smoothed_ece_matches_relplot(power):
    rng = np.random.default_rng(0)
    confidence = rng.beta(4, 1.5, 3000)
    correct = rng.random(3000) < confidence**power
    assert smoothed_ece(confidence, correct) == pytest.approx(relplot.smECE(confidence, 1.0 * correct), abs=2e-3)


def test_a_class_that_the_head_lacks_is_wrong_in_the_top_five_too():
    scored = per_image(np.array([[0.0, 1, 2]] * 2), np.array([2, -1]))
    assert scored["correct"].tolist() == scored["in_top5"].tolist() == [True, False]


def test_rejection_matches_scikit_learn():
    rng = np.random.default_rng(0)
    normal, anomalous = rng.normal(size=333), rng.normal(1.5, size=200)
    fpr, tpr, _ = oracle.roc_curve(np.arange(533) < 333, -np.concatenate([normal, anomalous]), drop_intermediate=False)
    expected = {"auroc": oracle.auc(fpr, tpr), "fpr_at_95_tpr": fpr[np.argmax(tpr >= 0.95)]}
    assert rejection(normal, anomalous) == pytest.approx(expected)


def simulated(rng, seeds, images, gain, seed_sd):
    """Each image has a difficulty for each model, which all of that model's seeds share."""

    def right(accuracy, shared):
        noise = 0.8 * shared + 0.5 * rng.standard_normal(images) + 0.11**0.5 * rng.standard_normal((seeds, images))
        return (noise < stats.norm.ppf(accuracy + rng.normal(0, seed_sd, (seeds, 1)))).astype(np.int8)

    shared = rng.standard_normal(images)
    return Difference.of([PairedCell((right(0.6 + gain, shared) - right(0.6, shared))[:, None], np.arange(images))])


def test_the_interval_covers_the_true_difference():
    rng = np.random.default_rng(0)
    trials = [simulated(rng, 3, 2000, 0.02, 0.01) for _ in range(1000)]
    assert 0.93 <= np.mean([abs(trial.mean - 0.02) <= trial.half_width() for trial in trials]) < 0.995


def test_a_two_point_gain_is_found():
    rng = np.random.default_rng(0)
    assert np.mean([simulated(rng, 5, 20_000, 0.02, 0.003).verdict() == "better" for _ in range(200)]) >= 0.9


def test_the_half_width_follows_its_formula_and_widens_when_corrected():
    values = np.random.default_rng(0).integers(-1, 2, (3, 1, 400))
    found = Difference.of([PairedCell(values, np.arange(400))])
    for comparisons in (1, 10):
        level = 1 - 0.025 / comparisons
        seeds, images = stats.t.ppf(level, 2) * stats.sem(values.mean((1, 2))), stats.sem(values.mean((0, 1)))
        assert found.half_width(comparisons) == pytest.approx(np.hypot(seeds, stats.norm.ppf(level) * images))


def test_cells_that_share_images_are_not_counted_as_new_evidence():
    values = np.random.default_rng(0).integers(-1, 2, (1, 1, 400))
    cell, elsewhere = PairedCell(values, np.arange(400)), PairedCell(values, np.arange(400, 800))
    assert Difference.of([cell, cell]).test_error == pytest.approx(Difference.of([cell]).test_error)
    assert Difference.of([cell, elsewhere]).test_error == pytest.approx(Difference.of([cell]).test_error / 2**0.5)
