import json
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file

from anchoring.method.wrapper import anchor
from anchorprobe_core.backbones.build import save_model
from pretrain.model import card_of, initial_model
from tests.making import SWIN, VIT, imported_study, timm_model, write_checkpoint, write_config

FAMILIES = {
    "vit": VIT,
    "deit": {**VIT, "backbone": "deit_tiny_distilled_patch16_224"},
    "swin": {**SWIN, "backbone": "swin_tiny_patch4_window7_224"},
    "swinv2": SWIN,
    "convnext": {"backbone": "convnext_atto", "backbone_args": {}},
    "regnet": {"backbone": "regnety_002", "backbone_args": {}},
    "resnet": {"backbone": "resnet18", "backbone_args": {}},
}


def warm_started(root, architecture, source, **recipe):
    save_file(source.state_dict(), "source.safetensors")
    recipe |= {"init": "source.safetensors", "anchoring": {}, "image_size": 32, "mean": [0.5] * 3, "std": [0.5] * 3}
    config = write_config(root, pretrain={"backbone_args": None}, models={"m": {"pretrain": recipe}})
    given = json.loads(config.read_text())
    given["pretrain"] |= architecture
    config.write_text(json.dumps(given))
    study = imported_study(config)
    training = study.run("m", 0).training
    return initial_model(training, card_of(training)).net.eval()


@pytest.mark.parametrize("family", FAMILIES)
@torch.no_grad()
def test_a_warm_start_computes_the_same_function(shapes, family):
    source = timm_model(FAMILIES[family])
    x, r = torch.randn(2, 4, 3, 32, 32)
    expected = source(x)
    gap = warm_started(shapes, FAMILIES[family], source)(anchor(x, r)) - expected
    assert gap.norm() / expected.norm() < 1e-5


@pytest.mark.parametrize("architecture", FAMILIES.values(), ids=FAMILIES)
@torch.no_grad()
def test_a_new_classifier_starts_at_zero_on_unchanged_features(shapes, architecture):
    source = timm_model(architecture)
    source.reset_classifier(5)
    x, r = torch.randn(2, 4, 3, 32, 32)
    net = warm_started(shapes, architecture, source)
    assert torch.equal(net(anchor(x, r)), torch.zeros(4, 3))
    ours, expected = (
        m.forward_head(m.forward_features(v), pre_logits=True) for m, v in ((net, anchor(x, r)), (source, x))
    )
    assert (ours - expected).norm() / expected.norm() < 1e-5
    assert warm_started(shapes, architecture, source, zero_head=False)(anchor(x, r)).all()


def test_other_starting_weights_or_inputs_are_another_run_and_a_move_is_not(shapes):
    def folder(init, **recipe):
        config = write_config(shapes, models={"m": {"pretrain": {"init": init, **recipe}}})
        return imported_study(config).run("m", 0).training.folder

    write_checkpoint("a", anchored=False)
    first = folder("a")
    shutil.copytree("a", "moved")
    assert folder("moved") == first
    card, net = write_checkpoint("a", anchored=False, seed=1)
    second = folder("a")
    darker = card.preprocessing.model_copy(update={"mean": (0.0, 0.0, 0.0)})
    save_model(Path("a"), card.model_copy(update={"preprocessing": darker}), net.state_dict())
    assert len({first, second, folder("a")}) == 3
