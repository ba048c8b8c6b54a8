"""Whether two sets of images are, row for row, altered copies of the same pictures."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

_SIDE = 8
_SIMILARITY = 0.5
"""The least mean cosine between partners. Other views of one object stay below it."""
_DEVIATIONS = 4.5
"""How far that must be above a random pairing. Unrelated images get there a few times in a million."""


def traits(image: Image.Image) -> np.ndarray:
    """[2, 192]: a thumbnail, which outlasts noise and blur, and the colours' quantiles, which outlast turns."""
    thumbnail = np.asarray(image.resize((_SIDE, _SIDE), Image.Resampling.BOX), float)
    pixels = np.asarray(image.resize((4 * _SIDE, 4 * _SIDE), Image.Resampling.NEAREST), float).reshape(-1, 3)
    quantiles = np.sort(pixels, 0).reshape(_SIDE**2, -1, 3).mean(1)
    return np.stack([thumbnail.ravel(), quantiles.ravel()])


def are_copies(classes: Sequence[tuple[np.ndarray, np.ndarray]]) -> bool:
    """For each class, the `traits` [M, 2, D] of at least two images and of their supposed copies.

    Partners are set against the other pairings within their class, since any two images of one class look alike.
    """
    return any(_are_alike([(first[:, kind], second[:, kind]) for first, second in classes]) for kind in range(2))


def _are_alike(classes: list[tuple[np.ndarray, np.ndarray]]) -> bool:
    total = variance = count = 0.0
    for first, second in classes:
        cosines = _directions(first) @ _directions(second).T
        centred = cosines - cosines.mean(0) - cosines.mean(1, keepdims=True) + cosines.mean()
        total += np.trace(centred)
        variance += np.square(centred).sum() / (len(first) - 1)  # Of that trace, over all pairings.
        count += len(first)
    # Without its sign, since a negative is a copy too.
    return bool(abs(total) >= _SIMILARITY * count and total**2 > _DEVIATIONS**2 * variance)


def _directions(rows: np.ndarray) -> np.ndarray:
    """How each differs from their mean, at unit length."""
    rows = rows - rows.mean(0)
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-9)
