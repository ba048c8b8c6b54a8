"""Batches from one array equal those that torchvision makes of one image at a time."""

from itertools import product

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import transforms

from anchorprobe_core.data.pixels.preprocessing import Preprocessing
from pretrain import feeding
from pretrain.augmentation import Augment
from pretrain.batches import Batches
from pretrain.log import read_log
from pretrain.loop import train
from pretrain.model import card_of
from pretrain.settings import AugmentationSettings
from pretrain.streams import Stream
from tests.pretrain.test_training import batches_of, training_of


@pytest.mark.parametrize(("size", "crop", "flip"), list(product([7, 12, 32], ["pad", "none"], [True, False])))
def test_one_gather_makes_torchvisions_draws(size, crop, flip):
    pixels = np.random.default_rng(0).integers(1, 256, (200, size, size, 3), np.uint8)
    steps = [transforms.RandomCrop(size, padding=size // 8)] * (crop == "pad")
    plain, expected = transforms.Compose(steps + [transforms.RandomHorizontalFlip()] * flip), []
    seeds = Stream.AUGMENTATION.seeds(0, 0, count=200)
    for image, seed in zip(pixels, seeds, strict=True):
        torch.manual_seed(seed)
        expected.append(np.asarray(plain(Image.fromarray(image))))
    augment = Augment(AugmentationSettings(crop=crop, flip=flip), Preprocessing(image_size=size))
    assert np.array_equal(augment.of_resized(pixels, seeds), expected)


@pytest.mark.parametrize("anchoring", [None, {}, {"reference_set_size": 3}])
@pytest.mark.parametrize("more", [{}, {"policy": "trivial"}, {"policy": "rand-m9", "erase": 0.5, "repeats": 2}])
def test_batches_from_the_array_are_those_from_the_files(shapes, anchoring, more):
    training = training_of(shapes, anchoring=anchoring, crop_pct=0.8, augmentation={"crop": "pad", **more})
    preprocessing = card_of(training).preprocessing
    resized = feeding.training_pixels(training, preprocessing, training.steps)
    assert resized is not None
    for index in range(12):
        ours, plain = Batches(training, preprocessing, 2, resized)(index), batches_of(training, 2)(index)
        assert all(map(torch.equal, ours, plain))


def test_a_set_too_large_for_memory_trains_and_validates_alike(shapes, monkeypatch):
    logs = []
    for output, memory in (("held", feeding.MEMORY), ("streamed", 0)):
        monkeypatch.setattr(feeding, "MEMORY", memory)
        train(training := training_of(shapes, output=output, augmentation={"crop": "pad"}, log_every=1), "m")
        logs.append([record | {"seconds": 0} for record in read_log(training.folder)])
    assert logs[0] == logs[1]
    assert "val_loss" in logs[0][-1]
