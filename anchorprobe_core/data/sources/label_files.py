"""A file of labels for a folder that is not sorted into classes, as ImageNet's validation images come."""

import re
from pathlib import Path

from anchorprobe_core.data.names import canonical, is_number, splits_in, unquoted
from anchorprobe_core.data.pixels.decoding import SUFFIX_PATTERN
from anchorprobe_core.data.sources.text_files import lines_of, plain_path
from anchorprobe_core.data.sources.trees import Folder, Tree, without_fillers
from anchorprobe_core.errors import UserError, first_line, listing

_SHIPPED = ("val/val_annotations.txt", "LOC_val_solution.csv")
"""With Tiny-ImageNet, and with ImageNet on Kaggle."""
_DEVKIT = "ILSVRC2012_validation_ground_truth.txt"
_SUFFIX = re.compile(rf"{SUFFIX_PATTERN}$", re.IGNORECASE)
_NAMED = re.compile(rf"""(.+?{SUFFIX_PATTERN}["']?)\s+(.+)""", re.IGNORECASE)
_BOXES = re.compile(r"(\S+)(?:\s+-?\d+){4}(?:\s.*)?")


def shipped_label_file(root: Path, tree: Tree) -> Path | None:
    """One that is known by its name, if its images have not been sorted into classes since."""
    is_flat = any(without_fillers(folder) == ("val",) for folder in tree)
    return next((root / name for name in _SHIPPED if is_flat and (root / name).is_file()), None)


def filed_by_label(tree: Tree, file: Path, root: Path, choices: list[str]) -> Tree:
    """`tree` as it would be with the images that `file` labels moved into class folders."""
    lines = [(number, _cells(line)) for number, line in lines_of(file)]
    if not lines:
        raise UserError(f"{file} holds no labels")
    is_in_order = len(lines[0][1]) == 1
    for number, cells in lines:
        if len(cells) > 2:
            raise UserError(f"{file}, line {number} has more than a file and its label; read it with `kind: table`")
        if (len(cells) == 1) != is_in_order or not all(cells):
            raise UserError(f"{file}, line {number}: expected {'a label' if is_in_order else 'a file and its label'}")
    folder, labels = (_in_order if is_in_order else _by_name)(tree, lines, file)
    rest = {own: paths for own, paths in tree.items() if own != folder}
    choices.append(f'{file.name} labels the {len(labels):,} images in "{root.joinpath(*folder)}"')
    if all(map(is_number, labels)):
        labels = _named(
            labels, file, sorted({without_fillers(own)[-1] for own in rest if len(without_fillers(own)) > 1}), choices
        )
    split = () if without_fillers(folder) else _split_in(f"{root.resolve().name} {file.name}")
    for path, label in zip(tree[folder], labels, strict=True):
        rest.setdefault((*split, *without_fillers(folder), label), []).append(path)
    return dict(sorted(rest.items()))


def _cells(line: str) -> list[str]:
    """A file and its label, or a label alone, less any boxes that follow."""
    separator = next((one for one in "\t,;" if one in line), None)
    named = _NAMED.fullmatch(line)
    cells = line.rstrip(separator).split(separator) if separator else named.groups() if named else line.split(None, 1)
    first, *rest = map(unquoted, cells)
    if boxed := _BOXES.fullmatch(" ".join(rest)):
        rest = [boxed[1]]
    return [canonical(cell) for cell in (first, *rest)]


def _stem(path: str) -> str:
    return canonical(_SUFFIX.sub("", plain_path(path).rpartition("/")[2]))


def _by_name(tree: Tree, lines: list[tuple[int, list[str]]], file: Path) -> tuple[Folder, list[str]]:
    given: dict[str, str] = {}
    for number, (name, label) in lines:
        if given.setdefault(_stem(name), label) != label:
            raise UserError(f"{file}, line {number}: {name} has had another label; for several folders use kind: table")
    shallowest = min(len(without_fillers(folder)) for folder in tree)
    flat = [folder for folder in tree if len(without_fillers(folder)) == shallowest]
    shared = {folder: sum(_stem(path) in given for path in tree[folder]) for folder in flat}
    folder = _only([one for one in flat if shared[one] == max(shared.values()) > 0], file, "the files that it names")
    stems = [_stem(path) for path in tree[folder]]
    if unlabelled := [path for path, stem in zip(tree[folder], stems, strict=True) if stem not in given]:
        raise UserError(f"{file} has no label for {len(unlabelled):,} images: {listing(unlabelled, 5)}")
    present, (_, header) = set(stems), lines[0]
    is_header = "." not in header[0] and not any(map(str.isdigit, header[0]))
    if absent := [f"{name} (line {number})" for number, (name, _) in lines[is_header:] if _stem(name) not in present]:
        raise UserError(f"{file} names {len(absent):,} images that are missing: {listing(absent, 5)}")
    return folder, [given[stem] for stem in stems]


def _in_order(tree: Tree, lines: list[tuple[int, list[str]]], file: Path) -> tuple[Folder, list[str]]:
    shallowest = min(len(without_fillers(folder)) for folder in tree)
    fitting = [own for own in tree if len(without_fillers(own)) == shallowest and len(tree[own]) == len(lines)]
    folder = _only(fitting, file, f"an image for each of its {len(lines):,} lines")
    if len({len(_stem(path)) for path in tree[folder]}) > 1:
        raise UserError(f"{file} names no files, and names such as {tree[folder][0]} have no one order; add them to it")
    return folder, [label for _, (label,) in lines]


def _only(folders: list[Folder], file: Path, wanted: str) -> Folder:
    if len(folders) > 1:  # An unlabelled test folder may hold as many.
        folders = [own for own in folders if own and _split_in(own[0]) == _split_in(file.name) != ()] or folders
    if len(folders) != 1:
        which = f"each of {listing('/'.join(own) for own in folders)}" if folders else "no folder"
        raise UserError(f"{file}: {which} holds {wanted}")
    return folders[0]


def _split_in(name: str) -> Folder:
    """The split, as a folder, if the words of `name` mention one that is scored."""
    return tuple(split for split in ("val", "test") if splits_in(name) == {split})


def _named(labels: list[str], file: Path, classes: list[str], choices: list[str]) -> list[str]:
    """Numbers stay as they are unless the devkit, or the class folders beside them, say what they stand for."""
    numbers = list(map(int, labels))
    if file.name == _DEVKIT:
        names = _devkit_names(file.with_name("meta.mat"))
        choices.append("its numbers are the devkit's, and meta.mat gives their WordNet ids")
    elif classes and not any(map(is_number, classes)):
        names = dict(enumerate(classes))
        choices.append(f"its numbers count the class folders from 0, in text order: {listing(classes, 3)}")
    else:
        return list(map(str, numbers))
    if not names.keys() >= set(numbers) or (
        file.name != _DEVKIT and (min(numbers), max(numbers)) != (0, len(names) - 1)
    ):
        raise UserError(
            f"{file} has the labels {min(numbers)} to {max(numbers)}, which do not fit the {len(names):,} classes; "
            "give a file with their names"
        )
    return [names[number] for number in numbers]


def _devkit_names(meta: Path) -> dict[int, str]:
    from scipy.io import loadmat

    try:
        synsets = loadmat(str(meta), squeeze_me=True)["synsets"]
        return {int(synset["ILSVRC2012_ID"]): str(synset["WNID"]) for synset in synsets}
    except Exception as error:  # SciPy raises many types for a broken file.
        raise UserError(
            f"{_DEVKIT} has an order of its own, and needs the devkit's {meta}: {first_line(error)}"
        ) from error
