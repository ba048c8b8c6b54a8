"""The attentive head: on a planted task, and its time and memory as the images grow."""

import numpy as np


def one_telling_patch(
    count: int, length: int, width: int, classes: int, seed: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """Tokens [N, L, D] of noise, of which one is marked as the object and points toward its class; and the classes."""
    directions = np.linalg.qr(np.random.default_rng(0).normal(size=(width, classes + 1)))[0].T
    rng = np.random.default_rng([1, seed])
    tokens, labels = rng.standard_normal((count, length, width), np.float32), rng.integers(classes, size=count)
    tokens[np.arange(count), rng.integers(length, size=count)] += 5 * (directions[-1] + directions[labels])
    return tokens.astype(np.float16), labels
