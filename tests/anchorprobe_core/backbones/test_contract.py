"""What every adapter promises."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file

import anchorprobe
from anchoring.method.wrapper import anchor
from anchorprobe.steps.plan import dry_run, make_plan
from anchorprobe_core.backbones.build import load_model
from anchorprobe_core.runtime.devices import CPU
from feature_cache.extractor import Extractor
from feature_cache.settings import FeatureSettings
from pretrain.model import card_of, initial_model
from tests.making import cached_features, findings_on, imported_study, study_of, write_config
from tests.models import KINDS, TRAINABLE, assert_near, imported, recipe_from, write_model

pytestmark = pytest.mark.usefixtures("blank_figures")

WIDTHS = {"timm": 96, "factory": 10, "pixels": 48, "resnet": 12}


@pytest.mark.parametrize("kind", KINDS)
def test_features_do_not_depend_on_the_batch_and_statistics_stay_frozen(kind):
    backbone = imported(**write_model(kind))
    before = {name: tensor.clone() for name, tensor in backbone.net.train().state_dict().items()}
    size = backbone.card.preprocessing.image_size
    pixels = torch.randint(255, (7, size, size, 3), dtype=torch.uint8)
    one, *others = (
        Extractor(backbone, FeatureSettings(batch_size=rows), None, CPU)(pixels, np.zeros(7), [1])[1]
        for rows in (1, 3, 7)
    )
    assert one["mean"].shape == (7, WIDTHS.get(kind, 16))
    assert one["mean"].std(0).max() > 1e-3
    for other in others:
        assert_near(other["mean"], one["mean"])
    assert all(torch.equal(tensor, before[name]) for name, tensor in backbone.net.state_dict().items())


@pytest.mark.parametrize("kind", KINDS)
def test_the_cache_follows_the_weights_and_not_their_place(shapes, kind, forward_rows, monkeypatch):
    def features(entry):
        write_config(shapes, models={"m": entry}, cache_dir=str(home / "cache"))
        forward_rows.clear()
        return cached_features("day", "test").values, sum(forward_rows)

    home = Path.cwd()
    first, extracted = features(entry := write_model(kind))
    assert extracted == 18
    shutil.copytree(".", "moved", ignore=shutil.ignore_patterns("out", "cache", "moved"))
    monkeypatch.chdir("moved")
    again, extracted = features(entry)
    assert (extracted, again.tolist()) == (0, first.tolist())
    changed, extracted = features(write_model(kind, seed=1))
    assert extracted == 18
    assert changed.tolist() != first.tolist()
    assert features(entry | {"mean": [0.1, 0.2, 0.3]})[1] == 18


@pytest.mark.parametrize("kind", KINDS)
def test_the_width_is_known_before_any_work(shapes, kind):
    study = study_of(write_config(shapes, models={"m": write_model(kind)}))
    previews = dry_run(study.runs(), make_plan(study, study.runs()), lambda _: 1)
    assert list(previews.sizes(study.experiment.arm("m")).widths.values()) == [WIDTHS.get(kind, 16)]
    assert not Path("out/checkpoints").exists()


@pytest.mark.parametrize("kind", KINDS)
def test_an_export_predicts_what_the_study_did(shapes, cli, kind):
    """All but the pixels are trained and anchored first, and the files that they came from are gone."""
    entry = write_model(kind)
    model = entry if kind == "pixels" else {"pretrain": recipe_from(entry, anchoring={}, steps=2)}
    cell = findings_on(shapes, models={"m": model}, features={"references": {"count": 2}})["cells"][1]
    saved = load_file(Path("out", cell["predictions"]))
    cli("export", "study.yaml", "--model=m", "--to=exported")
    for used in ("out", entry["weights"]):
        if Path(used).exists():
            Path(used).rename(f"{used}-gone")
    predictions = anchorprobe.load("exported", factory=entry.get("factory")).predict(
        sorted(shapes.glob("night/test/*/*"))
    )
    np.testing.assert_allclose([one.confidence for one in predictions], saved["confidence"][0], atol=1e-3)


@pytest.mark.parametrize("kind", TRAINABLE)
def test_an_anchored_warm_start_is_the_same_function_and_its_training_is_saved_whole(shapes, kind, monkeypatch):
    from pretrain import loop

    source = imported(**(entry := write_model(kind)))
    recipe = recipe_from(entry, anchoring={"mask_probability": 0.5}, steps=3, zero_head=False)
    study = imported_study(write_config(shapes, models={"m": {"pretrain": recipe}}))
    training = study.run("m", 0).training
    start, (x, r) = initial_model(training, card_of(training)), torch.randn(2, 4, 3, 16, 16)
    start.net(anchor(x, r)).sum().backward()  # Several processes would wait for a gradient that does not come.
    assert [name for name, one in start.net.named_parameters() if one.requires_grad and one.grad is None] == []
    start = initial_model(training, card_of(training))
    start.net.eval()
    assert_near(start.features(anchor(x, r)), source.features(x))

    learners, make = [], loop.Learner
    monkeypatch.setattr(loop, "Learner", lambda *parts: (learners.append(make(*parts)), learners[0])[1])
    loop.train(training, "m")
    saved = load_model(training.folder / "model.safetensors", training.factory)
    assert_near(saved.net(anchor(x, r)), learners[0].net.eval()(anchor(x, r)))
    assert not torch.allclose(saved.features(anchor(x, r)), saved.features(anchor(x, -r)), atol=1e-6)


def test_one_report_compares_every_kind(shapes, cli):
    models = {kind: write_model(kind) for kind in ("timm", "swin", "factory", "pixels")}
    write_config(shapes, models=models)
    parts = [cached_features(domain, split, "swin") for domain in ("day", "night") for split in ("train", "test")]
    np.savez(
        "theirs.npz", **{name: np.concatenate([getattr(one, name) for one in parts]) for name in ("ids", "values")}
    )
    config = write_config(shapes, models=models | {"theirs": {"precomputed": "theirs.npz"}})
    assert "Work left" in cli("check", config).out
    assert "differ in image_size" not in cli("run", config).out
    assert all(name in Path("out/report.html").read_text() for name in [*models, "theirs"])
    assert "nothing was left to do" in cli("run", config).out
    listed = cli("cache", "prune", config).out
    assert "Resized pixels" in listed and "do not use" not in listed


def test_the_pixels_are_the_picture(shapes):
    from PIL import Image

    entry = {"weights": "pixels", "image_size": 4, "mean": [0, 0, 0], "std": [1, 1, 1]}
    write_config(shapes, models={"m": entry}, features={"pooling": "cls", "layer": -2})
    found = cached_features("day", "test")
    thumbnail = np.asarray(Image.open(shapes / found.ids[0]).resize((4, 4), Image.Resampling.BICUBIC))
    np.testing.assert_allclose(found.values[0], thumbnail.transpose(2, 0, 1).ravel() / 255, atol=1e-6)


@pytest.mark.parametrize(
    ("kind", "model", "reason"),
    [
        ("pixels", {"image_size": 224}, "limit for pixels is 64"),
        ("pixels", {"features": {"layer": -1}}, "layer does not apply"),
        ("pixels", {"pretrain": {}}, "nothing to train"),
        ("pixels", {"probe": {"kind": "none"}}, "needs a classifier"),
        ("timm", {"backbone_args": {"features_only": True}}, "choose a layer with features.layer"),
        ("timm", {"features": {"layer": 9}}, "has 5 stages: 0 to 4, or -5 to -1"),
        ("timm", {"features": {"pooling": "projected"}}, "has no projection"),
        ("timm", {"features": {"layer": -2}, "probe": {"kind": "none"}}, "and no layer"),
        ("timm", {"pretrain": {"anchoring": {}, "stem": "layer1.0.conv1"}}, "cannot be anchored at layer1.0.conv1"),
        ("swin", {"features": {"pooling": "cls"}}, "has no class token"),
        ("swin", {"features": {"pooling": "mean", "last_blocks": 2}}, "no such run of ViT blocks"),
        ("swin", {"part": "teacher"}, "is one whole model"),
        ("swin", {"backbone_args": {"drop_path": 0}}, 'did you mean "drop_path_rate"'),
        ("clip", {"pretrain": {"drop_path": 0.1}}, "has no stochastic depth"),
        ("resnet", {"pretrain": {"gradient_checkpointing": True}}, "does not support gradient_checkpointing"),
        ("factory", {"features": {"layer": -2}}, "name one of its submodules in features.layer: conv, norm"),
        ("factory", {"features": {"layer": "nrom"}}, 'did you mean "norm"'),
        ("factory", {"features": {"pooling": "mean"}}, "pooled already"),
        ("factory", {"image_size": 32}, "does not run at image_size 32"),
        ("factory", {"pretrain": {"drop_path": 0.1}}, "drop_path cannot reach"),
        ("factory", {"pretrain": {"layer_decay": 0.5}}, "layer_decay needs the order"),
        ("factory", {"pretrain": {"anchoring": {}, "stem": "norm"}}, "must be a linear layer or an ungrouped"),
    ],
)
def test_what_a_backbone_cannot_do_is_refused_before_any_work(shapes, cli, kind, model, reason):
    entry = write_model(kind)
    model = {"pretrain": recipe_from(entry, **model["pretrain"])} if "pretrain" in model else entry | model
    evaluations = {"e": {"dataset": "shapes", "sources": ["day"]}}
    config = write_config(shapes, models={"first": {"pretrain": {}}, "m": model}, evaluations=evaluations)
    assert reason in cli("run", config, status=2).err
    assert not list(Path("out").glob("checkpoints/*seed*"))
