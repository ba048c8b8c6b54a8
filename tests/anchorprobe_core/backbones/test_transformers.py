"""Against transformers itself."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers as hf
from PIL import Image
from safetensors.torch import load_file, save_file

import anchorprobe
from anchorprobe import UserError
from anchorprobe_core.backbones.build import Normalise
from feature_cache.pooling import Pooled
from feature_cache.settings import FeatureSettings
from pretrain.learner import Learner
from pretrain.model import card_of
from tests.making import findings_on, imported_study, mentions, randomised, write_config
from tests.models import BLOCKS, TOWER, assert_near, imported, recipe_from, write_model, write_transformers

X = torch.randn(3, 3, 16, 16, generator=torch.Generator().manual_seed(0))


def own_features(model, x, **options):
    if hasattr(model, "vision_model"):
        return model.vision_model(x, **options).pooler_output
    if model.config.model_type == "vit_mae":
        model.config.mask_ratio = 0.0
    tower = model if model.config.model_type == "dinov3_vit" else model.base_model
    if model.config.model_type in ("vit_mae", "deit", "vit"):
        return tower(x, **options).last_hidden_state[:, 0]
    return tower(x, **options).pooler_output.flatten(1)


def pooled(backbone, x=X, **settings):
    return Pooled(backbone, FeatureSettings(**settings))(x)


@pytest.mark.parametrize("kind", ["clip", "siglip", "registers", "dinov3", "swiglu", "mae", "deit", "swin", "resnet"])
def test_features_are_those_of_transformers(kind):
    model = write_transformers(kind)
    backbone = imported(weights=kind)
    assert_near(backbone.features(X), own_features(model, X))
    assert torch.equal(backbone.features(X), backbone.features(X))


@pytest.mark.parametrize("kind", ["clip", "mae"])
def test_at_another_size_positions_are_resampled_by_transformers(kind):
    model, x = write_transformers(kind), torch.randn(2, 3, 24, 24)
    backbone = imported(weights=kind, image_size=24)
    assert_near(backbone.features(x), own_features(model, x, interpolate_pos_encoding=True))
    assert mentions(backbone.card.origin["choices"], "resampled as transformers does")


def test_clip_has_a_feature_before_and_after_its_projection():
    model = write_transformers("clip")
    backbone = imported(weights="clip")
    assert_near(pooled(backbone, pooling="projected"), model.get_image_features(X).pooler_output)
    assert_near(pooled(backbone, pooling="cls"), pooled(backbone))
    assert mentions(backbone.card.origin["choices"], "before the projection")
    assert not any("text" in name for name in backbone.stored(backbone.net.state_dict()))


@pytest.mark.parametrize(
    ("kind", "prefix", "norm"),
    [
        ("registers", 10, "layernorm"),
        ("dinov3", 3, "norm"),
        ("clip", 1, "post_layernorm"),
        ("mae", 1, "layernorm"),
        ("siglip", 0, "post_layernorm"),
    ],
)
def test_a_vits_layers_are_its_blocks_under_the_final_norm_without_registers(kind, prefix, norm):
    write_transformers(kind)
    backbone, outputs = imported(weights=kind), []
    (blocks,) = (one for one in backbone.body.modules() if isinstance(one, torch.nn.ModuleList))
    hooks = [block.register_forward_hook(lambda _, __, tokens: outputs.append(tokens)) for block in blocks]
    backbone.features(X)
    for hook in hooks:
        hook.remove()
    first, last = map(getattr(backbone.body, norm), outputs)
    assert_near(pooled(backbone, layer=-2, pooling="mean"), first[:, prefix:].mean(1))
    assert_near(pooled(backbone, pooling="mean"), last[:, prefix:].mean(1))
    assert_near(pooled(backbone, layer=0), first[:, 0] if prefix else first.mean(1))
    assert_near(pooled(backbone, pooling="mean", last_blocks=2), torch.cat([first, last], 2)[:, prefix:].mean(1))


@pytest.mark.parametrize(("kind", "axes"), [("swin", 1), ("resnet", (2, 3))])
def test_the_layers_of_other_models_are_their_stages(kind, axes):
    _, *stages = write_transformers(kind).base_model(X, output_hidden_states=True).hidden_states
    backbone = imported(weights=kind)
    assert backbone.depth == 2
    for place, stage in enumerate(stages):
        assert_near(pooled(backbone, layer=place), stage.mean(axes))


def edit_weights(folder, change):
    save_file(change(load_file(f"{folder}/model.safetensors")), f"{folder}/model.safetensors", {"format": "pt"})


def edit_config(folder, **changes):
    file = Path(folder, "config.json")
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


def test_no_random_layer_enters_a_feature():
    model = randomised(hf.BeitModel(hf.BeitConfig(**TOWER)))
    model.save_pretrained("beit")
    hf.ViTImageProcessor(size={"height": 16, "width": 16}).save_pretrained("beit")
    assert_near(imported(weights="beit").features(X), model(X).pooler_output)
    edit_weights("beit", lambda state: {key: value for key, value in state.items() if "pooler" not in key})
    assert_near(imported(weights="beit").features(X), model(X).last_hidden_state[:, 0])
    edit_weights("beit", lambda state: {key: value for key, value in state.items() if "cls_token" not in key})
    with pytest.raises(UserError, match=r"missing: embeddings.cls_token"):
        imported(weights="beit")


def test_a_misshapen_weight_is_named():
    write_transformers("deit")
    edit_config("deit", intermediate_size=8)
    with pytest.raises(UserError, match=r"wrong shape: .*\[24\] for \[8\]"):
        imported(weights="deit")


def test_a_classifier_scores_as_in_transformers(shapes):
    model = write_transformers("swin")
    cell = findings_on(shapes, {"probe": {"kind": "none"}}, models={"m": {"weights": "swin"}})["cells"][0]
    images = [Image.open(file) for file in sorted(shapes.glob("day/test/*/*"))]
    logits = model(**hf.AutoImageProcessor.from_pretrained("swin")(images, return_tensors="pt")).logits
    assert_near(load_file(Path("out", cell["predictions"]))["confidence"][0], logits.softmax(1).amax(1), 1e-4)


def test_shards_and_half_precision_load():
    model = write_transformers("deit")
    Path("deit/model.safetensors").unlink()
    model.bfloat16().save_pretrained("deit", max_shard_size="5KB")
    assert_near(imported(weights="deit").features(X), own_features(model.float(), X))


def test_vits_that_transformers_saves_today_still_go_to_timm():
    model = randomised(hf.ViTModel(hf.ViTConfig(**TOWER)))
    model.save_pretrained("vit")
    hf.ViTImageProcessor(size={"height": 16, "width": 16}).save_pretrained("vit")
    backbone = imported(weights="vit")
    assert backbone.card.library == "timm"
    assert_near(backbone.features(X), model(X).last_hidden_state[:, 0])


def test_code_that_comes_with_a_model_is_not_run():
    model = write_transformers("deit")
    Path("deit/theirs.py").write_text("import os\nos.mkdir('made')\n")
    edit_config("deit", auto_map={"AutoConfig": "theirs.Config", "AutoModel": "theirs.Model"})
    edit_config("deit", attn_implementation="some/kernel")
    assert_near(imported(weights="deit").features(X), own_features(model, X))
    edit_config("deit", model_type="theirs")
    with pytest.raises(UserError, match="load the model in a factory"):
        imported(weights="deit")
    assert not Path("made").exists()


def test_a_text_model_is_refused():
    hf.BertModel(hf.BertConfig(**BLOCKS, vocab_size=8)).save_pretrained("bert")
    with pytest.raises(UserError, match="BertModel takes input_ids"):
        imported(weights="bert")


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("ConvNext", {"size": {"shortest_edge": 224}, "crop_pct": 0.875}),
        ("ConvNext", {"size": {"shortest_edge": 384}}),
        ("CLIP", {}),
        ("Bit", {"size": {"shortest_edge": 257}}),
        ("DeiT", {}),
        ("Levit", {}),
        ("Siglip", {"do_normalize": False}),
        ("ViT", {"size": {"height": 96, "width": 64}}),
        ("MobileViT", {"size": {"shortest_edge": 288}}),  # It gives BGR.
    ],
)
def test_a_picture_is_prepared_as_its_processor_does_it(name, options):
    processor = getattr(hf, f"{name}ImageProcessor")(**options)
    model = write_transformers("resnet", processor=processor)
    backbone, rng = imported(weights="resnet"), np.random.default_rng(0)
    preprocessing = backbone.card.preprocessing
    assert not backbone.card.origin.get("warnings")
    for size in ((301, 200), (200, 333), (227, 227), (500, 375), (161, 600)):
        picture = Image.fromarray(rng.integers(256, size=(30, 30, 3), dtype=np.uint8)).resize(size)
        theirs = processor(picture, return_tensors="pt")["pixel_values"]
        ours = Normalise(preprocessing)(torch.from_numpy(np.array(preprocessing.resize(picture)))[None])
        gaps = (ours.flip(1) if name == "MobileViT" else ours) - theirs
        assert_near(theirs + gaps, theirs, 0.01)
        assert (gaps.abs() > 1e-4).float().mean() < 0.02  # The other order of the two resizes changes a tenth.
        assert_near(backbone.features(ours), own_features(model, theirs), 1e-3)


def test_preprocessing_that_differs_is_warned_of_and_none_is_guessed():
    write_transformers("resnet", processor=hf.DetrImageProcessor(size={"shortest_edge": 64, "longest_edge": 200}))
    assert mentions(imported(weights="resnet").card.origin["warnings"], "does more than resize")
    Path("resnet/preprocessor_config.json").unlink()
    with pytest.raises(UserError, match="saved without its image processor"):
        imported(weights="resnet")
    assert imported(weights="resnet", mean=[0.1] * 3, std=[0.2] * 3).card.preprocessing.mean == (0.1, 0.1, 0.1)


def test_the_recipe_reaches_every_block(shapes):
    from anchorprobe_core.runtime.processes import join

    write_transformers("swin")
    recipe = recipe_from({"weights": "swin"}, layer_decay=0.5, drop_path=0.3, gradient_checkpointing=True)
    study = imported_study(write_config(shapes, models={"m": {"pretrain": recipe}}))
    training = study.run("m", 0).training
    learner = Learner(training, card_of(training), join())
    groups = {weight: group for group in learner.optimizer.param_groups for weight in group["params"]}
    scales = {name: groups[weight]["lr_scale"] for name, weight in learner.net.named_parameters()}
    assert list(scales.values()) == sorted(scales.values())
    assert (scales["head.weight"], len({scale for name, scale in scales.items() if ".blocks." in name})) == (1, 4)
    decayed = [name for name, weight in learner.net.named_parameters() if groups[weight]["weight_decay"]]
    assert all(name.endswith("weight") and "norm" not in name for name in decayed)
    assert learner.backbone.body.config.drop_path_rate == 0.3
    assert any(getattr(module, "gradient_checkpointing", False) for module in learner.net.modules())


HUB = [
    "facebook/dinov2-small",
    "google/vit-base-patch16-224",
    "microsoft/resnet-50",
    "microsoft/swin-tiny-patch4-window7-224",
    "facebook/vit-mae-base",
    "google/siglip-base-patch16-224",
]


@pytest.mark.skipif("ANCHORPROBE_PACS" not in os.environ, reason="needs the PACS sample and the hub")
@pytest.mark.parametrize("name", HUB)
@torch.no_grad()
def test_hub_models_give_transformers_own_features(name):
    """PACS is all square, so half of the files are cut to other shapes."""
    for place, file in enumerate(sorted(Path(os.environ["ANCHORPROBE_PACS"]).glob("*/*/*.*g"))[::105]):
        Path("data/test", str(place % 2)).mkdir(parents=True, exist_ok=True)
        box = (0, 0, 227, 227) if place % 2 else (0, 0, 227, 150 + place) if place % 4 else (0, 0, 161 + place, 227)
        Image.open(file).convert("RGB").crop(box).save(f"data/test/{place % 2}/{place}.png")
    config = {
        "output": "out",
        "datasets": {"d": {"kind": "folders", "root": "data"}},
        "models": {"m": {"weights": name}},
    }
    found = anchorprobe.features(config, model="m", dataset="d", split="test")
    pictures = [Image.open(Path("data", path)) for path in found.ids]
    x = hf.AutoImageProcessor.from_pretrained(name)(pictures, return_tensors="pt")["pixel_values"]
    expected = own_features(hf.AutoModel.from_pretrained(name).eval(), x)
    same_pixels = float((imported(weights=name).features(x) - expected).abs().max())
    same_files = float(((torch.from_numpy(found.values) - expected).norm(dim=1) / expected.norm(dim=1)).max())
    print(f"{name}, {len(x)} files: {same_pixels:.1e} on the same pixels, {same_files:.2%} from the files")
    assert len(x) == 16
    assert same_pixels < 1e-4
    assert same_files < 0.02


def test_no_kernel_is_taken_from_the_hub():
    assert not imported(**write_model("swin")).body.use_kernels
