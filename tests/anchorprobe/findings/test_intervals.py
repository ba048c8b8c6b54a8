import numpy as np
import pytest
from scipy import stats

from anchorprobe.findings.intervals import Difference, PairedCell
from anchorprobe.findings.verdicts import verdict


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
    assert np.mean([verdict(simulated(rng, 5, 20_000, 0.02, 0.003)) == "better" for _ in range(200)]) >= 0.9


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
