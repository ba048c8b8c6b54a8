"""Finding the images that a list or a table names."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import takewhile
from pathlib import Path
from urllib.parse import unquote

import numpy as np

from anchorprobe_core.data.names import canonical, splits_in
from anchorprobe_core.data.sources.masks import is_flat, names_masks, without_masks
from anchorprobe_core.data.sources.trees import plain_stem, tree_of
from anchorprobe_core.errors import UserError, listing


def spelling_on_disk(root: Path, path: str) -> str:
    if path.isascii():
        return path
    spellings = (path, canonical(path), unicodedata.normalize("NFD", path))
    return next((spelling for spelling in spellings if os.path.exists(root / spelling)), path)


def sample_of(paths: Sequence[str] | np.ndarray) -> list[str]:
    """A few, evenly spread, from the first on."""
    return list(paths[:: max(1, len(paths) // 16)])


def found_in(folder: Path, paths: Sequence[str]) -> list[bool]:
    return [os.path.isfile(folder / spelling_on_disk(folder, path)) for path in paths]


def folder_of_images(
    root: Path, paths: Sequence[str], choices: list[str], advice: Callable[[str], str], likely: str = ""
) -> Path:
    """`root`, unless it has none of a sample of `paths`, and one folder in it, or the one above it, has them all.

    One with the same split in its name as `likely` wins, since `train/` and `test/` often use the same names.
    """
    sample = sample_of(paths)
    if any(found_in(root, sample)):
        return root
    near = [*sorted(entry for entry in root.glob("[!.]*") if entry.is_dir()), root.resolve().parent]
    holders = [folder for folder in near if all(found_in(folder, sample))]
    holders = [folder for folder in holders if not (names_masks(folder.name) and is_flat(folder / sample[0]))]
    holders = [folder for folder in holders if splits_in(folder.name) == splits_in(likely) != set()] or holders
    if len(holders) > 1:
        raise UserError(f'"{sample[0]}" is in each of {listing(holders)}; choose one, as in {advice("<folder>")}')
    choices += [f'the paths are taken to start from "{folder}", where the images are' for folder in holders]
    return holders[0] if holders else root


class Below:
    """The images anywhere under `root`, for bare names and for the paths or addresses of another machine."""

    def __init__(self, root: Path) -> None:
        self.root = root

    @cached_property
    def _by_stem(self) -> dict[str, list[str]]:
        found = defaultdict(list)
        for files in without_masks(self.root, tree_of(self.root)[0])[0].values():
            for file in files:
                found[plain_stem(file)].append(file)
        return found

    def _matches(self, path: str) -> dict[str, int]:
        """The files of that name, whatever its suffix, with how many of the last levels of their paths agree."""
        levels = _levels(path)
        files = self._by_stem.get(plain_stem(levels[-1]), ())
        return {file: 1 + _agreeing(levels[-2::-1], _levels(file)[-2::-1]) for file in files}

    def knows(self, paths: Sequence[str]) -> bool:
        return 2 * sum(map(bool, map(self._matches, paths))) > len(paths)

    def files_of(self, paths: Sequence[str], choices: list[str], likely: str = "") -> list[str]:
        """Each path from `root`, or as it is if there is no such file. One in the split that `likely` names wins.

        All must agree on as many levels as most do, or a missing `cat/1.jpg` would be taken to be `dog/1.jpg`.
        """
        matches = list(map(self._matches, paths))
        depths = sorted(max(own.values()) for own in matches if own)
        files, named = [], dict[str, str]()
        for path, own in zip(paths, matches, strict=True):
            least = max(min(depths[len(depths) // 10], len(_levels(path))), *own.values(), 0)
            options = [file for file, depth in own.items() if depth >= least]
            options = [file for file in options if _levels(file)[-1] == _levels(path)[-1]] or options
            options = [
                file for file in options if splits_in(os.path.dirname(file)) == splits_in(likely) != set()
            ] or options
            if len(options) > 1:
                raise UserError(f'"{path}" could be any of {listing(options, 3)}; give its path from "{self.root}"')
            if options and named.setdefault(options[0], path) != path:
                raise UserError(f'"{named[options[0]]}" and "{path}" would both be {self.root / options[0]}')
            files.append(options[0] if options else path)
        path, file = next(((named[file], file) for file in named), (paths[0], paths[0]))
        choices.append(f'the images are found by name under "{self.root}": "{path}" is "{file}"')
        return files


def _levels(path: str) -> list[str]:
    """An address may be escaped, and may have the path in its query, as Label Studio's do, or end in a signature."""
    if "://" in path or "?d=" in path:
        path = unquote(re.sub(r"\?.*", "", path.replace("?d=", "/")))
    return canonical(path).casefold().split("/")


def _agreeing(first: list[str], second: list[str]) -> int:
    return len(list(takewhile(bool, map(str.__eq__, first, second))))
