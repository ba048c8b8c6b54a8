"""Where a run's resized pixels come from: one array where the images are few or small, and else the files or store."""

from typing import NamedTuple

from anchorprobe_core.data.manifest import Images
from anchorprobe_core.data.pixels.preprocessing import Preprocessing
from anchorprobe_core.data.pixels.sharing import Pixels, in_memory, shared_pixels
from anchorprobe_core.runtime.devices import chosen_device
from pretrain.batches import MEMORY
from pretrain.training import Training


class Supply(NamedTuple):
    """Images, their pixels, and the loader workers to fetch them with."""

    images: Images
    pixels: Pixels
    workers: int | None


def training_pixels(training: Training, preprocessing: Preprocessing, steps: int) -> Pixels | None:
    """None for resized crops, which start from whole images, and for `steps` that do not come to an epoch."""
    if training.recipe.augmentation.crop == "resized" or steps < training.steps_per_epoch:
        return None
    return supply_of(training, training.train, preprocessing).pixels


def supply_of(training: Training, images: Images, preprocessing: Preprocessing) -> Supply:
    workers = training.recipe.workers
    stored = shared_pixels(training.pixel_cache.feeding(gpu=chosen_device().is_gpu), images, preprocessing, workers)
    if len(images) * preprocessing.image_bytes > MEMORY:
        return Supply(images, stored, workers)
    return Supply(images, in_memory(stored, preprocessing, workers).__getitem__, 0)
