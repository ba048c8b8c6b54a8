"""From known per-image results to the CSV files, against the formulas of docs/method/verdicts.md, written out."""

import contextlib
import json
from collections import defaultdict
from pathlib import Path
from statistics import fmean, stdev
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats

import anchorprobe
from anchorprobe.findings.intervals import Estimate, Scores
from anchorprobe_core.storage.formats import pack_arrays, read_arrays
from tests.making import results, write_config, write_shapes

pytestmark = pytest.mark.usefixtures("blank_figures")

SEEDS, DRAWS, IMAGES = (0, 1, 2), 3, 120
GAINS = {"base": 0, "up": 0.36, "down": -0.45, "slightly-up": 0.16}
TARGETS = ["day", "night", "night+synthetic_noise_3", "night+synthetic_blur_3"]
SCOPES = {
    ("mean ID", ""): TARGETS[:1],
    ("mean OOD", ""): TARGETS[1:],
    ("severity 3", ""): TARGETS[2:],
    **{("cell", target): [target] for target in TARGETS},
}


def known_results():
    """Flags [seeds, draws, images] by (model, target). A picture is about as hard in each of its copies."""
    rng, flags = np.random.default_rng(0), {}
    for model, gain in GAINS.items():
        hardness = {domain: rng.permutation(IMAGES) / IMAGES for domain in TARGETS[:2]}
        skill = 0.6 + gain + rng.normal(0, 0.008, (len(SEEDS), 1, 1)) + rng.normal(0, 0.008, (1, DRAWS, 1))
        for place, target in enumerate(TARGETS):
            luck = rng.normal(0, 0.02, (len(SEEDS), DRAWS, IMAGES))
            flags[model, target] = hardness[target.partition("+")[0]] + luck < skill - 0.03 * place
    return flags


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """A finished study whose right and wrong answers are replaced by known ones, and then reported."""
    with contextlib.chdir(tmp_path_factory.mktemp("statistics")):
        config = write_config(
            write_shapes(Path("data"), train=4, test=IMAGES // 3),
            seeds=SEEDS,
            datasets={"shapes": {"corruptions": {"names": ["noise", "blur"]}}},
            # The arms differ in C alone, so each has its own predictions at the cost of one model.
            models={name: {"pretrain": {"steps": 1}, "probe": {"C": 1 + n}} for n, name in enumerate(GAINS)},
            evaluations={
                "e": {"dataset": "shapes", "sources": ["day"], "targets": TARGETS}
                | {"probe": {"shots": 2, "draws": DRAWS}}
            },
        )
        anchorprobe.run(config)
        flags = known_results()
        for row in results():
            file = Path("out", row["predictions"])
            arrays, header = read_arrays(file, "predictions")
            arrays["correct"] = flags[row["model"], row["target"]][int(row["seed"])]
            file.write_bytes(pack_arrays("predictions", arrays, header))
        anchorprobe.run(config)
        tables = {name: results(name=name) for name in ("results", "summary", "comparisons")}
        return SimpleNamespace(flags=flags, document=json.loads(Path("out/results.json").read_text()), **tables)


def half_width(gaps, comparisons):
    """`gaps` are [seeds, draws, images] by target."""
    level = 1 - 0.025 / comparisons
    stacked = np.stack(list(gaps.values()))
    # The scope's mean is a sum over domains of a mean over pictures, whatever copies of them were scored.
    by_picture = defaultdict(float)
    for target, values in gaps.items():
        by_picture[target.partition("+")[0]] += values.mean((0, 1)) / len(gaps)
    shares = np.unique([target.partition("+")[0] for target in gaps], return_counts=True)[1] / len(gaps)
    terms = [
        stats.t.ppf(level, len(SEEDS) - 1) * stats.sem(stacked.mean((0, 2, 3))),
        stats.t.ppf(level, DRAWS - 1) * stats.sem(stacked.mean((0, 1, 3))),
        *(stats.t.ppf(level, IMAGES / (shares @ shares) - 1) * stats.sem(values) for values in by_picture.values()),
        stats.norm.ppf(level) ** 2 * (shares @ shares) / IMAGES,
    ]
    return np.linalg.norm(terms)


def gaps_of(study, row):
    targets = SCOPES[row["scope"], row["target"]]
    return {target: 1.0 * study.flags[row["model"], target] - study.flags["base", target] for target in targets}


def test_a_cell_has_its_accuracy_and_its_drop_from_id(study):
    assert len(study.results) == len(GAINS) * len(SEEDS) * len(TARGETS)
    for row in study.results:
        own, inside = (study.flags[row["model"], target][int(row["seed"])].mean() for target in (row["target"], "day"))
        assert float(row["accuracy"]) == pytest.approx(own)
        assert row["drop"] == "" if row["target"] == "day" else float(row["drop"]) == pytest.approx(inside - own)


def test_the_summary_has_the_mean_and_the_sample_deviation_over_seeds(study):
    assert [(row["model"], row["scope"], row["target"]) for row in study.summary] == [
        (model, scope, target)
        for model in GAINS
        for scope, target in [*list(SCOPES)[:2], *list(SCOPES)[3:5], ("severity 3", ""), *list(SCOPES)[5:]]
    ]
    for row in study.summary:
        targets = SCOPES[row["scope"], row["target"]]
        by_seed = [fmean(study.flags[row["model"], target][seed].mean() for target in targets) for seed in SEEDS]
        assert row["seeds"] == "3"
        assert float(row["accuracy"]) == pytest.approx(fmean(by_seed))
        assert float(row["accuracy_sd"]) == pytest.approx(stdev(by_seed))
        if row["setting"] == "OOD":
            assert float(row["drop"]) == pytest.approx(study.flags[row["model"], "day"].mean() - fmean(by_seed))


def test_an_interval_covers_seeds_draws_and_pictures_but_counts_no_copy_twice(study):
    assert len(study.comparisons) == (len(GAINS) - 1) * len(SCOPES)
    for row in study.comparisons:
        gaps = gaps_of(study, row)
        assert float(row["difference"]) == pytest.approx(np.mean(list(gaps.values())))
        assert float(row["half_width"]) == pytest.approx(half_width(gaps, 1))


def test_the_answer_the_other_means_and_the_rest_are_three_families(study):
    for row in study.comparisons:
        is_a_mean = row["scope"].startswith("mean") or row["target"] == "day"  # That cell is all of ID.
        family = (len(GAINS) - 1) * (1 if is_a_mean else 4)
        assert int(row["comparisons"]) == family
        assert float(row["corrected_half_width"]) == pytest.approx(half_width(gaps_of(study, row), family))


def test_a_verdict_has_the_sign_of_the_difference_and_needs_the_corrected_interval(study):
    means = {row["model"]: row for row in study.comparisons if row["scope"] == "mean OOD"}
    assert {model: row["verdict"] for model, row in means.items()} == {
        "up": "better",
        "down": "worse",
        "slightly-up": "undecided",
    }
    assert float(means["slightly-up"]["difference"]) > float(means["slightly-up"]["half_width"])
    assert [row["verdict"] for row in study.document["comparisons"]] == [row["verdict"] for row in study.comparisons]


def test_an_accuracy_has_the_same_kind_of_interval_without_correction(study):
    inside = [row for row in study.summary if 0.1 < float(row["accuracy"]) < 0.9]
    assert len(inside) > len(study.summary) / 2
    for row in inside:
        own = {target: 1.0 * study.flags[row["model"], target] for target in SCOPES[row["scope"], row["target"]]}
        assert float(row["half_width"]) == pytest.approx(half_width(own, 1))


@pytest.mark.parametrize("right", [0, 1])
def test_an_accuracy_without_variance_has_about_wilsons_interval(right):
    low, high = stats.binomtest(50 * right, 50).proportion_ci(method="wilson")
    twice = [Scores(np.full((1, 1, 50), right), np.arange(50))] * 2
    assert high - low <= Estimate.of(twice).half_width() <= 1.1 * (high - low)
