"""Verdicts on calibration and on anomaly rejection."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import relplot
from sklearn.metrics import roc_auc_score

from anchorprobe.findings.safety import calibration
from anchorprobe.findings.verdicts import Rule
from anchorprobe.study.leaks import Leaks
from anchorprobe_core.storage.formats import read_arrays
from benchmarks.small_data import CALIBRATIONS, Confident, calibration_coverage
from tests.making import column, findings_of, picture, write_config

ODD = {"datasets": {"odd": {"kind": "folders", "root": "odd"}}}
ODD["evaluations"] = {"e": {"dataset": "shapes", "sources": ["day"], "anomalies": ["odd"], "probe": {"C": 1.0}}}


@pytest.fixture
def odd():
    Path("odd").mkdir()
    for number in range(12):
        picture(np.random.default_rng(number + 1), number, 6 * number).save(f"odd/{number}.png")


def test_the_images_parts_add_up_to_relplots_error_and_vary_as_it_does():
    rng = np.random.default_rng(0)
    confidence = rng.beta(4, 1.5, (60, 1, 500))
    correct = rng.random(confidence.shape) < 0.5 + 0.1 * confidence  # Too modest below 0.56, and too sure above.
    errors = [relplot.smECE(one[0], 1.0 * other[0]) for one, other in zip(confidence, correct, strict=True)]
    values = calibration(confidence, correct, np.arange(500)).values[:, 0]
    assert values.mean(1) == pytest.approx(errors, abs=4e-3)
    # A larger error is smoothed more widely, which takes some of it back, so the parts overstate the variation.
    assert 1 < values.std(1).mean() / 500**0.5 / np.std(errors) < 1.4


def test_the_model_with_the_lower_error_is_the_better_one():
    rng = np.random.default_rng(0)
    modest, too_sure = (Confident(4, power).measured(2000, rng) for power in (1, 2))
    assert Rule(1, 0.01).verdict(modest - too_sure) == "better"


@pytest.mark.parametrize("case", ["both calibrated, 73% and 98% right", "calibrated against 4 points off"])
def test_the_noise_in_a_calibrated_models_error_is_no_difference(case):
    assert calibration_coverage(CALIBRATIONS[case], 2000, 60) >= 0.95


def test_a_report_judges_the_answers_pairs_on_both(shapes, odd, cli, blank_figures):
    cli("run", write_config(shapes, seeds=[0, 1], **ODD))
    calibrated, rejecting = pd.read_csv("out/safety.csv").to_dict("records")
    errors = pd.read_csv("out/results.csv").query("setting == 'OOD'").groupby("model")["smoothed_ece"].mean()
    areas = pd.read_csv("out/anomalies.csv").query("score == 'energy'").groupby("model")["auroc"].mean()
    for row, scores in (calibrated, errors), (rejecting, areas):
        assert (row["model"], row["baseline"], row["seeds"], row["holds_for"]) == ("masked", "standard", 2, "new seeds")
        assert row["difference"] == pytest.approx(scores["masked"] - scores["standard"]) and row["difference"]
    assert "| AUROC of energy, odd | masked | standard |" in " ".join(
        Path("out/tables/e.safety.md").read_text().split()
    )


def test_images_that_either_model_has_seen_are_left_out_for_both(shapes, odd, monkeypatch):
    def images_seen(self, arm, evaluation, source, images):
        return (np.arange(len(images)) < 4) & (arm.name == "standard")

    monkeypatch.setattr(Leaks, "images_seen", images_seen)
    found = findings_of(write_config(shapes, **ODD))
    (cell,) = (row for row in found["cells"] if (row["model"], row["setting"]) == ("masked", "OOD"))
    answers = read_arrays(Path("out", cell["predictions"]), "predictions")[0]
    (file,) = Path("out", cell["head"]).parent.glob("anomalies-*")
    normal, anomalous = (
        read_arrays(file, "predictions")[0][f"{side}_energy"][0, 4:] for side in ("normal", "anomalous")
    )
    error = relplot.smECE(answers["confidence"][0, 4:].astype(float), 1.0 * answers["correct"][0, 4:])
    area = roc_auc_score([0] * len(normal) + [1] * len(anomalous), [*normal, *anomalous])
    assert column(found["safety"], "score_unseen") == pytest.approx([error, area], abs=4e-3)
    assert column(found["safety"], "images") == [14, 14 + 8]
    assert column(found["safety"], "images_seen") == [True, True]


def test_five_anomalies_give_no_verdict_however_many_normal_images_there_are(shapes, odd):
    for file in sorted(Path("odd").iterdir())[5:]:
        file.unlink()
    calibrated, rejecting = findings_of(write_config(shapes, **ODD))["safety"]
    assert calibrated["verdict"] and rejecting["verdict"] is None


def test_the_noise_in_smece_falls_as_the_advice_on_images_assumes():
    rng = np.random.default_rng(0)
    few, many = ([Confident(4).measured(images, rng) for _ in range(12)] for images in (500, 32_000))
    foreseen = np.mean([one.term("images", count=32_000) ** 0.5 for one in few])
    assert foreseen == pytest.approx(np.mean([one.half_width() for one in many]), rel=0.3)
