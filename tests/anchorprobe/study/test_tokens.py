"""Patch tokens: what they are, how they are kept, and the studies that read them."""

from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.numpy import load_file

import anchorprobe
from anchoring.method.wrapper import anchor
from anchorprobe_core.backbones.build import Normalise
from anchorprobe_core.backbones.checkpoint import References
from feature_cache import extract
from feature_cache.pooling import Pooled
from feature_cache.settings import FeatureSettings
from feature_cache.store import OpenStore, stores_in
from tests.making import (
    SWIN,
    VIT,
    backbone_of,
    cached_features,
    column,
    findings_of,
    mentions,
    write_checkpoint,
    write_config,
)
from tests.models import assert_near, imported, write_model, write_transformers, write_two_towers

pytestmark = pytest.mark.usefixtures("blank_figures")
QUICK = {"kind": "attentive", "epochs": 4, "learning_rates": [0.003, 0.01]}
RESNET = {"backbone": "test_resnet", "backbone_args": {}}


def configured(root, models=None, heads=(QUICK,), **changes):
    evaluations = {head["kind"]: {"dataset": "shapes", "sources": ["day"], "probe": head} for head in heads}
    return write_config(root, models=models or {"m": {"weights": "model"}}, evaluations=evaluations, **changes)


def tokens_of(backbone, x, **settings):
    return Pooled(backbone, FeatureSettings(pooling="tokens", **settings))(x)


@pytest.mark.parametrize(
    ("family", "patches"),
    [(VIT, lambda y: y[:, 1:]), (SWIN, lambda y: y.flatten(1, 2)), (RESNET, lambda y: y.flatten(2).mT)],
    ids=["vit", "swin", "resnet"],
)
def test_timms_tokens_are_the_patches_of_its_last_layer(family, patches):
    backbone = backbone_of(family)
    x = torch.randn(2, 3, *(64, 96) if family is RESNET else (16, 16))
    torch.testing.assert_close(tokens_of(backbone, x), patches(backbone.net.forward_features(x)))


@pytest.mark.parametrize(("kind", "prefix"), [("mae", 1), ("registers", 10), ("swin", 0)])
def test_transformers_tokens_are_in_order_and_without_the_class_token_and_registers(kind, prefix):
    tower, x = write_transformers(kind).base_model, torch.randn(2, 3, 16, 16)
    tower.config.mask_ratio = 0.0
    order = {"noise": torch.arange(16.0).expand(2, -1)} if kind == "mae" else {}
    assert_near(tokens_of(imported(weights=kind), x), tower(x, **order).last_hidden_state[:, prefix:])


def test_a_grid_averages_neighbours_and_never_adds_tokens():
    backbone, x = backbone_of(VIT), torch.randn(2, 3, 16, 16)
    whole = tokens_of(backbone, x)
    torch.testing.assert_close(tokens_of(backbone, x, grid=2), whole.view(2, 2, 2, 2, 2, 16).mean((2, 4)).flatten(1, 2))
    torch.testing.assert_close(tokens_of(backbone, x, grid=9), whole)
    assert tokens_of(backbone, x, layer="blocks.0").shape == tokens_of(backbone, x, layer=0).shape == whole.shape


def test_an_anchored_models_tokens_are_averaged_over_its_references_and_kept_in_float16(shapes):
    card, net = write_checkpoint("model")
    configured(shapes, features={"references": {"count": 12}})
    found = cached_features("day", "test", evaluation="attentive")
    normalise = Normalise(card.preprocessing)
    x = normalise(torch.tensor(np.stack([Image.open(shapes / name) for name in found.ids])))
    references = normalise(torch.tensor(References.read(Path("model/references.safetensors")).pixels))
    expected = torch.stack([net.forward_features(anchor(x, one[None]))[:, 1:] for one in references]).mean(0)
    assert_near(found.values, expected.detach(), 1e-3)
    (store,) = stores_in(Path("out/cache"))
    assert load_file(store.shards()[0])["mean"].dtype == np.float16


def test_all_heads_share_one_pass_and_score_as_they_do_alone(shapes, forward_rows):
    write_two_towers(folder="model")
    heads = [{"kind": "linear", "C": 1}, {"kind": "knn"}, {"kind": "zero_shot"}, QUICK]
    together = findings_of(configured(shapes, heads=heads))["cells"]
    assert sum(rows for rows in forward_rows if rows > 1) == 36 + 18 + 18
    for head in heads:
        alone = findings_of(configured(shapes, heads=[head], output=head["kind"]))["cells"]
        assert column(alone, "brier") == pytest.approx(
            [row["brier"] for row in together if row["probe"] == head["kind"]]
        )


def test_tokens_are_written_and_read_a_few_images_at_a_time(shapes, monkeypatch):
    write_checkpoint("model", anchored=False)
    sizes, read = [], OpenStore.read

    def counted(self, hashes, *columns, **options):
        sizes.append(len(hashes) if "mean" in columns else 0)
        return read(self, hashes, *columns, **options)

    monkeypatch.setattr(OpenStore, "read", counted)
    monkeypatch.setattr(extract, "_SHARD_OF_TOKENS", 10 * 16 * 16)
    config = configured(shapes, verdict={"refits": 2})
    found = findings_of(config, *(f"evaluations.attentive.{key}" for key in ("folds=2", "probe.epochs=12")))
    assert min(column(found["cells"], "accuracy")) > 0.9
    assert max(sizes) == 32
    assert max(len(load_file(shard)["mean"]) for shard in stores_in(Path("out/cache"))[0].shards()) == 10


def test_tokens_that_do_not_fit_on_the_disk_are_refused_and_a_grid_lets_them(shapes, cli, monkeypatch):
    write_checkpoint("model", anchored=False)
    monkeypatch.setattr("anchorprobe.steps.plan.free_bytes", lambda _: 72 * 16 * 16 * 2 - 1)
    for command in ("check", "run"):
        assert "features.grid" in cli(command, configured(shapes), status=2).err
    assert not stores_in(Path("out/cache"))
    assert "Patch tokens take" in cli("check", configured(shapes), "features.grid=2").out


def test_models_without_tokens_are_left_out(shapes):
    factory = write_model("factory")
    models = {"floor": write_model("pixels"), "pooled": factory, "named": factory | {"features": {"layer": "norm"}}}
    found = findings_of(configured(shapes, models))
    assert set(column(found["cells"], "model")) == {"named"}
    assert mentions(found["warnings"], "pooled is left out", "features.layer")


def test_the_export_of_an_attentive_head_predicts_what_the_study_did(shapes, cli):
    write_checkpoint("model")
    _, night = findings_of(configured(shapes, features={"grid": 2}))["cells"]
    cli("export", "study.yaml", "--to=exported")
    exported, files = anchorprobe.load("exported"), sorted(shapes.glob("night/test/*/*"))
    expected = np.exp(load_file(Path("out", night["predictions"]))["outputs"][0])
    np.testing.assert_allclose(
        [list(one.probabilities.values()) for one in exported.predict(files)], expected, atol=1e-3
    )
    assert_near(exported.module(torch.stack(list(map(exported.transform, files)))).softmax(1).detach(), expected, 2e-3)
    assert exported.features(files).shape == (18, 4, 16)
