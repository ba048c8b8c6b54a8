"""Telling the kind of a data set from the files that it comes with."""

import re
from pathlib import Path
from typing import Any

from anchorprobe_core.data.settings import HubSettings
from anchorprobe_core.data.sources import domainnet, idx, of_torchvision
from anchorprobe_core.data.sources.list_files import lists_images
from anchorprobe_core.data.sources.lists import folders_with_lists
from anchorprobe_core.data.sources.shards import local_shards
from anchorprobe_core.data.sources.table_files import has_named_tables, holds_pictures, pictures_in_parquet, tables_in
from anchorprobe_core.errors import UserError, listing, require_path

Recognised = tuple[dict[str, Any], str]
"""The data set's keys, and the reason for them."""


def recognised(given: str) -> Recognised:
    """By the files' names and first lines alone, so that a fault in them is an error and not another kind."""
    path = Path(given).expanduser()
    if path.is_file():
        return _of_file(path)
    if re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", given) and not path.parent.exists():
        return {"kind": "hub", "path": given}, "there is no such folder, and it has the form of a hub name"
    return _of_folder(require_path(path))


def _of_file(file: Path) -> Recognised:
    suffix = file.suffix.lower()
    if local_shards(HubSettings(kind="hub", path=str(file))) or (suffix == ".parquet" and holds_pictures(file)):
        return {"kind": "hub", "path": str(file)}, "the file holds the pictures"
    if suffix in (".csv", ".tsv", ".parquet"):
        return {"kind": "table", "path": str(file)}, "it is a table"
    hint = "; a config is for `anchorprobe run`" if suffix in (".yaml", ".yml") else ", such as the one that holds it"
    raise UserError(f'"{file}" is not a table or a shard; give a folder{hint}')


def _of_folder(folder: Path) -> Recognised:
    root, path = {"root": str(folder)}, {"path": str(folder)}
    if name := of_torchvision.name_of(folder):
        return {"kind": "torchvision", "name": name, **root}, f"it is laid out as torchvision keeps {name}"
    if idx.has_files(folder):
        return {"kind": "idx", **root}, "it holds the files of MNIST or its like"
    if any((folder / name).is_file() for name in ("dataset_dict.json", "state.json")):
        return {"kind": "hub", **path}, "the datasets library has saved it"
    if pictures_in_parquet(folder):
        return {"kind": "hub", **path}, "it holds parquet files of pictures"
    if domainnet.has_lists(folder):
        return {"kind": "domainnet", **root}, "it holds lists of DomainNet's domains"
    lists = folders_with_lists(folder, folder.name, {}, or_below=True)
    if any(lists_images(file) for files, _ in lists.values() for file in files.values()):
        return {"kind": "lists", **root}, "it holds lists of images"
    if has_named_tables(folder):
        return {"kind": "table", **path}, "it holds tables named after splits, or metadata files"
    if tables := [file for file in tables_in(folder) if lists_images(file)]:
        if len(tables) > 1:
            raise UserError(f"each of {listing(tables)} lists images; give the one that has the labels")
        return {"kind": "table", "path": str(tables[0])}, f"{tables[0].name} in it lists images"
    if any(folder.glob("[!.]*[0-9].tar*")) or any(folder.glob("[!.]*/[!.]*[0-9].tar*")):
        return {"kind": "hub", **path}, "it holds numbered shards"
    return {"kind": "folders", **root}, "it holds no list, table or shard that names its images"
