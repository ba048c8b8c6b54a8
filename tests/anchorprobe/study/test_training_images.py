"""Which images a model is trained on: none that is scored, and the same whatever the other arms are."""

import shutil
from pathlib import Path

import pytest

from tests.making import study_of, write_config

COPIED = [f"day/train/{name}/test_0{number}.png" for name in ("blob", "ring") for number in range(5)]


def with_copies(shapes, layout="{name}"):
    """A second dataset, of ten of the training images."""
    for path in map(Path, COPIED):
        (folder := Path("other", layout.format(name=path.parent.name))).mkdir(parents=True, exist_ok=True)
        shutil.copy(shapes / path, folder)
    return {"other": {"kind": "folders", "root": "other"}}


def left_out(study):
    """Of the standard arm's training."""
    every = study.data.manifest("shapes").part("day", "train").ids
    return sorted(set(every) - set(study.run("standard", 0).training.train.ids))


@pytest.mark.parametrize("use", ["target_datasets", "anomalies"])
def test_no_outside_target_or_anomaly_enters_pretraining_or_a_bank(shapes, use):
    """The dataset came without a split, so all of it is scored, and not only the test split that is made for it."""
    evaluations = {"e": {"dataset": "shapes", use: ["other"]}}
    bank = {"references": {"bank": {"dataset": "shapes"}}}
    study = study_of(write_config(shapes, datasets=with_copies(shapes), evaluations=evaluations, features=bank))
    assert left_out(study) == COPIED
    in_bank = study.data.training_images(study.experiment.arm("masked").features["e"].references.bank).ids
    assert len(in_bank) == 72 - len(COPIED) and set(in_bank).isdisjoint(COPIED)


def test_the_test_split_of_another_arms_data_has_no_say_except_in_a_study_that_began_so(shapes):
    datasets = with_copies(shapes, "test/{name}")
    shutil.copytree(shapes / "night/train", "other/train")
    config, other = write_config(shapes, datasets=datasets), "models.other={pretrain: {dataset: other, domains: null}}"
    assert left_out(study_of(config, other)) == left_out(study_of(config)) == []
    Path("out/probes").mkdir(parents=True)  # Work with no record of its defaults.
    assert left_out(study_of(config, other)) == COPIED
