"""The answer of a study that tries several kinds of head."""

from pathlib import Path

import numpy as np
import pytest

import anchorprobe
from anchorprobe.report.answers import answers
from anchorprobe.report.standings import leading
from anchorprobe.study.about import about_evaluations, averaged
from anchorprobe_core.errors import UserError
from tests.making import FIXED, findings_of, study_of, write_checkpoint, write_config, write_faint
from tests.models import write_two_towers


def write_features(root):
    """A line tells the classes of `flat` through heavy noise, and only neighbours tell those of `curved`."""
    files, rng = sorted(root.rglob("*.png")), np.random.default_rng(0)
    ids, sides = (
        [file.relative_to(root).as_posix() for file in files],
        np.array([f.parent.name == "ant" for f in files]),
    )
    flat = np.column_stack([sides + rng.normal(0, 0.1, len(ids)), rng.normal(0, 30, (len(ids), 4))])
    angles = np.pi / 2 * sides + np.pi * rng.integers(2, size=len(ids)) + rng.normal(0, 0.1, len(ids))
    np.savez("flat.npz", ids=ids, values=flat)
    np.savez("curved.npz", ids=ids, values=np.column_stack([np.cos(angles), np.sin(angles)]))
    np.savez("noise.npz", ids=ids, values=rng.normal(size=(len(ids), 4)))


def test_it_says_when_the_winner_depends_on_the_head_and_averages_no_heads():
    write_features(root := write_faint("faint", ["day"], ["ant", "bee"], each=50))
    evaluations = {
        kind: {"dataset": "shapes", "probe": {"kind": kind, "normalize": "standardize"}} for kind in ("linear", "knn")
    }

    def found_with(*names):
        models = {name: {"precomputed": f"{name}.npz"} for name in names}
        return findings_of(
            write_config(root, datasets={"shapes": {"kind": "folders"}}, models=models, evaluations=evaluations)
        )

    found = found_with("flat", "curved")
    assert [one.evaluation for one in leading(found)] == ["linear"]
    assert {row["evaluation"] for row in found["ranking"]} == {"linear", "knn"}
    assert "flat is best" in answers(found)[0]
    assert "depends on the head: with a nearest-neighbour classifier, curved is better than flat" in answers(found)[0]
    evaluations["knn"]["probe"] = {"kind": "anchored", "normalize": "standardize"}
    assert "flat also leads with" in answers(found_with("flat", "noise"))[0]


def test_compare_tries_every_head_on_the_same_images_and_shows_who_lacks_one(shapes, cli, blank_figures, monkeypatch):
    monkeypatch.setattr("probe.attention._USUAL_STEPS", 1)
    write_two_towers(), write_checkpoint("model", anchored=False)
    options = ["--probe", "linear,knn,zero-shot,attentive", "--leave-one-out", "--output=out"]
    shown = cli("compare", shapes, "model", "clip", "pixels", *options, brief=True).out
    cells = anchorprobe.results("out").cells.query("setting == 'OOD'")
    assert cells.groupby("probe")["model"].unique().map(sorted).to_dict() == {
        "attentive": ["clip", "model"],
        "knn": ["clip", "model", "pixels"],
        "linear": ["clip", "model", "pixels"],
        "zero_shot": ["clip"],
    }
    assert set(cells["n"]) == {54}
    (line,) = (line for line in shown.splitlines() if line.startswith("pixels") and "–" in line)
    assert line.count("–") == 2
    assert "model, pixels are left out of" in Path("out/tables/overview.md").read_text()
    assert shown.count("intervals are unreliable") <= 2
    assert "anchorprobe export out --to" in shown
    assert "With each head" in Path("out/report.html").read_text()


@pytest.mark.parametrize(
    ("options", "message"),
    [({"probe": "linaer"}, 'did you mean "linear"'), ({"probe": "zero_shot", "shots": 2}, "takes no shots")],
)
def test_a_head_that_compare_cannot_try_is_refused(shapes, options, message):
    with pytest.raises(UserError, match=message):
        anchorprobe.compare(shapes, ["pixels"], **options)


ZERO_SHOT, FOGGY = {"probe": {"kind": "zero_shot"}}, {"domains": ["day"], "corruptions": {"names": ["fog"]}}


@pytest.mark.parametrize(
    ("first", "second", "data", "repeats"),
    [
        ({}, ZERO_SHOT, {}, "a"),
        ({}, ZERO_SHOT, FOGGY, "a"),
        ({"sources": ["day"]}, ZERO_SHOT, {}, None),
        ({"features": {"pooling": "cls"}}, {"probe": {"kind": "attentive"}, "features": {"grid": 2}}, {}, "a"),
        ({}, {"probe": {"kind": "knn"}, "features": {"layer": 0}}, {}, None),
        ({"probe": {"shots": 4}}, {"probe": {"kind": "knn"}}, {}, None),
    ],
)
def test_heads_are_set_side_by_side_only_on_the_same_question_and_never_averaged(shapes, first, second, data, repeats):
    evaluations = {"a": {"dataset": "shapes", **first}, "b": {"dataset": "shapes", **second}}
    study = study_of(write_config(shapes, models=FIXED, evaluations=evaluations, datasets={"shapes": data}))
    about = about_evaluations(study, dict.fromkeys(study.experiment.arms.values()))
    assert (about["b"]["repeats"], averaged(about)) == (repeats, ["a"])


def test_a_floor_without_tokens_leaves_the_ranking_over_all_and_a_pass_is_counted_once(shapes, cli, blank_figures):
    write_two_towers()
    heads = {"a": {"sources": ["day"]}, "b": {"sources": ["night"]}}
    heads = {name: own | {"probe": {"kind": "attentive", "epochs": 1}} for name, own in heads.items()}
    evaluations = {name: {"dataset": "shapes", **own} for name, own in (heads | {"c": {"sources": ["day"]}}).items()}
    models = {"m": {"weights": "clip"}, "floor": {"weights": "pixels", "image_size": 4}}
    cli("run", write_config(shapes, models=models, evaluations=evaluations, report={"costs": True}))
    ranking = anchorprobe.results("out").ranking.query("model == 'm'")
    assert ranking["evaluation"].isna().tolist() == [True, False, False, False]
    assert ranking["flops"].nunique() == 1
