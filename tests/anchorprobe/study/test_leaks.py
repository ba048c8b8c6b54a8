"""What a model has seen is decided from the pictures, and travels with its checkpoint."""

import contextlib
import shutil
from pathlib import Path

import numpy as np
import pytest

from anchorprobe import UserError
from anchorprobe.report.tables import accuracy_table, by_evaluation, verdict_table
from tests.making import column, findings_on, mentions, picture, write_shapes

OWN = {"probe": {"kind": "none"}}


@pytest.fixture(scope="module")
def trained(shapes, tmp_path_factory):
    """An anchored checkpoint that was trained on night."""
    with contextlib.chdir(tmp_path_factory.mktemp("trained")):
        findings_on(shapes, models={"m": {"pretrain": {"domains": ["night"], "anchoring": {"bank_size": 6}}}})
        return next(Path("out/checkpoints").resolve().glob("masked-*"))


@pytest.fixture
def moved(shapes):
    """The same pictures under other names, with 5 training images of night now among its 23 test images."""
    shutil.copytree(shapes / "day", "moved/day")
    shutil.copytree(shapes / "night", "moved/dusk")
    for number in range(5):
        Path(f"moved/dusk/train/ring/test_{number:02d}.png").rename(f"moved/dusk/test/ring/new_{number}.png")
    return {"output": "moved-out", "datasets": {"shapes": {"kind": "folders", "root": "moved"}}}


@pytest.mark.parametrize("route", ["folder", "file", "init", "export", "folded", "grandchild"])
def test_the_record_travels_with_the_weights(shapes, trained, moved, cli, route):
    model = {"weights": str(trained / "model.safetensors" if route == "file" else trained)}
    if route in ("init", "grandchild"):
        model = {"pretrain": {"init": str(trained), "anchoring": {}, "steps": 1}}
    if route in ("export", "folded", "grandchild"):
        findings_on(shapes, models={"m": model}, features={"references": {"count": 1}})
        cli("export", "study.yaml", "--model=m", "--to=exported", *(["--fold"] if route == "folded" else []))
        model = {
            "weights": str(next(Path("out/checkpoints").glob("masked-*"), "exported")),
            "features": {"references": {"count": 1}},
        }
    found = findings_on(shapes, {"targets": ["dusk"]}, models={"m": model}, **moved)
    assert [(cell["target_seen"], cell["n_seen"]) for cell in found["cells"]] == [(True, 5)]
    assert mentions(found["warnings"], "5 of the 23 test images of dusk went into")
    unseen = 100 * found["cells"][0]["score_unseen"]
    assert accuracy_table(by_evaluation(found)["e"]).rows[0][-1].endswith(f"†‡ ({unseen:.1f})")


def test_check_finds_the_leak_before_anything_is_imported(shapes, trained, moved, cli):
    findings_on(shapes, models={"m": {"weights": str(trained)}}, **moved)
    shutil.rmtree("moved-out")
    assert "5 of the 23 test images of dusk went into" in cli("check", "study.yaml").out


def test_a_corrupted_copy_of_a_seen_image_is_seen(shapes, trained, moved):
    moved["datasets"]["shapes"]["corruptions"] = {"names": ["fog"]}
    found = findings_on(shapes, {"targets": ["dusk+synthetic_fog_3"]}, models={"m": {"weights": str(trained)}}, **moved)
    assert column(found["cells"], "n_seen") == [5]


def test_a_checkpoint_without_a_record_says_so_and_is_judged_by_what_it_has(shapes, trained, moved):
    shutil.copytree(trained, "old", ignore=shutil.ignore_patterns("seen.*"))
    found = findings_on(shapes, models={"m": {"weights": "old"}}, **moved)
    assert column(found["cells"], "target_seen") == [False, True]  # By its references.
    assert mentions(found["warnings"], "no record of its images")
    Path("old/references.safetensors").unlink()
    bank = {"references": {"bank": {"dataset": "shapes", "domains": ["day"]}}}
    found = findings_on(shapes, models={"m": {"weights": "old"}}, features=bank)
    assert column(found["cells"], "target_seen") == [True, True]  # By the bank, and by the recipe's names.


def test_another_checkpoints_record_is_not_believed_and_a_leak_marks_the_difference(shapes, trained, moved):
    findings_on(shapes, models={"m": {"pretrain": {"steps": 1}}})
    shutil.copytree(trained, "mixed")
    shutil.copy(next(Path("out/checkpoints").glob("*/seen.*")), "mixed")
    models = {"leaky": {"weights": str(trained)}, "clean": {"weights": "model"}, "mixed": {"weights": "mixed"}}
    found = findings_on(shapes, models=models, **moved)
    assert mentions(found["warnings"], "mixed comes from", "no record")
    assert verdict_table(by_evaluation(found)["e"]).rows[1][:2] == ["mean OOD†‡", "clean"]


@pytest.mark.parametrize("feeder", ["pretrain", "bank"])
def test_a_few_images_under_another_entry_mark_their_domain(shapes, trained, feeder):
    other = {"other": {"kind": "folders", "root": str(shapes), "limit_per_class": 3}}
    fed = {"dataset": "other", "domains": ["day"]}
    model = (
        {"pretrain": fed}
        if feeder == "pretrain"
        else {"weights": str(trained), "features": {"references": {"bank": fed}}}
    )
    found = findings_on(shapes, {"sources": ["night"], "targets": ["day"]}, datasets=other, models={"m": model})
    assert [(cell["target_seen"], cell["n_seen"]) for cell in found["cells"]] == [(True, 0)]


def test_one_stray_copy_is_counted_but_does_not_mark_a_domain():
    root = write_shapes(Path("data"))
    shutil.copy(root / "night/train/blob/test_00.png", root / "day/train/blob/test_00.png")
    found = findings_on(root, models={"m": {"pretrain": {"steps": 1}}})
    assert column(found["cells"], "target_seen") == [True, False]
    assert mentions(found["warnings"], "1 stray image(s) of the OOD target night")


def test_a_classifier_is_id_only_where_it_was_trained(shapes, trained):
    models = {"m": {"weights": str(trained)}}
    with pytest.raises(UserError, match=r'not trained on the source "day".*trained on night'):
        findings_on(shapes, OWN, models=models)
    found = findings_on(shapes, OWN | {"sources": ["night"]}, models=models)
    assert not mentions(found["warnings"], "counts as ID")
    found = findings_on(shapes, OWN, models=models, datasets={"shapes": {"domains": ["day"]}})
    assert mentions(found["warnings"], "day counts as ID only because the config says so")


def test_a_sources_own_images_are_no_anomalies_to_it(shapes):
    Path("odd").mkdir()
    for number in range(9):
        picture(np.random.default_rng(number + 1), number, 8 * number).save(f"odd/{number}.png")
    evaluation, odd = {"anomalies": ["odd"], "sources": ["day", "night"]}, {"odd": {"kind": "folders", "root": "odd"}}
    clean = findings_on(shapes, evaluation, datasets=odd)["anomalies"]
    for number, file in enumerate(shapes.glob("day/*/ring/*")):
        shutil.copy(file, f"odd/copy{number}.png")
    found = findings_on(shapes, evaluation, datasets=odd)
    assert [now == before for now, before in zip(found["anomalies"], clean, strict=True)] == [True, True, False, False]
    assert mentions(found["warnings"], '18 of the 27 anomalies of "odd" are images of day')
    for file in Path("odd").glob("?.png"):
        file.unlink()
    assert set(column(findings_on(shapes, evaluation, datasets=odd)["anomalies"], "source")) == {"night"}
