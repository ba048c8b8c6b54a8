import copy
import csv
import io
import shlex
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from safetensors.numpy import load_file
from sklearn.linear_model import LogisticRegression

import anchorprobe
from anchoring.method.wrapper import anchor
from anchorprobe_core.backbones.build import load_model
from anchorprobe_core.backbones.folding import fold_reference
from tests.making import SWIN, VIT, cached_features, column, results, write_checkpoint, write_config, write_faint

pytestmark = pytest.mark.usefixtures("blank_figures")

EXPORT = ("export", "study.yaml", "--model=m", "--source=day", "--to=exported")


def probed(cli, root, architecture=VIT, anchored=True, **references):
    """The saved predictions of the head fitted on `day`, for the images of `night`, and their files."""
    write_checkpoint("model", anchored, architecture=architecture)
    cli("run", write_config(root, models={"m": {"weights": "model"}}, features={"references": references}))
    return load_file(Path("out", results()[1]["predictions"])), sorted(root.glob("night/test/*/*"))


@pytest.mark.parametrize("protocol", ["random", "diverse", "mean", "nearest", "transductive", None])
def test_an_exported_folder_predicts_what_the_study_did(shapes, cli, protocol):
    saved, files = probed(cli, shapes, anchored=bool(protocol), protocol=protocol or "random")
    cli(*EXPORT)
    Path("out").rename("gone")
    model = anchorprobe.load("exported")
    predictions = model.predict(files)
    assert [one.label for one in predictions] == [model.classes[index] for index in saved["prediction"][0]]
    np.testing.assert_allclose([one.confidence for one in predictions], saved["confidence"][0], atol=1e-4)
    spread = None if protocol in (None, "mean") else pytest.approx(saved["spread"][0, 0], rel=1e-4)
    assert model.predict(files[0])[0].spread == spread
    module, x = copy.deepcopy(model.module), torch.stack([model.transform(Image.open(file)) for file in files])
    np.testing.assert_allclose(module(x).softmax(1).amax(1).detach(), saved["confidence"][0], atol=1e-4)
    np.testing.assert_allclose(module.features(x).detach(), model.features(files), atol=1e-4)


@pytest.mark.parametrize(("protocol", "shipped"), [("random", 3), ("diverse", 3), ("mean", 0), ("transductive", 51)])
def test_an_export_holds_only_the_training_images_that_its_protocol_reads(shapes, cli, protocol, shipped):
    saved, files = probed(cli, shapes, protocol=protocol, count=3, bank={"dataset": "shapes"})
    said = cli(*EXPORT).out
    content = b"".join(file.read_bytes() for file in Path("exported").iterdir())
    assert sum(Image.open(file).tobytes() in content for file in shapes.glob("*/train/*/*")) == shipped
    assert (f"holds {shipped} training images, pixel" if shipped else "holds the mean of 72 training images") in said
    confidences = [one.confidence for one in anchorprobe.load("exported").predict(files)]
    np.testing.assert_allclose(confidences, saved["confidence"][0], atol=1e-5)
    again = write_config(shapes, models={"m": {"weights": "exported"}}, output="again")
    cli("run", again, f"features.references={{protocol: {protocol}, count: 3}}")
    assert column(results("again"), "accuracy") == column(results(), "accuracy")
    assert "this export holds only its" in cli("run", again, "features.references.protocol=nearest", status=2).err


@pytest.mark.parametrize("features", [{"precision": "bf16"}, {"storage": "float16"}], ids=str)
def test_an_export_computes_in_the_precision_that_was_scored(shapes, cli, features):
    write_checkpoint("model", anchored=False)
    cli("run", write_config(shapes, models={"m": {"weights": "model"}}, features=features))
    cli(*EXPORT)
    predictions = anchorprobe.load("exported").predict(sorted(shapes.glob("night/test/*/*")))
    saved = load_file(Path("out", results()[1]["predictions"]))["confidence"][0]
    np.testing.assert_allclose([one.confidence for one in predictions], saved, atol=2e-6)


@torch.no_grad()
def test_folding_is_exact_in_float64():
    net = write_checkpoint("model")[1]
    x, reference = torch.randn(4, 3, 16, 16).double(), torch.randn(1, 3, 16, 16).double()
    folded = fold_reference(load_model(Path("model/model.safetensors")), reference).net
    torch.testing.assert_close(folded(x), net.double()(anchor(x, reference)), atol=1e-12, rtol=0)


@torch.no_grad()
def test_a_folded_export_is_a_stock_timm_model(shapes, cli):
    saved, files = probed(cli, shapes, count=1)
    cli(*EXPORT, "--fold")
    net = timm.create_model("local-dir:exported", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(net))
    probabilities = net(torch.stack([transform(Image.open(file)) for file in files])).softmax(1)
    np.testing.assert_allclose(probabilities.amax(1), saved["confidence"][0], atol=1e-3)
    assert "is not empty" in cli(*EXPORT, status=2).err


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"count": 4}, "4 random reference(s)"),
        ({"count": 1, "protocol": "nearest"}, "one that all images share"),
        ({"count": 1, "architecture": SWIN}, "not a plain ViT"),
        ({"anchored": False}, "not anchored"),
    ],
)
def test_any_other_fold_is_refused_with_the_reason(shapes, cli, options, reason):
    probed(cli, shapes, **options)
    assert reason in cli(*EXPORT, "--fold", status=2).err
    assert not Path("exported").exists()


def test_compare_export_and_predict_are_three_commands(cli):
    write_checkpoint("model", anchored=False)
    folder = write_faint("faint", ["day"], each=8) / "day/train"
    shown = cli("compare", folder, "model", "pixels", "--probe=knn,linear", "--shots=2,all", "--output=out").out
    assert "anchorprobe export out --to" in shown
    said = cli("export", "out", "--to=exported").out
    best = anchorprobe.results("out").ranking.query("evaluation == 'train-knn(shots=all)'")["model"].iloc[0]
    assert f"chosen: {best}, which leads in train-knn(shots=all)" in said
    assert "fitting a head on 24 images" in said
    rows = list(csv.DictReader(io.StringIO(cli("predict", "exported", folder).out)))
    model = anchorprobe.load("exported")
    shares = model.module(torch.stack([model.transform(row["path"]) for row in rows])).softmax(1)
    assert [model.classes[place] for place in shares.argmax(1)] == column(rows, "label")
    np.testing.assert_allclose(shares.amax(1), list(map(float, column(rows, "confidence"))), atol=1e-4)


@pytest.mark.parametrize(
    ("evaluation", "options", "parts"),
    [
        ({"sources": ["day"]}, [], ["day/train"]),
        ({"sources": ["day"], "folds": 2}, [], ["day/train", "day/test"]),
        ({"leave_one_out": True}, [], ["day/train", "night/train"]),
        ({"folds": 2}, ["--source=all"], ["day/train", "day/test", "night/train", "night/test"]),
    ],
)
def test_export_fits_the_head_that_it_needs_without_a_run(shapes, cli, evaluation, options, parts):
    write_checkpoint("model")
    evaluations = {"e": {"dataset": "shapes", "probe": {"C": 0.5, "normalize": "none"}, **evaluation}}
    cli("export", write_config(shapes, models={"m": {"weights": "model"}}, evaluations=evaluations), "--to=x", *options)
    given = [cached_features(*part.split("/")) for part in parts]
    X, y = (np.concatenate([getattr(one, name) for one in given]) for name in ("values", "labels"))
    expected = LogisticRegression(C=0.5, tol=1e-8).fit(X, y).predict_proba(cached_features("night", "test").values)
    found = anchorprobe.load("x").predict(sorted(shapes.glob("night/test/*/*")))
    np.testing.assert_allclose([list(one.probabilities.values()) for one in found], expected, atol=2e-3)


def test_the_command_that_compare_prints_works_as_it_is(shapes, cli):
    other = write_faint("faint", ["day"], each=4)
    shown = cli("compare", shapes, "pixels", "--data", other, "--image-size=4", "--output=my runs", brief=True).out
    cli(*shlex.split(shown.splitlines()[-1].partition(": anchorprobe")[2]))
    assert anchorprobe.load("<folder>").classes == ["blob", "ring", "train"]


def test_export_asks_where_the_choice_is_open(shapes, cli):
    write_checkpoint("model")
    evaluations = {name: {"dataset": "shapes", "targets": [name]} for name in ("day", "night")}
    config = write_config(
        shapes, models={"m": {"weights": "model"}, "n": {"weights": "pixels"}}, evaluations=evaluations
    )
    options = ["--model=m", "--evaluation=day", "--source=day"]
    for count, option in enumerate(options):
        message = cli("export", config, "--to=x", *options[:count], status=2).err
        assert f"choose one with {option.partition('=')[0]}" in message
    assert not Path("x").exists()
