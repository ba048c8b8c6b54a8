"""Studies of precomputed features whose right and wrong answers are chosen by the test."""

from pathlib import Path

import numpy as np

from tests.making import CLASSES, write_shapes

IMAGES = 600


def write_data(root, images=IMAGES):
    return write_shapes(Path(root), domains=["day"], train=3, test=images // 3)


def write_answers(file, root, right):
    """Any head gets the test images wrong that are not flagged `right`, in the order of their ids."""
    train, test = (
        sorted(path.relative_to(root) for path in root.glob(f"day/{split}/*/*")) for split in ("train", "test")
    )
    labels = np.array([CLASSES.index(path.parent.name) for path in train + test])
    labels[len(train) :] += ~np.asarray(right)
    np.savez(file, ids=[path.as_posix() for path in train + test], values=np.eye(3)[labels % 3])
    return {"precomputed": str(file)}


def first_right(share, images=IMAGES):
    """Flags of which a better model's include a worse one's."""
    return np.arange(images) < round(share * images)


def fixed(root, **shares):
    return {name: write_answers(f"{name}.npz", root, first_right(share)) for name, share in shares.items()}


def seeded(root, **shares):
    """Each model has a share for each seed."""
    for name, own in shares.items():
        for seed, share in enumerate(own):
            file = write_answers(f"{name}-{seed}.npz", root, first_right(share))["precomputed"]
            stored = dict(np.load(file))
            np.savez(file, **stored | {"values": stored["values"] + seed})  # No two seeds are one file.
    return {name: {"precomputed": f"{name}-{{seed}}.npz"} for name in shares}
