import numpy as np
import pytest
from scipy import stats

from anchorprobe.findings.intervals import Difference, PairedCell, accuracy_half_width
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
        assert found.half_width(comparisons) == pytest.approx(np.hypot(seeds, stats.t.ppf(level, 399) * images))


def test_cells_that_share_images_are_not_counted_as_new_evidence():
    values = np.random.default_rng(0).integers(-1, 2, (1, 1, 400))
    cell, elsewhere = PairedCell(values, np.arange(400)), PairedCell(values, np.arange(400, 800))
    assert Difference.of([cell, cell]).test_error == pytest.approx(Difference.of([cell]).test_error)
    assert Difference.of([cell, elsewhere]).test_error == pytest.approx(Difference.of([cell]).test_error / 2**0.5)


def test_the_error_over_groups_is_that_of_leaving_each_out():
    rng = np.random.default_rng(0)
    groups = rng.integers(0, 25, 400) ** 2 // 20
    values = (rng.random(400) < rng.random(30)[groups]).astype(float)
    without = np.array([values[groups != group].mean() for group in np.unique(groups)])
    error = np.sqrt((1 - 1 / len(without)) * np.square(without - values.mean()).sum())
    freedom = 400**2 / np.square(np.bincount(groups)).sum() - 1
    found = Difference.of([PairedCell(values[None, None], groups)])
    assert found.half_width() == pytest.approx(stats.t.ppf(0.975, freedom) * error)


def test_patients_get_a_valid_interval_and_their_images_alone_would_not():
    rng, groups, covered = np.random.default_rng(0), np.arange(1000) // 20, []
    for _ in range(500):
        gaps = np.sign(rng.standard_normal(50)[groups] + rng.standard_normal(1000))[None, None]
        found = (Difference.of([PairedCell(gaps, by)]) for by in (groups, np.arange(1000)))
        covered.append([abs(one.mean) <= one.half_width() for one in found])
    by_patient, by_image = np.mean(covered, 0)
    assert by_image < 0.7 and 0.93 <= by_patient <= 0.975


def test_one_group_says_nothing_and_a_mean_of_such_cells_is_judged_by_their_spread():
    cells = [PairedCell((np.arange(50) < right)[None, None], np.full(50, right)) for right in (20, 30, 35, 45)]
    assert accuracy_half_width(cells[:1]) == 1
    spread = stats.t.ppf(0.975, 3) * stats.sem([0.4, 0.6, 0.7, 0.9])
    assert spread <= Difference.of(cells).half_width() <= 1.2 * spread
