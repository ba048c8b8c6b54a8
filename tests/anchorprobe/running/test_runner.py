"""Whole configs, through all the stages."""

import json
import os
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score
from sklearn.preprocessing import StandardScaler

from anchorprobe.study.report_files import stored_report
from pretrain.learner import Learner
from tests.making import (
    COMMAND,
    SWIN,
    VIT,
    cached_features,
    finish,
    results,
    start,
    stored,
    write_config,
)

pytestmark = pytest.mark.usefixtures("blank_figures")


@pytest.mark.parametrize("architecture", [VIT, SWIN], ids=["vit", "swinv2"])
def test_an_anchored_model_goes_through_each_stage_and_scores_as_scikit_learn_does(shapes, cli, architecture):
    config = write_config(shapes, models={"m": {"pretrain": {"anchoring": {}}}})
    given = json.loads(config.read_text())
    given["pretrain"] |= architecture
    given["evaluations"]["shapes"]["probe"]["normalize"] = "standardize"
    config.write_text(json.dumps(given))
    assert "anchorprobe pretrain" in cli("extract", config, status=2).err
    cli("pretrain", config)
    assert "anchorprobe extract" in cli("probe", config, status=2).err
    for stage in ("extract", "probe", "report"):
        cli(stage, config)
    assert [row["setting"] for row in results()] == ["ID", "OOD", "OOD", "ID"]
    for row in results():
        train, test = cached_features(row["source"], "train"), cached_features(row["target"], "test")
        scale = StandardScaler().fit(train.values.astype(float)).transform
        oracle = LogisticRegression(tol=1e-10).fit(scale(train.values), train.labels)
        predicted = oracle.predict(scale(test.values))
        assert float(row["accuracy"]) == pytest.approx((predicted == test.labels).mean())
        assert float(row["balanced_accuracy"]) == pytest.approx(balanced_accuracy_score(test.labels, predicted))
        head = stored(row, "head")
        assert np.array_equal((test.values @ head["coef"].T + head["intercept"]).argmax(1), predicted)


def test_a_second_run_does_nothing(shapes, cli, forward_rows, monkeypatch):
    config = write_config(shapes, seeds=[0, 1])
    assert "Work left" in cli("check", config).out
    cli("run", config)
    before = {file: file.stat().st_mtime_ns for file in Path("out").rglob("*.*") if "hashes" not in file.parts}
    forward_rows.clear()
    monkeypatch.delattr(Learner, "step")
    assert "Verdict" in cli("run", config).out
    assert not forward_rows
    assert before == {file: file.stat().st_mtime_ns for file in before}
    assert "Nothing is left to do" in cli("check", config).out
    assert [(row["target"], row["target_seen"]) for row in results()[:2]] == [("day", "True"), ("night", "False")]


def test_jobs_of_an_array_add_up_to_the_whole(shapes, cli):
    config = write_config(shapes, seeds=[0, 1])
    cli("run", config, "--model", "masked", "--seed", 1)
    assert [path.name.rpartition("-")[0] for path in Path("out/checkpoints").glob("[!.]*")] == ["masked-uniform-seed1"]
    assert not Path("out/results.csv").exists()
    cli("run", config), cli("run", config, "output=whole")
    assert results() == results("whole")


def test_a_finished_classifier_is_not_scored_as_id_on_a_domain_it_never_saw(shapes, cli):
    cli("pretrain", config := write_config(shapes, models={"m": {"pretrain": {}}}))
    unseen = "evaluations.shapes={dataset: shapes, sources: [night], probe: {kind: none}}"
    assert "so that is not ID" in cli("run", config, unseen, status=2).err


def test_a_finished_study_shows_its_verdict_in_any_locale_and_imports_nothing_heavy(shapes, cli):
    cli("run", config := write_config(shapes))
    command = [sys.executable, "-X", "importtime", *COMMAND[1:]]
    output = finish(start("run", config, command=command, env=os.environ | {"PYTHONIOENCODING": "ascii"}))
    assert "vs standard" in output
    assert "nothing was left to do" in output
    assert not {"torch", "pandas", "sklearn", "matplotlib"} & set(output.split())


def test_the_report_has_each_units_seconds_and_images_and_outlives_their_records(shapes, cli):
    begun = time.monotonic()
    cli("run", config := write_config(shapes, models={"<m>": {"pretrain": {}}}))
    rows = stored_report(Path("out"))["timings"]
    assert [(row["stage"], row["images"]) for row in rows] == [("pretrain", 48), ("extract", 108), ("probe", 108)]
    assert 0 < sum(row["seconds"] for row in rows) < time.monotonic() - begun
    assert all(row["images_per_second"] * row["seconds"] == pytest.approx(row["images"]) for row in rows)
    assert '<td class="name">extract</td><td class="name">&lt;m&gt;, seed 0</td>' in Path("out/report.html").read_text()
    next(Path("out").glob("probes/*/target-*")).unlink()
    next(Path("out").glob("timings/extract-*")).write_text("{")
    cli("run", config)
    assert [(row["stage"], row["images"]) for row in stored_report(Path("out"))["timings"]] == [
        ("pretrain", 48),
        ("probe", 108 + 18),
    ]
