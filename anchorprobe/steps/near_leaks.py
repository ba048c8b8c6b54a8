"""`check --near-duplicates`: scored images that are resized or re-saved copies of training images."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from anchorprobe.study.study import Study
from anchorprobe_core.data.manifest import Images, Manifest
from anchorprobe_core.data.near_duplicates import near_duplicates
from anchorprobe_core.storage.hashes import among, short_hashes


class NearLeak(NamedTuple):
    scored: str
    trained: str
    similarity: float


def near_leaks(study: Study, manifests: Sequence[Manifest]) -> tuple[list[NearLeak], int]:
    """The closest training image of each scored one that has any; and how many scored images there are."""
    sides = list(_sides(study, manifests))
    scored, trained = (list(dict.fromkeys(part for side in sides for part in side[at])) for at in range(2))
    if not scored or not trained:
        return [], 0
    queries, keys = Images.join(scored).distinct(), Images.join(trained).distinct()
    pairs = near_duplicates(queries, keys)
    asked = short_hashes(queries.hashes)[[pair.query for pair in pairs]]
    found = short_hashes(keys.hashes)[[pair.key for pair in pairs]]
    is_leak = np.any([_in_any(own, asked) & _in_any(theirs, found) for own, theirs in sides], 0)
    closest: dict[int, NearLeak] = {}
    for query, key, similarity in (pair for pair, leaks in zip(pairs, is_leak, strict=True) if leaks):
        closest.setdefault(query, NearLeak(queries.where(query), keys.where(key), similarity))
    return list(closest.values()), len(queries)


def _sides(study: Study, manifests: Sequence[Manifest]) -> Iterator[tuple[list[Images], list[Images]]]:
    """Images that are scored, with those that may have been trained on by then. Corruptions are copies by design."""
    parts = [
        (split, part) for data in manifests for (name, split), part in data.parts.items() if name not in data.synthetic
    ]
    yield [part for split, part in parts if split == "test"], [part for split, part in parts if split == "train"]
    arms = study.experiment.arms.values()
    fed = [study.data.training_images(feeder) for arm in arms for feeder in arm.feeders]
    for evaluation in study.data.evaluations.values():
        for source, targets in evaluation.targets_for.items():
            clean = [one.images for one in targets if one.domain not in study.data.manifest(one.dataset).synthetic]
            is_fitted = any(arm.probes[evaluation.name].is_fitted for arm in arms)
            yield clean, [*(source.parts("train").values() if is_fitted else ()), *fed]


def _in_any(parts: list[Images], hashes: np.ndarray) -> np.ndarray:
    return np.any([np.zeros(len(hashes), bool), *(among(part.pictures, hashes) for part in parts)], 0)
