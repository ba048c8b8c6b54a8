"""Seeded, stratified choices of rows. Each class has its own stream, so adding one leaves the rest alone."""

import zlib

import numpy as np

from anchorprobe_core.data.manifest import Images


def shuffled_classes(images: Images, *seed: int) -> list[np.ndarray]:
    return [
        np.random.default_rng([*seed, zlib.crc32(ascii(name).encode())]).permutation(rows)
        for name, rows in sorted(images.rows_by_class().items())
    ]


def per_class(images: Images, count: int, *seed: int, by_group: bool = False) -> np.ndarray:
    """Up to `count` rows of each class, sorted. A larger count includes a smaller one.

    With `by_group`, no group gives a second picture before each has given one, and copies come last.
    """
    classes = shuffled_classes(images, *seed)
    if by_group:
        classes = [rows[np.argsort(_turns(images.groups[rows]), kind="stable")] for rows in classes]
        classes = [rows[np.argsort(_turns(images.origins[rows]), kind="stable")] for rows in classes]
    return np.sort(np.concatenate([rows[:count] for rows in classes]))


def _turns(values: np.ndarray) -> np.ndarray:
    """How many earlier rows have each row's value [N]."""
    order, turns = np.argsort(values, kind="stable"), np.empty(len(values), np.int64)
    turns[order] = np.arange(len(values)) - np.searchsorted(values[order], values[order])
    return turns


def stratified(images: Images, count: int, *seed: int) -> np.ndarray:
    """Up to `count` rows, sorted, spread as evenly over the classes as their sizes allow."""
    classes = shuffled_classes(images, *seed)
    turn = np.random.default_rng(seed).random(len(classes))
    places = np.concatenate([np.arange(len(rows)) + first for rows, first in zip(classes, turn, strict=True)])
    return np.sort(np.concatenate(classes)[np.argsort(places)[:count]])


def resamples(hashes: np.ndarray, groups: np.ndarray, classes: np.ndarray, count: int) -> list[np.ndarray]:
    """The rows of `count` random halves, in whole groups. A class that one would lack is in it whole.

    What is fitted on a half varies about as it would between new sets of the full size. A group's luck comes from the
    least of its short `hashes`, so it is the same in any order of the rows, and in any other set that holds the group.
    """
    order = np.argsort(hashes, kind="stable")
    _, first, group = np.unique(groups[order], return_index=True, return_inverse=True)
    luck = np.stack([np.random.default_rng(int(seed)).random(count) for seed in hashes[order][first]], 1)
    labels = np.unique(classes[order], return_inverse=True)[1]
    return [order[kept | (np.bincount(labels, kept)[labels] == 0)] for kept in luck[:, group] < 0.5]
