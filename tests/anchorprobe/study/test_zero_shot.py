"""`kind: zero_shot`, beside plain transformers."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from huggingface_hub import constants
from PIL import Image
from safetensors.numpy import load_file

import anchorprobe
from anchorprobe.study.models.text_towers import recorded_tower
from anchorprobe_core.errors import UserError
from probe.words import words_for
from tests.making import (
    CLASSES,
    column,
    findings_of,
    imported_study,
    mentions,
    randomised,
    write_checkpoint,
    write_config,
    write_faint,
)
from tests.models import imported, recipe_from, write_two_towers

pytestmark = pytest.mark.usefixtures("blank_figures")
ZERO_SHOT = {"dataset": "shapes", "probe": {"kind": "zero_shot"}}


def configured(root, models, **probe):
    return write_config(root, models=models, evaluations={"e": ZERO_SHOT | {"probe": {"kind": "zero_shot", **probe}}})


def outputs_of(row):
    return load_file(Path("out", row["predictions"]))["outputs"][0]


@torch.no_grad()
def plainly(model, tokenizer, files, texts):
    pixels = torch.tensor(np.stack([Image.open(file) for file in files])).permute(0, 3, 1, 2) / 127.5 - 1
    padding = {"padding": "max_length", "max_length": 64} if model.config.model_type == "siglip" else {"padding": True}
    return model(pixel_values=pixels, **tokenizer(texts, return_tensors="pt", **padding))


@pytest.mark.parametrize("kind", ["clip", "siglip"])
def test_its_probabilities_are_those_of_transformers_and_of_its_export(shapes, cli, kind):
    model, tokenizer = write_two_towers(kind)
    day, night = findings_of(configured(shapes, {"m": {"weights": kind}}, names={"ring": "sea lion"}))["cells"]
    assert [(row["source"], row["target"], row["n"]) for row in (day, night)] == [
        ("prompts", "day", 18),
        ("prompts", "night", 18),
    ]
    files, texts = sorted(shapes.glob("night/test/*/*")), [f"a photo of a {w}." for w in ("blob", "sea lion", "train")]
    expected = plainly(model, tokenizer, files, texts).logits_per_image.log_softmax(1)
    np.testing.assert_allclose(outputs_of(night), expected, atol=1e-4)
    cli("export", "study.yaml", "--to=exported")
    shutil.rmtree(kind)
    exported = anchorprobe.load("exported")
    logits = exported.module(torch.stack(list(map(exported.transform, files))))
    torch.testing.assert_close(logits.log_softmax(1), expected, atol=1e-4, rtol=0)


def test_several_prompts_are_averaged_as_unit_vectors(shapes):
    (model, tokenizer), prompts = write_two_towers(), ["a photo of a {}.", "{} drawing"]
    _, night = findings_of(configured(shapes, {"m": {"weights": "clip"}}, prompts=prompts))["cells"]
    texts = [prompt.format(name) for name in CLASSES for prompt in prompts]
    plain = plainly(model, tokenizer, sorted(shapes.glob("night/test/*/*")), texts)
    classes = torch.nn.functional.normalize(plain.text_embeds.view(3, 2, -1).mean(1))
    expected = (model.logit_scale.detach().exp() * plain.image_embeds @ classes.T).log_softmax(1)
    np.testing.assert_allclose(outputs_of(night), expected, atol=1e-4)


@pytest.mark.parametrize(("kept", "count"), [("day/train", 36), ("day", 18)])
def test_it_needs_no_training_split_and_makes_none(kept, count):
    write_two_towers()
    write_faint("faint", ["day"], each=6 if kept == "day" else 12)
    if kept == "day":
        shutil.rmtree("faint/day/train")
    config = configured(f"faint/{kept}", {"m": {"weights": "clip"}})
    found = findings_of(config, "datasets.shapes.kind=folders")
    assert column(found["cells"], "n") == [count]
    assert not mentions(found["choices"], "test split is made")


def test_a_trained_tower_has_the_text_tower_of_its_init_and_keeps_it_as_a_checkpoint(shapes):
    write_two_towers()
    tuned = recipe_from({"weights": "clip"}, anchoring={}, steps=2)
    models = {"fixed": {"weights": "clip"}, "tuned": {"pretrain": tuned, "sweep": {"blend": [0, 1]}}}
    found = findings_of(configured(shapes, models))
    fixed, start, end = map(outputs_of, found["cells"][1::2])
    np.testing.assert_allclose(start, fixed, atol=1e-4)
    assert np.abs(end - fixed).max() > 1e-3
    assert column(found["cells"], "target_seen") == [False, False, True, False, True, False]
    folder = Path("out/checkpoints", found["provenance"]["runs"]["tuned(blend=1), seed 0"]["checkpoint"])
    again = configured(shapes, {"m": {"weights": str(folder)}})
    np.testing.assert_allclose(outputs_of(findings_of(again)["cells"][1]), end, atol=1e-5)
    shutil.rmtree("clip")
    with pytest.raises(UserError, match='its text tower was in "clip", which is gone'):
        findings_of(again, "output=new")


def test_another_text_tower_on_the_same_vision_tower_gets_its_own_head(shapes):
    model, _ = write_two_towers()
    shutil.copytree("clip", "other")
    randomised(model.text_model)
    model.save_pretrained("other")
    cells = findings_of(configured(shapes, {"a": {"weights": "clip"}, "b": {"weights": "other"}}))["cells"]
    assert np.abs(outputs_of(cells[0]) - outputs_of(cells[2])).max() > 1e-3


def test_a_model_without_a_text_tower_is_left_out_and_counts_in_no_family(shapes, cli):
    write_two_towers(), write_two_towers("siglip"), write_checkpoint("model", anchored=False)
    models = {"plain": {"weights": "model"}, "clip": {"weights": "clip"}, "siglip": {"weights": "siglip"}}
    models |= {"early": {"weights": "clip", "features": {"layer": 0}}}
    config = configured(shapes, models)
    assert "plain is left out, since there is no text tower" in cli("check", config).out
    found = findings_of(config, "verdict.baseline=plain")
    assert set(column(found["cells"], "model")) == {"clip", "siglip"}
    assert mentions(found["warnings"], "early is left out", "features.layer")
    (row,) = (row for row in found["comparisons"] if row["scope"] == "mean OOD")
    assert (row["model"], row["baseline"], row["comparisons"]) == ("siglip", "clip", 1)
    named = findings_of(config, "verdict.pairs=[[clip, plain]]")["comparisons"]
    assert named and not any(column(named, "in_answer"))
    assert "no model can have the head" in cli("run", configured(shapes, {"m": models["plain"]}), status=2).err
    assert "takes part in no evaluation" in cli("export", config, "--to=exported", status=2).err


@pytest.mark.parametrize(
    ("probe", "message"),
    [
        ({"prompts": ["a photo"]}, "has no {} for the name"),
        ({"names": {"rign": "circle"}}, 'did you mean "ring"'),
        ({"names": {"ring": "blob"}}, "would have the same prompt: blob, ring"),
        (
            {"names": {"ring": "kreis", "blob": "klecks"}},
            'reads "a photo of a klecks." and "a photo of a kreis." alike',
        ),
        ({"prompts": "a " * 80 + "{}"}, "longer than the 77 tokens"),
        ({"shots": 1}, "takes no shots"),
    ],
)
def test_prompts_that_would_mislead_are_refused_before_any_work(shapes, cli, probe, message):
    write_two_towers()
    assert message in cli("check", configured(shapes, {"m": {"weights": "clip"}}, **probe), status=2).err


def test_a_folder_without_its_tokenizer_is_refused(shapes, cli):
    write_two_towers()
    for file in Path("clip").glob("tokenizer*"):
        file.unlink()
    assert "tokenizer" in cli("check", configured(shapes, {"m": {"weights": "clip"}}), status=2).err


def test_a_hub_models_text_tower_is_that_of_the_commit_that_was_imported(shapes, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(Path("hub").resolve()))
    home, (first, later) = Path("hub/models--me--clip"), ("5eed" * 10, "beef" * 10)
    model, tokenizer = write_two_towers(folder=home / "snapshots" / first)
    (home / "refs").mkdir()
    (home / "refs/main").write_text(first)
    imported_study(config := configured(shapes, {"m": {"weights": "me/clip"}}))
    write_two_towers("siglip", home / "snapshots" / later)
    (home / "refs/main").write_text(later)
    plain = plainly(model, tokenizer, sorted(shapes.glob("day/test/*/*")), [f"a photo of a {w}." for w in CLASSES])
    found = outputs_of(findings_of(config)["cells"][0])
    np.testing.assert_allclose(found, plain.logits_per_image.log_softmax(1), atol=1e-4)


def test_an_import_of_0_1_has_its_text_tower():
    write_two_towers()
    card = imported(weights="clip").card
    earlier = card.model_copy(update={"origin": {key: card.origin[key] for key in ("weights", "choices")}})
    assert recorded_tower(earlier).folder() == Path("clip")


@pytest.mark.parametrize(
    ("classes", "words"),
    [
        (["aquarium_fish", "The_Eiffel_Tower", "t-shirt"], ["aquarium fish", "The Eiffel Tower", "t-shirt"]),
        (["n01440764", "n02085620-Chihuahua"], ["tench", "Chihuahua"]),
        (["001.Black_footed_Albatross", "707-320 jet", "3.5 mm"], ["Black footed Albatross", "707-320 jet", "3.5 mm"]),
        (["AnnualCrop", "SeaLake", "iPod", "McDonald"], ["Annual Crop", "Sea Lake", "iPod", "McDonald"]),
    ],
)
def test_names_become_words(classes, words):
    assert words_for(classes, {}) == words


def test_wordnet_classes_of_one_name_are_told_apart():
    bird, machine = words_for(["n02012849", "n03126707"], {})
    assert "wading bird" in bird
    assert machine.startswith("crane (lifts")


@pytest.mark.parametrize("name", ["7", "class_3", "n99999999"])
def test_a_class_without_a_name_needs_one(name):
    with pytest.raises(UserError, match=f"have none: {name}; give the words for them in probe.names"):
        words_for(["dog", name], {})
    assert words_for(["dog", name], {name: "7"}) == ["dog", "7"]
