"""Telling the kind of a dataset from the files that it comes with."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from anchorprobe_core.data.settings import HubSettings
from anchorprobe_core.data.sources import domainnet, idx, of_torchvision
from anchorprobe_core.data.sources.layouts import UnclearError, infer_layout
from anchorprobe_core.data.sources.list_files import lists_images
from anchorprobe_core.data.sources.lists import folders_with_lists
from anchorprobe_core.data.sources.masks import pictures_below
from anchorprobe_core.data.sources.shards import is_saved_dataset, local_shards
from anchorprobe_core.data.sources.table_files import (
    NUMBERED_SHARDS,
    TABLE_SUFFIXES,
    has_named_tables,
    holds_pictures,
    pictures_in_parquet,
    tables_in,
    tables_naming,
)
from anchorprobe_core.data.sources.text_files import text_of
from anchorprobe_core.errors import UserError, listing, require_path


class Recognised(NamedTuple):
    keys: dict[str, Any]
    reason: str
    may_be_stray: bool = False
    """Whether it rests on a file whose name does not say that it describes the data."""


def recognised(given: str) -> Recognised:
    """By the files' names and first lines alone, so that a fault in them is an error and not another kind."""
    path = Path(given).expanduser()
    if path.is_file():
        return _of_file(path)
    if re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", given) and not path.parent.exists():
        return Recognised({"kind": "hub", "path": given}, "there is no such folder, and it has the form of a hub name")
    return _of_folder(require_path(path))


def _of_file(file: Path) -> Recognised:
    suffix = file.suffix.lower()
    if local_shards(HubSettings(kind="hub", path=str(file))) or (suffix == ".parquet" and holds_pictures(file)):
        return Recognised({"kind": "hub", "path": str(file)}, "the file holds the images")
    if suffix in TABLE_SUFFIXES:
        return Recognised({"kind": "table", "path": str(file)}, "it is a table")
    hint = "; a config is for `anchorprobe run`" if suffix in (".yaml", ".yml") else ", such as the one that holds it"
    raise UserError(f'"{file}" is not a table or a shard; give a folder{hint}')


def _of_folder(folder: Path) -> Recognised:
    root, path = {"root": str(folder)}, {"path": str(folder)}
    if name := of_torchvision.name_of(folder):
        return Recognised({"kind": "torchvision", "name": name, **root}, f"it is laid out as torchvision keeps {name}")
    if idx.has_files(folder):
        return Recognised({"kind": "idx", **root}, "it holds the files of MNIST or its like")
    if is_saved_dataset(folder):
        return Recognised({"kind": "hub", **path}, "the datasets library has saved it")
    if pictures_in_parquet(folder):
        return Recognised({"kind": "hub", **path}, "it holds parquet files of images")
    if domainnet.has_lists(folder):
        return Recognised({"kind": "domainnet", **root}, "it holds lists of DomainNet's domains")
    found = folders_with_lists(folder, folder.name, {}, or_below=True).values()
    if lists := {file: split for files, _ in found for (_, split), file in files.items() if lists_images(file)}:
        names = listing((file.relative_to(folder) for file in lists), 3)
        return Recognised({"kind": "lists", **root}, f"images are listed in {names}", not any(lists.values()))
    if has_named_tables(folder):
        return Recognised({"kind": "table", **path}, "it holds tables named after splits, or metadata files")
    tables = list(filter(lists_images, tables_in(folder))) or _tables_of_ids(folder)
    if tables := [file for file in tables if "submission" not in file.name.lower()]:
        if len(tables) > 1:
            raise UserError(
                f"each of {listing(tables)} lists images; give one of them, or add `--data-key kind=folders`"
            )
        return Recognised({"kind": "table", "path": str(tables[0])}, f"images are listed in {tables[0].name}", True)
    if any(folder.glob(NUMBERED_SHARDS)) or any(folder.glob(f"[!.]*/{NUMBERED_SHARDS}")):
        return Recognised({"kind": "hub", **path}, "it holds numbered shards")
    return Recognised({"kind": "folders", **root}, "it holds no list, table or shard that names its images")


def _tables_of_ids(folder: Path) -> list[Path]:
    """Those that name the images without a suffix. Beside class folders, they must plainly have labels."""
    tree = pictures_below(folder) if tables_in(folder) else {}
    tables = tables_naming(folder, tree) if tree else []
    with suppress(UnclearError):
        if tables and len(tree) > 1 and infer_layout(tree, {}):
            return [file for file in tables if re.search(r"(?i)label|class|categ", text_of(file).partition("\n")[0])]
    return tables
