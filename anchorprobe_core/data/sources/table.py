"""`kind: table`: files with a row for each image: its path, its label, and perhaps its domain and its split."""

import os
import re
import sys
from collections.abc import Callable, Iterable
from functools import partial
from itertools import compress
from pathlib import Path

import numpy as np

from anchorprobe_core.data.manifest import Images, Manifest
from anchorprobe_core.data.pixels.decoding import IMAGE_SUFFIXES
from anchorprobe_core.data.settings import AUTO, TableSettings
from anchorprobe_core.data.sources.rows import USUAL_COLUMNS, Column, Rows, column_advice, column_for, fill
from anchorprobe_core.data.sources.sheets import Sheet, open_sheet
from anchorprobe_core.data.sources.subjects import plain_column, subject_columns
from anchorprobe_core.data.sources.table_files import find_tables, kind_advice
from anchorprobe_core.data.sources.text_files import folder_of_images, plain_path, sample_of, spelling_on_disk
from anchorprobe_core.data.splits import as_yaml, is_split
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
    """For each sheet, the column of each role that it has."""
    found = []
    for sheet in sheets:
        with located(sheet.file):
            found.append(_columns_of(sheet, settings, has_splits))
    for sheet, roles in zip(sheets, found, strict=True):
        rest = _unused(sheet, roles)
        if rest and not any("label" in other for other in found):
            fewest = min(rest, key=lambda column: len(set(sheet.values(column))) or sys.maxsize)
            raise UserError(f"{sheet.file}: the label is one of {listing(rest)}; {column_advice('label', fewest)}")
        chosen = [f'{role}_column is "{name}"' for role, name in roles.items() if settings.column(role) is None]
        manifest.choices += [", ".join(chosen)] if chosen else []
    return found


def _columns_of(sheet: Sheet, settings: TableSettings, has_splits: bool) -> dict[str, str]:
    """A path is also known by its values, and so is a split, unless the files' own names give them."""
    given = {role: settings.column(role) for role in USUAL_COLUMNS}
    given["group"] = None if settings.group_column == AUTO else settings.group_column
    found = {role: column for role, name in given.items() if name and (column := column_for(role, name, sheet.columns))}
    rest = partial(_unused, sheet, found)

    def take(role: str, usual: str | None, alike: list[str]) -> None:
        if usual is None and len(alike) > 1:
            raise UserError(f"the {role} could be any of {listing(alike)}; {column_advice(role, alike[0])}")
        if usual or alike:
            found[role] = usual or alike[0]

    def share(column: str, looks_right: Callable[[str], bool]) -> float:
        values = set(sheet.values(column))
        return sum(map(looks_right, values)) / max(1, len(values))

    if "path" not in found:
        paths = [column for column in rest() if share(column, _is_image_path) > 0.5]
        take("path", column_for("path", None, paths or rest()), paths)
    if "path" not in found:
        advice = column_advice("path", next(iter(rest()), "id"))
        raise UserError(f"none of the columns {listing(sheet.columns)} looks like paths of images; {advice}")
    for role in ("label", "domain"):
        if role not in found:
            take(role, column_for(role, None, rest()), [])
    if "split" not in found:
        splits = [column for column in rest() if share(column, partial(is_split, told=settings.splits)) >= 0.5]
        take("split", column_for("split", None, rest()), [] if has_splits else splits)
    return found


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
    for role, value in zip(("domain", "split", "label"), (*place, ""), strict=True):
        columns.setdefault(role, Column.filled(value, len(paths)))

    def where(row: int) -> str:
        return f"{sheet.file}, row {numbers[row]}"

    if not all(paths):
        raise UserError(f"{where(int(np.argmax(paths == '')))} has no path")
    for role, column in columns.items():
        if broken := [code for code, value in enumerate(column.values) if "\n" in value or "\r" in value]:
            row = int(np.argmax(column.codes == broken[0]))
            raise UserError(f"{where(row)}: its {role} runs over several lines; a quote may be left open")
    start, suffix = _start(sheet.file, sample_of(paths), settings, manifest)
    root, prefix = _root(start, settings) if not Path(paths[0]).is_absolute() else (start, "")
    for row, path in enumerate(paths):
        paths[row] = spelling_on_disk(root, prefix + path + suffix)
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


def _start(file: Path, sample: list[str], settings: TableSettings, manifest: Manifest) -> tuple[Path, str]:
    """The folder that a `sample` of the paths start from, and the suffix that they lack."""
    given = require_path(settings.root) if settings.root else file.parent
    for suffix in ("",) if _is_image_path(sample[0]) else ("", *_SUFFIXES):
        named = [path + suffix for path in sample]
        start = folder_of_images(given, named, manifest.choices, lambda one: f"`root: {as_yaml(one)}`", file.stem)
        if any(os.path.isfile(start / spelling_on_disk(start, path)) for path in named):
            manifest.choices += [f'"{suffix}" is added to the paths'] if suffix else []
            return start, suffix
    return given, ""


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
