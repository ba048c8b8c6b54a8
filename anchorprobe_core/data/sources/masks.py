"""Segmentation masks, which datasets ship beside their images, and which are no data to a classifier."""

import re
from collections import defaultdict
from collections.abc import Container
from contextlib import suppress
from pathlib import Path

import numpy as np

from anchorprobe_core.data.pixels.decoding import for_looking
from anchorprobe_core.data.sources.trees import Folder, Tree, plain_stem, tree_of, without_fillers

_WORD = r"masks?|segs?|segm|segmaps?|segmentations?|ground[-_ ]?truths?|gts?|annotations?|labels?|trimaps?"
_ANYWHERE = re.compile(_WORD)
_FOLDER = re.compile(rf"(?:.*[-_. ])?(?:{_WORD})(?:[-_. ].*|class|object|fine)?", re.IGNORECASE)
_MARK = re.compile(rf"(?:[-_. ]|(?<=\d))(?:{_WORD})(?:[-_ ]?\d+)?$|^(?:{_WORD})[-_]")
_SAMPLE, _FLAT_COLOURS = 7, 64


def names_masks(name: str) -> bool:
    """Whether a folder or a column is called as one of masks would be."""
    return bool(_FOLDER.fullmatch(name))


def pictures_below(root: Path) -> Tree:
    return without_masks(root, tree_of(root)[0])[0]


def without_masks(root: Path, tree: Tree, classes: Container[str] = ()) -> tuple[Tree, list[str]]:
    """With the masks' paths. A name is not enough, since "mask" may be a class: each must have a picture of its own."""
    suspects: dict[str, list[tuple[Folder, str]]] = defaultdict(list)
    for folder, files in tree.items():
        if named := next((name for name in folder if names_masks(name) and name not in classes), None):
            suspects[named] += [(folder, file) for file in files]
        elif _ANYWHERE.search("/".join(files).lower()):
            for file in (file for file in files if _MARK.search(plain_stem(file))):
                suspects[""].append((folder, file))
    doubted, pictures = {file for own in suspects.values() for _, file in own}, defaultdict(list)
    for folder, files in tree.items() if suspects else ():
        for file in (file for file in files if file not in doubted):
            pictures[re.sub(r"^(?:image|img)[-_]|[-_](?:image|img)$", "", plain_stem(file))].append((folder, file))
    masks = {file for own in suspects.values() if _are_masks(root, own, pictures) for _, file in own}
    kept = {folder: [file for file in files if file not in masks] for folder, files in tree.items()} if masks else tree
    return {folder: files for folder, files in kept.items() if files}, sorted(masks)


def _are_masks(root: Path, suspects: list[tuple[Folder, str]], pictures: dict[str, list[tuple[Folder, str]]]) -> bool:
    """They are if they lie in a folder beside `images`, or are flat where their pictures are not or lie among them."""
    pairs, sample = [], suspects[:: 1 + len(suspects) // 100]
    for folder, file in sample:
        stem = plain_stem(file)
        own = pictures.get(stem) or pictures.get(re.sub(r"^(?:image|img)[-_]", "", _MARK.sub("", stem)), [])
        nearness = [len(set(beside) & set(folder)) + (beside == folder) for beside, _ in own]
        # A mask is of one picture. Class folders that each number their files from 0 offer several, none nearer.
        if len(own) == 1 or any(nearness):
            pairs.append((folder, file, *own[int(np.argmax(nearness))]))
    if 2 * len(pairs) <= len(sample):
        return False
    votes = [
        (without_fillers(beside) == tuple(name for name in folder if not names_masks(name)) != beside)
        or (is_flat(root / mask) and (folder == beside or not is_flat(root / picture)))
        for folder, mask, beside, picture in pairs[:: -(-len(pairs) // _SAMPLE)]
    ]
    return 2 * sum(votes) > len(votes)


def is_flat(file: Path) -> bool:
    """Of a few colours; or, as a JPEG file blurs those, nearly all black or white."""
    with suppress(Exception):  # A broken file is named if a model needs it.
        image = for_looking(file.read_bytes())
        grey = np.asarray(image.convert("L"))
        return image.getcolors(_FLAT_COLOURS) is not None or bool(np.mean((grey < 24) | (grey > 231)) > 0.95)
    return False
