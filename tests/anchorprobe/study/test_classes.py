"""Which output of a head is which class."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from sklearn.linear_model import LogisticRegression

import anchorprobe
from anchorprobe.report.tables import by_evaluation, tables_of
from anchorprobe.study.probes import classifier_classes, probes_of
from anchorprobe_core.backbones import build
from anchorprobe_core.storage.hashes import hash_json
from pretrain.model import card_of, initial_model
from tests.making import (
    FIXED,
    cached_features,
    column,
    findings_on,
    imported_study,
    mentions,
    study_of,
    write_checkpoint,
    write_config,
)

NUMBERS = [str(number) for number in range(12)]
FOLDERS = {"shapes": {"kind": "folders"}}
OWN = {"probe": {"kind": "none"}}


@pytest.fixture(scope="module")
def numbered(tmp_path_factory):
    """Folders 0 to 11, each of one colour."""
    root, rng = tmp_path_factory.mktemp("numbered"), np.random.default_rng(0)
    for split, label, number in np.ndindex(2, 12, 4):
        (folder := root / "day" / ("train", "test")[split] / str(label)).mkdir(parents=True, exist_ok=True)
        pixels = rng.integers(0, 20, (16, 16, 3)) + 100 * np.array([label % 3, label // 3 % 3, label // 9])
        Image.fromarray(pixels.astype(np.uint8)).save(folder / f"{number}.png")
    return root


def write_classifier(root, outputs, names=None):
    """A perfect one, whose output i is the folder `outputs[i]`. A folder's later outputs never win."""
    card, net = write_checkpoint("model", anchored=False)
    write_config(root, models=FIXED, datasets=FOLDERS)
    train = cached_features("day", "train")
    truth = [outputs.index(name.split("/")[-2]) for name in train.ids]
    fit = LogisticRegression(C=1e4, max_iter=5000).fit(train.values, truth)
    net.reset_classifier(len(outputs))
    net.head.weight.data[:], net.head.bias.data[:] = 0, -1e3
    net.head.weight.data[fit.classes_], net.head.bias.data[fit.classes_] = (
        torch.tensor(values).float() for values in (fit.coef_, fit.intercept_)
    )
    build.save_model(
        Path("model"), card.model_copy(update={"num_classes": len(outputs), "classes": names}), net.state_dict()
    )
    return net


def scored_as_it_is(root, **dataset):
    models = {"m": {"weights": "model", "classes_from": "shapes"}}
    return findings_on(root, OWN, models=models, datasets={"shapes": {"kind": "folders", **dataset}})


def test_output_i_of_a_nameless_classifier_is_folder_i(numbered):
    write_classifier(numbered, NUMBERS)
    found = scored_as_it_is(numbered)
    assert column(found["cells"], "accuracy") == [1]
    assert not mentions(found["warnings"], "swapping")
    assert mentions(found["choices"], "outputs are named in the order of the ids", "0, 1, 2, 3")
    test = cached_features("day", "test")
    assert test.labels.tolist() == [int(name.split("/")[-2]) for name in test.ids]
    assert list(test.classes.items()) == list(enumerate(NUMBERS))


def test_a_classifier_in_text_order_is_noticed_and_has_a_setting(numbered):
    write_classifier(numbered, sorted(NUMBERS))
    assert mentions(scored_as_it_is(numbered)["warnings"], "swapping their names", "from 17% to 100%")
    assert column(scored_as_it_is(numbered, class_ids="sorted")["cells"], "accuracy") == [1]


def test_a_classifier_that_names_the_same_classes_keeps_its_own_order(numbered):
    write_classifier(numbered, sorted(NUMBERS), sorted(NUMBERS))
    assert column(scored_as_it_is(numbered)["cells"], "accuracy") == [1]


@torch.no_grad()
def test_a_warm_start_keeps_each_row_of_a_nameless_classifier_with_its_class(numbered):
    net = write_classifier(numbered, NUMBERS)
    study = imported_study(write_config(numbered, datasets=FOLDERS, models={"m": {"pretrain": {"init": "model"}}}))
    training = study.run("m", 0).training
    start = initial_model(training, card_of(training)).net
    assert training.classes == sorted(NUMBERS)
    assert torch.equal(start.head.weight, net.head.weight[list(map(int, training.classes))])


@torch.no_grad()
def test_output_i_of_a_folded_export_is_folder_i(numbered, cli):
    write_checkpoint("model")
    findings_on(numbered, {"probe": {"C": 100.0}}, datasets=FOLDERS, features={"references": {"count": 1}})
    cli("export", "study.yaml", "--model=m", "--to=folded", "--fold")
    net = timm.create_model("local-dir:folded", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(net))
    images = [transform(Image.open(numbered / "day/train" / name / "0.png")) for name in NUMBERS]
    assert net(torch.stack(images)).argmax(1).tolist() == list(range(12))
    study = imported_study(write_config(numbered, datasets=FOLDERS, models={"m": {"pretrain": {"init": "folded"}}}))
    training = study.run("m", 0).training
    start = initial_model(training, card_of(training)).net.eval()
    assert [training.classes[row] for row in start(torch.stack(images)).argmax(1)] == NUMBERS


def test_classes_from_overrides_names_that_were_only_taken_for_imagenets(shapes):
    names = timm.data.ImageNetInfo().label_names()
    card = write_checkpoint("model")[0].model_copy(update={"num_classes": 1000, "classes": names})
    study = study_of(write_config(shapes, models={"m": {"weights": "model", "classes_from": "shapes"}}))
    study.data.manifest("shapes").class_ids = {name: 999 - place for place, name in enumerate(names)}
    assert classifier_classes(study.run("m", 0), card) == names[::-1]


@pytest.mark.parametrize("fault", [None, "few", "copies", "spelling", "outputs"])
def test_results_have_the_first_releases_names_unless_those_were_wrong(shapes, fault, monkeypatch):
    if fault != "few":
        monkeypatch.setattr("probe.kinds.linear.PLENTY_OF_IMAGES", 30)
    root = renamed(shapes, {"ring": "Ring"} if fault == "spelling" else {})
    if fault == "copies":
        shutil.copy(shapes / "day/train/ring/test_00.png", "renamed/day/train/ring/copy.png")
    card, net = write_checkpoint("model", anchored=False)
    build.save_model(Path("model"), card.model_copy(update={"classes": ["blob", "ring", "ring"]}), net.state_dict())
    given = {"kind": "none"} if fault == "outputs" else {}
    evaluations = {"e": {"dataset": "shapes", "sources": ["day"], "targets": ["night"], "probe": given}}
    study = imported_study(write_config(root, datasets=FOLDERS, models=FIXED, evaluations=evaluations))
    (probe,), (target,) = probes_of(study.runs()[0]), study.data.evaluations["e"].targets
    fitted_on = None if fault == "outputs" else probe.source.train.fingerprint
    head = hash_json([1, probe.request.key, given, fitted_on, probe.output_names])
    scoring = hash_json([target.images.fingerprint, hash_json(target.images.ids.tolist()), False])
    first_release = Path("out/probes", head[:16], f"target-{scoring[:16]}.safetensors")
    assert (probe.predictions_file(target) == first_release) == (fault is None)


@pytest.mark.parametrize("names", [["blob", "ring", "train", "blob"], ["Blob", "ring", "ring", "train "]])
def test_outputs_of_one_name_are_one_class(shapes, cli, names):
    net = write_classifier(shapes, [name.lower().strip() for name in names], names)
    found = findings_on(shapes, OWN | {"targets": ["day"]}, datasets=FOLDERS)
    assert column(found["cells"], "accuracy") == [1]
    assert mentions(found["warnings"], "several outputs named")
    cli("export", "study.yaml", "--model=m", "--to=exported")
    (prediction,) = anchorprobe.load("exported").predict(shapes / "day/test/ring/test_00.png")
    outputs = net.head(torch.from_numpy(cached_features("day", "test").values[6])).softmax(0).tolist()
    expected = {name: sum(p for p, own in zip(outputs, names, strict=True) if own == name) for name in names}
    assert prediction.probabilities == pytest.approx(expected, abs=1e-4)


def renamed(root, names):
    shutil.copytree(root, "renamed")
    for split in ("train", "test"):
        for old, new in names.items():
            Path("renamed/night", split, old).rename(Path("renamed/night", split, new))
    return "renamed"


def test_classes_in_other_spellings_give_the_same_numbers(shapes):
    evaluation = {"sources": ["day", "night", ["day", "night"]]}
    clean = findings_on(shapes, evaluation, datasets=FOLDERS)
    found = findings_on(renamed(shapes, {"blob": "Blob", "ring": "ring_ "}), evaluation, datasets=FOLDERS)
    for metric in ("accuracy", "balanced_accuracy", "brier", "n_unknown_class"):
        assert column(found["cells"], metric) == pytest.approx(column(clean["cells"], metric), abs=1e-6)
    assert mentions(found["warnings"], '"Blob" is "blob", "ring_ " is "ring"')
    assert not mentions(found["warnings"], "has no image")
    assert cached_features("night", "test").labels.tolist() == cached_features("day", "test").labels.tolist()


def test_another_data_set_is_matched_by_spelling_and_doubted_if_numbered_afresh(numbered):
    for old, new in (("5", "00"), ("7", "01")):
        shutil.copytree(numbered / "day/test" / old, f"subset/{new}")
    datasets = FOLDERS | {"subset": {"kind": "folders", "root": "subset"}}
    warnings = findings_on(numbered, {"target_datasets": ["subset"]}, datasets=datasets)["warnings"]
    assert mentions(warnings, '"00" is "0"')
    assert mentions(warnings, "own numbering: subset (0 to 1)")


def test_every_table_marks_the_cells_with_unmatched_classes(shapes):
    models = FIXED | {"other": {"weights": "model", "probe": {"C": 2}}}
    found = findings_on(renamed(shapes, {"ring": "circle"}), models=models, datasets=FOLDERS)
    assert column(found["cells"], "n_unknown_class") == [0, 6, 0, 6]
    tables = tables_of(by_evaluation(found)["e"])
    assert len(tables) == 5
    for table in tables.values():
        assert "§ Some classes" in table.caption
        marked = ["§" in " ".join(row) for row in table.rows]
        assert marked == [table.name == "accuracy" or "OOD" in row[0] or "night" in row[2] for row in table.rows]
