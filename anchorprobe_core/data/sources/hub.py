"""`kind: hub`: what the `datasets` library reads, from a hub name, a `save_to_disk` folder or parquet files."""

import os
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import datasets
import numpy as np
from PIL import Image

from anchorprobe_core.data.labels import no_label
from anchorprobe_core.data.manifest import (
    UNLABELLED,
    UNSPLIT,
    Images,
    Manifest,
    are_misordered_numbers,
    chosen_domains,
    unchanged,
)
from anchorprobe_core.data.names import SPLIT_NAMES, canonical, is_number, split_meant
from anchorprobe_core.data.pixels.decoding import Decode
from anchorprobe_core.data.settings import AUTO, HubSettings
from anchorprobe_core.data.sources.column import Column, as_text
from anchorprobe_core.data.sources.parquet import open_parquet
from anchorprobe_core.data.sources.rows import candidates, column_advice, column_for, trait_columns
from anchorprobe_core.data.sources.subjects import Candidates, subject_columns, subjects_in, with_subjects
from anchorprobe_core.data.sources.targets import Labels, read_targets
from anchorprobe_core.data.splits import splits_advice, told_splits
from anchorprobe_core.errors import UserError, first_line, gated, listing, require_path, unknown
from anchorprobe_core.runtime.terminal import bars_if_wanted
from anchorprobe_core.storage.hashes import (
    HASH,
    file_stamp,
    hash_bytes,
    hash_json,
    read_memory,
    remembered_hashes,
    write_memory,
)


@dataclass(frozen=True)
class _Reader:
    """Reads a table of one undecoded image column. Cells without bytes hold a path from `base`."""

    table: Any
    base: str

    def __call__(self, row: int, expected: bytes, decode: Decode) -> Image.Image:
        (cell,) = self.table[int(row)].values()
        return decode(unchanged(cell["bytes"] or Path(self.base, cell["path"]).read_bytes(), expected))

    def hashes(self, memory: Path) -> np.ndarray:
        stamps = [file_stamp(file["filename"]) for file in self.table.cache_files]
        kept = memory / hash_json([stamps, self.table.column_names])
        hashes = read_memory(kept)
        if stamps and len(hashes) == len(self.table):
            return hashes
        hashes, paths, row = np.zeros(len(self.table), HASH), {}, 0
        for batch in self.table.iter(512):
            for cell in next(iter(batch.values())):
                if cell and cell["bytes"]:
                    hashes[row] = hash_bytes(cell["bytes"])
                elif cell and cell["path"]:
                    paths[row] = os.path.join(self.base, cell["path"])
                row += 1
        if paths:  # These can change while the table does not.
            hashes[list(paths)] = remembered_hashes(list(paths.values()), kept.with_suffix(".files"))
        else:
            write_memory(kept, hashes)
        return hashes


class _Used(NamedTuple):
    """A table, by its `given` name."""

    given: str
    split: str
    is_told: bool
    columns: dict[str, Any]
    labels: Labels


def read_hub(name: str, settings: HubSettings, memory: Path, traits: Collection[str]) -> Manifest:
    manifest = Manifest(name, {}, {})
    with bars_if_wanted(datasets.utils):
        tables = _open(settings, memory)
    named: dict[str, int] = {}
    taken: dict[tuple[str, str], str] = {}
    used = list(_used(tables, settings, manifest))
    targets = read_targets([one.labels for one in used], settings, manifest)
    offered = [
        _candidates(tables[one.given], one, own.classes, settings.group_column)
        for one, own in zip(used, targets, strict=True)
    ]
    subjects = subjects_in(offered, settings.group_column, manifest)
    for (given, split, is_told, columns, labels), own, own_subjects in zip(used, targets, subjects, strict=True):
        table, classes = tables[given], own.classes.texts()
        if labels.columns and not own.values and UNLABELLED in classes and UNLABELLED not in settings.relabel:
            raise no_label(labels.where(own.classes.first_row(UNLABELLED)), settings)
        for label in labels.declared:
            named.setdefault(label, len(named))
        pictures = table.select_columns(columns["image"])
        reader = _Reader(
            pictures.cast_column(columns["image"], datasets.Image(decode=False)),
            os.path.abspath(os.path.expanduser(settings.path)),
        )
        rows = range(len(table))
        ids = _texts(table, columns["id"]) if columns["id"] else (f"{given}/{row}" for row in rows)
        images = with_subjects(Images.of(ids, reader.hashes(memory), classes, reader, rows), own_subjects)
        found = trait_columns(traits, list(table.features), manifest)
        own_traits = {trait: np.array(_texts(table, column), object) for trait, column in found.items()}
        images = replace(images, targets=own.values, traits=own_traits)
        domains = np.array(_texts(table, columns["domain"]) if columns["domain"] else [name] * len(table))
        for domain in np.unique(domains).tolist():
            if not is_told and taken.setdefault((domain, split), given) != given:
                advice = splits_advice([given], settings.splits, tables)
                raise UserError(f'more than one of its splits is a "{split}" split; {advice}')
            manifest.add(domain, split, images.take(domains == domain))
    kept = chosen_domains(manifest.parts, settings.domains, name)
    present = {label for images in manifest.parts.values() for label in images.classes} - {UNLABELLED}
    if are_misordered_numbers(list(named)):  # As the library makes them from folders.
        manifest.number_classes([named], always_sorted=settings.class_ids == "sorted")
    elif named or all(map(is_number, present)):
        manifest.take_ids(named or {label: int(label) for label in present})
    else:
        manifest.number_classes(images.class_names for images in manifest.parts.values())
    manifest.declares_classes = bool(named)
    manifest.parts = {key: images for key, images in manifest.parts.items() if key[0] in kept}
    return manifest


def _used(tables: dict[str, Any], settings: HubSettings, manifest: Manifest) -> Iterator[_Used]:
    told = told_splits(tables, settings.splits, manifest.choices)
    for given, table in tables.items():
        split = told[given] if given in told else _split(given, tables)
        if split is None:
            if given not in told:
                advice = splits_advice([given], settings.splits, tables)
                known = {told[name] if name in told else _split(name, tables) for name in tables}
                if not {"train", "test"} <= known and _has_labels(table, settings):
                    raise UserError(f'"{given}" may be its train or test split; {advice}')
                manifest.notes.append(f'the split "{given}" was ignored; {advice}')
            continue
        columns = _columns(table.features, settings)
        labels = _labels(table, given, columns, settings)
        is_blank = not any(any(column.values) for column in labels.columns.values())
        if labels.columns and is_blank and not settings.relabel.get(UNLABELLED):
            manifest.notes.append(f'the split "{given}" has no labels and was ignored')
            continue
        if split not in (given, UNSPLIT) and given not in told:
            manifest.choices.append(f'"{given}" is the {split} split')
        if not columns["label"] and (rest := [name for name in table.features if name not in columns.values()]):
            advice = column_advice("label", rest)
            manifest.notes += [f"it has no labels, unless one of {listing(rest)} is: {advice}"]
        found = {role: column for role, column in columns.items() if column and not settings.column(role)}
        if found:
            manifest.choices.append(", ".join(f'{role}_column is "{column}"' for role, column in found.items()))
        yield _Used(given, split, given in told, columns, labels)


def _labels(table: Any, given: str, columns: dict[str, Any], settings: HubSettings) -> Labels:
    names = settings.label_columns or list(filter(None, [columns["label"]]))
    declared = _names(table.features[names[0]]) if len(names) == 1 else ()
    found = {name: Column.of(_texts(table, name, may_hold_lists=True)) for name in names}
    return Labels(found, len(table), lambda row: f'row {row} of the split "{given}"', list(map(canonical, declared)))


def _has_labels(table: Any, settings: HubSettings) -> bool:
    column = _columns(table.features, settings)["label"]
    return bool(column) and not set(_texts(table, column, may_hold_lists=True)) <= {UNLABELLED, "-1"}


def _candidates(table: Any, used: _Used, classes: Column, group_column: str | None) -> Candidates:
    plain = [name for name, kind in table.features.items() if isinstance(kind, datasets.Value | datasets.ClassLabel)]
    unused = [name for name in plain if name not in (*used.columns.values(), *used.labels.columns)]
    names = [used.columns["group"]] if used.columns["group"] else subject_columns(group_column, unused)
    return candidates({name: Column.of(_texts(table, name)) for name in names}, classes)


def _split(given: str, every: Collection[str]) -> str | None:
    """A name such as "testing" counts only where no table has the split's own name."""
    if given.lower() in SPLIT_NAMES or len(every) == 1:
        return SPLIT_NAMES.get(given.lower(), UNSPLIT)
    taken = {SPLIT_NAMES.get(name.lower()) for name in every}
    return None if split_meant(given) in taken else split_meant(given)


def _open(settings: HubSettings, memory: Path) -> dict[str, Any]:
    path = Path(settings.path).expanduser()
    if not path.exists() and (len(path.parts) > 2 or (len(path.parts) == 2 and path.parent.is_dir())):
        require_path(path)
    try:
        if not path.exists():
            return datasets.load_dataset(settings.path, settings.name, revision=settings.revision)
        if (path / "dataset_dict.json").exists():
            return datasets.load_from_disk(str(path))
        if (path / "state.json").exists():
            return {"all": datasets.load_from_disk(str(path))}
        return open_parquet(path, settings.name, memory)
    except UserError:
        raise
    except Exception as error:  # The hub client, Arrow and datasets share no base class.
        if "gated" in str(error):
            raise UserError(gated(settings.path)) from error
        raise UserError(f'cannot open "{settings.path}" as a folder or hub name: {first_line(error)}') from error


def _columns(features: Any, settings: HubSettings) -> dict[str, Any]:
    def choose(role: str, usual: str, candidates: list[str]) -> str | None:
        given = settings.label_columns if role == "label" else [settings.column(role)]
        for name in filter(None, given):
            if name not in features:
                raise UserError(f"{role}_column: {unknown('column', name, features)}")
        if any(given):
            return given[0]
        if usual in features:
            return usual
        if len(candidates) > 1:
            raise UserError(f"the {role} could be any of {listing(candidates)}; {column_advice(role, candidates)}")
        return candidates[0] if candidates else None

    pictures = [
        column
        for column, kind in features.items()
        if isinstance(kind, datasets.Image) or (isinstance(kind, dict) and "bytes" in kind)
    ]
    columns = {
        "image": choose("image", "image", pictures),
        "domain": choose("domain", "domain", []),
        "id": choose("id", "image_path", []),
        "group": None if settings.group_column in (AUTO, None) else choose("group", "", []),
    }
    if columns["image"] is None:
        raw = [column for column, kind in features.items() if "binary" in getattr(kind, "dtype", "")]
        advice = column_advice("image", raw) if raw else "for a table of paths, use `kind: table`"
        raise UserError(f"none of the columns {listing(features)} is marked as images; {advice}")
    rest = [column for column in features if column not in columns.values()]
    labels = [column for column in rest if isinstance(features[column], datasets.ClassLabel)]
    labels = labels or [column for column in rest if _names(features[column])]
    labels = labels or [column for column in rest if column == "cls" and "__key__" in features]  # WebDataset's.
    if not labels and settings.label_column is None:
        labels = list(filter(None, [column_for("label", None, rest)]))
    return {**columns, "label": choose("label", "label", labels)}


def _names(feature: Any) -> list[str]:
    """Of a class label, or of a sequence of them."""
    return getattr(getattr(feature, "feature", feature), "names", [])


def _texts(table: Any, column: str, may_hold_lists: bool = False) -> list[str]:
    names, values = _names(table.features[column]), table.with_format("arrow")[column][:].to_pylist()
    gaps = (None, -1) if names else (None,)  # The library's own mark for a class label that is not known.

    @cache
    def text(value: Any) -> str:
        return UNLABELLED if value in gaps or value != value else canonical(names[value] if names else str(value))

    def cell(value: Any) -> str:
        items = value if isinstance(value, list) and may_hold_lists else [value]
        if any(isinstance(item, list | dict) for item in items):
            raise UserError(f'the column "{column}" holds lists or records; only the labels may be a plain list')
        return as_text(list(map(text, value))) if isinstance(value, list) else text(value)

    return list(map(cell, values))
