"""A model that is run far from its own size is marked, and no other is."""

from pathlib import Path

import pytest
from safetensors.torch import save_file

import anchorprobe
from anchorprobe.study.sizes import missed_size
from anchorprobe_core.backbones.checkpoint import ModelCard
from anchorprobe_core.data.pixels.preprocessing import Preprocessing
from tests.making import VIT, findings_of, mentions, timm_model, write_checkpoint, write_config, write_faint
from tests.models import imported, recipe_from, write_model, write_transformers


def test_it_is_marked_in_every_table_and_in_the_answer(shapes, cli, blank_figures):
    write_transformers("siglip"), write_faint("odd", ["dusk"], each=2)
    models = {"own": {"weights": "siglip"}, "small": {"weights": "siglip", "image_size": 8}}
    evaluation = {"dataset": "shapes", "probe": {"C": 1}}
    evaluations = {"e": evaluation | {"anomalies": ["odd"], "subgroups": ["label"]}, "f": evaluation | {"folds": 2}}
    odd = {"odd": {"kind": "folders", "root": "odd"}}
    shown = cli("run", write_config(shapes, models=models, evaluations=evaluations, datasets=odd), brief=True).out
    assert "small ran at 8 px, far from its own 16 px" in shown
    tables = list(Path("out/tables").glob("*.md"))
    assert len(tables) > 12
    assert [file.name for file in tables if file.read_text().count("¶") < 2] == []
    assert r"\P{}" in Path("out/tables/e.paper.tex").read_text()
    cells = anchorprobe.results("out").cells
    assert cells.groupby("model")["off_size"].mean().to_dict() == {"own": 0, "small": 1}


def test_own_sizes_that_differ_and_a_size_that_was_trained_at_need_no_word(shapes):
    write_transformers("siglip")
    models = {"own": {"weights": "siglip"}, "near": {"weights": "siglip", "image_size": 20}}
    models["tuned"] = {"pretrain": recipe_from({"weights": "siglip"}, image_size=8, steps=1)}
    found = findings_of(write_config(shapes, models=models))
    assert not any(row["off_size"] for row in found["cells"])
    assert not mentions(found["warnings"], "size")


def test_the_size_comes_from_the_weights_where_they_tell_it():
    write_checkpoint("model", anchored=False)
    save_file(timm_model(VIT).state_dict(), "vit.safetensors")
    bare = {"weights": "vit.safetensors", **VIT, "mean": [0.5] * 3, "std": [0.5] * 3}
    resnet = write_model("timm")
    entries = [{"weights": "model", "image_size": 32}, bare | {"image_size": 16}, bare | {"image_size": 32}]
    entries += [resnet, resnet | {"backbone": "test_resnet.r160_in1k"}]
    assert [missed_size(imported(**entry).card) for entry in entries] == [16, 32, None, None, 160]


@pytest.mark.parametrize(
    ("backbone", "size", "origin", "missed"),
    [
        ("vit_small_patch14_dinov2", 224, {"own_size": 518}, None),
        ("vit_small_patch14_dinov2", 112, {"own_size": 518}, 224),
        ("resnet18", 288, {"own_size": 224}, None),
        ("resnet18", 112, {"weights": "timm/resnet18.a1_in1k"}, 224),
        ("vit_base_patch16_384", 224, {"weights": "google/vit-base-patch16-384"}, 384),
        ("resnet18", 112, {"weights": "timm/x", "choices": ["taken from its timm configuration: image_size"]}, None),
    ],
)
def test_what_counts_as_far_also_for_an_import_of_0_1(backbone, size, origin, missed):
    card = ModelCard(backbone=backbone, preprocessing=Preprocessing(image_size=size), origin=origin)
    assert missed_size(card) == missed
