"""Text files that name images, and finding the images that they name."""

import os
import unicodedata
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from anchorprobe_core.data.names import canonical, splits_in
from anchorprobe_core.errors import UserError, listing


def text_of(file: Path) -> str:
    try:
        return file.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise UserError(f"{file} is not UTF-8 text (byte {error.start}); save it as UTF-8") from error


def lines_of(file: Path) -> list[tuple[int, str]]:
    """Those that are not empty, stripped, with their numbers."""
    return [(number, line) for number, line in enumerate(map(str.strip, text_of(file).split("\n")), 1) if line]


def plain_path(path: str) -> str:
    return path.replace("\\", "/").removeprefix("./")


def spelling_on_disk(root: Path, path: str) -> str:
    if path.isascii():
        return path
    spellings = (path, canonical(path), unicodedata.normalize("NFD", path))
    return next((spelling for spelling in spellings if os.path.exists(root / spelling)), path)


def sample_of(paths: Sequence[str] | np.ndarray) -> list[str]:
    """A few, evenly spread, from the first on."""
    return list(paths[:: max(1, len(paths) // 16)])


def folder_of_images(
    root: Path, paths: Sequence[str], choices: list[str], advice: Callable[[Path], str], likely: str = ""
) -> Path:
    """`root`, unless it has none of a sample of `paths`, and one folder in it, or the one above it, has them all.

    One with the same split in its name as `likely` wins, since `train/` and `test/` often use the same names.
    """
    sample = sample_of(paths)

    def found_in(folder: Path) -> list[bool]:
        return [os.path.exists(folder / spelling_on_disk(folder, path)) for path in sample]

    if any(found_in(root)):
        return root
    near = [*sorted(entry for entry in root.glob("[!.]*") if entry.is_dir()), root.resolve().parent]
    holders = [folder for folder in near if all(found_in(folder))]
    holders = [folder for folder in holders if splits_in(folder.name) == splits_in(likely) != set()] or holders
    if len(holders) > 1:
        raise UserError(f'"{sample[0]}" is in each of {listing(holders)}; choose one, as in {advice(holders[0])}')
    choices += [f'the paths are taken to start from "{folder}", where the images are' for folder in holders]
    return holders[0] if holders else root
