"""The training data as a pure function of the step.

A global batch is cut into `shares`, one for each process and accumulation pass. What a position in the
global batch holds does not depend on the cut.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from anchoring.method.masking import draw_mask
from anchorprobe_core.data.pixels.preprocessing import Preprocessing
from anchorprobe_core.data.pixels.sharing import Pixels
from pretrain.augmentation import Augment
from pretrain.streams import Stream
from pretrain.training import Training

MEMORY = 256 << 20
"""Bytes that a process may spend on keeping one set of images decoded: for training, validation or references."""


class Batch(NamedTuple):
    pixels: Tensor
    """uint8 [B + extra, H, W, 3]: the first B are the inputs and the last B their references."""
    labels: Tensor
    masked: Tensor


def taught_labels(training: Training) -> np.ndarray:
    """Of the training images [N]. More noise keeps the wrong labels of less, and adds to them."""
    labels, classes = training.train.labels(training.classes).copy(), len(training.classes)
    generator = Stream.LABEL_NOISE.numpy(training.seed)
    rows = generator.permutation(len(labels))[: training.wrong_labels]
    labels[rows] = (labels[rows] + generator.integers(1, classes, len(labels))[rows]) % classes
    return labels


class Batches:
    """`resized` gives the training images' evaluation crops, if augmentation starts from those."""

    def __init__(
        self, training: Training, preprocessing: Preprocessing, shares: int, resized: Pixels | None = None
    ) -> None:
        self.training = replace(training, factory=None)  # Workers may be sent this, and the user's code may not pickle.
        self.preprocessing, self.shares, self.resized = preprocessing, shares, resized
        self.labels = taught_labels(training)
        self.augment = Augment(training.recipe.augmentation, preprocessing)
        self._order = (-1, np.empty(0, int))
        self._decoded: dict[int, Image.Image] = {}
        self._references: dict[int, np.ndarray] = {}

    def __call__(self, index: int) -> Batch:
        """Share `index % shares` of step `index // shares`."""
        step, share = divmod(index, self.shares)
        recipe, seed = self.training.recipe, self.training.seed
        size = recipe.batch_size // self.shares
        own = slice(share * size, (share + 1) * size)
        rows, seeds = self.rows(step), Stream.AUGMENTATION.seeds(seed, step, count=recipe.batch_size)
        # Position i borrows position i + s, where s skips i's own repeats.
        borrows = recipe.masking is not None and recipe.masking.borrows
        positions = np.arange(own.start, own.stop + borrows * recipe.augmentation.repeats) % recipe.batch_size
        pixels = self._augmented(rows[positions], [seeds[position] for position in positions])
        masked = torch.zeros(recipe.batch_size, dtype=torch.bool)
        if masking := recipe.masking:
            generator = torch.Generator().manual_seed(Stream.MASKING.seeds(seed, step)[0])
            masked = draw_mask(len(rows), masking.mask_probability, per=masking.mask_per, generator=generator)
            if not borrows:
                drawn = Stream.REFERENCES.numpy(seed, step).integers(len(self.training.reference_set), size=len(rows))
                pixels = np.concatenate([pixels, self._unaugmented(drawn[own])])
        return Batch(torch.from_numpy(pixels), torch.from_numpy(self.labels[rows[own]]), masked[own])

    def of_process(self, process: int, count: int) -> Batch:
        """The batch that follows `count` others in that process."""
        accumulate = self.training.recipe.accumulate
        step, part = divmod(count, accumulate)
        return self(step * self.shares + process * accumulate + part)

    def rows(self, step: int) -> np.ndarray:
        """The training rows of a step's global batch."""
        epoch, place = divmod(step, self.training.steps_per_epoch)
        if self._order[0] != epoch:
            self._order = epoch, Stream.ORDER.numpy(self.training.seed, epoch).permutation(len(self.labels))
        size = self.training.recipe.batch_size
        return self._order[1][np.arange(place * size, (place + 1) * size) // self.training.recipe.augmentation.repeats]

    def _augmented(self, rows: np.ndarray, seeds: list[int]) -> np.ndarray:
        if self.resized:
            return self.augment.of_resized(self.resized(rows), seeds)
        return np.stack([self.augment(self._image(row), seed) for row, seed in zip(rows, seeds, strict=True)])

    def _image(self, row: int) -> Image.Image:
        if (image := self._decoded.get(row)) is None:
            image = self.preprocessing.open(self.training.train, row)
            if 4 * image.width * image.height * len(self.labels) <= MEMORY:
                self._decoded[row] = image
        return image

    def _unaugmented(self, rows: np.ndarray) -> np.ndarray:
        """These references are in training what they are in the bank."""
        if self.resized and self.training.reference_set is self.training.train:
            return self.resized(rows)
        return np.stack([self._reference(row) for row in rows])

    def _reference(self, row: int) -> np.ndarray:
        if (pixels := self._references.get(row)) is None:
            pixels = self.preprocessing.pixels(self.training.reference_set, [row])[0]
            if pixels.nbytes * len(self._references) < MEMORY:
                self._references[row] = pixels
        return pixels
