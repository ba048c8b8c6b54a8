"""A default can change: finished studies stay as they are, and their provenance stays true."""

import json
import shutil
import subprocess
import sys
from copy import copy
from pathlib import Path

import pytest

import anchorprobe
from anchorprobe.config.settings import ExperimentSettings
from anchorprobe.study.report_files import stored_report
from anchorprobe_core.settings import FROZEN, Settings, WasWrong
from feature_cache.settings import FeatureSettings, ReferenceSettings
from pretrain.settings import AugmentationSettings, PretrainSettings
from probe.kinds.linear import Linear
from probe.method import Method, kinds
from tests.making import ROOT, cached_features, largest_gap, mentions, results, study_of, trained_weights, write_config

pytestmark = pytest.mark.usefixtures("blank_figures")
ONE = {"m": {"pretrain": {"anchoring": {}, "steps": 2}}}
PARENTS = {AugmentationSettings: (PretrainSettings, "augmentation"), ReferenceSettings: (FeatureSettings, "references")}
STAYS = "pretrain.learning_rate stays 0.001, the default when this experiment began. To move on, set it to 0.01 in"


def groups(parent=Settings):
    """Those of a config."""
    kinds()
    found = [group for child in parent.__subclasses__() for group in (child, *groups(child))]
    return [group for group in found if group.section is not None and group.__module__ != "probe.kinds.centroid"]


@pytest.fixture
def new_default():
    """As a later release would change one."""

    def rebuild():
        for group in (AugmentationSettings, PretrainSettings, ReferenceSettings, FeatureSettings, Linear):
            group.model_rebuild(force=True)
        ExperimentSettings.model_rebuild(force=True)

    def change(group, name, value, *notes):
        field = copy(group.model_fields[name])
        field.default, field.metadata = value, [*field.metadata, *notes]
        patch.setitem(group.model_fields, name, field)
        rebuild()
        if group in PARENTS:
            change(*PARENTS[group], group())

    with pytest.MonkeyPatch.context() as patch:
        yield change
    rebuild()


def work(output="out"):
    files = (file for folder in ("checkpoints", "cache/features", "probes") for file in Path(output, folder).rglob("*"))
    return {file: file.stat().st_mtime_ns for file in files if file.is_file() and ".locks" not in file.parts}


def rates(output="out"):
    """By the config, and by what was stored with each run."""
    provenance = stored_report(Path(output))["provenance"]
    recipes = [*(arm["pretrain"] for arm in provenance["config"]["models"].values())]
    return [recipe["learning_rate"] for recipe in recipes + [run["recipe"] for run in provenance["runs"].values()]]


def test_every_setting_has_a_frozen_value_and_no_released_one_has_changed():
    """A new setting's is the value that does what was done without it."""
    defaults = [(group.dotted(name), value) for group in groups() for name, value in group.defaults().items()]
    assert dict(defaults).keys() == FROZEN.keys()
    assert [name for name, value in defaults if value != dict(defaults)[name]] == []  # One name, one default.
    assert json.loads((ROOT / "tests/fixtures/frozen.json").read_text()).items() <= FROZEN.items()


def test_a_finished_study_keeps_a_default_for_all_its_arms_and_a_new_one_takes_the_new_value(shapes, cli, new_default):
    cli("run", config := write_config(shapes, models=ONE))
    cli("run", config, "output=asked", "pretrain.learning_rate=0.01")
    before, numbers, weights = work(), results(), trained_weights()
    new_default(PretrainSettings, "learning_rate", 0.01)

    assert all(STAYS in cli(command, config).out for command in ("check", "run"))
    assert (work(), results(), rates()) == (before, numbers, [0.001] * 2)
    assert mentions(stored_report(Path("out"))["choices"], STAYS)

    assert "stays" not in cli("run", config, "output=new").out
    assert (results("new"), rates("new")) == (results("asked"), [0.01] * 2)
    assert largest_gap(trained_weights("new"), weights) > 0

    cli("run", config, "models.later={pretrain: {}}")
    assert rates() == [0.001] * 4
    assert "stays" not in cli("run", config, "pretrain.learning_rate=0.01").out
    assert (results(), rates()) == (results("asked"), [0.01] * 2)
    assert before.items() < work().items()

    before = work("new")
    new_default(PretrainSettings, "learning_rate", 0.1)
    assert "stays 0.01," in cli("run", config, "output=new").out
    assert (work("new"), rates("new")) == (before, [0.01] * 2)


@pytest.mark.parametrize(
    ("group", "name", "value"),
    [
        (AugmentationSettings, "flip", False),
        (ReferenceSettings, "count", 2),
        (FeatureSettings, "pooling", "mean"),
        (Linear, "C", 0.5),
        (ExperimentSettings, "seeds", [1]),
    ],
)
def test_that_holds_in_any_group(shapes, new_default, group, name, value):
    config = write_config(shapes, models=ONE, evaluations={"e": {"dataset": "shapes", "sources": ["day"]}})
    anchorprobe.run(config)
    before, numbers = work(), results()
    new_default(group, name, value)
    assert [line.split()[0] for line in study_of(config).experiment.kept] == [group.dotted(name)]
    anchorprobe.run(config)
    assert (work(), results()) == (before, numbers)
    assert results(anchorprobe.run(config, ["output=new"])) != numbers


def test_a_default_can_change_as_a_group(shapes, new_default):
    anchorprobe.run(config := write_config(shapes, models=ONE))
    before = work()
    new_default(PretrainSettings, "augmentation", AugmentationSettings(flip=False))
    anchorprobe.run(config)
    assert work() == before
    assert not study_of(config, "output=new").run("m", 0).recipe.augmentation.flip


def test_a_new_default_of_one_kind_of_head_renames_none_of_another(new_default):
    for kind in (Linear, kinds()["anchored"]):
        new_default(kind, "C", 0.5)
    assert Method.of({"kind": "knn", "C": 0.5}).key() == {"kind": "knn", "C": 0.5}


def test_the_defaults_of_heads_are_recorded_before_any_head_is_asked_for():
    script = "from anchorprobe.study.defaults import todays_defaults as today; print(today()['probe.normalize'])"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "auto\n"


@pytest.mark.parametrize("place", ["out/checkpoints", "elsewhere"])
def test_a_study_from_before_defaults_were_recorded_keeps_them_too(cli, new_default, place):
    shutil.copytree(ROOT / "tests/fixtures/v1", ".", dirs_exist_ok=True)
    if place == "elsewhere":
        shutil.move("out/checkpoints", place), shutil.rmtree("out")
    new_default(PretrainSettings, "learning_rate", 0.01)
    shown = cli("run", "study.yaml", f"checkpoint_dir={place}").out
    assert STAYS in shown and "pretrained masked" not in shown
    assert rates() == [0.001] * 2
    assert not study_of("study.yaml", f"checkpoint_dir={place}", "output=new", "pretrain.steps=5").experiment.kept


def test_a_default_that_was_wrong_is_not_kept_and_only_its_work_is_done_again(shapes, cli, new_default):
    cli("run", config := write_config(shapes, models=ONE | {"own": {"pretrain": {"steps": 1, "learning_rate": 0.001}}}))
    before = work()
    new_default(PretrainSettings, "learning_rate", 0.01, WasWrong(0.001, "its rate was too low"))
    for command in ("check", "run"):
        (line,) = (line for line in cli(command, config).out.splitlines() if "redone" in line or "stays" in line)
        assert line.startswith("redone: m, seed 0 is trained again") and line.endswith("its rate was too low")
    assert rates() == [0.01, 0.001] * 2
    assert before.items() < work().items()
    assert len(list(Path("out/checkpoints").glob("*-seed0-*"))) == 3


def test_a_look_or_an_operational_default_pins_nothing_but_cached_features_do(shapes, cli, new_default):
    config = write_config(shapes, models={"m": {"weights": "pixels"}})
    cli("check", config), cli("import", config)
    new_default(Linear, "tol", 1e-3)
    assert not study_of(config).experiment.kept
    cached_features("day", "test")
    new_default(Linear, "tol", 1e-4), new_default(FeatureSettings, "batch_size", 7)
    arm = study_of(config).experiment.arm("m")
    assert (arm.probes["shapes"].tol, arm.features["shapes"].batch_size) == (1e-3, 7)


def test_provenance_is_what_was_stored_and_a_new_python_leaves_the_report(shapes, cli, monkeypatch):
    cli("run", config := write_config(shapes, models=ONE))
    versions = stored_report(Path("out"))["provenance"]["versions"]
    monkeypatch.setattr("anchorprobe.study.report_inputs.versions", lambda: versions | {"python": "4.0.0"})
    assert "nothing was left to do" in cli("run", config).out
    cli("run", config, "pretrain.accumulate=2")
    provenance = stored_report(Path("out"))["provenance"]
    (run,) = provenance["runs"].values()
    assert (run["recipe"]["accumulate"], run["versions"]) == (1, versions)
    assert [(head["C"], head["normalize"]) for head in provenance["heads"].values()] == [(1, "auto")] * 2
