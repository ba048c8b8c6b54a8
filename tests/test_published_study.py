"""docs/study.md against the CSV files in study_results, and those against the commands that it lists."""

import re
import runpy
import shlex
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from anchorprobe.config.experiment import load_experiment
from anchorprobe.findings.intervals import Estimate
from anchorprobe.findings.verdicts import Rule
from tests.making import ROOT, results

PAGE = (ROOT / "docs/study.md").read_text(encoding="utf-8")
RUNS = [shlex.split(line)[2:] for line in PAGE.splitlines() if line.startswith("anchorprobe run")]


@pytest.fixture(scope="module")
def experiments():
    loaded = [load_experiment(ROOT / config, overrides) for config, *overrides in RUNS]
    return {experiment.output.name: experiment for experiment in loaded}


def test_the_tables_are_rebuilt_from_the_runs_files():
    script = Path(shutil.copytree(ROOT / "scripts", "scripts"), "write_study.py").resolve()
    Path("docs").mkdir()
    Path("docs/study.md").write_text(re.sub(r"(?<=-->\n)(\|.*\n)+", "", PAGE), encoding="utf-8")
    assert "| passes |" not in Path("docs/study.md").read_text(encoding="utf-8")
    writer = runpy.run_path(str(script))
    writer["collect"](ROOT / "study_results")
    assert writer["page"]() == PAGE


def test_each_results_file_holds_what_its_command_asks_for(experiments):
    assert {folder.name for folder in (ROOT / "study_results").iterdir()} == experiments.keys()
    for name, experiment in experiments.items():
        expected = {
            (evaluation, arm.name, str(seed))
            for arm in experiment.arms.values()
            for evaluation in arm.probes
            for seed in (experiment.settings.seeds if arm.origin.recipes else [0])
        }
        assert {(r["evaluation"], r["model"], r["seed"]) for r in results(ROOT / "study_results" / name)} == expected


@pytest.mark.parametrize("name", ["landscape", "protocols-fashion"])
def test_what_is_measured_further_is_measured_on_the_first_studys_checkpoints(experiments, name):
    first = [arm.origin.recipes for arm in experiments["fashion"].arms.values()]
    assert all(arm.origin.recipes in first for arm in experiments[name].arms.values())


def test_the_published_landscapes_are_centred_on_the_published_accuracies():
    cells = pd.read_csv(ROOT / "study_results/landscape/results.csv").groupby(["model", "seed", "setting"])
    widths = pd.read_csv(ROOT / "study_results/landscape/widths.csv", index_col=["model", "seed", "setting"])
    assert widths["centre"].to_dict() == pytest.approx(cells["accuracy"].mean().to_dict(), abs=1e-12)


def test_the_published_verdicts_are_todays_rule_on_each_seeds_score(experiments):
    """The error over images is what is left of the plain interval without its other terms."""
    verdicts = {}
    for name, experiment in experiments.items():
        cells, pairing = pd.read_csv(ROOT / "study_results" / name / "results.csv"), experiment.pairing
        scores = cells.groupby(["setting", "model", "seed"])["accuracy"].mean()
        for row in pd.read_csv(ROOT / "study_results" / name / "comparisons.csv").itertuples():
            own, base = (
                scores[row.scope.removeprefix("mean "), model].to_numpy() for model in (row.model, pairing.baseline)
            )
            gap = Estimate((own - base)[:, None], np.zeros(2), row.images - 1, row.images, row.images)
            error = np.sqrt(row.half_width**2 - gap.half_width() ** 2) / stats.t.ppf(0.975, row.images - 1)
            gap = replace(gap, pulls=np.array([error, 0]))
            is_asked = row.scope == "mean OOD" and (row.model, pairing.baseline) in pairing.asked
            family = len(pairing.asked) if is_asked else 2 * len(pairing.listed) - len(pairing.asked)
            assert row.corrected_half_width == pytest.approx(gap.half_width(family))
            assert row.verdict == Rule(family, pairing.margin).verdict(gap)
            verdicts[name, row.model, row.scope] = row.verdict
    assert verdicts["fashion", "control", "mean OOD"] == "better"
