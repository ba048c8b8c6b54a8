"""Finding the images that a list or a table names."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cache, cached_property, lru_cache
from itertools import islice
from pathlib import Path
from urllib.parse import unquote

import numpy as np

from anchorprobe_core.data.names import canonical, splits_in
from anchorprobe_core.data.sources.masks import is_flat, names_masks, pictures_below
from anchorprobe_core.data.sources.trees import plain_stem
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
        self.root, self._ending_in = root, cache(self._index)

    @cached_property
    def _files(self) -> list[str]:
        return [file for files in pictures_below(self.root).values() for file in files]

    def _index(self, depth: int) -> dict[tuple[str, ...], list[str]]:
        found = defaultdict(list)
        for file in self._files:
            found[_ending(file, depth)].append(file)
        return found

    def _matches(self, path: str) -> tuple[int, list[str]]:
        """The files that share the most levels with the end of `path`, whatever their suffix, and how many that is."""
        found: tuple[int, list[str]] = 0, []
        for depth in range(1, len(_levels(path)) + 1):
            if not (files := self._ending_in(depth).get(_ending(path, depth))):
                break
            found = depth, files
        return found

    def knows(self, paths: Sequence[str]) -> bool:
        return 2 * sum(bool(self._matches(path)[1]) for path in paths) > len(paths)

    def files_of(self, paths: Sequence[str], splits: Iterable[str], choices: list[str]) -> list[str]:
        """Each path from `root`, or as it is if there is no such file. A file in the folder of the row's split wins.

        All must agree on as many levels as most do, or a missing `cat/1.jpg` would be taken to be `dog/1.jpg`.
        """
        matches = list(map(self._matches, paths))
        depths = sorted(depth for depth, _ in matches if depth)
        files, named = [], dict[str, str]()
        for path, split, (depth, options) in zip(paths, splits, matches, strict=False):
            is_near = depth >= min(depths[len(depths) // 10], len(_levels(path)))
            options = _likeliest(path, split, options) if is_near else []
            if len(options) > 1:
                raise UserError(f'"{path}" could be any of {listing(options, 3)}; give its path from "{self.root}"')
            if options and named.setdefault(options[0], path) != path:
                raise UserError(f'"{named[options[0]]}" and "{path}" would both be {self.root / options[0]}')
            files.append(options[0] if options else path)
        choices += [
            f'the images are found by name under "{self.root}": "{named[one]}" is "{one}"' for one in islice(named, 1)
        ]
        return files


def _likeliest(path: str, split: str, files: list[str]) -> list[str]:
    """Never one in the folder of another split than the path itself names."""
    if own := _splits_of(os.path.dirname(path)):
        files = [file for file in files if not _splits_of(os.path.dirname(file)) - own]
    if len(files) > 1:
        files = [file for file in files if _levels(file)[-1] == _levels(path)[-1]] or files
        files = [file for file in files if _splits_of(os.path.dirname(file)) == _splits_of(split) != set()] or files
    return files


_splits_of = lru_cache(4096)(splits_in)


def _ending(path: str, depth: int) -> tuple[str, ...]:
    *folders, name = _levels(path)[-depth:]
    return *folders, plain_stem(name)


def _levels(path: str) -> list[str]:
    """An address may be escaped, and may have the path in its query, as Label Studio's do, or end in a signature."""
    if "://" in path or "?d=" in path:
        path = unquote(re.sub(r"\?.*", "", path.replace("?d=", "/")))
    return canonical(path).casefold().split("/")
