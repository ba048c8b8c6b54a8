"""Passes that a store at another K has made already.

The references of a family are prefixes of one sequence. So a store's views stand in for their passes, and a smaller
K's mean and spread are where the running sums of a larger K go on from.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from operator import call

import numpy as np

from feature_cache.missing import Start, Work
from feature_cache.request import family_of
from feature_cache.store import OpenStore, stores_in

Parts = list[tuple[Start | None, np.ndarray]]
"""Each start, with flags [N] of the images that it serves."""


def with_starts(works: list[Work], agreed: Callable[[Callable[[], Parts]], Parts] = call) -> list[Work]:
    """The same work, cut by the store that spares each image the most passes.

    Another job may be adding to such a store, so ranks must have `agreed` on what it holds.
    """
    return [
        Work(work.requests, work.images.take(own), start)
        for work in works
        for start, own in agreed(partial(_parts, work))
        if own.any()
    ]


def _parts(work: Work) -> Parts:
    parts: Parts = []
    left = np.ones(len(work.images), bool)
    for start in sorted(_starts(work), key=lambda start: replace(work, start=start).passes):
        own = left & OpenStore(start.store).index.has(work.images.hashes)
        parts.append((start, own))
        left &= ~own
    return [*parts, (None, left)]


def _starts(work: Work) -> Iterator[Start]:
    """Only float32 storage holds the numbers as they were computed."""
    lead, least = work.requests[0], min(request.passes for request in work.requests)
    for store in stores_in(lead.cache_dir) if lead.references else ():
        key = store.key()
        if family_of(key) != lead.family or key["storage"] != "float32":
            continue
        if key["views"] or (key["count"] <= least and not work.views):
            yield Start(store, key["count"], key["views"])
