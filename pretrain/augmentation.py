"""Augmentation in uint8, so that workers send small batches."""

import random
from collections.abc import Callable, Sequence

import numpy as np
import torch
from PIL import Image
from timm.data import RandomResizedCropAndInterpolation, rand_augment_transform
from torchvision import transforms

from anchorprobe_core.data.pixels.preprocessing import Preprocessing
from pretrain.settings import AugmentationSettings
from pretrain.streams import seed_globals

Step = Callable[[Image.Image], Image.Image]


def _policy(name: str, interpolation: str | None, preprocessing: Preprocessing) -> Step:
    resampling = Image.Resampling[(interpolation or "bilinear").upper()]
    if name == "trivial":
        return transforms.TrivialAugmentWide(interpolation=resampling)
    if name.startswith("torchvision-rand"):
        return transforms.RandAugment(magnitude=int(name.partition("-m")[2] or 9), interpolation=resampling)
    fill = tuple(round(255 * mean) for mean in preprocessing.mean)
    return rand_augment_transform(name, {"img_mean": fill} | ({"interpolation": resampling} if interpolation else {}))


class Augment:
    def __init__(self, settings: AugmentationSettings, preprocessing: Preprocessing) -> None:
        self.settings, self.preprocessing = settings, preprocessing
        size, interpolation = preprocessing.shape, preprocessing.interpolation
        self.steps: list[Step] = [preprocessing.resize]
        if settings.crop == "resized":
            scale = (settings.min_crop_area, 1.0)
            self.steps = [RandomResizedCropAndInterpolation(size, scale, interpolation=interpolation)]
        elif settings.crop == "pad":
            self.steps.append(transforms.RandomCrop(size, padding=size[0] // 8))
        if settings.flip:
            self.steps.append(transforms.RandomHorizontalFlip())
        if settings.policy:
            self.steps.append(_policy(settings.policy, settings.interpolation, preprocessing))
        self.is_random = settings.crop == "resized" or len(self.steps) > 1 or settings.erase > 0

    def __call__(self, image: Image.Image, seed: int) -> np.ndarray:
        """Pixels [H, W, 3] that depend on `image` and `seed` alone."""
        return self._through(self.steps, image, seed)

    def of_resized(self, pixels: np.ndarray, seeds: Sequence[int]) -> np.ndarray:
        """The same for a batch [B, H, W, 3] that has the evaluation crop already. Not for resized crops."""
        if self.settings.policy or self.settings.erase or self.preprocessing.image_width:
            pairs = zip(map(Image.fromarray, pixels), seeds, strict=True)
            return np.stack([self._through(self.steps[1:], image, seed) for image, seed in pairs])
        return self._shifted_and_flipped(pixels, seeds) if self.is_random else pixels

    def _shifted_and_flipped(self, pixels: np.ndarray, seeds: Sequence[int]) -> np.ndarray:
        """One gather, after the very draws that torchvision's crop and flip would make."""
        count, size = pixels.shape[:2]
        pad = size // 8 if self.settings.crop == "pad" else 0
        corners, coins, generator = torch.zeros(count, 2, dtype=torch.int64), torch.ones(count), torch.Generator()
        for seed, corner, coin in zip(seeds, corners, coins, strict=True):
            generator.manual_seed(seed)
            if pad:
                corner.random_(2 * pad + 1, generator=generator)
            if self.settings.flip:
                coin.uniform_(generator=generator)
        (top, left), steps, wide = corners.numpy().T[..., None], np.arange(size), size + 2 * pad
        columns = left + np.where(coins.numpy()[:, None] < 0.5, steps[::-1], steps)
        rows = np.arange(count)[:, None] * wide + top + steps
        padded = np.pad(pixels, ((0, 0), (pad, pad), (pad, pad), (0, 0)))
        return padded.reshape(-1, 3).take(rows[:, :, None] * wide + columns[:, None, :], 0)

    def _through(self, steps: Sequence[Step], image: Image.Image, seed: int) -> np.ndarray:
        if self.is_random:
            seed_globals(seed)
        for step in steps:
            image = step(image)
        if self.settings.erase and random.random() < self.settings.erase:
            return self._erase(np.array(image))
        return np.asarray(image)

    def _erase(self, pixels: np.ndarray) -> np.ndarray:
        like = torch.from_numpy(pixels).permute(2, 0, 1)
        value = [0.0] if self.settings.erase_with == "zeros" else None
        top, left, height, width, fill = transforms.RandomErasing.get_params(like, (0.02, 1 / 3), (0.3, 3.3), value)
        if fill is not like:  # It hands the image back when no rectangle fits.
            colours = fill.permute(1, 2, 0).numpy() * self.preprocessing.std + self.preprocessing.mean
            pixels[top : top + height, left : left + width] = (255 * colours).clip(0, 255)
        return pixels
