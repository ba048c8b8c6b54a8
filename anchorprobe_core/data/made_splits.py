"""A test split for the domains that came without one. It never parts a group."""

import zlib

import numpy as np

from anchorprobe_core import dividing
from anchorprobe_core.data.manifest import Images, Manifest
from anchorprobe_core.data.sampling import shuffled_classes
from anchorprobe_core.errors import counted
from anchorprobe_core.storage.hashes import find_rows, first_rows, hash_bytes, short_hashes


def make_splits(manifest: Manifest, keys: list[tuple[str, str]]) -> None:
    """Replace the parts `keys`. They are split together, since a group may lie in several."""
    parts = {key[0]: manifest.parts.pop(key) for key in keys}
    images = Images.join(list(parts.values()))
    test, settings = _drawn(manifest, parts, images), manifest.settings
    groups = len(images.distinct_groups)
    is_poor = len(np.unique(images.groups[test])) < 2 or len(set(images.classes[test])) < 2 <= len(images.class_names)
    if is_poor and groups < len(images.pictures):
        manifest.too_few_groups = (
            f'the {len(images):,} images of "{manifest.name}" are in {counted(groups, "group")} of subjects and '
            f"copies, too few to hold out {100 * settings.held_out_share:g}% of them with two groups and two classes; "
            "a fair test needs each class in at least two groups; if it is, raise test_fraction or use `folds`"
        )
        test[:] = False
    manifest.made_tests = np.unique(images.groups[test])
    for (domain, part), own in zip(parts.items(), np.split(test, np.cumsum([*map(len, parts.values())])), strict=False):
        for split, rows in (("train", ~own), ("test", own)):
            if rows.any():
                manifest.parts[domain, split] = part.take(rows)
        manifest.made_splits.add(domain)


def class_numbers(images: Images, *salt: str) -> np.ndarray:
    """A number for each row's class [N], which no other class has a say in."""
    numbers = {name: zlib.crc32(ascii([name, *salt]).encode()) for name in images.class_names}
    return np.fromiter(map(numbers.__getitem__, images.classes), np.int64, len(images))


def parted(groups: np.ndarray, sides: np.ndarray) -> np.ndarray:
    """Flags [N] of the rows that are on another side than the first of their group."""
    return sides != sides[first_rows(groups)]


def _given_sides(manifest: Manifest, images: Images) -> np.ndarray:
    """For each of `images`, 0 if its group is in a train split that another domain came with, 1 in a test, else -1."""
    sides = np.full(len(images), -1)
    for side, wanted in ((1, "test"), (0, "train")):
        groups = [part.groups for (_, split), part in manifest.parts.items() if split == wanted]
        sides[np.isin(images.groups, np.concatenate([images.groups[:0], *groups]))] = side
    return sides


def _drawn(manifest: Manifest, parts: dict[str, Images], images: Images) -> np.ndarray:
    """Flags [N] of the test rows of `images`, which are `parts` joined."""
    settings, given = manifest.settings, _given_sides(manifest, images)
    share, seed, test, free = settings.held_out_share, settings.seed, given == 1, given < 0
    if settings.split_by != "class":
        plain = _by_order(parts, share, seed) if settings.split_by == "order" else _by_content(images, share, seed)
        astray = parted(images.groups, plain) | (~free & (plain != test))
        if not astray.any():
            return plain
        count = counted(len(np.unique(images.groups[astray])), "group")
        manifest.choices.append(f"split_by: {settings.split_by} alone would part {count}, so the split goes by groups")
        if settings.split_by == "content":
            return np.where(free, plain[find_rows(short_hashes(images.hashes), images.groups)], test)
    # A lone domain is named after its dataset, which must have no say.
    classes = np.concatenate([class_numbers(part, *([name] * (len(parts) > 1))) for name, part in parts.items()])
    if free.any():
        test[free] = dividing.held_out(classes[free], images.groups[free], share, seed)
    return test


def _by_order(parts: dict[str, Images], share: float, seed: int) -> np.ndarray:
    """Byte-identical files stay together."""
    sides: dict[bytes, bool] = {}
    for images in parts.values():
        for rows in shuffled_classes(images, seed):
            wanted = min(len(rows) - 1, max(1, round(share * len(rows))))
            for row in rows:
                wanted -= sides.setdefault(images.hashes[row], wanted > 0)
    return np.array([sides[content] for images in parts.values() for content in images.hashes])


def _by_content(images: Images, share: float, seed: int) -> np.ndarray:
    """No other image has a say, and a larger `share` includes a smaller one."""
    salt = f" split {seed}".encode()
    return np.array([int(hash_bytes(content, salt)[:12], 16) < share * 16**12 for content in images.hashes])
