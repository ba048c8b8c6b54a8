"""Real TensorBoard, and real W&B in its offline mode."""

import shutil
import threading

import psutil
import pytest
import wandb
from accelerate.tracking import TensorBoardTracker, WandBTracker
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from pretrain import learner, trackers
from pretrain.log import read_log
from pretrain.loop import train
from tests.pretrain.test_training import interrupt_at, training_of


def test_tensorboard_gets_the_config_and_each_step_once(shapes, monkeypatch):
    training = training_of(shapes, trackers=["tensorboard"], log_every=1, checkpoint_every=3, anchoring={})
    interrupt_at(monkeypatch, 5)
    with pytest.raises(KeyboardInterrupt):
        train(training, "m")
    train(training, "m")
    events = EventAccumulator(str(training.folder / "anchorprobe")).Reload().Scalars("lr")
    assert [(event.step, event.value) for event in events] == [
        (record["step"], pytest.approx(record["lr"])) for record in read_log(training.folder)
    ]
    assert "anchoring.mask_probability: 0.2" in next(training.folder.rglob("hparams.yml")).read_text()


@pytest.fixture
def attempts(monkeypatch):
    """What each W&B run had been given when it finished."""
    found, steps, log, finish = [], [], WandBTracker.log, WandBTracker.finish

    def noting_finish(tracker):
        found.append({"id": tracker.run.id, "config": dict(tracker.run.config), "steps": steps.copy()})
        steps.clear()
        finish(tracker)

    monkeypatch.setattr(WandBTracker, "log", lambda self, values, step: steps.append(step) or log(self, values, step))
    monkeypatch.setattr(WandBTracker, "finish", noting_finish)
    yield found
    wandb.teardown()


def test_wandb_keeps_its_id_on_a_resume_and_gets_a_new_one_on_a_repeat(shapes, monkeypatch, attempts):
    training = training_of(shapes, trackers=["wandb"], checkpoint_every=2, validate_every=0)
    interrupt_at(monkeypatch, 3)
    with pytest.raises(KeyboardInterrupt):
        train(training, "m")
    train(training, "m")
    shutil.rmtree(training.folder)
    train(training, "m")
    first, resumed, repeated = attempts
    assert first["id"] == resumed["id"] != repeated["id"]
    assert resumed["steps"] == repeated["steps"] == [2, 4, 6]
    assert {"model": "m", "seed": 0, "batch_size": 8, "augmentation.flip": True}.items() <= first["config"].items()


@pytest.mark.parametrize("fate", ["kill", "suspend"])
def test_wandbs_dead_or_frozen_process_costs_neither_this_run_nor_the_next_runs_tracking(
    shapes, monkeypatch, attempts, capsys, fate
):
    step = learner.Learner.step

    def kill_wandb(self, index, batches):
        if (self.training.recipe.steps, index) == (6, 2):
            services = [child for child in psutil.Process().children() if "wandb" in child.name()]
            assert services
            for service in services:
                getattr(service, fate)()
            monkeypatch.setattr(trackers, "_PATIENCE", 1 if fate == "suspend" else 60)
        step(self, index, batches)

    monkeypatch.setattr(learner.Learner, "step", kill_wandb)
    train(training := training_of(shapes, trackers=["wandb"], log_every=1), "m")
    assert training.finished
    assert "warning: m: wandb failed" in capsys.readouterr().out
    monkeypatch.setattr(trackers, "_PATIENCE", 60)
    train(training_of(shapes, trackers=["wandb"], steps=1), "next")
    assert attempts[-1]["config"]["model"] == "next"
    assert "warning" not in capsys.readouterr().out


@pytest.mark.parametrize("method", ["start", "store_init_configuration", "log", "finish"])
@pytest.mark.parametrize("fault", ["fails", "hangs"])
def test_a_tracker_that_fails_or_hangs_stops_nothing(shapes, monkeypatch, capsys, method, fault):
    def broken(*_, **__):
        if fault == "hangs":
            threading.Event().wait()
        raise OSError("no room")

    monkeypatch.setattr(TensorBoardTracker, method, broken)
    monkeypatch.setattr(trackers, "_PATIENCE", 0.2 if fault == "hangs" else 60)
    train(training := training_of(shapes, trackers=["tensorboard"], log_every=1), "m")
    assert training.finished
    assert len(read_log(training.folder)) == 6
    assert f"m: tensorboard {'did not' if fault == 'hangs' else 'failed (no room)'}" in capsys.readouterr().out
