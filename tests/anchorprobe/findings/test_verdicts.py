"""A verdict can be read off what is printed beside it, and hangs on its own evaluation alone."""

import numpy as np
import pytest

from anchorprobe.findings.document import gather
from anchorprobe.report import figures
from anchorprobe.report.tables import by_evaluation, interval, tables_of
from anchorprobe.study.report_inputs import report_inputs
from anchorprobe.task.classes import Classes
from anchorprobe.task.relabelling import relabelled_accuracy
from tests.making import FIXED, column, findings_of, findings_on, study_of

TWINS = {name: {"weights": "model", "probe": {"C": C}} for name, C in (("a", 1e-4), ("b", 1), ("c", 100))}


def test_the_printed_interval_excludes_zero_exactly_when_the_verdict_says_so():
    rng = np.random.default_rng(0)
    for gap, excess in zip(rng.normal(0, 0.05, 2000), rng.normal(0, 5e-4, 2000), strict=True):
        width = abs(abs(gap) + excess)
        printed = interval(
            {"difference": gap, "half_width": width / 2, "corrected_half_width": width, "verdict": "any"}
            | Classes().names
        )
        shown_gap, shown_width = map(float, printed.split(" ± "))
        assert (abs(shown_gap) > shown_width) == (abs(gap) > width)
        assert shown_width == pytest.approx(100 * width, abs=0.05)


def test_neither_another_evaluation_nor_a_failed_arm_changes_a_comparison(shapes):
    alone = findings_on(shapes, models=TWINS)["comparisons"]
    assert set(column(alone, "holds_for")) == {"these weights"}
    study = study_of("study.yaml")
    assert gather(report_inputs(study, study.runs()[:2]))["comparisons"] == alone[: len(alone) // 2]
    both = findings_of("study.yaml", "evaluations.other={dataset: shapes}")["comparisons"]
    assert len(both) > len(alone) == 8
    assert both[: len(alone)] == alone


@pytest.mark.parametrize(("seeds", "extent"), [([0], "these runs only"), ([0, 1], "new seeds")])
def test_a_verdict_on_one_seed_says_everywhere_that_it_is_for_these_runs_only(shapes, seeds, extent):
    found = findings_on(shapes, models={"trained": {"pretrain": {"steps": 1}}} | FIXED, seeds=seeds)
    assert set(column(found["comparisons"], "holds_for")) == {extent}
    tables = tables_of(by_evaluation(found)["e"])
    for table in (tables["verdict"], tables["differences"]):
        assert ("these runs only" in table.caption) == (len(seeds) == 1)
    means = [row for row in found["comparisons"] if row["scope"].startswith("mean")]
    assert ("these runs only" in figures.differences(means).get_supxlabel()) == (len(seeds) == 1)


def test_swapped_classes_are_noticed_and_a_head_that_guesses_or_collapses_is_not():
    rng = np.random.default_rng(0)
    classes = np.repeat(np.arange(10), 20)
    swapped = np.where(rng.random(200) < 0.8, (classes + 1) % 10, rng.integers(10, size=200))
    assert relabelled_accuracy(swapped, classes, swapped == classes) == np.mean(swapped == (classes + 1) % 10)
    assert relabelled_accuracy(np.zeros(200, int), classes, classes == 0) is None
    for count, size in [(2, 5), (3, 6), (10, 3), (100, 2), (300, 1)] * 20:
        classes = np.repeat(np.arange(count), size)
        guesses = rng.integers(count, size=len(classes))
        assert relabelled_accuracy(guesses, classes, guesses == classes) is None
