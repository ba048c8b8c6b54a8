import numpy as np
import pytest
from scipy import stats

from anchorprobe.findings.intervals import Estimate, Scores
from anchorprobe.findings.verdicts import Rule


def simulated(rng, seeds, images, gain, seed_sd):
    """Each image has a difficulty for each model, which all of that model's seeds share."""

    def right(accuracy, shared):
        noise = 0.8 * shared + 0.5 * rng.standard_normal(images) + 0.11**0.5 * rng.standard_normal((seeds, images))
        return (noise < stats.norm.ppf(accuracy + rng.normal(0, seed_sd, (seeds, 1)))).astype(np.int8)

    shared = rng.standard_normal(images)
    return Estimate.of([Scores((right(0.6 + gain, shared) - right(0.6, shared))[:, None], np.arange(images))])


def test_the_interval_covers_the_true_difference():
    rng = np.random.default_rng(0)
    trials = [simulated(rng, 3, 2000, 0.02, 0.01) for _ in range(1000)]
    assert 0.93 <= np.mean([abs(trial.mean - 0.02) <= trial.half_width() for trial in trials]) < 0.995


def test_a_two_point_gain_is_found():
    rng = np.random.default_rng(0)
    assert (
        np.mean([Rule(1, 0.01).verdict(simulated(rng, 5, 20_000, 0.02, 0.003)) == "better" for _ in range(200)]) >= 0.9
    )


def test_the_half_width_follows_its_formula_and_widens_when_corrected():
    values = np.random.default_rng(0).integers(-1, 2, (3, 1, 400))
    found = Estimate.of([Scores(values, np.arange(400))])
    for comparisons in (1, 10):
        level = 1 - 0.025 / comparisons
        seeds, images = stats.t.ppf(level, 2) * stats.sem(values.mean((1, 2))), stats.sem(values.mean((0, 1)))
        terms = [seeds, stats.t.ppf(level, 399) * images, stats.norm.ppf(level) ** 2 / 400]
        assert found.half_width(comparisons) == pytest.approx(np.linalg.norm(terms))


def test_cells_that_share_images_are_not_counted_as_new_evidence():
    values = np.random.default_rng(0).integers(-1, 2, (1, 1, 400))
    cell, elsewhere = Scores(values, np.arange(400)), Scores(values, np.arange(400, 800))
    assert Estimate.of([cell, cell]).half_width() == pytest.approx(Estimate.of([cell]).half_width())
    one, two = (np.linalg.norm(Estimate.of(cells).pulls) for cells in ([cell], [cell, elsewhere]))
    assert two == pytest.approx(one / 2**0.5)


def test_two_estimates_subtract_as_their_scores_do():
    rng, groups = np.random.default_rng(0), [np.arange(60) // 4, 10 + np.arange(30) // 2, np.full(9, 99)]
    own, base = ([rng.integers(2, size=(seeds, 2, len(one))) for one in groups] for seeds in (3, 1))
    one, other, gap = (
        Estimate.of(list(map(Scores, values, groups)), [1, 2, 3]) for values in (own, base, map(np.subtract, own, base))
    )
    assert ((one - other).mean, (one - other).half_width()) == pytest.approx((gap.mean, gap.half_width()))


def test_the_error_over_groups_is_that_of_leaving_each_out():
    rng = np.random.default_rng(0)
    groups = rng.integers(0, 25, 400) ** 2 // 20
    values = (rng.random(400) < rng.random(30)[groups]).astype(float)
    without = np.array([values[groups != group].mean() for group in np.unique(groups)])
    error = np.sqrt((1 - 1 / len(without)) * np.square(without - values.mean()).sum())
    freedom = 400**2 / np.square(np.bincount(groups)).sum() - 1
    found = Estimate.of([Scores(values[None, None], groups, pictures=np.arange(400))])
    assert found.half_width() == pytest.approx(np.hypot(stats.t.ppf(0.975, freedom) * error, 1.96**2 / 400), rel=1e-5)


def test_patients_get_a_valid_interval_and_their_images_alone_would_not():
    rng, groups, covered = np.random.default_rng(0), np.arange(1000) // 20, []
    for _ in range(500):
        gaps = np.sign(rng.standard_normal(50)[groups] + rng.standard_normal(1000))[None, None]
        found = (Estimate.of([Scores(gaps, by, pictures=np.arange(1000))]) for by in (groups, np.arange(1000)))
        covered.append([abs(one.mean) <= one.half_width() for one in found])
    by_patient, by_image = np.mean(covered, 0)
    assert by_image < 0.7 and 0.93 <= by_patient <= 0.975


def test_one_group_says_nothing_and_a_mean_of_such_cells_is_judged_by_their_spread():
    cells = [
        Scores((np.arange(50) < right)[None, None], np.full(50, right), pictures=100 * right + np.arange(50))
        for right in (20, 30, 35, 45)
    ]
    assert Estimate.of(cells[:1]).half_width() == 1
    spread = stats.t.ppf(0.975, 3) * stats.sem([0.4, 0.6, 0.7, 0.9])
    assert spread <= Estimate.of(cells).half_width() <= 1.2 * spread
