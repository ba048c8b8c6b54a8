"""Finding the tables of a folder, for `kind: table` and for the advice of the other kinds."""

import re
from contextlib import suppress
from pathlib import Path

from anchorprobe_core.data.manifest import UNSPLIT, Manifest
from anchorprobe_core.data.sources.text_files import text_of
from anchorprobe_core.data.sources.trees import Tree, plain_stem
from anchorprobe_core.data.splits import Told, as_yaml, places
from anchorprobe_core.errors import listing

TABLE_SUFFIXES = (".csv", ".tsv", ".parquet")
ROBOFLOWS = "_classes.csv"
NUMBERED_SHARDS = "[!.]*[0-9].tar*"
_CELLS = re.compile(r'[ "]*[,;\t|][ "]*|"')


def tables_in(folder: Path, pattern: str = "[!.]*") -> list[Path]:
    found = (file for file in folder.glob(pattern) if file.suffix.lower() in TABLE_SUFFIXES)
    return sorted(file for file in found if not file.relative_to(folder).as_posix().startswith("__MACOSX"))


def metadata_files(folder: Path) -> list[Path]:
    """As the datasets library and Roboflow name them."""
    patterns = ["[!.]*/" * depth + name for depth in range(3) for name in ("[Mm]etadata.*", ROBOFLOWS)]
    return [file for pattern in patterns for file in tables_in(folder, pattern)]


def tables_naming(folder: Path, tree: Tree) -> list[Path]:
    """Those in `folder` whose rows name most of the images of `tree`, with or without a suffix."""
    stems, found = {plain_stem(file) for files in tree.values() for file in files}, []
    for table in (file for file in tables_in(folder) if file.suffix.lower() != ".parquet"):
        rows = [line for line in text_of(table).split("\n") if line]
        named = [not stems.isdisjoint(map(plain_stem, _CELLS.split(line))) for line in rows[:: 1 + len(rows) // 50]]
        found += [table] if 2 * len(rows) > len(stems) and 2 * sum(named) > len(named) else []
    return found


def find_tables(folder: Path, told: Told, manifest: Manifest) -> dict[Path, tuple[str, str]]:
    """Its metadata files, or else those named `[<domain>_]<split>`, each with the domain and split in its path."""
    beside = tables_in(folder)
    names = {file: "/".join(file.relative_to(folder).parts[:-1]) for file in metadata_files(folder)}
    if not names:
        names = {file: file.stem for file in beside if places([file.stem], told, "")[file.stem][1] != UNSPLIT}
    if not names:
        return {}
    found = places(names.values(), told, manifest.name)
    manifest.choices.append(f"the tables are {listing(file.relative_to(folder) for file in names)}")
    if others := [file.name for file in beside if file not in names]:
        manifest.notes.append(f"these tables are not read: {listing(others)}")
    return {file: found[name] for file, name in names.items()}


def kind_advice(folder: Path) -> str:
    """For a folder that is not of the kind that it was given as."""
    beside, path = tables_in(folder), as_yaml(folder)
    if any(folder.glob(NUMBERED_SHARDS)) or pictures_in_parquet(folder):
        return f"for shards, or parquet files of images, use `kind: hub, path: {path}`"
    if has_named_tables(folder):
        return f"for the tables in it, use `kind: table, path: {path}`"
    if len(beside) > 1:
        return f"for one of the tables {listing(beside)}, use `kind: table, path: <table>`"
    if beside:
        return f"for a table in it, use `kind: table, path: {as_yaml(beside[0])}`"
    return f"for folders of images, use `kind: folders, root: {path}`"


def has_named_tables(folder: Path) -> bool:
    return bool(find_tables(folder, {}, Manifest("", {}, {})))


def pictures_in_parquet(folder: Path) -> bool:
    files = [*folder.glob("[!.]*.parquet"), *folder.glob("[!.]*/[!.]*.parquet")]
    return any(map(holds_pictures, sorted(files)[:1]))


def holds_pictures(parquet: Path) -> bool:
    import pyarrow.parquet

    with suppress(ValueError, OSError):
        return any("bytes: " in str(field.type) for field in pyarrow.parquet.read_schema(parquet))
    return False


def has_tables(folder: Path) -> bool:
    return bool(tables_in(folder) or metadata_files(folder))
