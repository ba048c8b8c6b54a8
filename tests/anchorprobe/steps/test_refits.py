"""Heads that are fitted again on resamples, where the training set is small."""

import random
from pathlib import Path

import numpy as np
import pytest
from scipy import stats
from sklearn.linear_model import LogisticRegression

from anchorprobe.study import probes
from anchorprobe_core.data.sampling import resamples
from anchorprobe_core.storage.formats import read_arrays
from anchorprobe_core.storage.hashes import short_hashes
from benchmarks import small_data
from tests.making import cached_features, column, findings_of, floor, study_of, write_config, write_faint

PLAIN = {"C": 0.05, "normalize": "none", "tol": 1e-12}


def config_of(evaluation=(), refits=6):
    root = Path("data") if Path("data").exists() else write_faint("data", ("day", "night"), each=20)
    evaluations = {"e": {"dataset": "shapes", "sources": ["day"], "probe": PLAIN, **dict(evaluation)}}
    models, datasets = {"m": floor(2), "n": floor(1)}, {"shapes": {"kind": "folders"}}
    return write_config(root, models=models, evaluations=evaluations, datasets=datasets, verdict={"refits": refits})


def refitted(model):
    (probe,) = probes.probes_of(study_of("study.yaml").run(model, 0))
    return probe, {
        target.name: read_arrays(file, "predictions")[0]["correct"] for target, file in probe.refits_files.items()
    }


def means(found, table="comparisons"):
    return {row["scope"]: row for row in found[table] if row["model"] == "n"}


def test_refits_are_scikit_learns_heads_on_resamples_that_the_models_share():
    findings_of(config_of())
    for model in ("m", "n"):
        (probe, right), train = refitted(model), cached_features("day", "train", model)
        test, images = cached_features("night", "test", model), probe.source.train
        place = [train.ids.tolist().index(name) for name in images.ids]
        for rows, found in zip(
            resamples(short_hashes(images.hashes), images.groups, images.classes, 6), right["night"], strict=True
        ):
            head = LogisticRegression(C=0.05, tol=1e-10).fit(train.values[place][rows], train.labels[place][rows])
            assert (found == (head.predict(test.values) == test.labels)).mean() > 0.98
        assert right["night"].mean(1).std() > 0


@pytest.mark.parametrize(("probe", "share"), [({}, 1), ({"shots": 3, "draws": 2}, 0.15)])
def test_their_variance_joins_the_interval_and_no_score_moves(probe, share):
    without, found = (findings_of(config_of({"probe": PLAIN | probe}, refits)) for refits in (0, 6))
    assert column(found["cells"], "accuracy") == column(without["cells"], "accuracy")
    own, base = (refitted(model)[1]["night"].mean(1) for model in ("n", "m"))
    for table, values in (("comparisons", own - base), ("summary", own)):
        added = (
            means(found, table)["mean OOD"]["half_width"] ** 2 - means(without, table)["mean OOD"]["half_width"] ** 2
        )
        assert added == pytest.approx(1.25 * share * stats.t.ppf(0.975, 5) ** 2 * values.var(ddof=1))
        assert added > 0


def test_under_folds_the_source_has_the_factor_and_other_domains_the_refits():
    without, found = (findings_of(config_of({"folds": 3}, refits)) for refits in (0, 6))
    assert means(found)["mean ID"] == means(without)["mean ID"]
    assert means(found)["mean OOD"]["half_width"] > means(without)["mean OOD"]["half_width"]
    assert column(found["cells"], "refits") == [0, 6] * 2


def test_a_large_training_set_needs_none(monkeypatch):
    monkeypatch.setattr(probes, "FEW_TRAINING_IMAGES", 60)
    assert set(column(findings_of(config_of())["cells"], "refits")) == {0}


@pytest.mark.parametrize("kind", ["linear", "knn"])
def test_a_lost_refit_is_made_again_alone_and_the_same(kind):
    before = findings_of(config_of({"probe": {"kind": kind}}))
    heads = {file: file.stat().st_mtime_ns for file in Path("out").glob("probes/*/[ht]*")}
    next(Path("out").glob("probes/*/refits-*")).write_bytes(b"cut")
    assert findings_of("study.yaml")["comparisons"] == before["comparisons"]
    assert heads == {file: file.stat().st_mtime_ns for file in heads}


def test_a_resample_takes_whole_groups_keeps_every_class_and_ignores_the_order():
    rng = np.random.default_rng(0)
    hashes, groups = rng.integers(2**62, size=400), np.arange(400) // 4
    classes = np.where(groups == 0, "rare", np.where(groups % 2, "a", "b"))
    order = np.array(random.Random(0).sample(range(400), 400))
    drawn, shuffled = (
        resamples(hashes, groups, classes, 50),
        resamples(hashes[order], groups[order], classes[order], 50),
    )
    assert all(np.array_equal(rows, order[others]) for rows, others in zip(drawn, shuffled, strict=True))
    times = np.stack([np.bincount(rows, minlength=400).reshape(100, 4) for rows in drawn])
    assert (times == times[..., :1]).all() and times[:, 0].all()
    assert times.max() == 1 and times[:, 1:].mean() == pytest.approx(0.5, abs=0.03)


def test_the_factor_for_folds_covers_more_often_than_independent_images_would():
    case = small_data.FOLDS["features of pure noise"]._replace(images=60, folds=2, width=4)
    plain, _, widened, _ = small_data.fold_coverage(case, 40, fresh_images=600)
    assert plain < widened and widened >= 0.95


def test_equal_models_are_seldom_called_different_with_refits_and_often_without():
    *_, without, with_refits = small_data.false_verdicts(small_data.Case(images=60, width=12), 15)
    assert with_refits <= 2 / 15 and without >= 5 / 15
