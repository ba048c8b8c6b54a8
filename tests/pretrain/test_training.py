import os
from pathlib import Path

import numpy as np
import pytest
import torch

from anchorprobe_core.backbones.checkpoint import References
from anchorprobe_core.errors import UserError
from anchorprobe_core.runtime.processes import join
from pretrain import learner
from pretrain.batches import Batches
from pretrain.log import read_log
from pretrain.loop import train
from pretrain.model import card_of, initial_model
from pretrain.state import latest_state, load_state, save_state
from tests.making import largest_gap, study_of, trained_weights, write_config, write_shapes

FULL = {
    "label_smoothing": 0.1,
    "drop_path": 0.2,
    "clip_norm": 1.0,
    "ema_decay": 0.9,
    "accumulate": 2,
    "augmentation": {"policy": "rand-m9-mstd0.5", "erase": 0.5, "mixup": 0.8, "cutmix": 1.0, "repeats": 2},
}


def training_of(root, *, output="out", draw_by="content", **recipe):
    datasets = {"shapes": {"draw_by": draw_by}}
    study = study_of(write_config(root, output=output, datasets=datasets, models={"m": {"pretrain": recipe}}))
    return study.run("m", 0).training


def batches_of(training, shares=1):
    return Batches(training, card_of(training).preprocessing, shares)


def interrupt_at(monkeypatch, at):
    step = learner.Learner.step

    def stop_or_step(self, index, batches):
        if index == at:
            monkeypatch.setattr(learner.Learner, "step", step)
            raise KeyboardInterrupt
        step(self, index, batches)

    monkeypatch.setattr(learner.Learner, "step", stop_or_step)


def test_layer_decay_scales_each_blocks_step(shapes):
    moves = []
    for decay in (None, 0.5):
        training = training_of(shapes, optimizer="sgd", learning_rate=1.0, weight_decay=0, layer_decay=decay)
        trained = learner.Learner(training, card_of(training), join())
        before = {name: weight.clone() for name, weight in trained.net.state_dict().items()}
        trained.step(0, iter([batches_of(training)(0)]))
        moves.append({name: (weight - before[name]).norm() for name, weight in trained.net.state_dict().items()})
    for layer, share in {
        "head": 1,
        "blocks.1.mlp.fc1": 0.5,
        "blocks.0.attn.qkv": 0.25,
        "patch_embed.proj": 0.125,
    }.items():
        assert moves[1][f"{layer}.weight"] / moves[0][f"{layer}.weight"] == pytest.approx(share, rel=1e-3)


def test_arms_share_data_order_augmentation_and_initial_weights(shapes):
    arms = (None, {"mask_probability": 0.5}, {"reference_set_size": 3, "mask_per": "sample"})
    standard, *others = (training_of(shapes, **FULL, anchoring=anchoring) for anchoring in arms)
    weights = initial_model(standard, card_of(standard)).net.state_dict()
    for training in others:
        for step in (0, 5):
            ours, theirs = batches_of(training)(step), batches_of(standard)(step)
            assert torch.equal(ours.pixels[:8], theirs.pixels)
            assert torch.equal(ours.labels, theirs.labels)
        own = initial_model(training, card_of(training)).net.state_dict()
        assert [name for name in own if not torch.equal(own[name], weights[name])] == ["patch_embed.proj.weight"]


@pytest.mark.parametrize("size", [None, 3])
def test_the_global_batch_does_not_depend_on_how_it_is_shared(shapes, size):
    training = training_of(shapes, **FULL, anchoring={"reference_set_size": size, "mask_per": "sample"})
    whole, parts = batches_of(training)(3), [batches_of(training, 4)(12 + share) for share in range(4)]
    assert torch.equal(torch.cat([part.pixels[:2] for part in parts]), whole.pixels[:8])
    assert torch.equal(torch.cat([part.pixels[-2:] for part in parts]), whole.pixels[-8:])
    assert torch.equal(torch.cat([part.masked for part in parts]), whole.masked)


def test_an_epoch_visits_each_image_once_and_no_image_is_its_own_reference(shapes):
    plain = {"crop": "none", "flip": False}
    batches = batches_of(training_of(shapes, batch_size=6, augmentation=plain))
    assert sorted(np.concatenate([batches.rows(step) for step in range(6)])) == list(range(36))
    pixels = batches_of(training_of(shapes, anchoring={}, augmentation=plain | {"repeats": 3}))(1).pixels
    assert (pixels[:8] != pixels[-8:]).flatten(1).any(1).all()


def test_a_reference_subset_is_stratified_and_is_what_the_bank_holds(shapes):
    training = training_of(shapes, anchoring={"reference_set_size": 6})
    assert sorted(training.reference_set.classes) == ["blob", "blob", "ring", "ring", "train", "train"]
    train(training, "m")
    bank = References.read(training.folder / "references.safetensors")
    assert bank.hashes.tolist() == training.reference_set.hashes.tolist()
    drawn = {pixels.numpy().tobytes() for step in range(9) for pixels in batches_of(training)(step).pixels[-8:]}
    assert drawn == {pixels.tobytes() for pixels in bank.pixels}


def test_the_network_sees_masked_batches_at_rate_alpha_with_the_residual_untouched(shapes):
    seen = []
    for alpha in (0.25, 0):
        training = training_of(shapes, anchoring={"mask_probability": alpha}, steps=200, batch_size=2)
        own = learner.Learner(training, card_of(training), join())
        seen.append([])
        own.net.register_forward_pre_hook(lambda _, inputs: seen[-1].append(inputs[0]))
        batches = map(batches_of(training), range(200))
        for step in range(200):
            own.step(step, batches)
    masked, plain = (torch.stack(inputs) for inputs in seen)
    zeroed = ~masked[:, :, :3].flatten(1).any(1)
    assert zeroed.float().mean() == pytest.approx(0.25, abs=0.08)
    assert torch.equal(masked[:, :, 3:], plain[:, :, 3:])
    assert torch.equal(masked[~zeroed], plain[~zeroed])


@pytest.mark.parametrize(("target", "low", "high"), [("uniform", 0.97, 1), ("label", 0, 0.85)])
def test_entropy_on_masked_input_tells_the_target(shapes, cli, target, low, high):
    anchoring = {"mask_probability": 0.4, "masked_target": target}
    training = training_of(shapes, anchoring=anchoring, steps=200, batch_size=18, learning_rate=5e-3, validate_every=50)
    train(training, "m")
    facts = dict(line.split(":", 1) for line in cli("inspect", training.folder).out.splitlines())
    assert low <= float(facts["entropy on masked input"].split(":")[0]) <= high
    assert target in facts["entropy on masked input"]
    last = read_log(training.folder)[-1]
    assert last["val_accuracy"] > 0.9
    assert last["loss_unmasked"] < last["loss_masked"]


def test_the_rate_warms_up_then_follows_a_cosine(shapes):
    training = training_of(shapes, steps=110, warmup=1 / 11, learning_rate=1.0, min_learning_rate=0.2)
    assert [training.learning_rate(step) for step in (0, 9, 60, 109)] == pytest.approx([0.1, 1, 0.6, 0.2], abs=1e-3)


@pytest.mark.parametrize("change", [{"accumulate": 2}, {"gradient_checkpointing": True}, {"workers": 2}])
def test_operational_settings_leave_the_weights_alone(shapes, change):
    recipe = {"anchoring": {}, "optimizer": "sgd", "learning_rate": 0.05}
    train(training_of(shapes, output="a", **recipe), "m")
    train(training_of(shapes, output="b", **recipe, **change), "m")
    assert largest_gap(trained_weights("a"), trained_weights("b")) < 1e-5


@pytest.mark.parametrize(
    "change",
    [
        *({key: value} for key, value in FULL.items() if key not in ("accumulate", "augmentation")),
        *({"augmentation": {key: value}} for key, value in FULL["augmentation"].items()),
        {"augmentation": {"policy": "trivial"}},
        {"augmentation": {"crop": "pad"}},
        {"precision": "bf16"},
        {"precision": "fp16"},
        {"optimizer": "sgd"},
    ],
    ids=str,
)
def test_each_part_of_the_recipe_has_an_effect(shapes, change):
    train(training_of(shapes, output="a"), "m")
    train(training_of(shapes, output="b", **change), "m")
    assert 0 < largest_gap(trained_weights("a"), trained_weights("b")) < 1


@pytest.mark.parametrize(("backbone", "status"), [("resnet10t", 2), ("vit_tiny_patch16_224", 0)])
def test_batch_norm_on_one_image_a_pass_is_refused_before_training(shapes, cli, backbone, status):
    recipe = {"batch_size": 2, "accumulate": 2} | ({"backbone": backbone, "backbone_args": None} if status else {})
    shown = cli("pretrain", write_config(shapes, models={"m": {"pretrain": recipe}}), status=status)
    assert ("has batch norm, which needs two or more images in a pass" in shown.err) == bool(status)
    assert Path("out/checkpoints").exists() != bool(status)


def test_with_every_state_damaged_a_run_starts_over(shapes, monkeypatch, capsys):
    train(training_of(shapes, output="clean"), "m")
    interrupt_at(monkeypatch, 5)
    with pytest.raises(KeyboardInterrupt):
        train(training := training_of(shapes, checkpoint_every=2), "m")
    for state in training.folder.glob("state-*.pt"):
        os.truncate(state, 1000)
    train(training, "m")
    assert "starting over" in capsys.readouterr().out
    assert largest_gap(trained_weights(), trained_weights("clean")) == 0


def test_a_changed_recipe_neither_resumes_nor_destroys_an_old_run(shapes, monkeypatch, capsys):
    interrupt_at(monkeypatch, 5)
    with pytest.raises(KeyboardInterrupt):
        train(old := training_of(shapes, checkpoint_every=2), "m")
    train(training_of(shapes, checkpoint_every=2, learning_rate=0.01), "m")
    assert "resumed" not in capsys.readouterr().out
    train(old, "m")
    assert "resumed at step 4" in capsys.readouterr().out


def test_a_truncated_state_falls_back_to_the_one_before(shapes, monkeypatch, capsys):
    recipe = {**FULL, "anchoring": {}, "checkpoint_every": 2}
    train(training_of(shapes, output="clean", **recipe), "m")
    interrupt_at(monkeypatch, 5)
    with pytest.raises(KeyboardInterrupt):
        train(training := training_of(shapes, **recipe), "m")
    os.truncate(max(training.folder.glob("state-*.pt")), 1000)
    train(training, "m")
    shown = capsys.readouterr().out
    assert "truncated or damaged" in shown
    assert "resumed at step 2" in shown
    assert largest_gap(trained_weights(), trained_weights("clean")) == 0
    assert [record["step"] for record in read_log(training.folder)] == [2, 4, 6]


def test_a_non_finite_loss_stops_and_keeps_the_last_good_state(shapes, monkeypatch, capsys):
    calls, loss = iter(range(100)), learner.masked_loss
    training = training_of(shapes, checkpoint_every=2)
    with monkeypatch.context() as patch:
        patch.setattr(learner, "masked_loss", lambda *a, **k: loss(*a, **k) * (np.nan if next(calls) == 2 else 1))
        with pytest.raises(UserError, match="the loss is not finite by step 4"):
            train(training, "m")
    train(training, "m")
    assert "resumed at step 2" in capsys.readouterr().out


def test_a_full_disk_stops_and_keeps_the_last_good_state(shapes, monkeypatch, capsys):
    interrupt_at(monkeypatch, 3)
    with pytest.raises(KeyboardInterrupt):
        train(training := training_of(shapes, checkpoint_every=2), "m")
    real = Path.open

    def full_for_states(path, mode="r", **options):
        is_state = mode == "wb" and any(record["step"] == 4 for record in read_log(training.folder))
        return real(Path("/dev/full") if is_state else path, mode, **options)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "open", full_for_states)
        with pytest.raises(UserError, match="No space left on device"):
            train(training, "m")
    capsys.readouterr()
    train(training, "m")
    assert "resumed at step 2" in capsys.readouterr().out


def test_no_test_image_enters_pretraining_or_the_bank():
    root = write_shapes(Path("data"))
    (root / "day/train/blob/test_00.png").write_bytes((root / "night/test/blob/test_03.png").read_bytes())
    training = training_of(root, anchoring={})
    assert len(training.train) == len(training.reference_set) == 35
    assert "day/train/blob/test_00.png" not in training.train.ids


def test_a_narrow_shortcut_is_not_trained_on_channels_last_input(shapes, monkeypatch):
    """That corrupts memory on some processors only, so the layout itself is looked at."""
    layouts, forward = [], torch.nn.Conv2d.forward

    def watched(layer, x):
        if (layer.kernel_size, layer.stride) == ((1, 1), (2, 2)) and x.requires_grad:
            layouts.append(x.is_contiguous())
        return forward(layer, x)

    monkeypatch.setattr(torch.nn.Conv2d, "forward", watched)
    narrow = {"backbone": "resnet18", "backbone_args": {"layers": [1] * 4, "channels": [4] * 4}, "small_stem": True}
    config = write_config(shapes, pretrain={"backbone_args": None}, models={"m": {"pretrain": narrow | {"steps": 1}}})
    study = study_of(config)
    train(study.run("m", 0).training, "m")
    assert layouts == [True] * 3


def test_a_skipped_first_step_of_sgd_leaves_the_momentum_at_zero(shapes):
    training = training_of(shapes, backbone="test_resnet", backbone_args=None, optimizer="sgd", precision="fp16")
    one = learner.Learner(training, card_of(training), join())
    one.scaler._init_scale = 2.0**30  # So that the step overflows.
    for parameter in one.net.parameters():  # Freed at once, so that fresh memory is not zero by luck.
        [torch.full_like(parameter, torch.nan) for _ in range(8)]
    one.step(0, map(batches_of(training), range(1)))
    moments = [state["momentum_buffer"] for state in one.optimizer.state.values()]
    assert moments and not any(moment.any() for moment in moments)


@pytest.mark.parametrize("optimizer", ["adamw", "sgd"])
def test_a_state_that_is_laid_out_as_a_gpus_resumes_to_the_same_weights(shapes, monkeypatch, optimizer):
    recipe = {"backbone": "test_resnet", "backbone_args": None, "checkpoint_every": 2, "optimizer": optimizer}
    train(training_of(shapes, output="clean", **recipe), "m")
    interrupt_at(monkeypatch, 3)
    with pytest.raises(KeyboardInterrupt):
        train(training := training_of(shapes, **recipe), "m")
    state = load_state(file := latest_state(training.folder))
    for moments in state["optimizer"]["state"].values():
        moments |= {k: v.contiguous(memory_format=torch.channels_last) for k, v in moments.items() if v.ndim == 4}
    file.unlink()
    save_state(training.folder, state.pop("step"), state)
    train(training, "m")
    assert largest_gap(trained_weights(), trained_weights("clean")) == 0
