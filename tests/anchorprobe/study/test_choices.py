"""Nothing is guessed in silence."""

import argparse
import html
import json
import shutil
from pathlib import Path

import pytest
import torch

from anchorprobe import UserError
from anchorprobe.steps.importing import import_missing
from tests.making import ROOT, VIT, mentions, study_of, timm_model, write_config

pytestmark = pytest.mark.usefixtures("blank_figures")

THEIRS = {"weights": "theirs.pth", **VIT, "image_size": 16}
IMAGENET = {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}


def save_theirs():
    state = timm_model(VIT, 16).state_dict()
    torch.save({"state_dict": state, "state_dict_ema": state, "args": argparse.Namespace(**IMAGENET)}, "theirs.pth")


def test_check_the_run_the_page_and_the_document_show_the_same_choices(shapes, cli):
    save_theirs()
    shutil.copytree(shapes / "day/train", "unsplit/day")
    models = {"fixed": THEIRS, "warm": {"pretrain": {"init": "theirs.pth", "steps": 1}}}
    evaluations = {"e": {"dataset": "shapes", "sources": ["Day"], "probe": {"kind": "anchored"}}}
    config = write_config("unsplit", datasets={"shapes": {"kind": "folders"}}, models=models, evaluations=evaluations)
    shown = [cli(command, config).out for command in ("check", "run", "run")]
    choices = json.loads(Path("out/results.json").read_text())["choices"]
    for parts in (
        ["layout: domain/class"],
        ["a test split is made for day, of 20%", "seed 0"],
        ['"Day" is "day"'],
        ["fixed: ", "normalised with mean [0.485, 0.456, 0.406]"],
        ["fixed: ", "timm's defaults for vit_tiny_patch16_224, and not from the file", "crop_pct"],
        ["fixed, warm: ", "taken from the arguments saved in theirs.pth: mean, std"],
        ["fixed, warm: ", "the weights under state_dict, and not state_dict_ema"],
        ["warm: ", "goes on with the classifier"],
        ["the anchored probe is a linear one"],
        ["normalize: auto shrinks", "day (30)"],
    ):
        assert mentions(choices, *parts), parts
    for text in shown:
        assert [line.removeprefix("chosen: ") for line in text.splitlines() if line.startswith("chosen")] == choices
    page = html.unescape(Path("out/report.html").read_text())
    assert all(choice in page for choice in choices)


def test_dinov2_says_whose_resampling_it_follows(cli, shapes):
    folder = str(ROOT / "tests/fixtures/transformers/dinov2")
    config = write_config(shapes, models={"m": {"weights": folder, "image_size": 112}})
    assert "resampled as transformers does it" in cli("import", config).out
    assert "taken from its preprocessor_config.json" in cli("inspect", folder).out


def test_weights_that_change_before_they_are_read_are_not_kept_under_the_old_name(shapes):
    save_theirs()
    study = study_of(write_config(shapes, models={"m": THEIRS | IMAGENET}))
    place = study.run("m", 0).imports.file
    torch.save(timm_model(VIT, 16).state_dict(), "theirs.pth")
    with pytest.raises(UserError, match="has changed since this run began"):
        import_missing(study.runs())
    assert not place.exists()


def test_a_config_without_evaluations_says_what_was_and_was_not_done(shapes, cli):
    config = write_config(shapes, models={"m": {"pretrain": {"steps": 1}}}, evaluations={})
    first, again = (cli("run", config).out for _ in range(2))
    assert first.partition("\n")[2] == "pretrained m, seed 0\n" + again
    assert "checkpoint: out/checkpoints/standard-seed0-" in again
    assert "no `evaluations`, so nothing was extracted, probed or reported" in again
    assert cli("pretrain", config).out == "nothing was left to pretrain\n"
