"""No subject or copy on both sides of what the product divides, and an honest score where the user has divided."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image, ImageOps
from scipy import stats

import anchorprobe
from anchorprobe import UserError
from anchorprobe.study.probes import probes_of
from anchorprobe_core.data.pixels.corruptions import corrupt
from probe import tuning
from tests.making import (
    column,
    findings_of,
    floor,
    imported_study,
    mentions,
    results,
    scene,
    study_of,
    write_config,
)

pytestmark = pytest.mark.usefixtures("blank_figures")
COPIES = {
    "{}.png": lambda image: image,
    "resized{}x.jpg": lambda image: image.resize((48, 40)),
    "mirror{}x.png": ImageOps.mirror,
    "{}_aug1.png": lambda image: image.rotate(20),
}


def write_patients(count=40, views=3, seed=0, copies=0.0, domains=1):
    """Each has a look of its own and a coin toss for a label. `truth` is the group, which no config names."""
    rng, rows = np.random.default_rng(seed), []
    Path("data").mkdir(exist_ok=True)
    for patient in range(count):
        look, label = scene(rng), rng.integers(2)
        for view in range(views):
            image = Image.blend(look, scene(rng), 0.35)
            known = {"label": label, "truth": patient, "picture": (name := f"{patient}v{view}")}
            for kind, alter in COPIES.items():
                if kind == "{}.png" or rng.random() < copies:
                    alter(image).save(Path("data", path := kind.format(name)), quality=95)
                    named = {"patient": patient if kind == "{}.png" else None, "domain": rng.integers(domains)}
                    rows.append({"path": path, **known, **named})
    return pd.DataFrame(rows)


def config_of(frame, dataset=(), models=None, name="study.yaml", **evaluation):
    frame.to_csv("data/table.csv", index=False)
    changes = {
        "datasets": {"shapes": {"kind": "table", "path": "data/table.csv", **dict(dataset)}},
        "evaluations": {"e": {"dataset": "shapes", **evaluation}},
        "pretrain": {"domains": None, "steps": 1},
    }
    return write_config("data", name, models=models or {"m": floor(4)}, **changes)


@pytest.mark.parametrize("seed", range(9))
def test_no_group_is_on_two_sides_of_a_split_a_fold_or_a_hold_out(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    frame = write_patients(rng.integers(25, 40), rng.integers(1, 4), seed, rng.uniform(0, 0.4), 1 + seed % 2)
    frame = frame.drop(columns="patient") if frame["patient"].dropna().is_unique else frame
    truth = dict(zip(frame["path"], frame["truth"], strict=True))
    dataset = {"split_by": ("class", "content", "order")[seed % 3], "seed": seed, "test_fraction": 0.3}
    dataset["draw_by"] = str(rng.choice(["content", "order"]))

    def apart(*sides):
        found = [{truth[name] for name in ids} for ids in sides]
        return all(found) and sum(map(len, found)) == len(set().union(*found))

    study = study_of(config_of(frame, dataset, {"m": {"pretrain": {}}}))
    parts = study.data.manifest("shapes").parts.items()
    train, test = (
        np.concatenate([part.ids for (_, split), part in parts if split == one]) for one in ("train", "test")
    )
    assert apart(train, test) and apart(study.runs()[0].training.train.ids, test)

    held, held_out_folds = [], tuning.held_out_folds
    monkeypatch.setattr(tuning, "held_out_folds", lambda *given: held.append(held_out_folds(*given)) or held[-1])
    config = config_of(
        frame, dataset, folds=3, sources=["0"], probe={"tol": 0.1, "shots": [None, 8][seed % 2], "draws": 1}
    )
    assert not any(column(findings_of(config)["cells"], "n_seen"))
    (probe,) = probes_of(study_of(config).runs()[0])
    for fold, hold_outs in zip(range(3), held, strict=True):
        fitted = probe.fitted_on(0, fold).ids
        assert all(apart(fitted, one.images.ids[probe.folds_of(one.images) == fold]) for one in probe.targets)
        assert hold_outs and all(apart(fitted[rows], fitted[~rows]) for rows in hold_outs)


def test_a_coin_toss_for_each_patient_scores_chance_and_has_an_interval_by_patient():
    frame = write_patients(60, 4)
    (leaky,) = findings_of(config_of(frame, {"group_column": None}, {"m": floor(8)}, folds=5))["cells"]
    found = findings_of(config_of(frame, models={"m": floor(8)}, folds=5))
    row = found["summary"][0]
    assert leaky["accuracy"] > 0.7 and abs(row["accuracy"] - 0.5) < row["half_width"]
    assert (leaky["n_groups"], row["n_groups"], row["score_unseen"]) == (240, 60, row["accuracy"])
    assert mentions(found["choices"], "240 images are in 60 groups")


def test_shots_come_from_as_many_subjects_as_there_are():
    frame = write_patients(20, 4, copies=0.5)
    (probe,) = probes_of(imported_study(config_of(frame, probe={"shots": 6})).runs()[0])
    for draw in range(5):
        assert frame.set_index("path").loc[probe.fitted_on(draw).ids, "truth"].nunique() == 12


def test_row_order_trains_and_fits_nothing_again(cli):
    frame, models = write_patients(20, copies=0.2), {"m": {"pretrain": {"anchoring": {}}}}
    found = []
    for rows in (frame, frame.sample(frac=1, random_state=0)):
        cli("run", config_of(rows, {"limit_per_class": 15}, models, probe={"shots": [3, None]}))
        found.append([(row["head"], row["accuracy"]) for row in results()])
    assert found[0] == found[1]
    assert len(list(Path("out/checkpoints").glob("masked-*"))) == 1


def test_pretraining_on_other_data_takes_no_copy_of_what_a_made_split_scores():
    frame = write_patients(20, 2)
    for row in frame.itertuples():
        Path("other/train", str(row.label)).mkdir(parents=True, exist_ok=True)
        Image.open(f"data/{row.path}").resize((40, 40)).save(f"other/train/{row.label}/{row.picture}.jpg")
    config = config_of(frame, models={"m": {"pretrain": {"dataset": "other"}}})
    study = study_of(config, "datasets.other={kind: folders, root: other}")
    trained = {Path(name).stem for name in study.runs()[0].training.train.ids}
    assert trained == {Path(name).stem for name in study.data.manifest("shapes").part("0", "train").ids}


def test_too_few_subjects_for_the_folds_are_an_error():
    with pytest.raises(UserError, match='"0" has 4 groups of subjects and copies, too few for 5 folds'):
        findings_of(config_of(write_patients(4, 6), folds=5))


def given_split(frame, shared):
    """The first `shared` patients have one view in the test split, and the last twenty have all."""
    is_test = (frame["truth"] >= frame["truth"].max() - 19) | (frame["truth"] < shared) & frame["picture"].str.endswith(
        "v0"
    )
    return frame.assign(split=np.where(is_test, "test", "train"))


def test_a_given_split_stays_and_the_verdict_is_on_its_unseen_images(cli):
    frame, models = given_split(write_patients(50), 30), {"a": floor(1), "b": floor(8), "c": {"pretrain": {}}}
    shown = cli("run", config := config_of(frame, models=models, probe={"C": 1}, metric="accuracy")).out
    assert len(study_of(config).run("c", 0).training.train) == 60
    found = anchorprobe.results("out")
    scored = found.predictions().merge(frame, left_on="id", right_on="path").query("truth >= 30")
    by_patient = scored.pivot_table("correct", "truth", "model")
    assert found.cells[["n", "n_seen", "n_groups"]].to_numpy().tolist() == [[90, 30, 50]] * 3
    assert found.cells["score_unseen"].tolist() == pytest.approx(by_patient.mean().tolist())
    gaps, row = by_patient["b"] - by_patient["a"], found.comparisons.iloc[0]
    assert row["difference"] == pytest.approx(gaps.mean())
    assert row["half_width"] == pytest.approx(np.hypot(stats.t.ppf(0.975, 19) * gaps.sem(), 1.96**2 / 60), rel=1e-4)
    assert (row["score_unseen"], row["baseline_score_unseen"]) == pytest.approx(by_patient.mean()[["b", "a"]].tolist())
    beside = f"({100 * by_patient['b'].mean():.1f})"
    for name in ("paper", "verdict", "accuracy", "metrics"):
        assert all(beside in Path(f"out/tables/e.{name}.{kind}").read_text() for kind in ("md", "tex"))
    assert beside in shown and Path("out/report.html").read_text().count(beside) >= 4
    assert "30 test images of 0 are of the same subjects as training images" in shown


@pytest.mark.parametrize("unseen", [5, 6])
def test_few_unseen_subjects_get_a_warning_and_too_few_no_verdict(unseen):
    frame = write_patients(110, 2)
    is_test = frame["picture"].str.endswith("v0") | (frame["truth"] < unseen)
    frame["split"] = np.where(is_test, "test", "train")
    found = findings_of(config_of(frame, models={"a": floor(1), "b": floor(8)}, probe={"C": 1}))
    assert mentions(found["warnings"], f"fewer than 20 subjects: 0 ({unseen} unseen)")
    assert {row["verdict"] is None for row in found["comparisons"]} == {unseen == 5}


def test_a_picture_that_joins_many_subjects_gets_a_warning():
    frame = write_patients(50, 3)
    for path in frame.loc[frame["picture"].str.endswith("v0") & (frame["truth"] < 25), "path"]:
        Image.new("RGB", (8, 8)).save(f"data/{path}")
    found = findings_of(config_of(frame, folds=2, probe={"C": 1}))
    assert mentions(found["warnings"], "one group holds 75 of the 150 images of 0")


@pytest.mark.parametrize("arms", [1, 2, 3])
def test_corrupted_copies_of_the_training_images_get_no_verdict(arms):
    frame = write_patients(60, 1).assign(split=["train"] * 40 + ["test"] * 20)
    for row in frame[:40].itertuples():
        Path("noisy/noise/3", str(row.label)).mkdir(parents=True, exist_ok=True)
        corrupt(Image.open(f"data/{row.path}"), "noise", 3, 0).save(f"noisy/noise/3/{row.label}/{row.path}")
    config = config_of(frame, models={f"m{n}": floor(8 - n) for n in range(arms)}, target_datasets=["noisy"])
    found = anchorprobe.results(anchorprobe.run(config, ["datasets.noisy={kind: folders, root: noisy}"]))
    outside = found.summary.query("setting == 'OOD'")
    assert (outside["accuracy"] > 0.6).all() and outside["score_unseen"].isna().all()
    assert found.comparisons["verdict"].isna().tolist() == [
        scope != "mean ID" and target != "0" for scope, target in found.comparisons[["scope", "target"]].to_numpy()
    ]
    assert "every scored image was seen, so there is no verdict" in repr(found)
    assert "‡ (none)" in Path("out/tables/e.paper.md").read_text() and "all seen‡" in found._repr_html_()


def as_begun_before_groups(config, *overrides):
    """A study with the defaults of 0.1, which knew of no groups but identical files."""
    Path("out/probes").mkdir(parents=True)
    off = ["datasets.shapes.find_copies=false", "datasets.shapes.group_column=null"]
    anchorprobe.run(config, [*off, *overrides])
    document = json.loads(Path("out/results.json").read_text())
    Path("out/results.json").write_text(json.dumps(document | {"cells": []}))
    return column(results(), "head")


@pytest.mark.parametrize("folds", [None, 3])
def test_a_finished_study_keeps_its_work_unless_a_group_lay_on_both_sides(cli, folds):
    for views in (1, 3):
        config = config_of(write_patients(30, views), models={"m": {"pretrain": {}}}, folds=folds, probe={"shots": 4})
        before = as_begun_before_groups(config)
        shown = cli("run", config).out
        assert (column(results(), "head") == before) == (views == 1)
        assert ("redone: any work that had a subject or a copy" in shown) == (views > 1)
        assert 'split_by stays "order"' in shown and Path("out", before[0]).exists()
        shutil.rmtree("out")


@pytest.mark.parametrize(
    ("cut", "told"),
    [
        (30, "10 groups and 18 test images in 6; groups on both sides: none"),
        (31, "11 groups and 17 test images in 6; groups on both sides: 1"),
    ],
)
def test_the_answer_says_whether_a_given_split_keeps_subjects_apart(cut, told):
    frame = write_patients(16)
    frame["split"] = np.where(frame.index < cut, "train", "test")
    choices = findings_of(config_of(frame.drop(columns=["domain", "truth", "picture"])))["main_choices"]
    assert mentions(choices, f"its own split is used, with {cut} training images in {told}")
