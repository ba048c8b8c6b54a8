"""`whole_targets`, `folds` and lists of shots."""

import shutil
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy import stats
from sklearn.linear_model import LogisticRegression

from anchorprobe.study.data.folds import Folds, dealt
from anchorprobe.study.probes import probes_of
from anchorprobe_core.data.settings import DatasetSettings
from anchorprobe_core.errors import UserError
from tests.layouts import advised
from tests.making import (
    FIXED,
    cached_features,
    column,
    findings_of,
    findings_on,
    manifest_of,
    mentions,
    picture,
    results,
    stored,
    study_of,
    write_checkpoint,
    write_config,
    write_shapes,
)

pytestmark = pytest.mark.usefixtures("blank_figures")

PLAIN = {"C": 1.0, "normalize": "none", "tol": 1e-10}
UNSPLIT = {"shapes": {"kind": "folders"}}


def write_unsplit(root="data", domains=("day", "night"), sizes=(11, 10, 9)):
    """Some labels are wrong, so that heads make mistakes, and other ones in each fold."""
    rng = np.random.default_rng(0)
    for place, domain in enumerate(domains):
        for label, size in enumerate(sizes):
            Path(root, domain, f"c{label}").mkdir(parents=True)
            for n in range(size):
                picture(rng, label + (rng.random() < 0.25), 20 * place).save(
                    f"{root}/{domain}/c{label}/{domain}{n}.png"
                )
    return root


def all_features(domain):
    """By id: the values and the label."""
    sides = [cached_features(domain, split) for split in ("train", "test")]
    return {name: (x, y) for side in sides for name, x, y in zip(side.ids, side.values, side.labels, strict=True)}


def per_image(cell):
    arrays = stored(cell, "predictions")
    return arrays | {"ids": arrays["ids"].tobytes().decode().split("\0")}


def confidence(train, scored):
    head = LogisticRegression(tol=1e-10, max_iter=5000).fit(*(np.array(one, float) for one in zip(*train, strict=True)))
    return head.predict_proba(np.array([x for x, _ in scored], float)).max(1)


def test_an_ood_domain_is_scored_whole_and_an_id_one_on_its_test_split(shapes):
    findings = findings_on(shapes, {"sources": None, "whole_targets": True, "probe": PLAIN})
    assert [(cell["setting"], cell["n"], cell["n_seen"]) for cell in findings["cells"]] == [
        *(("ID", 18, 0), ("OOD", 54, 0), ("OOD", 54, 0), ("ID", 18, 0))
    ]
    train, night, found = cached_features("day", "train"), all_features("night"), per_image(findings["cells"][1])
    assert sorted(found["ids"]) == sorted(night)
    expected = confidence(zip(train.values, train.labels, strict=True), [night[name] for name in found["ids"]])
    assert found["confidence"][0] == pytest.approx(expected, abs=1e-3)
    assert mentions(findings["choices"], "scored on all their images: night (54), day (54)")
    assert not mentions(findings["warnings"], "leak")


def test_corruptions_of_the_source_stay_on_its_test_split_and_other_data_is_whole(shapes):
    datasets = {"shapes": {"corruptions": {"names": ["fog"]}}}
    datasets["more"] = {"kind": "lists", "root": str(write_shapes(Path("more"), ["x"], train=2, test=1))}
    cells = findings_on(shapes, {"whole_targets": True, "target_datasets": ["more"]}, datasets=datasets)["cells"]
    assert dict(zip(column(cells, "target"), column(cells, "n"), strict=True)) == {
        **{"day": 18, "night": 54, "day+synthetic_fog_3": 18, "night+synthetic_fog_3": 54, "more/x": 9}
    }


@pytest.mark.parametrize("scoring", [{"whole_targets": True}, {"folds": 3}])
def test_pretraining_and_banks_take_what_they_took_and_what_they_took_is_marked(shapes, scoring):
    write_checkpoint("model")
    bank = {"references": {"bank": {"dataset": "shapes", "domains": ["night"], "size": 4}}}
    models = {
        "trained": {"pretrain": {"domains": ["night"], "steps": 1}},
        "banked": {"weights": "model", "features": bank},
    }
    before = findings_on(shapes, models=models)
    after = findings_on(shapes, scoring, models=models)
    assert after["provenance"]["runs"] == before["provenance"]["runs"]
    assert column(before["cells"], "n_seen") == [0] * 4
    assert column(after["cells"], "n_seen") == [0, 36, 0, 36]
    assert mentions(after["warnings"], "leak: 36 of the 54 scored images of night went into")
    assert [row["images_seen"] for row in after["comparisons"] if row["scope"] == "mean OOD"] == [True]


def write_darker_copy(root, splits):
    """Each split numbers its files from 0."""
    rng = np.random.default_rng(0)
    for split, size in splits.items():
        for label, n in product(range(3), range(size)):
            image = picture(rng, label, side=4).resize((16, 16))
            for domain, own in (("day", image), ("dusk", Image.eval(image, lambda value: value // 2))):
                Path(root, domain, split, f"c{label}").mkdir(parents=True, exist_ok=True)
                own.save(Path(root, domain, split, f"c{label}/{n}.png"))
    return root


@pytest.mark.parametrize("splits", [{"": 40}, {"train": 32, "test": 8}])
def test_copies_of_the_source_leak_into_a_whole_target_and_follow_their_fold(splits):
    root = write_darker_copy("data", splits)
    assert column(findings_on(root, {"whole_targets": True}, datasets=UNSPLIT)["cells"], "n_seen") == [0, 96]
    cells = findings_on(root, {"folds": 4}, datasets=UNSPLIT)["cells"]
    assert column(cells, "n_seen") == [0, 0]
    assert np.array_equal(*(per_image(cell)["fold"] for cell in cells))
    assert findings_on(root, {"folds": 4, "targets": ["dusk"]}, datasets=UNSPLIT)["cells"][0] == cells[1] | {
        "drop": None
    }


def test_a_file_in_two_splits_is_scored_once():
    root = write_shapes(Path("data"))
    (root / "night_test.txt").write_text(
        (root / "night_test.txt").read_text() + (root / "night_train.txt").read_text().partition("\n")[0]
    )
    assert column(findings_on(root, {"whole_targets": True})["cells"], "n") == [18, 54]


def test_splits_that_number_their_files_alike_are_not_taken_for_copies(shapes):
    evaluation = {"sources": None, "whole_targets": True, "same_name_is_copy": True}
    assert column(findings_on(shapes, evaluation)["cells"], "n_seen") == [0, 36, 36, 0]


def test_a_domain_without_a_test_split_is_a_whole_target_and_leaves_a_gap_in_the_table(shapes, cli):
    write_checkpoint("model", anchored=False)
    evaluations = {"e": {"dataset": "shapes", "leave_one_out": True, "whole_targets": True, "probe": {"C": 1}}}
    cli(
        "run",
        write_config(shapes, models=FIXED, evaluations=evaluations, datasets={"shapes": {"splits": {"test": "train"}}}),
    )
    rows = results()
    assert [(row["source"], row["target"], row["n"]) for row in rows] == [
        ("night", "day", "54"),
        ("day", "night", "54"),
    ]
    table = [
        line.split("|")[2:-1] for line in Path("out/tables/e.accuracy.md").read_text().splitlines() if "| m " in line
    ]
    first, second = (f"{100 * float(row['accuracy']):.1f}" for row in rows)
    assert [list(map(str.strip, line)) for line in table] == [["night", first, ""], ["day", "", second]]


def test_with_folds_each_image_is_scored_once_by_the_head_that_has_not_seen_it():
    findings = findings_on(write_unsplit(), {"folds": 4, "probe": PLAIN}, datasets=UNSPLIT)
    day, inside = all_features("day"), per_image(findings["cells"][0])
    for cell in findings["cells"]:
        known, found = all_features(cell["target"]), per_image(cell)
        assert sorted(found["ids"]) == sorted(known)
        assert (cell["n"], cell["n_seen"], cell["folds"], cell["draws"]) == (30, 0, 4, 1)
        assert np.ptp(np.bincount(found["fold"])) <= 2
        for fold in range(4):
            train = [day[name] for name, own in zip(inside["ids"], inside["fold"], strict=True) if own != fold]
            scored = [known[name] for name in np.array(found["ids"])[found["fold"] == fold]]
            assert found["confidence"][0, found["fold"] == fold] == pytest.approx(confidence(train, scored), abs=1e-3)
    assert mentions(findings["choices"], "every image is scored once", "1.22 times as wide")
    assert not mentions(findings["choices"], "a test split is made")
    other_split = {"shapes": {"kind": "folders", "test_fraction": 0.5}}
    again = findings_on("data", {"folds": 4, "probe": PLAIN}, datasets=other_split)
    assert column(again["cells"], "predictions") == column(findings["cells"], "predictions")


def test_folds_are_stratified_keep_copies_together_and_ignore_the_order():
    images = manifest_of("folders", root=write_unsplit(domains=["day"]) + "/day").whole("data")
    rng, origins = np.random.default_rng(0), np.arange(30)
    folds = dealt(images, origins, 4, 0)
    assert all(np.ptp(np.bincount(folds[images.classes == name], minlength=4)) <= 1 for name in images.class_names)
    order = rng.permutation(30)
    assert np.array_equal(dealt(images.take(order), origins, 4, 0), folds[order])
    assert not np.array_equal(dealt(images, origins, 4, 1), folds)
    paired = dealt(images, origins // 2, 4, 0)
    assert np.array_equal(paired[::2], paired[1::2])


def test_the_folds_of_known_pictures_never_change():
    """Stored heads are named by them."""
    from anchorprobe_core.data.manifest import Images

    images = Images.of("abcdefgh", [f"{n:032x}" for n in range(8)], "xxxxxyyy", None, range(8))
    assert dealt(images, np.arange(8), 3, 0).tolist() == [0, 1, 0, 2, 1, 1, 0, 2]
    images = Images.of("abcdefgh", [f"{n:016x}{0:016x}" for n in range(8)], "xxxxxyyy", None, range(8))
    assert Folds.drawn(images, 3, DatasetSettings(kind="")).of_rows.tolist() == [1, 0, 1, 2, 2, 2, 1, 0]


def test_a_class_of_one_image_is_wrong_in_its_fold_and_shifts_no_other():
    root = write_unsplit(domains=["day"], sizes=(1, 3, 3))
    for file in Path(root, "day").glob("c[12]/*"):
        shutil.copy(file, file.with_stem(f"copy_{file.stem}"))
    findings = findings_on(root, {"folds": 3, "probe": {"kind": "knn", "neighbours": 1}}, datasets=UNSPLIT)
    found = per_image(cell := findings["cells"][0])
    assert found["label"].tolist() == [-1] + [1] * 6 + [2] * 6
    assert np.array_equal(found["correct"][0], found["prediction"][0] == found["label"])
    assert found["correct"][0, found["fold"] == found["fold"][0]].any()
    assert (cell["n_unknown_class"], cell["n_seen"]) == (1, 0)
    assert mentions(findings["warnings"], "day has one image of c0")


def test_the_interval_under_folds_is_widened_on_the_sources_own_images_alone():
    write_checkpoint("model", anchored=False)
    models = FIXED | {"other": {"weights": "model", "probe": {"kind": "knn", "temperature": 1e3, "shots": 1}}}
    findings = findings_on(
        write_unsplit(), {"folds": 5, "probe": {"C": 1, "shots": 2, "draws": 1}}, datasets=UNSPLIT, models=models
    )
    assert column(findings["cells"], "n_train") == [6, 6, 3, 3]
    compared = [row for row in findings["comparisons"] if row["scope"] == "cell"]
    for row, base, own, factor in zip(compared, findings["cells"][:2], findings["cells"][2:], (1.5, 1), strict=True):
        gaps = 1.0 * per_image(own)["correct"] - per_image(base)["correct"]
        assert gaps.any()
        of_images = stats.t.ppf(0.975, 29) * np.sqrt(factor * gaps.var(ddof=1) / 30)
        assert row["half_width"] == pytest.approx(np.hypot(of_images, 1.96**2 / 30), rel=1e-4)


def test_folds_serve_precomputed_features_and_anomalies_and_an_export(cli):
    root = write_unsplit()
    datasets = UNSPLIT | {"odd": {"kind": "folders", "root": write_unsplit("odd", ["x"], [5]) + "/x/c0"}}
    for file in Path("odd").rglob("*.png"):
        Image.eval(Image.open(file), lambda value: 255 - value).save(file)
    first = findings_on(root, {"folds": 3, "anomalies": ["odd"]}, datasets=datasets)
    assert all(0 <= row["auroc"] <= 1 for row in first["anomalies"])
    assert "fitting a head on 30 images of day" in cli("export", "study.yaml", "--to", "x").out
    known = all_features("day") | all_features("night")
    np.savez("theirs.npz", ids=list(known), values=[x for x, _ in known.values()])
    second = findings_on(root, {"folds": 3}, datasets=UNSPLIT, models={"t": {"precomputed": "theirs.npz"}})
    assert column(second["cells"], "nll") == pytest.approx(column(first["cells"], "nll"))


@pytest.mark.parametrize(("dropped", "key"), [("test", "datasets"), ("train", "evaluations")])
def test_the_advice_for_a_missing_split_works(shapes, dropped, key):
    source = {"splits": {dropped: None}}
    with pytest.raises(UserError) as error:
        findings_on(shapes, datasets={"shapes": source})
    (advice,) = advised(error.value)
    evaluation, source = ({}, source | advice) if key == "datasets" else (advice, source)
    assert len(findings_on(shapes, evaluation, datasets={"shapes": source})["cells"]) == 2


def test_numbered_folders_meet_an_imagenet_classifier_as_advised():
    import timm
    import torch

    from tests.making import VIT, write_tree

    net = timm.create_model(VIT["backbone"], img_size=16, **VIT["backbone_args"])
    torch.nn.init.zeros_(net.head.weight)
    net.head.bias.data[10] = 1
    torch.save(net.state_dict(), "net.pth")
    root = write_tree(*(f"test/{name}/{n}.png" for name, size in ((2, 1), (10, 3)) for n in range(size)))
    study = {"models": {"m": {"weights": "net.pth", "image_size": 16, "mean": [0.5] * 3, "std": [0.5] * 3, **VIT}}}
    evaluation = {"sources": None, "probe": {"kind": "none"}}
    with pytest.raises(UserError) as error:
        findings_on(root, evaluation, datasets=UNSPLIT, **study)
    datasets = {"shapes": {"kind": "folders"} | advised(error.value)[0]}
    assert column(findings_on(root, evaluation, datasets=datasets, **study)["cells"], "accuracy") == [0.75]


def test_a_list_of_shots_is_an_evaluation_for_each(shapes):
    write_checkpoint("model", anchored=False)

    def probe(shots):
        return {"dataset": "shapes", "sources": ["day"], "targets": ["night"], "probe": {"C": 1, "shots": shots}}

    models = FIXED | {"floor": {"weights": "pixels"}}
    listed = findings_of(write_config(shapes, models=models, evaluations={"few": probe([1, 3, None])}))
    names = ["few(shots=1)", "few(shots=3)", "few(shots=all)"]
    apart = findings_of(
        write_config(shapes, models=models, evaluations=dict(zip(names, map(probe, (1, 3, None)), strict=True)))
    )
    assert (listed["cells"], listed["comparisons"]) == (apart["cells"], apart["comparisons"])
    assert [(cell["shots"], cell["n_train"]) for cell in listed["cells"][::2]] == [(1, 3), (3, 9), (None, 36)]
    assert not mentions(listed["warnings"], "shots of their own")
    own = findings_of(
        write_config(
            shapes, models={"m": {"weights": "model", "probe": {"shots": 3}}}, evaluations={"few": probe([1, 3])}
        )
    )
    assert [text.partition(":")[0] for text in own["warnings"] if "of their own" in text] == [
        'evaluation "few(shots=1)"'
    ]
    study = study_of(write_config(shapes, models={"m": {"weights": "model", "probe": {"shots": [1, 2]}}}))
    assert {run.arm.name: probes_of(run)[0].settings.shots for run in study.runs()} == {
        "m(shots=1)": 1,
        "m(shots=2)": 2,
    }


@pytest.mark.parametrize("shots", ["[]", "[1, 1]", "[0]", "[[1]]", "[true]", str(list(range(1, 52)))])
def test_a_bad_list_of_shots_is_refused(shapes, shots):
    with pytest.raises(UserError, match=r"evaluations\.shapes\.probe\.shots: expected 1 to 50 different"):
        study_of(write_config(shapes), f"evaluations.shapes.probe.shots={shots}")
