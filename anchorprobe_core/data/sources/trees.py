"""The images under a folder."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from anchorprobe_core.data.names import canonical
from anchorprobe_core.data.pixels.decoding import IMAGE_SUFFIXES, SUFFIX_PATTERN, looks_like_image
from anchorprobe_core.errors import UserError

Folder = tuple[str, ...]
Tree = dict[Folder, list[str]]
"""The paths of the images in each folder that has any."""
_LITTER = {"__macosx", "thumbs.db", "desktop.ini"}
_SIDECARS = {"txt", "md", "csv", "tsv", "json", "jsonl", "xml", "yaml", "yml"}
_FILLERS = {"images", "image", "imgs", "img", "jpg", "jpegimages"}
_SUFFIX = re.compile(rf"{SUFFIX_PATTERN}$")


def without_fillers(folder: Folder) -> Folder:
    """Without those, such as `images`, that are only there to hold the files."""
    return tuple(name for name in folder if name.lower() not in _FILLERS)


def plain_stem(path: str) -> str:
    """A file's name in lower case, less the suffix of an image."""
    return _SUFFIX.sub("", canonical(path.rpartition("/")[2]).casefold())


def tree_of(root: Path) -> tuple[Tree, list[str]]:
    """With the paths of the files that are not images."""
    others: list[str] = []
    return dict(_walk(root, (), frozenset(), others)), others


def _walk(path: Path, folder: Folder, above: frozenset[Path], others: list[str]) -> Iterator[tuple[Folder, list[str]]]:
    """Each folder that holds images, with their paths from the root, in sorted order. Follows links."""
    if (real := path.resolve()) in above:
        raise UserError(f'the link "{path}" leads back to a folder above it')
    prefix = "".join(f"{part}/" for part in folder)
    images, below = [], []
    with os.scandir(path) as entries:
        for entry in sorted(entries, key=lambda entry: canonical(entry.name)):
            extension = entry.name.rpartition(".")[2].lower()
            if entry.name.startswith(".") or entry.name.lower() in _LITTER:
                continue
            if entry.is_dir():
                below.append(entry.name)
            elif entry.is_symlink() and extension not in IMAGE_SUFFIXES and not os.path.exists(entry.path):
                raise UserError(f'the link "{entry.path}" leads nowhere')
            elif extension in IMAGE_SUFFIXES or (extension not in _SIDECARS and looks_like_image(entry.path)):
                images.append(prefix + entry.name)
            else:
                others.append(prefix + entry.name)
    if images:
        yield folder, images
    for child in below:
        yield from _walk(path / child, (*folder, child), above | {real}, others)
