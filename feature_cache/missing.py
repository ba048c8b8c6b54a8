"""Which images still need which features."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np

from anchorprobe_core.data.manifest import Images
from anchorprobe_core.storage.hashes import find_rows
from feature_cache.request import Request

Wanted = Mapping[Request, Sequence[Images]]


@dataclass(frozen=True)
class Work:
    """Images that the same requests lack, so that one decoding and one run of passes serves them all."""

    requests: list[Request]
    images: Images

    @property
    def views(self) -> int:
        return max((request.passes for request in self.requests if request.views), default=0)

    @property
    def passes(self) -> int:
        """Forward rows for each image."""
        return max(request.passes for request in self.requests) + self.views


def families(wanted: Wanted) -> list[Wanted]:
    """Group the requests that can share passes, and merge those with one store."""
    groups: dict[str, dict[Request, list[Images]]] = {}
    for request, parts in wanted.items():
        group = groups.setdefault(request.family, {})
        twin = next((other for other in group if other.store == request.store), request)
        group.setdefault(twin, []).extend(parts)
    return list(groups.values())


def is_extracted(family: Wanted) -> bool:
    """Whether its stores hold all that is wanted, and no damaged file."""
    return not any(request.store.damaged() for request in family) and not missing_work(family)


def missing_work(family: Wanted) -> list[Work]:
    """What the stores of one family lack, counting the images of damaged shards."""
    lacking = {request: _not_stored(request, parts) for request, parts in family.items()}
    images = Images.join(list(lacking.values())).distinct()
    if not len(images):
        return []
    # Flags [images, requests]. Images with the same row of flags make one piece of work.
    lacks = np.stack([find_rows(part.hashes, images.hashes) >= 0 for part in lacking.values()], 1)
    return [Work(list(compress(lacking, row)), images.take((lacks == row).all(1))) for row in np.unique(lacks, axis=0)]


def _not_stored(request: Request, parts: Sequence[Images]) -> Images:
    images = Images.join(list(dict.fromkeys(parts)))
    return images.take(find_rows(request.store.hashes(), images.hashes) < 0)
