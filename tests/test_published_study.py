"""docs/study.md against the CSV files in study_results, and those against the commands that it lists."""

import re
import runpy
import shlex
import shutil
from pathlib import Path

import pandas as pd
import pytest
from scipy import stats

from anchorprobe.config.experiment import load_experiment
from tests.making import ROOT

PAGE = (ROOT / "docs/study.md").read_text(encoding="utf-8")
KEPT, MAIN = ROOT / "study_results", ("fashion", "cifar")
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
    writer["collect"](KEPT)
    assert writer["page"]() == PAGE


def test_each_results_file_holds_what_its_command_asks_for(experiments):
    assert {folder.name for folder in KEPT.iterdir()} == experiments.keys()
    for name, experiment in experiments.items():
        found = pd.read_csv(KEPT / name / "results.csv").groupby(["model", "evaluation"])["seed"].unique()
        assert set(found.index) == {(arm.name, one) for arm in experiment.arms.values() for one in arm.probes}
        settings = experiment.settings
        rounds = [[*range(settings.first_seed, settings.first_seed + count)] for count in settings.looks]
        asked = rounds if settings.seeds == "auto" else [settings.seeds]
        for (model, _), seeds in found.items():
            assert list(seeds) in (asked if experiment.arms[model].origin.recipes else [[0]])


def test_the_protocols_and_the_landscapes_are_of_the_same_checkpoints(experiments):
    landscapes = [arm.origin.recipes for arm in experiments["landscape"].arms.values()]
    assert all(arm.origin.recipes in landscapes for arm in experiments["protocols-fashion"].arms.values())


@pytest.mark.parametrize("name", MAIN)
def test_the_page_shows_the_pairs_that_the_config_names(experiments, name):
    assert experiments[name].pairing.named == runpy.run_path(str(ROOT / "scripts/write_study.py"))["PAIRS"]


def test_the_published_landscapes_are_centred_on_the_published_accuracies():
    cells = pd.read_csv(KEPT / "landscape/results.csv").groupby(["model", "seed", "setting"])
    widths = pd.read_csv(KEPT / "landscape/widths.csv", index_col=["model", "seed", "setting"])
    assert widths["centre"].to_dict() == pytest.approx(cells["accuracy"].mean().to_dict(), abs=1e-12)


def published(name):
    """Each comparison, with the column of results.csv or anomalies.csv that it is of, by model and seed."""
    cells = pd.read_csv(KEPT / name / "results.csv")
    by_seed = cells.groupby(["evaluation", "setting", "model", "seed"]).mean(numeric_only=True)
    for row in pd.read_csv(KEPT / name / "comparisons.csv").itertuples():
        yield row, 1, by_seed.loc[row.evaluation, row.scope.removeprefix("mean ")]["accuracy"]
    for row in pd.read_csv(KEPT / name / "safety.csv").itertuples() if name in MAIN else ():
        if row.metric == "smoothed_ece":
            yield row, -1, by_seed.loc[row.evaluation, "OOD"]["smoothed_ece"]
        else:
            areas = pd.read_csv(KEPT / name / "anomalies.csv").query("score == 'energy'")
            yield row, 1, areas.set_index(["model", "seed"])["auroc"]


def test_the_published_verdicts_follow_from_each_seeds_score(experiments):
    for name, experiment in experiments.items():
        pairing = experiment.pairing
        for row, sign, scores in published(name):
            own, base = scores[row.model], scores[getattr(row, "baseline", pairing.baseline)]
            gaps = own.iloc[0] - base if len(own) == 1 else (own - base).dropna()
            # A verdict leaves out the few test images that are copies of training images.
            assert row.difference == pytest.approx(gaps.mean(), abs=2e-3)
            level = 1 - 0.025 / (row.comparisons * pairing.looks)
            size, width = abs(row.difference), row.corrected_half_width
            assert width > 0.98 * stats.t.ppf(level, len(gaps) - 1) * gaps.sem()
            decided = "better" if sign * row.difference > 0 else "worse"
            assert row.verdict == (
                "same" if size + width < pairing.margin else decided if size > width else "undecided"
            )
