from pathlib import Path

import numpy as np
import pytest
import torch
from timm.models.vision_transformer import Block
from torch import nn
from torchvision.ops import Permute

import anchorprobe
from anchorprobe_core.backbones.factories.factory import Factory
from anchorprobe_core.backbones.importers.load import import_model
from anchorprobe_core.backbones.settings import WeightsSettings
from feature_cache.pooling import Pooled, Readouts
from feature_cache.settings import FeatureSettings
from tests.feature_cache.test_extraction import RESNET
from tests.making import SWIN, VIT, backbone_of, cached_features, findings_on, stored, write_config
from tests.models import imported, write_model


@pytest.mark.parametrize("pooling", ["cls", "mean", "cls+mean"])
@pytest.mark.parametrize("blocks", [1, 2])
@torch.no_grad()
def test_pooling_matches_the_blocks_own_outputs(pooling, blocks):
    backbone, outputs, x = backbone_of(VIT), [], torch.randn(2, 3, 16, 16)
    net = backbone.net
    for block in net.blocks:
        block.register_forward_hook(lambda _, __, tokens: outputs.append(net.norm(tokens)))
    pooled = Pooled(backbone, FeatureSettings(pooling=pooling, last_blocks=blocks))(x)
    parts = [{"cls": t[:, 0], "mean": t[:, 1:].mean(1)}[part] for t in outputs[-blocks:] for part in pooling.split("+")]
    torch.testing.assert_close(pooled, torch.cat(parts, 1))


@pytest.mark.parametrize("architecture", [SWIN, RESNET])
@torch.no_grad()
def test_mean_pooling_finds_the_channel_axis(architecture):
    backbone, x = backbone_of(architecture), torch.randn(2, 3, 16, 16)
    torch.testing.assert_close(
        Pooled(backbone, FeatureSettings(pooling="mean"))(x), Pooled(backbone, FeatureSettings())(x)
    )


@torch.no_grad()
def test_the_last_blocks_of_a_vit_without_a_class_token_are_pooled():
    args = VIT["backbone_args"] | {"class_token": False, "global_pool": "avg"}
    backbone, x = backbone_of(VIT | {"backbone_args": args}), torch.randn(2, 3, 16, 16)
    pooled = Pooled(backbone, FeatureSettings(pooling="mean", last_blocks=2))(x)
    torch.testing.assert_close(pooled[:, 16:], backbone.net.forward_features(x).mean(1))


@pytest.mark.parametrize(
    ("architecture", "layer", "name", "axes"),
    [
        (SWIN, 0, "layers.0", (1, 2)),
        ({**SWIN, "backbone": "swin_tiny_patch4_window7_224"}, -2, "layers.0", (1, 2)),
        (RESNET, -2, "layer3", (2, 3)),
        (RESNET, "layer2.0", "layer2.0", (2, 3)),
        ({**SWIN, "backbone_args": SWIN["backbone_args"] | {"embed_dim": 6}}, "layers.0", "layers.0", (1, 2)),
        ({"backbone": "test_convnext", "backbone_args": {"patch_size": 1}}, 1, "stages.1", (2, 3)),
    ],
)
@torch.no_grad()
def test_a_layer_is_the_mean_of_that_stages_own_output(architecture, layer, name, axes):
    backbone, outputs, x = backbone_of(architecture), [], torch.randn(2, 3, 16, 16)
    with backbone.net.get_submodule(name).register_forward_hook(lambda _, __, output: outputs.append(output)):
        backbone.net(x)
    torch.testing.assert_close(Pooled(backbone, FeatureSettings(layer=layer))(x), outputs[0].mean(axes))


@pytest.mark.parametrize("name", ["vit_tiny_patch16_224", "deit_tiny_distilled_patch16_224", "beit_base_patch16_224"])
@torch.no_grad()
def test_a_vits_layer_is_the_model_cut_off_there(name):
    pool = {"global_pool": "token"}
    backbone, x = (
        backbone_of({"backbone": name, "backbone_args": VIT["backbone_args"] | pool}),
        torch.randn(2, 3, 16, 16),
    )
    found = [Pooled(backbone, FeatureSettings(layer=-2, pooling=pooling))(x) for pooling in ("model", "cls+mean")]
    del backbone.net.blocks[1]
    tokens = backbone.net.forward_features(x)
    torch.testing.assert_close(found[0], tokens[:, 0])
    torch.testing.assert_close(found[1], torch.cat([tokens[:, 0], tokens[:, -16:].mean(1)], 1))


def test_layers_are_swept_into_stores_of_their_own_and_exported(shapes, cli):
    findings = findings_on(shapes, models={"m": {"weights": "model", "sweep": {"features.layer": [0, 1]}}})
    first, last = (cached_features("day", "test", f"m(layer={layer})").values for layer in (0, 1))
    assert not np.allclose(first, last)
    cli("export", "study.yaml", "--model=m(layer=0)", "--to=exported")
    predictions = anchorprobe.load("exported").predict(sorted(shapes.glob("day/test/*/*")))
    saved = stored(findings["cells"][0], "predictions")["confidence"][0]
    np.testing.assert_allclose([one.confidence for one in predictions], saved, atol=1e-4)


@pytest.mark.parametrize("channels_last", [False, True])
@torch.no_grad()
def test_a_map_with_as_many_channels_as_rows_is_pooled_over_its_positions(channels_last):
    turned = Permute([0, 2, 3, 1] if channels_last else [0, 1, 2, 3])
    net, x = nn.Sequential(nn.Conv2d(3, 4, 4, 4), turned, nn.Flatten()), torch.randn(2, 3, 16, 16)
    settings = WeightsSettings(factory="<live net>", image_size=16)
    pooled = Pooled(import_model(settings, Factory.of(net)), FeatureSettings(layer="1"))
    torch.testing.assert_close(pooled(x), net[0](x).mean((2, 3)))
    net.append(nn.Linear(64, 2))
    with pytest.raises(anchorprobe.UserError, match="channels cannot be told from its sides"):
        Pooled(import_model(settings, Factory.of(net)), FeatureSettings(layer="1"))


@torch.no_grad()
def test_a_patch_is_never_taken_for_a_class_token():
    x, settings = torch.randn(2, 3, 16, 16), FeatureSettings(layer="blocks.0", pooling="cls+mean")
    vit = backbone_of(VIT)
    tokens = vit.net.blocks[0](vit.net._pos_embed(vit.net.patch_embed(x)))
    torch.testing.assert_close(Pooled(vit, settings)(x), torch.cat([tokens[:, 0], tokens[:, 1:].mean(1)], 1))
    cait = backbone_of({"backbone": "cait_xxs24_224", "backbone_args": {"patch_size": 4, "depth": 2}})
    with pytest.raises(anchorprobe.UserError, match="has no class token there"):
        Pooled(cait, settings)(x)
    torch.testing.assert_close(*(Pooled(cait, FeatureSettings(layer=0, pooling=one))(x) for one in ("model", "mean")))


@pytest.mark.parametrize("kind", [VIT, SWIN, RESNET, "clip", "swin", "resnet"])
@torch.no_grad()
def test_one_pass_gives_every_layer_as_its_own_pass_does(kind):
    backbone = imported(**write_model(kind)) if isinstance(kind, str) else backbone_of(kind)
    (stem,), x, passes = backbone.stems(), backbone.dummy_input().flip(-1), []
    ways = [{}, {"pooling": "mean"}, {"layer": 0}, {"layer": -1, "pooling": "tokens"}, {"layer": stem}]
    ways += [{"pooling": "cls+mean", "last_blocks": 2}] * backbone.is_vit
    ways = [FeatureSettings(**way) for way in ways]
    expected, together = [Pooled(backbone, way)(x) for way in ways], Readouts(backbone, ways)
    backbone.submodule(stem).register_forward_hook(lambda *_: passes.append(1))
    torch.testing.assert_close(together(x), expected)
    assert len(passes) == 1


@torch.no_grad()
def test_a_layer_that_a_later_one_overwrites_gets_a_pass_of_its_own():
    backbone, x = backbone_of(RESNET), torch.randn(2, 3, 16, 16)
    backbone.net.layer3.register_forward_pre_hook(lambda _, inputs: inputs[0].add_(1))
    ways = [FeatureSettings(layer=2), FeatureSettings()]
    torch.testing.assert_close(Readouts(backbone, ways)(x), [Pooled(backbone, way)(x) for way in ways])


def test_a_sweep_of_layers_passes_each_image_once_and_decodes_it_for_no_other(shapes, cli, forward_rows):
    backbone_of(VIT)
    config = write_config(shapes, models={"m": {"weights": "model", "sweep": {"features.layer": [0, 1, None]}}})
    cli("extract", config)
    assert sum(rows for rows in forward_rows if rows > 1) == 108
    assert len(list(Path("out/cache/features").glob("[!.]*"))) == 3 and not Path("out/cache/pixels").exists()


def test_images_that_only_an_early_layer_needs_go_no_further(shapes, cli, monkeypatch):
    depths, forward = [], Block.forward
    monkeypatch.setattr(Block, "forward", lambda self, x, **more: depths.append(len(x)) or forward(self, x, **more))
    backbone_of(VIT)
    few = {"dataset": "shapes", "sources": ["day"], "targets": ["day"], "probe": {"shots": 1, "draws": 1}}
    evaluations = {"early": {"dataset": "shapes", "features": {"layer": 0}}, "few": few}
    cli("extract", write_config(shapes, models={"m": {"weights": "model"}}, evaluations=evaluations))
    assert sum(rows for rows in depths if rows > 1) == 108 + 3 + 18
