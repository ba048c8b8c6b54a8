"""`kind: table`: files with a row for each image: its path, its label, and perhaps its domain and its split."""

from collections.abc import Collection, Iterable
from dataclasses import replace
from itertools import compress
from pathlib import Path

import numpy as np

from anchorprobe_core.data.manifest import Images, Manifest
from anchorprobe_core.data.settings import TableSettings
from anchorprobe_core.data.sources.column import Column
from anchorprobe_core.data.sources.rows import Rows, fill, trait_columns
from anchorprobe_core.data.sources.sheets import Sheet, open_sheet
from anchorprobe_core.data.sources.subjects import plain_column, subject_columns
from anchorprobe_core.data.sources.table_columns import is_flag, roles_of, split_flagged, unused_columns
from anchorprobe_core.data.sources.table_files import find_tables, kind_advice
from anchorprobe_core.data.sources.table_paths import is_image_path, locate
from anchorprobe_core.data.sources.targets import Labels, flag
from anchorprobe_core.data.sources.text_files import plain_path
from anchorprobe_core.errors import UserError, listing, require_path
from anchorprobe_core.storage.hashes import among


def read_table(name: str, settings: TableSettings, memory: Path, traits: Collection[str]) -> Manifest:
    manifest = Manifest(name, {}, {})
    if settings.path.is_dir():
        files = find_tables(settings.path, settings.splits, manifest)
        if not files:
            raise UserError(f'"{settings.path}" holds no metadata.csv; {kind_advice(settings.path)}')
    else:
        files = {require_path(settings.path, "file"): ("", "")}
    sheets = [open_sheet(file, is_image_path) for file in files]
    roles = roles_of(sheets, settings, manifest, any(split for _, split in files.values()))
    tables = [
        _rows(sheet, own, files[sheet.file], settings, manifest, memory, trait_columns(traits, sheet.columns, manifest))
        for sheet, own in zip(sheets, roles, strict=True)
    ]
    fill(manifest, tables, settings)
    used = {plain_column(name) for name in (manifest.subjects, *traits) if name}
    for sheet, own in zip(sheets, roles, strict=True):
        if rest := [column for column in unused_columns(sheet, own) if plain_column(column) not in used]:
            manifest.choices.append(f"these columns are not used: {listing(rest)}")
    return manifest


def _rows(
    sheet: Sheet,
    roles: dict[str, str],
    place: tuple[str, str],
    settings: TableSettings,
    manifest: Manifest,
    memory: Path,
    traits: dict[str, str],
) -> Rows:
    """`place` is the domain and the split that the file's own path gives, for want of a column."""
    named = (
        [roles["group"]] if "group" in roles else subject_columns(settings.group_column, unused_columns(sheet, roles))
    )
    further = {f"subject {name}": name for name in named} | {f"trait {name}": own for name, own in traits.items()}
    numbers, paths, columns = _read(sheet, roles | further)
    subjects = {name: columns.pop(f"subject {name}") for name in dict.fromkeys(named)}
    own_traits = {name: columns.pop(f"trait {name}") for name in traits}
    labels = {name: columns[role] for role, name in roles.items() if role.split()[0] == "label"}

    def where(row: int) -> str:
        return f"{sheet.file}, row {numbers[row]}"

    if "label" in roles and not any(columns["label"].values) and not place[1]:
        raise UserError(f'{sheet.file}: its label column "{roles["label"]}" is empty')
    marked = split_flagged(roles.get("split", ""))
    if marked and all(map(is_flag, values := columns["split"].values)) and not any(map(is_flag, settings.splits)):
        other = "test" if marked == "train" else "train"
        columns["split"] = replace(
            columns["split"], values=[one and (marked if flag(one) else other) for one in values]
        )
    for role, value in zip(("domain", "split"), place, strict=True):
        columns.setdefault(role, Column.filled(value, len(paths)))
    if not all(paths):
        raise UserError(f"{where(int(np.argmax(paths == '')))} has no path")
    for role, column in columns.items():
        if broken := [value for value in column.values if "\n" in value or "\r" in value]:
            row = column.first_row(broken[0])
            raise UserError(f"{where(row)}: its {role} runs over several lines; a quote may be left open")
    root = locate(paths, columns["split"], sheet.file, settings, manifest)
    _require_one_label(paths, list(labels.values()), numbers, sheet.file)

    def images(rows: np.ndarray, classes: Iterable[str]) -> Images:
        found = Images.of_files(root, paths if len(rows) == len(paths) else paths[rows], classes, memory)
        absent = np.flatnonzero(found.hashes == b"")
        if len(absent) and settings.on_unreadable == "error":
            named = listing((f"{found.where(one)} (row {numbers[rows[one]]})" for one in absent), 1000)
            hint = "; set `root` to the folder that the paths start from" if len(absent) == len(rows) else ""
            raise UserError(f"{sheet.file}: {len(absent):,} images are missing, empty or closed to you{hint}: {named}")
        return found

    return Rows(Labels(labels, len(paths), where), columns["domain"], columns["split"], subjects, own_traits, images)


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


def _require_one_label(files: np.ndarray, labels: list[Column], numbers: np.ndarray, table: Path) -> None:
    first: dict[str, int] = {}
    # Repeated hashes only pick the rows to look at, in less memory than a set of the paths would take.
    hashes = np.fromiter(map(hash, files), np.int64, len(files))
    ordered = np.sort(hashes)
    for row in np.flatnonzero(among(ordered[1:][ordered[1:] == ordered[:-1]], hashes)).tolist():
        earlier = first.setdefault(files[row], row)
        one, other = (", ".join(column[at] for column in labels).strip(", ") for at in (earlier, row))
        if one != other and one and other:
            raise UserError(
                f'{table}, rows {numbers[earlier]} and {numbers[row]} give {files[row]} the labels "{one}" and '
                f'"{other}"; an image has one class, or several labels in one row, as in "cat|dog"'
            )
