"""`kind: folders`: data described by its folder tree."""

import os
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from anchorprobe_core.data.manifest import UNLABELLED, UNSPLIT, Images, Manifest, chosen_domains
from anchorprobe_core.data.names import SPLIT_NAMES, canonical
from anchorprobe_core.data.patterns import Pattern
from anchorprobe_core.data.pixels.decoding import IMAGE_SUFFIXES, looks_like_image
from anchorprobe_core.data.settings import FoldersSettings
from anchorprobe_core.data.sources.label_files import filed_by_label, shipped_label_file
from anchorprobe_core.data.sources.layouts import (
    SEVERITIES,
    Folder,
    Tree,
    UnclearError,
    infer_layout,
    layout_advice,
    without_fillers,
)
from anchorprobe_core.data.sources.subjects import subject_numbers, with_subjects
from anchorprobe_core.data.sources.table_files import has_tables, kind_advice, metadata_files
from anchorprobe_core.data.splits import as_yaml, meant_splits
from anchorprobe_core.errors import UserError, listing, require_path
from anchorprobe_core.storage.hashes import short_hashes_of_texts

_LITTER = {"__macosx", "thumbs.db", "desktop.ini"}
_SIDECARS = {"txt", "md", "csv", "tsv", "json", "jsonl", "xml", "yaml", "yml"}
Matches = list[tuple[dict[str, str], list[str]]]
"""What the pattern's names stand for, with the images for which they do."""


def read_folders(name: str, settings: FoldersSettings, memory: Path) -> Manifest:
    manifest = Manifest(name, {}, {})
    matches = _matches(_tree(settings, manifest), settings, manifest)
    given = (level["split"] for level, _ in matches if "split" in level)
    splits = meant_splits(given, settings.splits, manifest.choices)
    rows: dict[tuple[str, str], tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
    subjects: dict[tuple[str, str], list[str]] = defaultdict(list)
    for level, files in matches:
        domain, split = level.get("domain", name), splits[level.get("split", UNSPLIT)]
        if "severity" in level:
            if level["severity"] not in SEVERITIES:
                raise UserError(f'"{level["corruption"]}/{level["severity"]}" is not a severity from 1 to 5')
            domain, split = f"{level['corruption']}_{level['severity']}", "test"
            manifest.severities[domain] = int(level["severity"])
        if split is not None:
            names, classes = rows[key := (domain, split or (UNSPLIT if "class" in level else "test"))]
            names += files
            classes += [level.get("class", UNLABELLED)] * len(files)
            subjects[key] += [level["group"]] * len(files) if "group" in level else []
    domains = chosen_domains(rows, settings.domains, name)
    manifest.parts = {key: Images.of_files(settings.root, *rows[key], memory) for key in rows if key[0] in domains}
    level, (file, *_) = matches[0]
    if "group" in level:
        manifest.subjects = "{group}"
        manifest.choices.append(f'the subject of "{file}" is "{level["group"]}", by the pattern')
        parts = manifest.parts.items()
        manifest.parts = {key: with_subjects(images, subject_numbers(subjects[key])) for key, images in parts}
    if manifest.severities:
        depth = Pattern.parse(settings.pattern).depth_of("corruption", "severity") if settings.pattern else 2
        manifest.parts = {key: _with_shared_origins(images, name, depth) for key, images in manifest.parts.items()}
    manifest.number_classes((classes for _, classes in rows.values()), always_sorted=settings.class_ids == "sorted")
    return manifest


def _tree(settings: FoldersSettings, manifest: Manifest) -> Tree:
    tree, others = tree_of(require_path(settings.root).resolve())
    if others:
        manifest.notes.append(f"{len(others):,} files are not images and were ignored: {listing(others, 3)}")
    if not tree:
        raise UserError(f'"{settings.root}" holds no images' + (f"; {kind_advice(settings.root)}" if others else ""))
    is_inferred = not settings.layout and not settings.pattern
    may_be_shipped = is_inferred or settings.layout == "split/class"
    if labels := settings.labels or (shipped_label_file(settings.root, tree) if may_be_shipped else None):
        tree = filed_by_label(tree, require_path(labels, "file"), settings.root, manifest.choices)
    plain = {folder: without_fillers(folder) if is_inferred or labels else folder for folder in tree}
    if not settings.pattern and any(len(f) == 2 and SPLIT_NAMES.get(f[0]) == "val" for f in plain.values()):
        for folder in [folder for folder in tree if plain[folder] == ("test",)]:  # As in ImageNet.
            manifest.notes.append(f"{len(tree.pop(folder)):,} unlabelled images in test/ were ignored")
    return tree


def _matches(tree: Tree, settings: FoldersSettings, manifest: Manifest) -> Matches:
    if settings.pattern:
        return _by_pattern(tree, settings, manifest)
    layout, tree = (settings.layout, tree) if settings.layout else _inferred(tree, settings, manifest)
    levels = [] if layout == "flat" else layout.split("/")
    if shallow := [files[0] for folder, files in tree.items() if len(folder) < len(levels)]:
        raise UserError(
            f'"{shallow[0]}" is not inside the folders of layout {layout}; without `layout`, {_advice(tree, settings)}'
        )
    return [(dict(zip(levels, map(canonical, folder), strict=False)), files) for folder, files in tree.items()]


def _inferred(tree: Tree, settings: FoldersSettings, manifest: Manifest) -> tuple[str, Tree]:
    """The layout, and the tree that has it."""
    try:
        layout, passed = infer_layout(tree, settings.splits), ""
    except UnclearError as doubt:
        plain: Tree = defaultdict(list)
        for folder, files in tree.items():
            plain[without_fillers(folder)] += files
        try:
            layout = infer_layout(plain, settings.splits)
        except UnclearError:
            raise UserError(f"{doubt}; {_advice(tree, settings)}") from None
        fillers = sorted({name for folder in tree for name in folder} - {name for folder in plain for name in folder})
        tree, passed = plain, f", passing through the folders named {listing(fillers)}"
    manifest.choices.append(f"the folders are read as layout: {layout}{passed}")
    if metadata_files(settings.root) or (layout == "flat" and has_tables(settings.root)):
        manifest.notes.append(f"no label is taken from a table; {kind_advice(settings.root)}")
    return layout, tree


def _advice(tree: Tree, settings: FoldersSettings) -> str:
    if metadata_files(settings.root) or not any(tree.keys() - {()}):
        return kind_advice(settings.root) if has_tables(settings.root) else "without classes, use `layout: flat`"
    advice = layout_advice(tree, settings.splits)
    flat = [folder[0] for folder in map(without_fillers, tree) if len(folder) == 1 and folder[0] in SPLIT_NAMES]
    if flat and not settings.labels:
        advice += f"; or, if a file holds the labels of {flat[0]}/, name it under `labels`"
    return advice + (f"; or, {kind_advice(settings.root)}" if has_tables(settings.root) else "")


def _by_pattern(tree: Tree, settings: FoldersSettings, manifest: Manifest) -> Matches:
    pattern, matches, others = Pattern.parse(canonical(settings.pattern or "")), [], []
    for folder, files in tree.items():
        path = tuple(map(canonical, folder))
        if pattern.may_name_files and len(folder) == len(pattern.levels) - 1:
            found = [(pattern.match((*path, canonical(file.rpartition("/")[2]))), [file]) for file in files]
        else:
            found = [(pattern.match(path), files)]
        matches += [(level, own) for level, own in found if level is not None]
        others += [file for level, own in found if level is None for file in own]
    if not matches:
        advice = _advice(tree, settings)
        if not pattern.may_name_files and pattern.match(tuple(canonical(others[0]).split("/"))):
            advice = f"to match files' names, end it in a suffix, as in `pattern: {as_yaml(f'{settings.pattern}.*')}`"
        raise UserError(f'no image, such as "{others[0]}", fits the pattern {settings.pattern}; {advice}')
    if others:
        manifest.notes.append(f"{len(others):,} images do not fit the pattern and were ignored: {listing(others, 3)}")
    short, doubts = Pattern.parse(canonical(settings.pattern or ""), short_class=True), {}
    for level, (file, *_) in matches if "class" in pattern.names else ():
        other = short.match(tuple(canonical(file).split("/")))
        if other and other["class"] != level["class"]:
            doubts[level["class"]] = f'"{level["class"]}" and not "{other["class"]}"'
    if doubts:
        manifest.notes.append(
            f"some names fit the pattern in two ways, and their class is {listing(doubts.values(), 3)}"
        )
    return matches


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


def _with_shared_origins(images: Images, dataset: str, depth: int) -> Images:
    """In ImageNet-C, files of the same class and name are copies of one picture. The first `depth` levels differ."""
    origins = short_hashes_of_texts(f"{dataset}/{id_.split('/', depth)[-1]}" for id_ in images.ids)
    return replace(images, origins=origins)
