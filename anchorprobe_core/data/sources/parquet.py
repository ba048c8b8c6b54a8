"""A parquet file, or a folder of them, as a table for each split. `hub` makes the manifest."""

import re
import shutil
from collections import defaultdict
from pathlib import Path

import datasets
import numpy as np

from anchorprobe_core.data.names import SPLIT_NAMES, split_meant
from anchorprobe_core.data.sources.table_files import kind_advice
from anchorprobe_core.data.sources.unpacked import copy_folder
from anchorprobe_core.errors import UserError, listing, require_path
from anchorprobe_core.runtime.locks import locked
from anchorprobe_core.runtime.terminal import say_remade
from anchorprobe_core.storage.hashes import file_stamp, hash_json, read_memory, remembered_hashes, write_memory


def open_parquet(path: Path, name: str | None, memory: Path) -> dict[str, datasets.Dataset]:
    """The tables of `path`, or of its subfolder `name`. The library reads them from an Arrow copy in the cache."""
    if path.is_file() and path.suffix.lower() in (".csv", ".tsv"):
        raise UserError(f'"{path}" is a table of text; read it with `kind: table`')
    files = _files_by_split(path, name)
    # The library's own key for its Arrow copy can miss an edit.
    copy = copy_folder(memory, "arrow", hash_json([file_stamp(file) for group in files.values() for file in group]))
    record = copy / "checksums"
    with locked(copy):
        # The library checks nothing, and a flipped label would pass. A copy without a record is unfinished.
        if record.exists() and read_memory(record).tolist() != _checksums(copy):
            say_remade(copy)
            record.unlink()
        if copy.exists() and not record.exists():
            shutil.rmtree(copy)
        tables = {split: datasets.Dataset.from_parquet(group, cache_dir=str(copy)) for split, group in files.items()}
        if not record.exists():
            write_memory(record, np.array(_checksums(copy)))
    return tables


def _checksums(copy: Path) -> list[bytes]:
    made = sorted(str(file.resolve()) for file in copy.rglob("*") if file.suffix in (".arrow", ".json"))
    return remembered_hashes(made, copy / "hashes").tolist()


def _files_by_split(path: Path, name: str | None) -> dict[str, list[str]]:
    """A file's split is its name less its shard number, or else its folder's name."""
    groups: dict[str, list[Path]] = defaultdict(list)
    folder = require_path(path / name) if name else path
    for file in [path] if path.is_file() else sorted(folder.rglob("[!.]*.parquet")):
        stem = re.sub(r"[-_.]?\d+(-of-\d+.*)?$", "", file.stem)
        if file.parent.name.lower() in SPLIT_NAMES:
            in_split_folder = stem.lower() not in SPLIT_NAMES
        else:  # A folder such as training_data may well hold every split.
            in_split_folder = file.parent != folder and bool(split_meant(file.parent.name)) and not split_meant(stem)
        groups[file.parent.name if in_split_folder else stem].append(file)
    if not groups:
        raise UserError(f'"{path}" holds no parquet files or shards; {kind_advice(path)}')
    for split, files in groups.items():
        if len(folders := sorted({file.parent for file in files})) > 1:
            raise UserError(f'the split "{split}" is in each of {listing(folders)}; choose a folder with `name`')
    return {split: [str(file.resolve()) for file in files] for split, files in groups.items()}
