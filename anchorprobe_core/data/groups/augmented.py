"""Augmented copies that their names give away, as `IMG_7_aug1.jpg` and Roboflow's `IMG_7_jpg.rf.<hash>.jpg` do."""

import re
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from anchorprobe_core.data.groups.namesakes import Parts
from anchorprobe_core.data.names import loose, stem_of

_CHANGES = "aug(?:mented|mentation|ment)?|[hv]?flip(?:ped)?(?:[-_]?(?:h|v|lr|ud))?|mirror(?:ed)?|rot(?:ated?|ation)?"
_SUFFIX = re.compile(rf"(.+?)(?:[-_. ](?:{_CHANGES})(?:[-_]?-?\d{{1,3}})?)+", re.IGNORECASE)
_PREFIX = re.compile(r"aug(?:mented)?\d{0,3}[-_](.+)", re.IGNORECASE)
_ROBOFLOW = re.compile(r"(.+?)(?:(?:_(?:jpe?g|png|bmp|webp|tiff?))?[.-]rf[.-][0-9a-f]{16,})+", re.IGNORECASE)
_SEVERAL = 3
"""With fewer originals in a class, the number counts its pictures, as in `leaf_rot_17` and `cat_aug250`."""


def augmented_copies(parts: Parts) -> np.ndarray:
    """Pairs of rows [M, 2]: each augmented file with its original or, where that is not here, with a sibling."""
    files = list(_files(parts))
    derived = {row: original for row, (_, stem, _) in enumerate(files) if (original := _original(stem))}
    wanted, originals, stems = set(derived.values()), defaultdict(list), defaultdict(set)
    for row, (name, stem, places) in enumerate(files):
        if row in derived:
            stems[name].add(derived[row])
        elif stem in wanted:
            for place in places:
                originals[name, stem, place].append(row)
    siblings: dict[tuple[str, ...], int] = {}
    pairs = []
    for row, original in derived.items():
        name, stem, (folder, domain, anywhere) = files[row]
        nearest = next(filter(None, (originals[name, original, place] for place in (folder, domain, anywhere))), [])
        if len(nearest) == 1:
            pairs.append((row, nearest[0]))
        elif len(stems[name]) >= _SEVERAL or _ROBOFLOW.fullmatch(stem):
            pairs.append((row, siblings.setdefault((name, original, *(folder if nearest else domain)), row)))
    return np.array(pairs, np.int64).reshape(-1, 2)


def _files(parts: Parts) -> Iterator[tuple[str, str, list[tuple[str, ...]]]]:
    """Each row's class and stem, and the places that it is in: its folder, its domain, and anywhere."""
    for (domain, _), images in parts.items():
        for path, name in zip(images.ids, images.classes, strict=True):
            yield loose(name), stem_of(path), [(domain, path.rpartition("/")[0]), (domain,), ()]


def _original(stem: str) -> str | None:
    matches = (pattern.fullmatch(stem) for pattern in (_ROBOFLOW, _SUFFIX, _PREFIX))
    return next((_original(match[1]) or match[1] for match in matches if match), None)
