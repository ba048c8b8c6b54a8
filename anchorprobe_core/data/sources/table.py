"""`kind: table`: files with a row for each image: its path, its label, and perhaps its domain and its split."""

import re
import sys
from pathlib import Path

import numpy as np
import pandas as pd

from anchorprobe_core.data.manifest import Images, Manifest
from anchorprobe_core.data.names import split_meant
from anchorprobe_core.data.pixels.decoding import IMAGE_SUFFIXES
from anchorprobe_core.data.settings import TableSettings
from anchorprobe_core.data.sources.rows import USUAL_COLUMNS, Column, Rows, column_advice, column_for, fill
from anchorprobe_core.data.sources.sheets import Sheet, open_sheet
from anchorprobe_core.data.sources.table_files import find_tables, kind_advice
from anchorprobe_core.data.sources.text_files import folder_of_images, plain_path, spelling_on_disk
from anchorprobe_core.data.splits import as_yaml
from anchorprobe_core.errors import UserError, listing, located, require_path

_IMAGE_PATH = re.compile(rf"\.(?:{'|'.join(IMAGE_SUFFIXES)})\b", re.IGNORECASE)


def read_table(name: str, settings: TableSettings, memory: Path) -> Manifest:
    manifest = Manifest(name, {}, {})
    if settings.path.is_dir():
        files = find_tables(settings.path, settings.splits, manifest)
        if not files:
            raise UserError(f'"{settings.path}" holds no metadata.csv; {kind_advice(settings.path)}')
    else:
        files = {require_path(settings.path, "file"): ("", "")}
    sheets = [open_sheet(file, _is_image_path) for file in files]
    roles = _roles(sheets, settings, manifest)
    tables = [_rows(*pair, files[pair[0].file], settings, manifest, memory) for pair in zip(sheets, roles, strict=True)]
    fill(manifest, tables, settings)
    return manifest


def _is_image_path(cell: str) -> bool:
    return bool(_IMAGE_PATH.search(cell))


def _roles(sheets: list[Sheet], settings: TableSettings, manifest: Manifest) -> list[dict[str, str]]:
    """For each sheet, the column of each role that it has."""
    found = []
    for sheet in sheets:
        with located(sheet.file):
            found.append(_columns_of(sheet, settings))
    for sheet, roles in zip(sheets, found, strict=True):
        rest = [column for column in sheet.columns if column and column not in roles.values()]
        if rest and not any("label" in other for other in found):
            fewest = min(rest, key=lambda column: len(set(sheet.values(column))) or sys.maxsize)
            raise UserError(f"{sheet.file}: the label is one of {listing(rest)}; {column_advice('label', fewest)}")
        chosen = [f'{role}_column is "{name}"' for role, name in roles.items() if settings.column(role) is None]
        manifest.choices += [", ".join(chosen)] if chosen else []
        manifest.choices += [f"these columns are not used: {listing(rest)}"] if rest else []
    return found


def _columns_of(sheet: Sheet, settings: TableSettings) -> dict[str, str]:
    """A path and a split are also known by their values."""
    roles = {role: settings.column(role) for role in USUAL_COLUMNS}
    found = {
        role: column for role, given in roles.items() if given and (column := column_for(role, given, sheet.columns))
    }
    for role, looks_right in (("path", _is_image_path), ("split", split_meant), ("domain", None), ("label", None)):
        if role in found:
            continue
        rest = [column for column in sheet.columns if column and column not in found.values()]
        alike = [c for c in rest if looks_right and sheet.values(c) and all(map(looks_right, sheet.values(c)))]
        column = column_for(role, None, alike or rest) if role == "path" else column_for(role, None, rest)
        if column is None and role == "split":
            alike = [one for one in alike if column_for("label", None, [one]) is None]  # DomainNet has a class "train".
        if column is None and len(alike) > 1:
            raise UserError(f"the {role} could be any of {listing(alike)}; {column_advice(role, alike[0])}")
        if column or alike:
            found[role] = column or alike[0]
    if "path" not in found:
        raise UserError(f"none of the columns {listing(sheet.columns)} holds the paths of image files")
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
    numbers, texts = _read(sheet, roles)
    paths = texts.pop("path")
    columns = {role: Column.of(values) for role, values in texts.items()}
    for role, value in zip(("domain", "split", "label"), (*place, ""), strict=True):
        columns.setdefault(role, Column.filled(value, len(paths)))

    def where(row: int) -> str:
        return f"{sheet.file}, row {numbers[row]}"

    if "" in paths:
        raise UserError(f"{where(paths.index(''))} has no path")
    root, prefix = _root(sheet.file, paths, settings, manifest)
    files = np.fromiter((spelling_on_disk(root, prefix + path if prefix else path) for path in paths), object)
    _require_one_label(files, columns["label"], numbers, sheet.file)

    def images(rows: np.ndarray, classes: np.ndarray) -> Images:
        found = Images.of_files(root, files[rows].tolist(), classes, memory)
        absent = np.flatnonzero(found.hashes == b"")
        if len(absent) and settings.on_unreadable == "error":
            named = listing((f"{found.where(one)} (row {numbers[rows[one]]})" for one in absent), 1000)
            hint = "; set `root` to the folder that the paths start from" if len(absent) == len(rows) else ""
            raise UserError(f"{sheet.file}: {len(absent):,} images are missing, empty or closed to you{hint}: {named}")
        return found

    return Rows(columns["label"], columns["domain"], columns["split"], where, images)


def _read(sheet: Sheet, roles: dict[str, str]) -> tuple[np.ndarray, dict[str, list[str]]]:
    """Each row's number, and the text of each role. Empty rows and repeats of the header are left out."""
    numbers, texts = [], {role: list[str]() for role in roles}
    header, empty = tuple(roles.values()), ("",) * len(roles)
    for chunk_numbers, columns in sheet.read(header):
        kept = [place for place, row in enumerate(zip(*columns, strict=True)) if row != empty and row != header]
        numbers.append(chunk_numbers[kept])
        for (role, found), values in zip(texts.items(), columns, strict=True):
            found += map(plain_path if role == "path" else sys.intern, map(values.__getitem__, kept))
    if not texts["path"]:
        raise UserError(f"{sheet.file} lists no images")
    return np.concatenate(numbers), texts


def _root(file: Path, paths: list[str], settings: TableSettings, manifest: Manifest) -> tuple[Path, str]:
    """The folder that ids start from, and what goes before each of `paths` to make it one."""
    start = require_path(settings.root) if settings.root else file.parent
    start = folder_of_images(start, paths, manifest.choices, lambda folder: f"`root: {as_yaml(folder)}`", file.stem)
    top = settings.root or settings.path
    if not settings.path.is_dir() or start == top or not start.is_relative_to(top) or Path(paths[0]).is_absolute():
        return start, ""
    return top, f"{start.relative_to(top).as_posix()}/"  # The tables of a folder may each have a file of one name.


def _require_one_label(files: np.ndarray, labels: Column, numbers: np.ndarray, table: Path) -> None:
    first: dict[str, int] = {}
    for row in np.flatnonzero(pd.Series(files, dtype=object, copy=False).duplicated(keep=False)).tolist():
        earlier = first.setdefault(files[row], row)
        one, other = labels.take(np.array([earlier, row]))
        if one != other and one and other:
            raise UserError(
                f'{table}, rows {numbers[earlier]} and {numbers[row]} give {files[row]} the labels "{one}" and '
                f'"{other}"; an image has one class'
            )
