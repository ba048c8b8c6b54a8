"""Copies that the pixels give away: re-saved, resized, mirrored and turned ones, under any name."""

from collections.abc import Iterator

import numpy as np

from anchorprobe_core.data.groups.signatures import WAVES

_FARTHEST, _SURELY, _SHARE_OF_CROWD = 0.25, 0.02, 0.25
"""Distances between edges, which are 1.4 for unrelated pictures. docs/benchmarks.md has what they miss."""
_CROWD = 32
"""Digits, cells and product photos have many near neighbours. A copy must be far nearer than this one of them."""
_TREES, _LEAF, _COARSE = 6, 192, 8


def lookalikes(edges: np.ndarray) -> np.ndarray:
    """Pairs of rows [M, 2] that show one picture, from each image's `edges` [N, W, W].

    Only images that share a leaf of a random tree are compared, so the time grows about linearly.
    """
    rows = np.flatnonzero(edges.any((1, 2)))
    if len(rows) < 2:
        return np.empty((0, 2), np.int64)
    crowds, proposed, distances = np.full(len(edges), np.inf), [], []
    for leaf in map(rows.__getitem__, _leaves(edges[rows, :_COARSE, :_COARSE])):
        apart = _distances(edges[leaf].astype(np.float32))
        if len(leaf) > _CROWD:
            crowds[leaf] = np.minimum(crowds[leaf], np.partition(apart, _CROWD)[:, _CROWD])
        near = _are_copies(apart, crowds[leaf, None], crowds[leaf])
        first, second = np.nonzero(np.triu(near, 1))
        proposed.append(np.stack([leaf[first], leaf[second]], 1))
        distances.append(apart[first, second])
    pairs = np.concatenate(proposed)  # Later leaves may have shown them to be in a closer crowd.
    return np.unique(pairs[_are_copies(np.concatenate(distances), *crowds[pairs.T])], axis=0)


def _are_copies(distances: np.ndarray, crowd: np.ndarray, other_crowd: np.ndarray) -> np.ndarray:
    return distances <= (_SHARE_OF_CROWD * np.minimum(crowd, other_crowd)).clip(_SURELY, _FARTHEST)


def _distances(edges: np.ndarray) -> np.ndarray:
    """[N, N], in the nearest of the eight orientations. A mirror negates the odd waves, and a turn also transposes."""
    best = np.full((len(edges), len(edges)), -1, np.float32)
    edges = edges / np.linalg.norm(edges, axis=(1, 2), keepdims=True)
    own = _by_parity(edges)
    for other in (own, _by_parity(edges.transpose(0, 2, 1))):
        even, odd_across, odd_down, odd = own @ other.transpose(0, 2, 1)
        alike = even + np.maximum(abs(odd_across + odd_down) + odd, abs(odd_across - odd_down) - odd)
        best = np.maximum(best, alike)
    return np.sqrt(np.maximum(2 - 2 * best, 0))


def _by_parity(edges: np.ndarray) -> np.ndarray:
    """[4, N, W * W / 4]."""
    halves = edges.reshape(-1, WAVES // 2, 2, WAVES // 2, 2)
    return halves.transpose(2, 4, 0, 1, 3).reshape(4, len(edges), (WAVES // 2) ** 2)


def _leaves(edges: np.ndarray) -> Iterator[np.ndarray]:
    """Sorted rows of similar images, in any orientation. Each row is in one leaf of each tree."""
    down, across = np.triu_indices(edges.shape[1])
    upper, lower = abs(edges[:, down, across]), abs(edges[:, across, down])
    points = np.concatenate([np.maximum(upper, lower), np.minimum(upper, lower)], 1).astype(np.float32)
    rng = np.random.default_rng(0)
    nodes = [np.arange(len(points))] * (_TREES if len(points) > _LEAF else 1)
    while nodes:
        rows = nodes.pop()
        if len(rows) <= _LEAF:
            yield np.sort(rows)
        else:
            heights = points[rows] @ rng.standard_normal(points.shape[1], np.float32)
            nodes += np.array_split(rows[np.argsort(heights, kind="stable")], 2)
