"""Where the files are that a table's paths name."""

import os
import re
from pathlib import Path

import numpy as np

from anchorprobe_core.data.manifest import Manifest
from anchorprobe_core.data.names import splits_in
from anchorprobe_core.data.pixels.decoding import SUFFIX_PATTERN
from anchorprobe_core.data.settings import TableSettings
from anchorprobe_core.data.sources.finding import Below, folder_of_images, found_in, sample_of, spelling_on_disk
from anchorprobe_core.data.sources.rows import Column
from anchorprobe_core.errors import UserError, located, require_path

_IMAGE_PATH = re.compile(rf"{SUFFIX_PATTERN}\b", re.IGNORECASE)
_SUFFIXES = (".jpg", ".png", ".jpeg", ".JPEG", ".JPG", ".tif")


def is_image_path(cell: str) -> bool:
    return bool(_IMAGE_PATH.search(cell))


def locate(paths: np.ndarray, splits: Column, file: Path, settings: TableSettings, manifest: Manifest) -> Path:
    """The folder that the images' ids start from. `paths` are changed to start there too."""
    given, said = require_path(settings.root) if settings.root else file.parent, list[str]()
    start, ending = _start(given, paths, len(splits.values) > 1, file, said)
    if start is None or _may_hold_only_some(start, ending, given, paths, splits):
        below, told = Below(given), list[str]()
        with located(file):
            own = (split or file.stem for split in splits.take(np.arange(len(paths))))
            found = below.files_of(paths.tolist(), own, told) if below.knows(sample_of(paths)) else paths.tolist()
        pairs = ((one, path) for one, path in zip(found, paths, strict=True) if one != path)
        if any(start is None or given / one != start / f"{path}{ending}" for one, path in pairs):
            paths[:], start, ending, said = found, given, "", told
    manifest.choices += said
    start = start or given
    root, prefix = _root(start, settings) if not Path(paths[0]).is_absolute() else (start, "")
    for row, path in enumerate(paths):
        paths[row] = spelling_on_disk(root, prefix + path + ending)
    return root


def _start(given: Path, paths: np.ndarray, has_splits: bool, file: Path, choices: list[str]) -> tuple[Path | None, str]:
    """The one folder that a sample of the paths start from, if there is one, and the suffix that they lack."""
    sample = sample_of(paths)
    for suffix in ("",) if is_image_path(sample[0]) else ("", *_SUFFIXES):
        named, said = [path + suffix for path in sample], list[str]()
        try:
            folder = folder_of_images(given, named, said, lambda one: f"`root: {one}`", file.stem)
        except UserError:
            if has_splits:  # Each may have a folder of its own.
                break
            raise
        if (all if suffix else any)(found_in(folder, named)):
            choices += [*said, *([f'"{suffix}" is added to the paths'] if suffix else [])]
            return folder, suffix
    return None, ""


def _may_hold_only_some(start: Path, ending: str, given: Path, paths: np.ndarray, splits: Column) -> bool:
    """A folder or suffix that was guessed from a sample may be that of one part of a download, or of one split."""
    if (start, ending) == (given, "") or not start.is_relative_to(given):
        return False
    is_of_one_split = len(splits.values) > 1 and bool(splits_in(start.name))
    return is_of_one_split or not all(os.path.isfile(f"{start}/{path}{ending}") for path in paths)


def _root(start: Path, settings: TableSettings) -> tuple[Path, str]:
    """The folder that ids start from, and the way from there to `start`."""
    top = settings.root or settings.path
    if not settings.path.is_dir() or start == top or not start.is_relative_to(top):
        return start, ""
    return top, f"{start.relative_to(top).as_posix()}/"  # The tables of a folder may each have a file of one name.
