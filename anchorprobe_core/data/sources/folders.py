"""`kind: folders`: data described by its folder tree."""

import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from anchorprobe_core.data.manifest import UNLABELLED, UNSPLIT, Images, Manifest, chosen_domains
from anchorprobe_core.data.names import SPLIT_NAMES, canonical, loose, splits_in
from anchorprobe_core.data.patterns import Pattern
from anchorprobe_core.data.settings import FoldersSettings
from anchorprobe_core.data.sources.label_files import filed_by_label, shipped_label_file
from anchorprobe_core.data.sources.layouts import (
    SEVERITIES,
    PartsError,
    UnclearError,
    implied_splits,
    infer_layout,
    layout_advice,
)
from anchorprobe_core.data.sources.masks import names_masks, without_masks
from anchorprobe_core.data.sources.subjects import IN_PATH, subject_numbers, with_subjects
from anchorprobe_core.data.sources.table_files import has_tables, kind_advice, metadata_files, tables_naming
from anchorprobe_core.data.sources.trees import Folder, Tree, tree_of, without_fillers
from anchorprobe_core.data.splits import as_yaml, meant_splits
from anchorprobe_core.errors import UserError, listing, require_path
from anchorprobe_core.storage.hashes import short_hashes_of_texts

_TO_PREDICT = re.compile(r"(?<![a-z])(pred(ict(ions?)?)?|unlabell?ed)$", re.IGNORECASE)
_NO_CLASS = re.compile(r"test.*|unknown|unlabell?ed|all|data")
Matches = list[tuple[dict[str, str], list[str]]]
"""What the pattern's names stand for, with the images for which they do."""


def read_folders(name: str, settings: FoldersSettings, memory: Path) -> Manifest:
    manifest = Manifest(name, {}, {})
    tree = _tree(settings, manifest)
    if not (settings.splits or settings.layout or settings.pattern):
        settings = settings.model_copy(update={"splits": implied_splits(tree)})
    matches = _matches(tree, settings, manifest)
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
    if not any(map(names_masks, (settings.pattern or "").split("/"))):
        tree, masks = without_masks(settings.root, tree, settings.relabel)
        if masks:
            manifest.choices.append(
                f"{len(masks):,} files are masks of other images, and are left out: {listing(masks, 2)}"
            )
    is_inferred = not settings.layout and not settings.pattern
    may_be_shipped = is_inferred or settings.layout == "split/class"
    if labels := settings.labels or (shipped_label_file(settings.root, tree) if may_be_shipped else None):
        tree = filed_by_label(tree, require_path(labels, "file"), settings.root, manifest.choices)
    if (
        is_inferred
        and all(len(own) > 1 and own[0] == own[1] for own in tree)
        and any(splits_in(own[0]) for own in tree)
    ):
        tree = {folder[1:]: files for folder, files in tree.items()}  # Each archive unpacks into a folder of its name.
    plain = {folder: without_fillers(folder) if is_inferred or labels else folder for folder in tree}
    for folder in () if settings.pattern else _unlabelled_tests(plain):
        manifest.notes.append(
            f"{len(tree.pop(folder)):,} unlabelled images in {'/'.join(folder)}/ were ignored; "
            "if a file holds their labels, name it under `labels`"
        )
    return tree


def _unlabelled_tests(plain: dict[Folder, Folder]) -> list[Folder]:
    """As ImageNet and Kaggle ship them: beside splits with class folders, and in none, or in one that is no class."""
    tops = {folder: own[0] for folder, own in plain.items() if own}
    sorted_ = [plain[folder] for folder, top in tops.items() if splits_in(top) & {"train", "val"}]
    classes = {loose(own[-1]) for own in sorted_ if len(own) == 2}
    tests = [folder for folder, top in tops.items() if _TO_PREDICT.search(top) and len(plain[folder]) == 1]
    tests = tests or [folder for folder, top in tops.items() if splits_in(top) == {"test"}]
    inner = [loose(name) for folder in tests for name in plain[folder][1:]]
    is_unlabelled = not inner or (len(tests) == 1 and inner[-1] not in classes and _NO_CLASS.fullmatch(inner[-1]))
    return tests if len(classes) > 1 and is_unlabelled else []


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
            plain[tuple(name for name in without_fillers(folder) if not IN_PATH.fullmatch(name))] += files
        try:
            layout = infer_layout(plain, settings.splits)
        except PartsError as parts:
            table = f"{kind_advice(settings.root)}; or, " if has_tables(settings.root) else ""
            layout = "split/class" if max(map(len, plain)) > 1 else "class"
            raise UserError(f"{parts}, and not classes; {table}if they really are, set layout to {layout}") from None
        except UnclearError:
            raise UserError(f"{doubt}; {_advice(tree, settings)}") from None
        fillers = sorted({name for folder in tree for name in folder} - {name for folder in plain for name in folder})
        tree, passed = plain, f", passing through the folders named {listing(fillers)}"
    manifest.choices.append(f"the folders are read as layout: {layout}{passed}")
    is_described = has_tables(settings.root) and (layout == "flat" or tables_naming(settings.root, tree))
    if not settings.labels and (metadata_files(settings.root) or is_described):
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


def _with_shared_origins(images: Images, dataset: str, depth: int) -> Images:
    """In ImageNet-C, files of the same class and name are copies of one picture. The first `depth` levels differ."""
    origins = short_hashes_of_texts(f"{dataset}/{id_.split('/', depth)[-1]}" for id_ in images.ids)
    return replace(images, origins=origins)
