"""The four outcomes, and what would decide one."""

import numpy as np
import pytest
from scipy import stats

from anchorprobe.findings.intervals import Estimate, Scores
from anchorprobe.findings.verdicts import Rule
from benchmarks import verdicts


def gap_of(values):
    values = np.reshape(values, (-1, 1, np.shape(values)[-1]))
    return Estimate.of([Scores(values, np.arange(values.shape[2]))])


def turned(fixed, broken, images):
    return np.repeat([1, -1, 0], [fixed, broken, images - fixed - broken])


@pytest.mark.parametrize(
    ("fixed", "broken", "images", "verdict"),
    [
        (60, 10, 1000, "better"),
        (10, 60, 1000, "worse"),
        (30, 20, 1000, "undecided"),
        (5, 5, 1000, "same"),
        (0, 0, 100, "undecided"),
        (400, 200, 100_000, "same"),
        (4, 0, 200, "undecided"),
    ],
)
def test_the_four_outcomes(fixed, broken, images, verdict):
    assert Rule(1, 0.01).verdict(gap_of(turned(fixed, broken, images))) == verdict


@pytest.mark.parametrize("images", [50, 200, 5000])
def test_a_few_errors_are_called_different_only_where_the_exact_test_nearly_does(images):
    for fixed, broken in np.ndindex(16, 8):
        if Rule(1, 0).verdict(gap_of(turned(fixed, broken, images))) != "undecided":
            assert stats.binomtest(fixed, fixed + broken).pvalue < 0.08


def test_the_seeds_that_are_needed_are_the_fewest_that_would_decide():
    values = np.stack([turned(count, 0, 5000) for count in (100, 250, 400)])
    gap, rule, spread = gap_of(values), Rule(4, 0.01), np.std([0.02, 0.05, 0.08], ddof=1)
    rest = gap.half_width(4) ** 2 - (stats.t.isf(0.025 / 4, 2) * spread) ** 2 / 3
    fewest = next(n for n in range(3, 99) if (stats.t.isf(0.025 / 4, n - 1) * spread) ** 2 / n + rest < 0.05**2)
    assert (rule.verdict(gap), rule.needed(gap), rule.wants_seeds(gap)) == ("undecided", {"seeds": fewest}, True)


@pytest.mark.parametrize(("fixed", "broken", "then"), [(30, 20, "better"), (20, 20, "same")])
def test_the_images_that_are_needed_decide_it_and_fewer_do_not(fixed, broken, then):
    values, rule = turned(fixed, broken, 500), Rule(3, 0.01)
    times = rule.needed(gap_of(values))["images"] / 500
    said = [rule.verdict(gap_of(np.tile(values, count))) for count in (int(times), int(times) + 1)]
    assert said == ["undecided", then]


def test_no_seeds_are_wanted_where_the_images_alone_leave_it_open():
    gap, rule = gap_of([turned(20 + seed % 2, 20, 200) for seed in range(5)]), Rule(3, 0.01)
    assert (rule.verdict(gap), rule.wants_seeds(gap)) == ("undecided", False)
    assert "images" in rule.needed(gap)


def test_few_shots_that_vary_need_draws():
    values = np.stack([turned(count, 0, 5000) for count in (100, 250, 400)])[None]
    assert list(Rule(1, 0.01).needed(Estimate.of([Scores(values, np.arange(5000))]))) == ["draws"]


@pytest.mark.parametrize("name", ["null", "null_sequential", "gain", "gain_sequential", "patients", "few_errors"])
def test_the_rule_meets_the_simulations_limits(name):
    """With fewer trials than the benchmark, and so with two points of slack on a share."""
    for figure, value, least, most in verdicts.figures(name, 200):
        slack = 0 if figure == "seeds" else 2
        assert least - slack <= value <= most + slack, figure
