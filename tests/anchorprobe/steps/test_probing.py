"""Heads and their scores, through whole configs."""

import shutil
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import StandardScaler

import anchorprobe
from anchorprobe.steps import sitting
from anchorprobe_core.backbones.build import Normalise
from benchmarks.feeding import bytes_read
from tests.making import (
    FIXED,
    cached_features,
    evaluate,
    findings_of,
    floor,
    manifest_of,
    picture,
    results,
    stored,
    write_checkpoint,
    write_config,
    write_shapes,
)

pytestmark = pytest.mark.usefixtures("blank_figures")


def test_three_classes_and_two_shots_fit_on_six_rows_that_all_models_share(shapes, cli):
    write_checkpoint("other", seed=1)
    probe = {"shots": 2, "draws": 3, "kind": "knn"}
    evaluate(cli, shapes, {"sources": ["day"], "probe": probe}, models=FIXED | {"other": {"weights": "other"}})
    drawn = []
    for row in results()[::2]:
        values = cached_features("day", "train", row["model"]).values.tolist()
        heads = sorted(Path("out", row["head"]).parent.glob("head-*"))
        drawn.append([tuple(map(values.index, load_file(head)["features"].tolist())) for head in heads])
    assert drawn[0] == drawn[1]
    assert len(set(drawn[0])) == 3

    probe = {"shots": 2, "draws": 3, "tol": 1e-12, "normalize": "standardize"}
    evaluate(cli, shapes, {"sources": ["day"], "probe": probe})
    row, train = results()[0], cached_features("day", "train")
    X, y = (array[list(drawn[0][0])] for array in (train.values.astype(float), train.labels))
    scaler = StandardScaler().fit(X)
    oracle = LogisticRegression(C=float(row["C"]), tol=1e-12).fit(scaler.transform(X), y)
    assert (row["n_train"], sorted(y)) == ("6", [0, 0, 1, 1, 2, 2])
    np.testing.assert_allclose(stored(row, "head")["coef"] * scaler.scale_, oracle.coef_, atol=1e-3)


def test_shuffled_target_labels_leave_the_head_alone(cli):
    root, heads = write_shapes(Path("data")), []
    for _ in range(2):
        shutil.rmtree("out", ignore_errors=True)
        evaluate(cli, root, {"sources": ["day"], "probe": {}})
        heads.append((stored(results()[0], "head")["coef"].tolist(), results()[0]["accuracy"]))
        for file in root.glob("*_test.txt"):
            words = file.read_text().split()
            labels = np.random.default_rng(0).permutation(words[1::2])
            file.write_text("\n".join(map(" ".join, zip(words[::2], labels, strict=True))))
    assert heads[0][0] == heads[1][0]
    assert heads[0][1] != heads[1][1]


def test_a_class_missing_from_training_is_wrong_and_shifts_no_other(cli):
    root = write_shapes(Path("data"), domains=["day"], classes=["a", "b", "c", "d", "e", "f"])
    for split, kept in (("train", "015"), ("test", "0125")):  # Only these differ in colour.
        lines = (root / f"day_{split}.txt").read_text().splitlines()
        (root / f"day_{split}.txt").write_text(
            "\n".join(line.replace(" 5", " 3") for line in lines if line[-1] in kept)
        )
    shown = evaluate(cli, root, {})
    (row,) = results()
    assert [float(row[key]) for key in ("accuracy", "balanced_accuracy", "top5", "n_unknown_class")] == [0.75] * 3 + [6]
    assert {row["class"]: float(row["accuracy"]) for row in results(name="per_class")} == {
        "a": 1,
        "b": 1,
        "c": 0,
        "f": 1,
    }
    assert "day train has no image of 1 class(es): c" in shown


def test_a_solver_that_stops_short_is_flagged(shapes, cli):
    evaluate(cli, shapes, {"probe": {"C": 100, "max_iter": 1}})
    assert {row["converged"] for row in results()} == {"False"}
    assert "has not converged" in Path("out/report.html").read_text()


def test_pooled_sources_and_leave_one_out(cli):
    root = write_shapes(Path("data"), domains=["a", "b", "c"])
    evaluate(cli, root, {"leave_one_out": True})
    held_out = [(row["source"], row["target"], row["n_train"]) for row in results() if row["setting"] == "OOD"]
    assert held_out == [("b + c", "a", "72"), ("a + c", "b", "72"), ("a + b", "c", "72")]
    last = results()[-3:]
    evaluate(cli, root, {"sources": [["a", "b"]]})
    assert results() == last


def test_no_probe_is_the_models_own_classifier_and_a_target_may_restrict_it(shapes, cli):
    card, net = write_checkpoint("model", anchored=False)
    for name in ("ring", "train"):
        shutil.copytree(shapes / "night/test" / name, f"subset/{name}")
    evaluation = {"sources": ["day"], "target_datasets": ["subset"], "restrict_classes": ["subset"]}
    changes = {"datasets": {"subset": {"kind": "folders", "root": "subset"}}}
    models = {"m": {"weights": "model", "classes_from": "shapes"}}
    evaluate(cli, shapes, evaluation | {"probe": {"kind": "none"}}, models=models, **changes)
    _, night, subset = results()
    images = manifest_of("lists", root=shapes).part("night", "test")
    logits = net(Normalise(card.preprocessing)(torch.from_numpy(card.preprocessing.pixels(images, range(18))))).detach()
    np.testing.assert_allclose(stored(night, "predictions")["confidence"][0], logits.softmax(1).amax(1), atol=1e-5)
    restricted = np.sort(stored(subset, "predictions")["confidence"][0])
    np.testing.assert_allclose(restricted, np.sort(logits[6:, 1:].softmax(1).amax(1)), atol=1e-5)


def test_anomalies_are_scored_against_the_sources_test_split(shapes, cli):
    Path("odd").mkdir()
    for index in range(9):
        picture(np.random.default_rng(index + 1), index, 8 * index).save(f"odd/{index}.png")
    evaluation = {"sources": ["day"], "anomalies": ["odd"], "probe": {"kind": "anchored"}}
    evaluate(cli, shapes, evaluation, datasets={"odd": {"kind": "folders", "root": "odd"}})
    found = {row["score"]: float(row["auroc"]) for row in results(name="anomalies")}
    sides = cached_features("day", "test"), anchorprobe.features("study.yaml", model="m", dataset="odd", split="test")
    head, is_odd = stored(results()[0], "head"), np.arange(27) >= 18
    logits = torch.tensor(np.concatenate([side.values for side in sides]) @ head["coef"].T + head["intercept"])
    assert found.keys() == {"energy", "max_softmax", "spread", "logit_spread"}
    assert found["energy"] == pytest.approx(roc_auc_score(is_odd, -logits.logsumexp(1)))
    assert found["max_softmax"] == pytest.approx(roc_auc_score(is_odd, -logits.softmax(1).amax(1)))
    assert found["spread"] == pytest.approx(roc_auc_score(is_odd, np.concatenate([side.spread for side in sides])))


def test_the_store_is_read_twice_however_many_sources_and_targets_there_are(cli):
    """Once for its checksums, and once for its rows."""
    root = write_shapes(Path("data"), domains=list("abcdefgh"), train=3, test=3)
    config = write_config(root, models={"m": floor(8)}, features={"shard_size": 50})
    cli("extract", config)
    time.sleep(0.05)  # A file from the clock's current tick is not remembered.
    with bytes_read() as sizes:
        cli("probe", config)
    assert len(list(Path("out").glob("probes/*/target-*"))) == 64
    assert 1.9 < sum(sizes) / sum(shard.stat().st_size for shard in Path("out").glob("cache/features/*/shard-*")) <= 2


def test_heads_too_large_to_wait_for_each_other_score_alike(shapes, monkeypatch):
    together = findings_of(config := write_config(shapes, models={"m": floor(4)}))["cells"]
    monkeypatch.setattr(sitting, "_HEADS_IN_MEMORY", 0)
    assert findings_of(config, "output=apart")["cells"] == together
