"""The estimate adds up the work that is left. Its trials are stand-ins here, and the benchmarks time the real ones."""

import random
import re
from pathlib import Path
from types import SimpleNamespace

import pytest
import timm
import torch

from anchorprobe.running.division import Division
from anchorprobe.running.estimate import Estimate, estimate
from anchorprobe.running.room import Room
from anchorprobe.steps import speeds, trials
from anchorprobe.steps.plan import dry_run, make_plan
from anchorprobe_core.backbones.importers import ahead
from tests.making import imported_study, write_checkpoint, write_config
from tests.models import imported, write_model


@pytest.fixture
def a_minute_an_image(monkeypatch):
    monkeypatch.setattr(speeds, "_WORTH_A_TRIAL", 0)
    monkeypatch.setattr(trials, "tried_speed", lambda *_: (60.0, 1))


def test_check_and_run_say_the_time_of_the_passes_that_are_left(shapes, cli, a_minute_an_image):
    write_checkpoint("model")
    config = write_config(shapes, models={"m": {"weights": "model"}}, features={"references": {"count": 5}})
    assert "Here it would take about 9 hours." in cli("check", config).out  # 108 images, five times each.
    assert "should take about 6 hours" in cli("extract", config, "evaluations.shapes.sources=[day]").out
    assert "would take about 3 hours." in cli("check", config).out


def test_steps_side_by_side_take_their_share_but_no_less_than_the_longest(shapes, a_minute_an_image):
    models = {name: {"pretrain": {"steps": steps, "batch_size": 4}} for name, steps in {"a": 2, "b": 3, "c": 4}.items()}
    study = imported_study(write_config(shapes, models=models))
    plan = make_plan(study, study.runs(), ["pretrain"])
    previews = dry_run(study.runs(), plan, lambda _: 1)
    divisions = [None, *(Division(jobs, jobs, dict.fromkeys(plan, 1), Room(jobs)) for jobs in (2, 3))]
    assert [estimate(plan, previews, division).seconds / 60 for division in divisions] == [36, 18, 16]


@pytest.mark.parametrize("learns", [False, True])
@pytest.mark.parametrize("kind", ["timm", "factory", "swin"])
def test_a_trial_divides_a_batchs_time_among_its_images(monkeypatch, kind, learns):
    entry = write_model(kind)
    backbone = imported(**entry)
    monkeypatch.setattr(trials.timeit, "timeit", lambda batch, number: batch() or 0.01)
    seconds, _ = trials.tried_speed(backbone.card, getattr(backbone, "factory", None), "fp32", 5, learns)
    assert seconds == pytest.approx(0.01 / 5 / (1 if learns or kind == "factory" else trials._GAIN_OF_FREEZING))


def test_a_trial_for_other_processes_is_made_in_one_of_its_own(monkeypatch):
    backbone = imported(**write_model("factory"))
    monkeypatch.setattr("anchorprobe_core.runtime.devices.Device.is_gpu", True)
    monkeypatch.setattr(trials, "create", None)
    with speeds.Speeds(2, for_others=True) as own:
        assert own.of_passes(10, 1e12, backbone.card, backbone.factory, speeds.FeatureSettings()) > 0


def test_times_are_rounded():
    said = [str(Estimate(seconds)).removeprefix("about ") for seconds in (0.1, 84, 150.1, 7100, 3 * 3600, 40 * 86_400)]
    assert said == ["10 seconds", "80 seconds", "3 minutes", "118 minutes", "3 hours", "40 days"]


@pytest.mark.parametrize("size", [70_000_000, None], ids=["answers", "offline"])
def test_the_disk_figure_has_the_download_and_our_copy(shapes, cli, monkeypatch, size):
    monkeypatch.setattr(ahead, "try_to_load_from_cache", lambda *_, **__: None)
    if size:
        monkeypatch.setattr(ahead, "get_hf_file_metadata", lambda *_, **__: SimpleNamespace(size=size))
    models = {"known": {"weights": "timm/resnet10t.c3_in1k", "image_size": 16}, "other": {"weights": "lab/model"}}
    said = " ".join(cli("check", write_config(shapes, models=models)).out.split())
    copy = sum(one.nbytes for one in timm.create_model("resnet10t", num_classes=0).parameters())
    total, download = (copy + 3 * size, 2 * size) if size else (2 * copy, copy)
    figures = re.search(r"needed: about (\d+) MB.*Downloads take (\d+) MB", said).groups()
    assert list(map(int, figures)) == pytest.approx([total / 1e6, download / 1e6], abs=1)
    assert said.count("forward passes: 108") == 1 and "the disk that other will need" in said
    assert not Path("out/checkpoints").exists()


def test_a_trial_that_fails_stops_nothing_and_is_not_taken_for_no_time(shapes, cli, monkeypatch, a_minute_an_image):
    monkeypatch.setattr(trials, "tried_speed", None)
    write_checkpoint("model")
    config = write_config(shapes, models={"m": {"weights": "model"}})
    assert "would take at least" in cli("check", config).out
    assert "extracted m" in cli("extract", config).out


def test_trials_leave_the_callers_random_numbers_alone(shapes, monkeypatch):
    monkeypatch.setattr(speeds, "_WORTH_A_TRIAL", 0), monkeypatch.setattr(speeds, "_MANY_IMAGES", 0)
    study = imported_study(write_config(shapes, pretrain={"augmentation": {"policy": "trivial"}}))
    plan = make_plan(study, study.runs(), ["pretrain"])
    previews, before = dry_run(study.runs(), plan, lambda _: 1), (random.getstate(), torch.get_rng_state().tolist())
    assert estimate(plan, previews).is_whole
    assert before == (random.getstate(), torch.get_rng_state().tolist())
