"""`kind: folders`: data described by its folder tree."""

import os
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from anchorprobe_core.data.manifest import (
    UNLABELLED,
    UNSPLIT,
    Images,
    Manifest,
    chosen_domains,
)
from anchorprobe_core.data.names import SPLIT_NAMES, canonical, split_meant
from anchorprobe_core.data.pixels.decoding import IMAGE_SUFFIXES, looks_like_image
from anchorprobe_core.data.settings import FoldersSettings
from anchorprobe_core.errors import UserError, listing, require_path
from anchorprobe_core.storage.hashes import HASH, hash_json

_LITTER = {"__macosx", "thumbs.db", "desktop.ini"}
_SIDECARS = {"txt", "md", "csv", "tsv", "json", "jsonl", "xml", "yaml", "yml"}
_SEVERITIES = set("12345")
Folder = tuple[str, ...]


def read_folders(name: str, settings: FoldersSettings, memory: Path) -> Manifest:
    others: list[str] = []
    tree = dict(_walk(require_path(settings.root).resolve(), (), frozenset(), others))
    notes = [f"{len(others):,} files are not images and were ignored: {listing(others, 3)}"] if others else []
    if ("test",) in tree and any(len(f) == 2 and SPLIT_NAMES.get(f[0]) == "val" for f in tree):
        notes.append(f"{len(tree.pop(('test',))):,} unlabelled images in test/ were ignored")  # as in ImageNet
    if not tree:
        raise UserError(f'"{settings.root}" holds no images')
    layout = settings.layout or _infer_layout(tree)
    levels = [] if layout == "flat" else layout.split("/")

    rows: dict[tuple[str, str], tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
    severities = {}
    choices = [] if settings.layout else [f"the folders are read as layout: {layout}"]
    for folder, files in tree.items():
        if len(folder) < len(levels):
            raise UserError(f'"{files[0]}" is not inside the folders of layout {layout}')
        level = dict(zip(levels, map(canonical, folder), strict=False))
        domain = level.get("domain", name)
        split = _split(level["split"]) if "split" in level else UNSPLIT
        if level.get("split", split) != split:
            choices.append(f'the folder "{level["split"]}" is the {split} split')
        if "severity" in level:
            if level["severity"] not in _SEVERITIES:
                raise UserError(f'"{"/".join(folder[:2])}" is not a severity from 1 to 5')
            domain, split = f"{level['corruption']}_{level['severity']}", "test"
            severities[domain] = int(level["severity"])
        names, classes = rows[domain, split if levels else "test"]
        names += files
        classes += [level.get("class", UNLABELLED)] * len(files)

    domains = chosen_domains(rows, settings.domains, name)
    parts = {key: Images.of_files(settings.root, *rows[key], memory) for key in rows if key[0] in domains}
    if severities:
        parts = {key: _with_shared_origins(images) for key, images in parts.items()}
    manifest = Manifest(name, {}, parts, severities, notes=notes, choices=list(dict.fromkeys(choices)))
    manifest.number_classes((classes for _, classes in rows.values()), always_sorted=settings.class_ids == "sorted")
    return manifest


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


def _split(name: str) -> str:
    if (split := split_meant(name)) is None:
        raise UserError(f'the folder "{name}" is at the split level, but is none of {listing(SPLIT_NAMES)}')
    return split


def _are_splits(names: set[str]) -> bool:
    """One folder named Training says little; beside Testing it is a split."""
    meant = set(map(split_meant, names))
    return names <= SPLIT_NAMES.keys() or (None not in meant and len(meant) > 1)


def _infer_layout(tree: dict[Folder, list[str]]) -> str:
    def ambiguous(reason: str) -> UserError:
        return UserError(f"{reason}; set `layout` to say what the levels are, such as domain/split/class")

    shallow, deep = min(tree, key=len), max(tree, key=len)
    if len(shallow) != len(deep):
        raise ambiguous(f'"{tree[shallow][0]}" and "{tree[deep][0]}" lie at different depths')
    levels = [{folder[depth].lower() for folder in tree} for depth in range(len(deep))]
    is_split = list(map(_are_splits, levels))
    if not levels:
        return "flat"
    if is_split[-1]:
        raise ambiguous(f"the innermost folders, {listing(sorted(levels[-1]))}, could be splits or classes")
    if len(levels) == 1:
        return "class"
    if len(levels[-1]) == 1:
        raise ambiguous(f'every image lies in a folder "{deep[-1]}", which may not be a class')
    if is_split[0] and len(levels) <= 3:
        return "split/class" if len(levels) == 2 else "split/domain/class"
    if len(levels) == 2:
        if levels[0] & SPLIT_NAMES.keys():
            raise ambiguous(f"the top folders, {listing(sorted(levels[0]))}, could be splits or domains")
        if len(levels[0]) > 1 and len(levels[1]) == len(tree):
            raise ambiguous("the top folders share no subfolder, so they could be domains or classes")
        return "domain/class"
    if len(levels) == 3 and is_split[1]:
        return "domain/split/class"
    if len(levels) == 3 and levels[1] <= _SEVERITIES:
        return "corruption/severity/class"
    raise ambiguous(f'no level of "{tree[deep][0]}" holds only splits')


def _with_shared_origins(images: Images) -> Images:
    """In ImageNet-C, files of the same class and name are copies of one picture."""
    origins = np.array([hash_json(id_.split("/", 2)[2]) for id_ in images.ids], HASH)
    return replace(images, origins=origins)
