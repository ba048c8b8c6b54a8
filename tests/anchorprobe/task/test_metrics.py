import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import relplot
from safetensors.numpy import load_file
from scipy.special import softmax
from sklearn import metrics as oracle

from anchorprobe.findings.anomalies import let_in
from anchorprobe.task.calibration import of_confidence, smoothed_ece
from anchorprobe_core.storage.formats import pack_arrays, read_arrays
from probe.scoring import per_image
from tests.making import COMMAND, FIXED, ROOT, evaluate, finish, results, start, write_checkpoint, write_config

pytestmark = pytest.mark.usefixtures("blank_figures")


def metrics_of(logits, labels):
    return of_confidence({name: values[None] for name, values in per_image(logits, labels).items()})


def test_metrics_match_scikit_learn():
    rng = np.random.default_rng(0)
    labels = rng.choice(8, 500, p=np.arange(1, 9) / 36)
    logits = 2 * rng.normal(size=(500, 8)) + 2 * np.eye(8)[labels]
    ours, probabilities = metrics_of(logits, labels), softmax(logits, 1)
    assert ours["top5"] == pytest.approx(oracle.top_k_accuracy_score(labels, logits, k=5))
    assert ours["nll"] == pytest.approx(oracle.log_loss(labels, probabilities))
    assert ours["brier"] == pytest.approx(oracle.brier_score_loss(labels, probabilities))


def test_ece_is_over_the_whole_split():
    """Each half is off by 0.25, in opposite directions, so an average over batches would give 0.25."""
    logits, labels = np.log([[0.75, 0.25]] * 8), np.array([0, 0, 0, 0, 0, 0, 1, 1])
    whole, half = (metrics_of(logits[:n], labels[:n])["ece"] for n in (8, 4))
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


def test_the_anomalies_let_in_are_scikit_learns_false_positives():
    rng = np.random.default_rng(0)
    normal, anomalous = rng.normal(size=333), rng.normal(1.5, size=200)
    fpr, tpr, _ = oracle.roc_curve(np.arange(533) < 333, -np.concatenate([normal, anomalous]), drop_intermediate=False)
    assert let_in(normal, anomalous) == pytest.approx(fpr[np.argmax(tpr >= 0.95)])


def test_a_new_metric_shows_on_the_next_run_with_no_features_and_no_head_refitted(shapes, cli):
    """The metric is added as a developer would add it, to a copy of the package."""
    write_checkpoint("model")
    cli("run", config := write_config(shapes, models=FIXED))
    shutil.rmtree("out/cache")
    stored = {file: file.stat().st_mtime_ns for file in Path("out/probes").rglob("*")}
    source = Path(shutil.copytree(ROOT / "anchorprobe", "edited/anchorprobe"), "task/calibration.py")
    entry = '"confidence": lambda scored: scored["confidence"].mean(), '
    source.write_text(source.read_text().replace('"top5":', entry + '"top5":'))
    command = [sys.executable, "-X", "importtime", *COMMAND[1:]]
    output = finish(start("run", config, command=command, env=os.environ | {"PYTHONPATH": "edited"}))
    assert "torch" not in output.split()
    assert {file: file.stat().st_mtime_ns for file in Path("out/probes").rglob("*")} == stored
    means = [load_file(Path("out", row["predictions"]))["confidence"].mean() for row in results()]
    assert [float(row["confidence"]) for row in results()] == pytest.approx(means)
    assert float(results(name="summary")[0]["confidence"]) == pytest.approx((means[0] + means[3]) / 2)


def test_a_metric_that_one_cell_lacks_has_no_mean(shapes, cli):
    evaluate(cli, shapes, {})
    file = Path("out", results()[0]["predictions"])
    arrays, header = read_arrays(file, "predictions")
    arrays["nll"][0, 0] = np.inf
    file.write_bytes(pack_arrays("predictions", arrays, header))
    cli("run", "study.yaml")
    assert [row["nll"] == "" for row in results(name="summary")] == [True, False, True, False, False, False]
