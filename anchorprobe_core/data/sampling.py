"""Seeded, stratified choices of rows. Each class has its own stream, so adding one leaves the rest alone."""

import zlib

import numpy as np

from anchorprobe_core.data.manifest import Images
from anchorprobe_core.storage.hashes import hash_bytes


def _shuffled_classes(images: Images, *seed: int) -> list[np.ndarray]:
    return [
        np.random.default_rng([*seed, zlib.crc32(ascii(name).encode())]).permutation(rows)
        for name, rows in sorted(images.rows_by_class().items())
    ]


def per_class(images: Images, count: int, *seed: int) -> np.ndarray:
    """Up to `count` rows of each class, sorted. A larger count includes a smaller one."""
    return np.sort(np.concatenate([rows[:count] for rows in _shuffled_classes(images, *seed)]))


def stratified(images: Images, count: int, *seed: int) -> np.ndarray:
    """Up to `count` rows, sorted, spread as evenly over the classes as their sizes allow."""
    classes = _shuffled_classes(images, *seed)
    turn = np.random.default_rng(seed).random(len(classes))
    places = np.concatenate([np.arange(len(rows)) + first for rows, first in zip(classes, turn, strict=True)])
    return np.sort(np.concatenate(classes)[np.argsort(places)[:count]])


def held_out(images: Images, fraction: float, seed: int, sides: dict[bytes, bool]) -> np.ndarray:
    """Flags [N] of the test rows. `sides` keeps byte-identical files together, across calls too."""
    test = np.zeros(len(images), bool)
    for rows in _shuffled_classes(images, seed):
        wanted = min(len(rows) - 1, max(1, round(fraction * len(rows))))
        for row in rows:
            test[row] = sides.setdefault(images.hashes[row], wanted > 0)
            wanted -= int(test[row])
    return test


def held_out_by_content(images: Images, fraction: float, seed: int) -> np.ndarray:
    """Flags [N] of the test rows. No other image has a say, and a larger `fraction` includes a smaller one."""
    salt = f" split {seed}".encode()
    return np.array([int(hash_bytes(content, salt)[:12], 16) < fraction * 16**12 for content in images.hashes])
