"""From pairs of images that belong together to a number for each picture and each group."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from anchorprobe_core.data.groups.search import find_copies
from anchorprobe_core.data.manifest import Images, Manifest
from anchorprobe_core.storage.hashes import among, short_hashes

_NO_PAIRS = np.empty((0, 2), np.uint64)


def components(pairs: np.ndarray, count: int) -> np.ndarray:
    """For each of `count` nodes, the least one that `pairs` [M, 2] connect it to.

    Importing SciPy's would add a quarter to the time of a rerun.
    """
    roots = np.arange(count)
    while len(pairs := pairs[pairs[:, 0] != pairs[:, 1]]):
        np.minimum.at(roots, pairs.max(1), pairs.min(1))
        while (roots != roots[roots]).any():
            roots = roots[roots]
        pairs = roots[pairs]
    return roots


@dataclass(frozen=True)
class _Chains:
    """Gives each number the least content hash that a chain of pairs joins it to, so that no name has a say."""

    members: np.ndarray
    leaders: np.ndarray

    @classmethod
    def of(cls, pairs: np.ndarray, contents: np.ndarray) -> "_Chains":
        members, ends = np.unique(pairs[pairs[:, 0] != pairs[:, 1]].ravel(), return_inverse=True)
        if not len(members):
            return cls(members, members)
        chain = components(ends.reshape(-1, 2), len(members))
        leaders, is_content = np.full(len(members), members[-1]), among(np.sort(contents), members)
        np.minimum.at(leaders, chain[is_content], members[is_content])
        return cls(members, leaders[chain])

    def __call__(self, numbers: np.ndarray) -> np.ndarray:
        if not len(self.members):
            return numbers
        rows = np.searchsorted(self.members, numbers).clip(max=len(self.members) - 1)
        return np.where(self.members[rows] == numbers, self.leaders[rows], numbers)


class Grouping:
    """What `parts` say of themselves, joined with further pairs of `copies` [M, 2].

    `picture` and `group` take short hashes, or the `origins` or `groups` of images.
    """

    def __init__(self, parts: Iterable[Images], copies: np.ndarray = _NO_PAIRS) -> None:
        columns = zip(*((short_hashes(part.hashes), part.origins, part.groups) for part in parts), strict=True)
        contents, origins, groups = map(np.concatenate, columns)
        copies = np.concatenate([copies, np.stack([contents, origins], 1)])
        self.picture = _Chains.of(copies, contents)
        self.group = _Chains.of(np.concatenate([copies, np.stack([contents, groups], 1)]), contents)

    def applied(self, images: Images) -> Images:
        return replace(images, origins=self.picture(images.origins), groups=self.group(images.groups))


def group_within(manifest: Manifest, same_name_is_copy: bool | None, memory: Path) -> None:
    """Give each image its picture and its group. Without `find_copies`, only those that the data declares."""
    manifest.searched = _worth_searching(manifest) if manifest.settings.find_copies else {}
    copies = find_copies(manifest.searched, same_name_is_copy, memory) if manifest.searched else _NO_PAIRS
    grouping = Grouping(manifest.parts.values(), copies)
    manifest.parts = {key: grouping.applied(images) for key, images in manifest.parts.items()}
    manifest.grouped = list(manifest.parts.values())


def group_across(manifests: Sequence[Manifest], same_name_is_copy: bool | None, memory: Path) -> Grouping:
    """Their own groups, joined where one holds a copy of another's image. Subjects' names join nothing here."""
    copies = _NO_PAIRS
    if len(searched := [manifest for manifest in manifests if manifest.searched]) > 1:
        parts = {
            (f"{manifest.name}/{domain}", split): images
            for manifest in searched
            for (domain, split), images in manifest.searched.items()
        }
        copies = find_copies(parts, same_name_is_copy, memory)
        for manifest in searched:  # Its own search has had the last word on these.
            own = np.sort(np.concatenate([images.pictures for images in manifest.searched.values()]))
            copies = copies[~among(own, copies).all(1)]
    return Grouping((images for manifest in manifests for images in manifest.grouped), copies)


def _worth_searching(manifest: Manifest) -> dict[tuple[str, str], Images]:
    """Corrupted domains declare their copies, so the mildest one stands for the millions of ImageNet-C."""
    found, known = {}, np.empty(0, np.uint64)
    for key in sorted(manifest.parts, key=lambda key: (manifest.severities.get(key[0], 0), key)):
        images = manifest.parts[key]
        if key[0] in manifest.severities:
            images = images.take(~among(known, images.origins))
            known = np.union1d(known, images.origins)
        if len(images):
            found[key] = images
    return found
