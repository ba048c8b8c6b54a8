"""`kind: table`: files with a row for each image: its path, its label, and perhaps its domain and its split."""

import os
import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from itertools import compress
from pathlib import Path

import numpy as np

from anchorprobe_core.data.manifest import Images, Manifest
from anchorprobe_core.data.names import split_meant, splits_in
from anchorprobe_core.data.pixels.decoding import IMAGE_SUFFIXES
from anchorprobe_core.data.settings import AUTO, TableSettings
from anchorprobe_core.data.sources.finding import Below, folder_of_images, found_in, sample_of, spelling_on_disk
from anchorprobe_core.data.sources.label_columns import flag, from_flags, label_columns
from anchorprobe_core.data.sources.masks import names_masks
from anchorprobe_core.data.sources.rows import USUAL_COLUMNS, Column, Rows, column_advice, column_for, fill
from anchorprobe_core.data.sources.sheets import Sheet, open_sheet
from anchorprobe_core.data.sources.subjects import plain_column, subject_columns
from anchorprobe_core.data.sources.table_files import ROBOFLOWS, find_tables, kind_advice
from anchorprobe_core.data.sources.text_files import plain_path
from anchorprobe_core.data.splits import is_split
from anchorprobe_core.errors import UserError, listing, located, require_path
from anchorprobe_core.storage.hashes import among

_IMAGE_PATH = re.compile(rf"\.(?:{'|'.join(IMAGE_SUFFIXES)})\b", re.IGNORECASE)
_SUFFIXES = (".jpg", ".png", ".jpeg", ".JPEG", ".JPG", ".tif")


def read_table(name: str, settings: TableSettings, memory: Path) -> Manifest:
    manifest = Manifest(name, {}, {})
    if settings.path.is_dir():
        files = find_tables(settings.path, settings.splits, manifest)
        if not files:
            raise UserError(f'"{settings.path}" holds no metadata.csv; {kind_advice(settings.path)}')
    else:
        files = {require_path(settings.path, "file"): ("", "")}
    sheets = [open_sheet(file, _is_image_path) for file in files]
    roles = _roles(sheets, settings, manifest, any(split for _, split in files.values()))
    tables = [_rows(*pair, files[pair[0].file], settings, manifest, memory) for pair in zip(sheets, roles, strict=True)]
    fill(manifest, tables, settings)
    subject = manifest.subjects and plain_column(manifest.subjects)
    for sheet, own in zip(sheets, roles, strict=True):
        if rest := [column for column in _unused(sheet, own) if plain_column(column) != subject]:
            manifest.choices.append(f"these columns are not used: {listing(rest)}")
    return manifest


def _is_image_path(cell: str) -> bool:
    return bool(_IMAGE_PATH.search(cell))


def _unused(sheet: Sheet, roles: dict[str, str]) -> list[str]:
    return [column for column in sheet.columns if column and column not in roles.values()]


def _roles(sheets: list[Sheet], settings: TableSettings, manifest: Manifest, has_splits: bool) -> list[dict[str, str]]:
    """For each sheet, the column of each role that it has. A class's own column has the role `label <name>`."""
    found = []
    for sheet in sheets:
        with located(sheet.file):
            found.append(_columns_of(sheet, settings, has_splits))
    if not any(role.startswith("label") for roles in found for role in roles):
        sheet, roles = max(zip(sheets, found, strict=True), key=lambda pair: len(_unused(*pair)))
        with located(sheet.file):
            names = label_columns(sheet, rest) if (rest := _unused(sheet, roles)) else []
        for sheet, roles in zip(sheets, found, strict=True):
            roles |= _label_roles([name for name in names if name in sheet.columns], len(names) > 1)
    for roles in found:
        own = {role: name for role, name in roles.items() if " " not in role}
        chosen = [f'{role}_column is "{name}"' for role, name in own.items() if settings.column(role) is None]
        manifest.choices += [", ".join(chosen)] if chosen else []
        if settings.label_column is None and (classes := [roles[role] for role in roles if role not in own]):
            manifest.choices.append(f"each class has a column of 0 and 1: {listing(classes)}")
    return found


def _label_roles(columns: Iterable[str], is_one_hot: bool) -> dict[str, str]:
    return {f"label {name}" if is_one_hot else "label": name for name in columns}


def _columns_of(sheet: Sheet, settings: TableSettings, has_splits: bool) -> dict[str, str]:
    """A path is also known by its values, and so is a split, unless the files' own names give them."""
    given = {role: settings.column(role) for role in USUAL_COLUMNS}
    classes = settings.label_column if isinstance(settings.label_column, list) else []
    given |= _label_roles(classes, True) | ({"label": None} if classes else {})
    given["group"] = None if settings.group_column == AUTO else settings.group_column
    found = {
        role: column
        for role, name in given.items()
        if name and (column := column_for(role.split()[0], name, sheet.columns))
    }
    rest = partial(_unused, sheet, found)

    def take(role: str, usual: str | None, alike: list[str]) -> None:
        if usual is None and len(alike) > 1:
            raise UserError(f"the {role} could be any of {listing(alike)}; {column_advice(role, alike)}")
        if usual or alike:
            found[role] = usual or alike[0]

    def share(column: str, looks_right: Callable[[str], bool]) -> float:
        values = set(sheet.values(column))
        return sum(map(looks_right, values)) / max(1, len(values))

    if "path" not in found:
        paths = [column for column in rest() if share(column, _is_image_path) > 0.5]
        paths = [column for column in paths if not names_masks(column)] or paths
        take("path", column_for("path", None, paths or rest()), paths or _columns_of_ids(sheet, rest(), settings))
    if "path" not in found:
        advice = column_advice("path", [])
        raise UserError(f"none of the columns {listing(sheet.columns)} looks like paths of images; {advice}")
    for role in ("domain",) if classes or sheet.file.name == ROBOFLOWS else ("label", "domain"):
        if role not in found:
            take(role, column_for(role, None, rest()), [])
    if "split" not in found:
        splits = [column for column in rest() if share(column, partial(is_split, told=settings.splits)) >= 0.5]
        splits = splits or [column for column in rest() if _split_flagged(column) and share(column, _is_flag) == 1]
        take("split", column_for("split", None, rest()), [] if has_splits else splits)
    return found


def _columns_of_ids(sheet: Sheet, columns: list[str], settings: TableSettings) -> list[str]:
    """Those whose values are the names of images, less a suffix."""
    if column_for("path", None, columns):
        return []
    below = Below(require_path(settings.root) if settings.root else sheet.file.parent)
    own = {column: sheet.values(column) for column in columns}
    return [column for column, names in own.items() if 2 * len(set(names)) > len(names) and below.knows(names)]


def _is_flag(text: str) -> bool:
    return flag(text) is not None


def _split_flagged(column: str) -> str | None:
    """The split that a column such as CUB's `is_training_img` marks with 1."""
    match = re.fullmatch(r"is(.+?)(?:img|image)?", plain_column(column))
    return match and split_meant(match[1])


def _rows(
    sheet: Sheet,
    roles: dict[str, str],
    place: tuple[str, str],
    settings: TableSettings,
    manifest: Manifest,
    memory: Path,
) -> Rows:
    """`place` is the domain and the split that the file's own path gives, for want of a column."""
    named = [roles["group"]] if "group" in roles else subject_columns(settings.group_column, _unused(sheet, roles))
    numbers, paths, columns = _read(sheet, roles | {f"subject {name}": name for name in named})
    subjects = {name: columns.pop(f"subject {name}") for name in dict.fromkeys(named)}

    def where(row: int) -> str:
        return f"{sheet.file}, row {numbers[row]}"

    if classes := {name: columns.pop(role) for role, name in roles.items() if role.startswith("label ")}:
        columns["label"] = from_flags(classes, where)
    if "label" in roles and not any(columns["label"].values) and not place[1]:
        raise UserError(f'{sheet.file}: its label column "{roles["label"]}" is empty')
    marked = _split_flagged(roles.get("split", ""))
    if marked and all(map(_is_flag, values := columns["split"].values)) and not any(map(_is_flag, settings.splits)):
        other = "test" if marked == "train" else "train"
        columns["split"] = replace(
            columns["split"], values=[one and (marked if flag(one) else other) for one in values]
        )
    for role, value in zip(("domain", "split", "label"), (*place, ""), strict=True):
        columns.setdefault(role, Column.filled(value, len(paths)))
    if not all(paths):
        raise UserError(f"{where(int(np.argmax(paths == '')))} has no path")
    for role, column in columns.items():
        if broken := [code for code, value in enumerate(column.values) if "\n" in value or "\r" in value]:
            row = int(np.argmax(column.codes == broken[0]))
            raise UserError(f"{where(row)}: its {role} runs over several lines; a quote may be left open")
    root = _locate(paths, columns["split"], sheet.file, settings, manifest)
    _require_one_label(paths, columns["label"], numbers, sheet.file)

    def images(rows: np.ndarray, classes: Iterable[str]) -> Images:
        found = Images.of_files(root, paths if len(rows) == len(paths) else paths[rows], classes, memory)
        absent = np.flatnonzero(found.hashes == b"")
        if len(absent) and settings.on_unreadable == "error":
            named = listing((f"{found.where(one)} (row {numbers[rows[one]]})" for one in absent), 1000)
            hint = "; set `root` to the folder that the paths start from" if len(absent) == len(rows) else ""
            raise UserError(f"{sheet.file}: {len(absent):,} images are missing, empty or closed to you{hint}: {named}")
        return found

    return Rows(columns["label"], columns["domain"], columns["split"], subjects, where, images)


def _read(sheet: Sheet, roles: dict[str, str]) -> tuple[np.ndarray, np.ndarray, dict[str, Column]]:
    """Each row's number and path, and the other roles. Empty rows and repeats of the header are left out."""
    numbers, paths, others = [], [], {role: list[Column]() for role in roles if role != "path"}
    header = tuple(roles.values())
    skipped = {header, ("",) * len(header)}
    for own_numbers, columns in sheet.read(header):
        if "" in columns[0] or header[0] in columns[0]:
            kept = [row not in skipped for row in zip(*columns, strict=True)]
            own_numbers, columns = own_numbers[kept], [list(compress(values, kept)) for values in columns]
        texts = dict(zip(roles, columns, strict=True))
        numbers.append(own_numbers.astype(np.int32))
        paths.append(np.fromiter(map(plain_path, texts["path"]), object))
        for role, parts in others.items():
            parts.append(Column.of(texts[role]))
    if not any(map(len, paths)):
        raise UserError(f"{sheet.file} lists no images")
    return np.concatenate(numbers), np.concatenate(paths), {role: Column.join(own) for role, own in others.items()}


def _locate(paths: np.ndarray, splits: Column, file: Path, settings: TableSettings, manifest: Manifest) -> Path:
    """The folder that the images' ids start from. `paths` are changed to start there too."""
    given, said = require_path(settings.root) if settings.root else file.parent, list[str]()
    start, ending = _start(given, paths, len(splits.values) > 1, file, said)
    # A folder that was guessed from a sample may hold only one part of a download, or one split's namesakes.
    is_guess = (start, ending) != (given, "") and start is not None and start.is_relative_to(given)
    is_partial = is_guess and not all(os.path.isfile(f"{start}/{path}{ending}") for path in paths)
    if start is None or is_partial or (is_guess and len(splits.values) > 1 and splits_in(start.name)):
        below, told = Below(given), list[str]()
        with located(file):
            own = (split or file.stem for split in splits.take(np.arange(len(paths))))
            found = below.files_of(paths.tolist(), own, told) if below.knows(sample_of(paths)) else []
        moved = (
            one != path and (start is None or given / one != start / f"{path}{ending}")
            for one, path in zip(found, paths, strict=False)
        )
        if any(moved):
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
    for suffix in ("",) if _is_image_path(sample[0]) else ("", *_SUFFIXES):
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


def _root(start: Path, settings: TableSettings) -> tuple[Path, str]:
    """The folder that ids start from, and the way from there to `start`."""
    top = settings.root or settings.path
    if not settings.path.is_dir() or start == top or not start.is_relative_to(top):
        return start, ""
    return top, f"{start.relative_to(top).as_posix()}/"  # The tables of a folder may each have a file of one name.


def _require_one_label(files: np.ndarray, labels: Column, numbers: np.ndarray, table: Path) -> None:
    first: dict[str, int] = {}
    # Repeated hashes only pick the rows to look at, in less memory than a set of the paths would take.
    hashes = np.fromiter(map(hash, files), np.int64, len(files))
    ordered = np.sort(hashes)
    for row in np.flatnonzero(among(ordered[1:][ordered[1:] == ordered[:-1]], hashes)).tolist():
        earlier = first.setdefault(files[row], row)
        one, other = labels[earlier], labels[row]
        if one != other and one and other:
            raise UserError(
                f'{table}, rows {numbers[earlier]} and {numbers[row]} give {files[row]} the labels "{one}" and '
                f'"{other}"; an image has one class'
            )
