"""Snapshots and blends."""

from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from pretrain import learner
from pretrain.log import read_log
from tests.making import cached_features, findings_of, largest_gap, mentions, study_of, write_checkpoint, write_config
from tests.models import MYNET, assert_near, recipe_from, write_model
from tests.pretrain.test_training import interrupt_at

pytestmark = pytest.mark.usefixtures("blank_figures")

RECIPE = {"steps": 8, "anchoring": {}, "drop_path": 0.2, "checkpoint_every": 3}
SWEPT = {"m": {"pretrain": RECIPE, "sweep": {"snapshot": [0, 0.25, 0.5, 1.0]}}}


@pytest.fixture
def steps(monkeypatch):
    """A list that gains the weights before each step that is taken."""
    seen, step = [], learner.Learner.step

    def watched(self, *arguments):
        seen.append({name: tensor.clone() for name, tensor in self.result.state_dict().items()})
        step(self, *arguments)

    monkeypatch.setattr(learner.Learner, "step", watched)
    return seen


def weights_of(arm, *overrides):
    study = study_of("study.yaml", *overrides)
    return load_file(study.run(arm, 0).checkpoint())


@pytest.mark.parametrize("ema", [None, 0.9])
def test_snapshots_are_the_weights_at_those_steps_of_one_training(shapes, steps, ema):
    findings = findings_of(write_config(shapes, models=SWEPT, pretrain={"ema_decay": ema}))
    assert len(steps) == 8
    for share, step in ((0, 0), (0.25, 2), (0.5, 4)):
        assert largest_gap(weights_of(f"m(snapshot={share})"), steps[step]) == 0
    assert len({cell["head"] for cell in findings["cells"]}) == 4 * 2
    assert mentions(findings["choices"], "m(snapshot=0.25): its snapshot is at step 2 of 8")
    assert not mentions(findings["warnings"], "snapshot", "repeat")


def test_kept_snapshots_serve_a_later_question_without_training(shapes, steps, cli):
    cli("pretrain", write_config(shapes, models={"m": {"pretrain": RECIPE | {"keep_at": [0, 0.25, 0.5]}}}))
    assert "nothing was left" in cli("pretrain", write_config(shapes, models=SWEPT)).out
    assert len(steps) == 8


def test_one_job_of_an_array_keeps_the_snapshots_of_the_others(shapes, steps, cli):
    cli("pretrain", config := write_config(shapes, models=SWEPT), "--model=m(snapshot=1.0)")
    assert "nothing was left" in cli("pretrain", config).out


def test_a_finished_run_stays_and_only_the_steps_to_a_late_snapshot_are_repeated(shapes, steps, cli):
    cli("pretrain", config := write_config(shapes, models={"m": {"pretrain": RECIPE}}))
    (final,) = Path("out").glob("checkpoints/*/model.safetensors")
    before = final.stat().st_mtime_ns, read_log(final.parent)
    shown = cli("check", config, "pretrain.keep_at=[0.5]").out
    assert "has no snapshot at 0.5. The run is kept" in shown
    assert "steps" not in shown.partition("Work left")[2]
    assert "steps to repeat: 4" in cli("check", write_config(shapes, models=SWEPT)).out
    assert "repeating its first 4 steps" in cli("pretrain", config).out
    assert len(steps) == 8 + 4
    assert (final.stat().st_mtime_ns, read_log(final.parent)) == before
    assert largest_gap(weights_of("m(snapshot=0.5)"), steps[4]) == 0
    assert not (final.parent / "repeat").exists()
    assert mentions(findings_of(config)["warnings"], "from a repeat of its first steps")


def test_an_interrupted_run_and_an_interrupted_repeat_lose_no_snapshot(shapes, cli, monkeypatch):
    late = {"m": {"pretrain": RECIPE, "sweep": {"snapshot": [0.25, 0.5, 0.875]}}}
    cli("pretrain", write_config(shapes, models=late), "output=clean")
    for models, at in (({"m": {"pretrain": RECIPE, "snapshot": 0.25}}, 7), (late, 5)):
        if models is late:
            cli("pretrain", "study.yaml")
        interrupt_at(monkeypatch, at)
        cli("pretrain", write_config(shapes, models=models), status=130)
    assert "resumed at step 3" in cli("pretrain", "study.yaml", "models.m.sweep.snapshot=[0.25,0.875]").out
    cli("pretrain", "study.yaml")
    for share in (0.25, 0.5, 0.875):
        arm = f"m(snapshot={share})"
        assert largest_gap(weights_of(arm), weights_of(arm, "output=clean")) == 0


@pytest.mark.parametrize("name", ["model", "references"])
@pytest.mark.parametrize("folder", ["step-*", "blend-*"])
def test_a_damaged_snapshot_or_blend_is_made_again(shapes, cli, folder, name):
    write_checkpoint("start", anchored=False)
    config = write_config(shapes, models={"m": {"pretrain": RECIPE | {"init": "start"}, "snapshot": 0.5, "blend": 0.5}})
    cli("pretrain", config)
    (file,) = Path("out").glob(f"checkpoints/*/{folder}/{name}.safetensors")
    before = load_file(file)["pixels" if name == "references" else "norm.bias"].clone()
    file.write_bytes(file.read_bytes()[:-9])
    cli("pretrain", config)
    assert torch.equal(load_file(file)["pixels" if name == "references" else "norm.bias"], before)


def test_a_blend_mixes_every_tensor_with_the_start_and_needs_no_training(shapes, steps):
    recipe = recipe_from(write_model("timm"), anchoring={}, learning_rate=0.01)
    findings_of(write_config(shapes, models={"m": {"pretrain": recipe}}))
    trained = weights_of("m")
    findings_of(write_config(shapes, models={"m": {"pretrain": recipe, "blend": 0.25}}))
    assert len(steps) == 6
    for name, tensor in weights_of("m").items():
        expected = 0.75 * steps[0][name] + 0.25 * trained[name] if tensor.is_floating_point() else trained[name]
        torch.testing.assert_close(tensor, expected)


@pytest.mark.parametrize("kind", ["clip", "factory"])
def test_a_blend_runs_from_the_starts_features_to_the_trained_ones_under_the_trained_classifier(shapes, cli, kind):
    entry = write_model(kind) | {"crop_pct": 1.0}
    recipe = recipe_from(entry, anchoring={}, learning_rate=0.01)
    models = {
        "start": entry,
        "trained": {"pretrain": recipe},
        "m": {"pretrain": recipe, "sweep": {"blend": [0, 0.5, 1]}},
    }
    cli("pretrain", write_config(shapes, models=models))
    start, trained, none, half, whole = (
        cached_features("day", "test", arm).values for arm in study_of("study.yaml").experiment.arms
    )
    assert_near(none, start)
    assert_near(whole, trained, 0)
    assert 0 < abs(half - start).mean() < abs(trained - start).mean()
    assert torch.equal(weights_of("m(blend=0.5)")["head.weight"], weights_of("trained")["head.weight"])


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ({"pretrain": {}, "blend": 0.5}, "pretrain.init, which is not set"),
        ({"pretrain": recipe_from({"factory": "mynet.py:build"}), "blend": 0.5}, "the factory's are random"),
        ({"weights": "model", "snapshot": 0.5}, "of a model that is trained here"),
        ({"pretrain": {}, "snapshot": 50}, "less than or equal to 1"),
    ],
)
def test_what_has_no_start_or_no_run_is_refused(shapes, cli, model, message):
    Path("mynet.py").write_text(MYNET)
    assert message in cli("run", write_config(shapes, models={"m": model}), status=2).err
    assert not list(Path("out").glob("checkpoints/*seed*"))


def test_check_counts_the_work_of_each_snapshot(shapes, cli):
    shown = cli("check", write_config(shapes, models=SWEPT)).out
    assert "images: 432" in shown  # 4 snapshots of 108 images.
    assert "heads: 8" in shown
