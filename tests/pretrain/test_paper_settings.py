"""The settings that the paper's recipes need, each against plain torch or torchvision."""

import copy

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image
from torchvision import transforms

from anchoring import draw_mask
from anchorprobe_core.backbones import build
from anchorprobe_core.backbones.settings import InputSettings
from anchorprobe_core.data.pixels.preprocessing import Preprocessing
from anchorprobe_core.errors import UserError
from anchorprobe_core.runtime.processes import join
from pretrain import feeding
from pretrain.augmentation import Augment
from pretrain.batches import Batches, taught_labels
from pretrain.learner import Learner
from pretrain.loop import train
from pretrain.model import card_of
from pretrain.settings import AugmentationSettings
from tests.making import mentions, study_of, write_config
from tests.pretrain.test_training import batches_of, training_of

CIFAR = {
    "optimizer": "sgd",
    "nesterov": False,
    "learning_rate": 0.1,
    "weight_decay": 5e-2,
    "decay_all": True,
    "warmup": 0,
    "schedule": {"milestones": [0.3, 0.6, 0.8], "gamma": 0.2},
}


def test_the_schedule_and_the_optimiser_match_plain_torch_step_for_step(shapes):
    training = training_of(shapes, **CIFAR, steps=20)
    ours, batches = Learner(training, card_of(training), join()), batches_of(training)
    net = copy.deepcopy(ours.net)
    optimizer = torch.optim.SGD(net.parameters(), lr=0.1, momentum=0.9, weight_decay=5e-2)
    scheduler = torch.optim.lr_scheduler.MultiStepLR(optimizer, [6, 12, 16], 0.2)
    for step in range(20):
        assert training.learning_rate(step) == pytest.approx(scheduler.get_last_lr()[0], rel=1e-12)
        batch = batches(step)
        ours.step(step, iter([batch]))
        optimizer.zero_grad()
        F.cross_entropy(net(ours.normalise(batch.pixels)), batch.labels).backward()
        optimizer.step()
        scheduler.step()
        torch.testing.assert_close(ours.net.state_dict(), net.state_dict(), atol=2e-5, rtol=0)


def test_a_schedule_follows_the_warm_up(shapes):
    training = training_of(shapes, steps=10, learning_rate=1, warmup=0.2, schedule={"milestones": [0.8, 0.5]})
    assert list(map(training.learning_rate, range(10))) == pytest.approx([0.5, 1, 1, 1, 1, 0.1, 0.1, 0.1, 0.01, 0.01])


def test_decay_on_every_parameter_holds_under_layer_decay(shapes):
    training = training_of(shapes, weight_decay=0.3, decay_all=True, layer_decay=0.5)
    groups = Learner(training, card_of(training), join()).optimizer.param_groups
    assert {group["weight_decay"] for group in groups} == {0.3}


def wide_resnet(name, classes=10):
    card = build.untrained_card(InputSettings(backbone=name))
    return build.create(card.model_copy(update={"num_classes": classes}))


@pytest.mark.parametrize(("name", "count"), [("wrn_40_2", 2_243_546), ("wrn_22_8", 17_158_106)])
def test_a_wide_resnet_has_the_published_number_of_parameters(name, count):
    assert sum(weight.numel() for weight in wide_resnet(name).net.parameters()) == count


def test_a_wide_resnet_keeps_the_resolution_until_its_second_stage_and_can_be_anchored():
    backbone, x = wide_resnet("wrn_10_2"), torch.randn(2, 3, 32, 32)
    stages = backbone.net.forward_intermediates(x, intermediates_only=True)
    assert [stage.shape[1:] for stage in stages] == [(16, 32, 32), (32, 32, 32), (64, 16, 16), (128, 8, 8)]
    plain, reference = backbone.net(x), torch.randn_like(x)
    backbone.anchor(warm_start=True)
    torch.testing.assert_close(backbone.net(torch.cat([reference, x - reference], 1)), plain)
    with pytest.raises(UserError, match="4 more than a multiple of 6"):
        wide_resnet("wrn_41_2")


@pytest.mark.parametrize(
    ("settings", "plain"),
    [
        ({"policy": "torchvision-rand"}, transforms.RandAugment(interpolation=Image.BILINEAR)),
        (
            {"policy": "torchvision-rand-m20", "interpolation": "nearest"},
            transforms.RandAugment(magnitude=20),
        ),
        (
            {"policy": "trivial", "interpolation": "bicubic"},
            transforms.TrivialAugmentWide(interpolation=transforms.InterpolationMode.BICUBIC),
        ),
    ],
)
def test_a_policy_is_torchvisions(settings, plain):
    image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (16, 16, 3), np.uint8))
    fed = Preprocessing(image_size=16, crop_pct=1)
    augment = Augment(AugmentationSettings(crop="none", flip=False, **settings), fed)
    for seed in range(40):
        torch.manual_seed(seed)
        expected = np.asarray(plain(image))
        assert np.array_equal(augment(image, seed), expected)


def test_timms_policy_takes_the_filter_too():
    image = Image.fromarray(np.kron(np.eye(4, dtype=np.uint8) * 255, np.ones((4, 4), np.uint8))).convert("RGB")
    colours = {}
    for name in ("nearest", "bicubic"):
        settings = AugmentationSettings(crop="none", policy="rand-m9-n1-p1.0", interpolation=name)
        augment = Augment(settings, Preprocessing(image_size=16, crop_pct=1))
        colours[name] = sum(len(np.unique(augment(image, seed))) for seed in range(40))
    assert colours["bicubic"] > 2 * colours["nearest"]


def test_a_mask_is_drawn_for_each_group_however_the_batch_is_shared(shapes):
    training = training_of(shapes, batch_size=12, anchoring={"mask_probability": 0.5, "mask_per": 4})
    whole, shared = batches_of(training), batches_of(training, 2)
    masks = torch.stack([whole(step).masked for step in range(60)])
    assert torch.equal(masks.flatten(), torch.cat([shared(index).masked for index in range(120)]))
    assert torch.equal(masks, masks[:, ::4].repeat_interleave(4, 1))
    assert len(masks.unique(dim=0)) == 8
    assert draw_mask(10, 1.0, per=4).tolist() == [True] * 10


def test_unaugmented_references_are_any_of_the_training_images_as_they_are(shapes):
    training = training_of(shapes, anchoring={"augment_references": False}, augmentation={"crop": "pad"})
    preprocessing = card_of(training).preprocessing
    resized = feeding.training_pixels(training, preprocessing, training.steps)
    plain, fast = batches_of(training), Batches(training, preprocessing, 1, resized)
    assert all(torch.equal(plain(step).pixels, fast(step).pixels) for step in range(4))
    drawn = {pixels.numpy().tobytes() for step in range(60) for pixels in fast(step).pixels[-8:]}
    assert drawn == {pixels.tobytes() for pixels in preprocessing.pixels(training.train, range(36))}


def fed_to_the_network(training, steps):
    own, inputs = Learner(training, card_of(training), join()), []
    own.net.register_forward_pre_hook(lambda _, arguments: inputs.append(arguments[0].detach().clone()))
    source = batches_of(training, training.recipe.accumulate)
    batches = map(source, range(steps * training.recipe.accumulate))
    for step in range(steps):
        own.step(step, batches)
    return torch.cat(inputs)


@pytest.mark.parametrize(
    ("masking", "augmentation"),
    [
        ({}, {}),
        ({"mask_per": 2, "augment_references": False}, {"crop": "pad"}),
        ({"mask_per": "sample", "reference_set_size": 3}, {}),
        ({}, {"policy": "trivial", "mixup": 0.8, "cutmix": 1.0, "repeats": 2}),
    ],
)
def test_the_controls_inputs_are_the_masked_arms_residuals_batch_for_batch(shapes, masking, augmentation):
    chance = masking | {"mask_probability": 0.25}
    arms = (
        {"augmentation": augmentation},
        {"augmentation": augmentation, "anchoring": chance | {"masked_target": "label"}},
        {"augmentation": augmentation | {"subtract": chance if masking else 0.25}},
    )
    standard, anchored, control = (fed_to_the_network(training_of(shapes, **arm, accumulate=2), 12) for arm in arms)
    masked = (anchored[:, :3] == 0).flatten(1).all(1)
    assert 0 < masked.sum() < len(masked)
    assert torch.equal(control[masked], anchored[masked, 3:])
    assert torch.equal(control[~masked], standard[~masked])


def test_the_control_is_taught_the_true_label(shapes):
    control = training_of(shapes, augmentation={"subtract": 1.0})
    own, batch = Learner(control, card_of(control), join()), batches_of(control)(0)
    images = own.normalise(batch.pixels)
    expected = F.cross_entropy(own.net(images[:8] - images[1:]), batch.labels, reduction="sum").item()
    own.step(0, iter([batch]))
    assert own.totals.tolist() == [[0, 0], [pytest.approx(expected), 8]]
    assert not card_of(control).anchored


def test_no_subtraction_is_the_standard_run(shapes):
    for none in (0, {"mask_probability": 0}):
        assert training_of(shapes, augmentation={"subtract": none}).folder == training_of(shapes).folder
    assert training_of(shapes, augmentation={"subtract": 0.2}).folder.name.startswith("control-seed0")


def test_label_noise_changes_that_share_and_the_same_labels_in_every_arm_of_a_seed(shapes):
    models = {
        "standard": {"pretrain": {"label_noise": 0.25}},
        "masked": {"pretrain": {"label_noise": 0.25, "anchoring": {}, "batch_size": 4}},
        "more": {"pretrain": {"label_noise": 0.5}},
        "all": {"pretrain": {"label_noise": 1}},
    }
    study = study_of(write_config(shapes, models=models, seeds=[0, 1]))
    trainings = {(run.arm.name, run.seed): run.training for run in study.runs()}
    labels = {key: taught_labels(training) for key, training in trainings.items()}
    training = trainings["standard", 0]
    truth = training.train.labels(training.classes)
    wrong = {key: taught != truth for key, taught in labels.items()}
    assert [wrong[name, 0].sum() for name in models] == [9, 9, 18, 36]
    assert np.array_equal(labels["standard", 0], labels["masked", 0])
    assert not np.array_equal(wrong["standard", 0], wrong["standard", 1])
    assert np.array_equal(labels["more", 0][wrong["standard", 0]], labels["standard", 0][wrong["standard", 0]])
    assert set((labels["all", 0] - truth) % 3) == {1, 2}
    batches = batches_of(training)
    for step in (0, 7):
        assert batches(step).labels.tolist() == labels["standard", 0][batches.rows(step)].tolist()
    assert "9 of 36 labels are changed" in str(card_of(training).origin["choices"])


@pytest.mark.parametrize(
    ("recipe", "message"),
    [
        ({"schedule": {"milestones": [60, 120]}}, r"schedule.milestones.0: .*are shares of the run"),
        ({"schedule": {"milestones": [0.5]}, "min_learning_rate": 1e-6}, "where the cosine ends"),
        ({"anchoring": {}, "augmentation": {"subtract": 0.25}}, "subtract is for a standard model"),
        ({"augmentation": {"subtract": 25}}, "subtract.*less than or equal to 1"),
        ({"augmentation": {"subtract": {"mask_per": 4}}}, "subtract: give the chance as mask_probability"),
        ({"augmentation": {"subtract": True}}, "subtract: expected a chance such as 0.25"),
        ({"anchoring": {"mask_per": "gpu"}}, 'mask_per: no choice "gpu".*a number of images'),
        ({"anchoring": {"mask_per": 0}}, 'mask_per: no choice "0"'),
        ({"augmentation": {"policy": "torchvision-rand-m31"}}, "augmentation.policy: expected trivial, "),
        ({"augmentation": {"interpolation": "bicubic"}}, "that of the policy, which is not set"),
        ({"label_noise": 20}, "label_noise: input should be less than or equal to 1"),
    ],
)
def test_a_setting_that_cannot_hold_is_refused(shapes, recipe, message):
    with pytest.raises(UserError, match=message):
        training_of(shapes, **recipe)


def test_check_holds_a_control_to_its_masked_arm_and_to_the_data(shapes, cli):
    masked = {"anchoring": {"mask_probability": 0.25, "augment_references": False}}
    models = {"masked": {"pretrain": masked}, "control": {"pretrain": {"augmentation": {"subtract": 0.25}}}}
    config, key = write_config(shapes, models=models), "models.control.pretrain.augmentation.subtract"
    assert "control of no masked model, since its subtract differs in augment_references" in cli("check", config).out
    assert "control of no" not in cli("check", config, f"{key}={masked['anchoring']}").out
    too_many = f"{key}={{mask_probability: 0.25, reference_set_size: 500}}"
    assert "reference_set_size is 500" in cli("check", config, too_many, status=2).err


def test_inspect_tells_a_control_and_noisy_labels_from_a_standard_model(shapes, cli):
    train(training := training_of(shapes, label_noise=0.25, augmentation={"subtract": 0.5}), "m")
    lines = cli("inspect", training.folder).out.splitlines()
    assert mentions(lines, "subtract", "0.5")
    assert mentions(lines, "label_noise", "0.25")


def test_erasing_with_zeros_is_torchvisions_after_normalisation():
    image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (16, 16, 3), np.uint8))
    fed = Preprocessing(image_size=16, crop_pct=1)
    augment = Augment(AugmentationSettings(crop="none", flip=False, erase=1, erase_with="zeros"), fed)
    normalised = transforms.Compose([transforms.ToTensor(), transforms.Normalize(fed.mean, fed.std)])
    for seed in range(10):
        torch.manual_seed(seed)
        place = transforms.RandomErasing.get_params(normalised(image), (0.02, 1 / 3), (0.3, 3.3), [0.0])
        expected = transforms.functional.erase(normalised(image), *place)
        torch.testing.assert_close(normalised(augment(image, seed).copy()), expected, atol=0.02, rtol=0)
