"""Whether two sets of images are, row for row, altered copies of the same pictures, however heavy the change."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

import numpy as np

from anchorprobe_core.data.groups.signatures import FREQUENCIES

SAMPLE = 64
_SAMPLE_OF_CLASS, _COARSE = 8, 8
_SIMILARITY = 0.5
"""The least mean cosine between partners. Views of one scene in one light can reach it, by their colours."""
_DEVIATIONS = 4.5
"""How far that must be above a random pairing. Unrelated images get there a few times in a million."""


def traits(signatures: np.ndarray) -> tuple[np.ndarray, ...]:
    """Rows [N, D] of the coarse shape, which outlasts noise and blur; the colours, any turn; and the patches, fog."""
    shapes = signatures["edges"][:, :_COARSE, :_COARSE] / FREQUENCIES[:_COARSE, :_COARSE].clip(1)
    colours, patches = signatures["colours"].astype(float), signatures["patches"].astype(float)
    return _unit_rows(shapes.reshape(-1, _COARSE**2)), colours, patches


def sample(classes: np.ndarray) -> Iterator[list[int]]:
    """Places in `classes`: a few of each class, for a few of those that have two."""
    places = defaultdict(list)
    for place, name in enumerate(classes):
        places[name].append(place)
    left, each = SAMPLE, max(_SAMPLE_OF_CLASS, SAMPLE // max(1, len(places)))
    for own in places.values():
        if len(own) > 1 and left > 0:
            yield own[:each]
            left -= len(own[:each])


def are_copies(classes: list[tuple[np.ndarray, np.ndarray]]) -> bool:
    """For each class, the signatures of at least two images and of their supposed copies.

    Partners are set against the other pairings within their class, since any two images of one class look alike.
    """
    by_class = (zip(traits(first), traits(second), strict=True) for first, second in classes)
    return any(map(_are_alike, zip(*by_class, strict=True)))


def _are_alike(classes: Iterable[tuple[np.ndarray, np.ndarray]]) -> bool:
    total = variance = count = 0.0
    for first, second in classes:
        cosines = _unit_rows(first - first.mean(0)) @ _unit_rows(second - second.mean(0)).T
        centred = cosines - cosines.mean(0) - cosines.mean(1, keepdims=True) + cosines.mean()
        total += np.trace(centred)
        variance += np.square(centred).sum() / (len(first) - 1)  # Of that trace, over all pairings.
        count += len(first)
    # Without its sign, since a negative is a copy too.
    return bool(abs(total) >= _SIMILARITY * count and total**2 > _DEVIATIONS**2 * variance)


def _unit_rows(rows: np.ndarray) -> np.ndarray:
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-9)
