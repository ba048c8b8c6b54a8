"""Leaks, and what else a reader should know."""

import shutil
from pathlib import Path

import pytest

from tests.making import (
    study_of,
    write_checkpoint,
    write_config,
    write_shapes,
)

pytestmark = pytest.mark.usefixtures("blank_figures")


def test_check_counts_and_finds_leaks(cli):
    root = write_shapes(Path("data"))
    shutil.copy(root / "day/train/blob/test_00.png", root / "night/test/blob/test_05.png")
    shown = cli("check", write_config(root)).out
    assert ["day", "train", "36", "3", "12", "12", "0"] in [line.split() for line in shown.splitlines()]
    assert "leak: 1 test images of night are byte-identical to training images of day" in shown
    assert "leaves out 1 images in the groups of test images" in shown
    assert "the OOD target day went into the pretraining" in shown
    assert not Path("out/checkpoints").exists()


def test_no_image_of_a_data_set_that_is_scored_whole_enters_pretraining(shapes):
    shutil.copytree(shapes / "day/train/blob", "odd/blob")
    changes = {"datasets": {"odd": {"kind": "folders", "root": "odd"}}}
    study = study_of(write_config(shapes, evaluations={"e": {"dataset": "shapes", "anomalies": ["odd"]}}, **changes))
    assert study.run("masked", 0).training.classes == ["ring", "train"]


def test_a_foreign_image_size_and_tiny_test_sets_are_warned_of(shapes, cli):
    write_checkpoint("fixed", anchored=False)
    config = write_config(shapes, models={"fixed": {"weights": "fixed", "image_size": 8}})
    for command in ("check", "run"):
        printed = cli(command, config).out
        assert "fixed runs at 8 px, and was made for 16 px" in printed
        assert "fewer than 100 test images: day (18), night (18)" in printed
    larger = write_shapes(Path("larger"), train=3, test=34)
    printed = cli("check", config, "models.fixed.image_size=null", f"datasets.shapes.root={larger}").out
    assert "was made for" not in printed
    assert "fewer than 100" not in printed
