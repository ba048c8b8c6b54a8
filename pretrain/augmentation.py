"""Augmentation of one image, in uint8, so that workers send small batches."""

import random
from collections.abc import Callable

import numpy as np
import torch
from PIL import Image
from timm.data import RandomResizedCropAndInterpolation, rand_augment_transform
from torchvision import transforms

from anchorprobe_core.data.pixels.preprocessing import Preprocessing
from pretrain.settings import AugmentationSettings
from pretrain.streams import seed_globals


class Augment:
    def __init__(self, settings: AugmentationSettings, preprocessing: Preprocessing) -> None:
        self.settings, self.preprocessing = settings, preprocessing
        size, interpolation = preprocessing.image_size, preprocessing.interpolation
        fill = tuple(round(255 * mean) for mean in preprocessing.mean)
        self.steps: list[Callable[[Image.Image], Image.Image]] = [preprocessing.resize]
        if settings.crop == "resized":
            scale = (settings.min_crop_area, 1.0)
            self.steps = [RandomResizedCropAndInterpolation(size, scale, interpolation=interpolation)]
        elif settings.crop == "pad":
            self.steps.append(transforms.RandomCrop(size, padding=size // 8))
        if settings.flip:
            self.steps.append(transforms.RandomHorizontalFlip())
        if settings.policy == "trivial":
            self.steps.append(transforms.TrivialAugmentWide(interpolation=Image.Resampling.BILINEAR))
        elif settings.policy:
            self.steps.append(rand_augment_transform(settings.policy, {"img_mean": fill}))
        self.is_random = settings.crop == "resized" or len(self.steps) > 1 or settings.erase > 0

    def __call__(self, image: Image.Image, seed: int) -> np.ndarray:
        """Pixels [H, W, 3] that depend on `image` and `seed` alone."""
        if self.is_random:
            seed_globals(seed)
        for step in self.steps:
            image = step(image)
        if self.settings.erase and random.random() < self.settings.erase:
            return self._erase(np.array(image))
        return np.asarray(image)

    def _erase(self, pixels: np.ndarray) -> np.ndarray:
        like = torch.from_numpy(pixels).permute(2, 0, 1)
        top, left, height, width, noise = transforms.RandomErasing.get_params(like, (0.02, 1 / 3), (0.3, 3.3))
        if noise is not like:  # It hands the image back when no rectangle fits.
            colours = noise.permute(1, 2, 0).numpy() * self.preprocessing.std + self.preprocessing.mean
            pixels[top : top + height, left : left + width] = (255 * colours).clip(0, 255)
        return pixels
