"""Where a list or a table lies among class folders, how the two would differ as the data."""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from pathlib import Path

from anchorprobe_core.data.manifest import Manifest
from anchorprobe_core.data.sources.layouts import UnclearError, infer_layout
from anchorprobe_core.data.sources.masks import pictures_below

_NEARLY_ALL = 0.9
"""A list often leaves out a few broken files or duplicates."""


def against_folders(manifest: Manifest, folder: Path, is_cut: bool) -> tuple[list[str], bool]:
    """The differences, and whether any is grave. If the manifest `is_cut` on purpose, it may lack images."""
    root = folder.resolve()
    tree = pictures_below(root)
    try:
        levels = infer_layout(tree, {}).split("/") if tree else []
    except UnclearError:
        return [], False
    if len({place[-1:] for place in tree}) < 2:
        return [], False
    places = {f"{root}/{file}": place for place, files in tree.items() for file in files}
    listed = {
        images.where(row): {"class": name, "domain": domain, "split": None if domain in manifest.made_splits else split}
        for (domain, split), images in manifest.parts.items()
        for row, name in enumerate(images.classes)
    }
    shared, found = listed.keys() & places.keys(), []
    for depth, level in enumerate(levels):
        pairs = {(listed[file].get(level), places[file][depth]) for file in shared}
        if level == "class" and (_has_forks(pairs) or _has_forks((b, a) for a, b in pairs)):
            found.append("its labels are not those of the folders")
        elif level in ("domain", "split") and _has_forks(pairs):
            found.append(f"it merges the folders' {level}s")
    is_grave = bool(found)
    if shared and len(shared) < len(places) - len(manifest.skipped) and not is_cut:
        found.append(f"it has {len(shared):,} of the folders' {len(places):,} images")
        is_grave |= len(shared) < _NEARLY_ALL * len(places)
    return found, is_grave


def _has_forks(pairs: Iterable[tuple[Hashable, Hashable]]) -> bool:
    """Whether some first value goes with several second ones."""
    seconds = defaultdict(set)
    for first, second in pairs:
        seconds[first].add(second)
    return any(len(found) > 1 for found in seconds.values())
