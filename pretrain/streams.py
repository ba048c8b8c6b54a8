"""Random streams. Every draw is a function of the seed and of where it is used, never of history.

That makes resuming exact, and gives every arm the same data order and augmentation.
"""

import random
from enum import IntEnum

import numpy as np
import torch

from anchorprobe_core.runtime.devices import CPU, Device


class Stream(IntEnum):
    WEIGHTS = 1
    ORDER = 2
    AUGMENTATION = 3
    STEP = 4
    REFERENCES = 5
    MASKING = 6
    LABEL_NOISE = 7

    def numpy(self, seed: int, *place: int) -> np.random.Generator:
        return np.random.default_rng([self.value, seed, *place])

    def seeds(self, seed: int, *place: int, count: int = 1) -> list[int]:
        return np.random.SeedSequence([self.value, seed, *place]).generate_state(count, np.uint64).tolist()


def seed_globals(seed: int, device: Device = CPU) -> None:
    """Seed the three global generators that timm and torchvision draw from."""
    # Each gets other bits: all three are Mersenne Twisters, and would otherwise draw in step.
    random.seed(seed)
    np.random.seed(seed >> 32)
    torch.default_generator.manual_seed(seed)
    device.seed(seed)
