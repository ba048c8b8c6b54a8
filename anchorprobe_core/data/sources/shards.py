"""WebDataset shards, read where they lie. The `datasets` library would copy them, and loses an image whose suffix is
not that of the first few."""

import gzip
import json
import re
import shutil
import tarfile
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from anchorprobe_core.data.manifest import Images, Manifest, unchanged
from anchorprobe_core.data.names import canonical, mentions_split
from anchorprobe_core.data.pixels.decoding import IMAGE_SUFFIXES, Decode
from anchorprobe_core.data.settings import AUTO, HubSettings
from anchorprobe_core.data.sources.column import Column, as_text
from anchorprobe_core.data.sources.rows import Rows, column_advice, column_for, fill, trait_columns
from anchorprobe_core.data.sources.subjects import is_subject_name, subject_columns
from anchorprobe_core.data.sources.targets import Labels
from anchorprobe_core.data.sources.unpacked import unpacked
from anchorprobe_core.data.splits import Told, is_split, places
from anchorprobe_core.errors import UserError, first_line, listing, located
from anchorprobe_core.runtime.terminal import progress
from anchorprobe_core.storage.hashes import file_stamp, hash_bytes, hash_json, read_kept, write_kept

_SHARD = re.compile(r"(?P<stem>[^.].*?)??[-_.]?(?:(?P<number>\d+)(?:-of-\d+)?)?\.(?:tar|tar\.gz|tgz)")
_MEMBER = re.compile(r"(?:\./)?(?P<key>(?:.*/)?[^./][^./]*)\.(?P<field>[^/]+)")
_TEXTS = {"cls", "txt", "text", "label", "class", "id", "index", "domain", "split"}
_LONGEST = 200
"""A longer text is a caption, and is not kept."""
_VERSION = 3
"""Raise this with any change to what `_scan` gives, which is remembered."""


@dataclass(frozen=True)
class _Reader:
    """Reads (offset, size) from a tar file."""

    file: str

    def __call__(self, place: tuple[int, int], expected: bytes, decode: Decode) -> Image.Image:
        with open(self.file, "rb") as opened:
            opened.seek(place[0])
            return decode(unchanged(opened.read(place[1]), expected))


@dataclass(frozen=True)
class _Shard:
    file: Path
    reader: _Reader
    pictures: list[list[Any]]
    """The name, offset, size and hash of each sample's image."""
    fields: dict[str, list[str]]


class _Named(NamedTuple):
    """The fields of each role that may have several."""

    labels: list[str]
    subjects: list[str]
    traits: dict[str, str]


def is_saved_dataset(folder: Path) -> bool:
    """Whether the datasets library's `save_to_disk` has written it."""
    return any((folder / name).exists() for name in ("dataset_dict.json", "state.json"))


def local_shards(settings: HubSettings) -> dict[Path, str]:
    """Each with its path from the folder, less its number and its suffix. None if the folder holds other tables."""
    path = Path(settings.path, settings.name or "").expanduser()
    if path.is_file():
        return {path: ""} if _SHARD.fullmatch(path.name) else {}
    if not path.is_dir() or is_saved_dataset(path):
        return {}
    files = sorted(file for depth in range(3) for file in path.glob("[!.]*/" * depth + "[!.]*.t[ag][rz]*"))
    # img2dataset puts a parquet file of the same name beside each shard.
    if files and any(not file.with_suffix(".tar").exists() for file in path.rglob("[!.]*.parquet")):
        return {}
    matches = {file: _SHARD.fullmatch(file.name) for file in files}
    return {
        file: "/".join([*file.relative_to(path).parts[:-1], match["stem"] or ""])
        for file, match in matches.items()
        if match
    }


def read_shards(
    name: str, files: dict[Path, str], settings: HubSettings, memory: Path, traits: Collection[str]
) -> Manifest:
    manifest, shards = Manifest(name, {}, {}), []
    with progress(f"index {name}", len(files)) as advance:
        for file in files:
            shards.append(_indexed(file, settings.image_column, memory))
            advance(1)
    fields = list(dict.fromkeys(field for shard in shards for field in shard.fields))
    labels = [column_for("label", _field(name), fields) or "" for name in settings.label_columns]
    roles = {"label": labels[0] if labels else column_for("label", None, fields)}
    roles |= {role: column_for(role, _field(settings.column(role)), fields) for role in ("domain", "split")}
    if roles["label"] is None and (rest := [field for field in fields if field not in roles.values()]):
        manifest.notes.append(f"it has no labels, unless one of {listing(rest)} is: {column_advice('label', rest)}")
    if chosen := [
        f'{role}_column is "{field}"' for role, field in roles.items() if field and not settings.column(role)
    ]:
        manifest.choices.append(", ".join(chosen))
    roles["id"] = settings.id_column and column_for("id", _field(settings.id_column), fields)
    subjects = subject_columns(settings.group_column, [field for field in fields if field not in roles.values()])
    if settings.group_column not in (AUTO, None):
        subjects = [column_for("group", _field(settings.group_column), fields) or ""]
    stems = _telling(list(files.values()), settings.splits)
    found = places(stems, settings.splits, name)
    if roles["domain"] is None and (domains := sorted({domain for domain, _ in found.values()} - {""})):
        manifest.choices.append(f"the shards' names give the domains {listing(domains)}")
    manifest.notes += _gaps(files)
    named = _Named(labels or list(filter(None, [roles["label"]])), subjects, trait_columns(traits, fields, manifest))
    rows = [_rows(shard, roles, named, found[stem]) for shard, stem in zip(shards, stems, strict=True)]
    fill(manifest, rows, settings)
    return manifest


def _gaps(files: dict[Path, str]) -> Iterator[str]:
    numbers = defaultdict(list)
    for file, stem in files.items():
        if (match := _SHARD.fullmatch(file.name)) and match["number"]:
            numbers[stem].append(int(match["number"]))
    for stem, own in numbers.items():
        if max(own) - min(own) >= len(own):
            yield f'the shards "{stem.strip("/")}" are one series, whose numbers have gaps: {listing(sorted(own))}'


def _telling(paths: list[str], told: Told) -> list[str]:
    """Less the files' names, where those add nothing to their folders, as in `train/shard` and `test/shard`."""
    stems = defaultdict(set)
    for folder, _, stem in (path.rpartition("/") for path in paths):
        stems[folder].add(stem)
    every = set().union(*stems.values())
    are_alike = len(stems) > 1 and len(every) == 1 and not mentions_split(min(every))
    enough = {
        folder
        for folder, own in stems.items()
        if len(own) == 1 and (are_alike or any(is_split(level, told) for level in folder.split("/")))
    }
    return [folder if (folder := path.rpartition("/")[0]) in enough else path for path in paths]


def _field(name: str | None) -> str | None:
    """As `_scan` names it: `json.label` and `label.txt` are both `label`."""
    return name and re.sub(r"^json\.|\.(txt|text|cls)$", "", name)


def _rows(shard: _Shard, roles: dict[str, str | None], named: _Named, place: tuple[str, str]) -> Rows:
    count = len(shard.pictures)

    def texts(role: str, otherwise: str) -> list[str]:
        field = roles[role]
        return shard.fields.get(field, [""] * count) if field else [otherwise] * count

    def images(rows: np.ndarray, classes: Iterable[str]) -> Images:
        names, offsets, sizes, hashes = zip(*(shard.pictures[row] for row in rows), strict=True)
        ids = np.array(texts("id", ""), object)[rows] if roles["id"] else names
        return Images.of(map(canonical, ids), hashes, classes, shard.reader, zip(offsets, sizes, strict=True))

    def where(row: int) -> str:
        return f'{shard.file}: the sample "{shard.pictures[row][0]}"'

    def column(field: str) -> Column:
        return Column.of(shard.fields.get(field, [""] * count))

    labels = Labels({field: column(field) for field in named.labels}, count, where)
    domains, splits = Column.of(texts("domain", place[0])), Column.of(texts("split", place[1]))
    subjects = {field: column(field) for field in named.subjects if field in shard.fields}
    return Rows(labels, domains, splits, subjects, {name: column(own) for name, own in named.traits.items()}, images)


def _indexed(file: Path, image_field: str | None, memory: Path) -> _Shard:
    def write(copy: Any) -> None:
        with gzip.open(file) as opened:
            shutil.copyfileobj(opened, copy)

    plain = file.resolve() if file.suffix == ".tar" else unpacked(file, "shard.tar", write, memory)
    kept = memory / "shards" / hash_json([str(plain), image_field])
    stamp = [_VERSION, file_stamp(str(plain))]
    index = json.loads(read_kept(kept) or "{}")
    if index.get("stamp") != stamp:
        with located(file):
            index = {"stamp": stamp, **_scan(plain, image_field)}
        write_kept(kept, json.dumps(index).encode())
    return _Shard(file, _Reader(str(plain)), index["pictures"], index["fields"])


def _scan(file: Path, image_field: str | None) -> dict[str, Any]:
    pictures, samples = [], []
    try:
        with tarfile.open(file, "r:") as tar:
            for key, members in _samples(tar).items():
                member = _picture(key, members, image_field)
                content = _content(tar, member)
                name = member.name.removeprefix("./")
                pictures.append([name, member.offset_data, member.size, hash_bytes(content) if content else ""])
                samples.append(dict(_fields(tar, members)))
    except (tarfile.TarError, OSError) as error:
        raise UserError(f"it is no whole tar file: {first_line(error)}") from error
    if not pictures:
        raise UserError("it holds no samples")
    names = dict.fromkeys(name for sample in samples for name in sample)
    return {"pictures": pictures, "fields": {name: [sample.get(name, "") for sample in samples] for name in names}}


def _samples(tar: Any) -> dict[str, dict[str, tarfile.TarInfo]]:
    """Members by the part of their name before its first dot, and then by the rest."""
    samples: dict[str, dict[str, tarfile.TarInfo]] = defaultdict(dict)
    for member in tar.getmembers():
        if (match := _MEMBER.fullmatch(member.name)) and (member.islnk() or member.issym()):
            raise UserError(f'"{member.name}" is a link; pack the files themselves')
        if match and member.isfile() and samples[match["key"]].setdefault(match["field"], member) is not member:
            raise UserError(f'it holds "{member.name}" twice')
    tar.fileobj.seek(tar.offset)
    if tar.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):  # tarfile takes a bad header for the end.
        raise tarfile.ReadError(f"it is cut short or damaged at byte {tar.offset:,}")
    return samples


def _picture(key: str, members: dict[str, tarfile.TarInfo], wanted: str | None) -> tarfile.TarInfo:
    found = [field for field in members if field.rpartition(".")[2].lower() in IMAGE_SUFFIXES]
    if wanted is None and len(found) > 1:
        raise UserError(f'the sample "{key}" has the images {listing(found)}; {column_advice("image", found)}')
    if (wanted or next(iter(found), None)) not in members:
        raise UserError(f'the sample "{key}" has no {wanted or "image"}, only {listing(members)}')
    return members[wanted or found[0]]


def _content(tar: Any, member: tarfile.TarInfo) -> bytes:
    return tar.extractfile(member).read()


def _fields(tar: Any, members: dict[str, tarfile.TarInfo]) -> Iterator[tuple[str, str]]:
    """Short texts: whole members, and the top-level values of JSON ones."""
    for field, member in members.items():
        suffix = field.rpartition(".")[2].lower()
        try:
            if suffix == "json":
                value = json.loads(_content(tar, member))
                values = value if isinstance(value, dict) else {field: value}
            elif (suffix in _TEXTS or is_subject_name(suffix)) and member.size <= _LONGEST:
                values = {_field(field): _content(tar, member).decode("utf-8-sig")}
            else:
                continue
        except ValueError as error:
            raise UserError(f'cannot read "{member.name}": {first_line(error)}') from error
        for name, value in values.items():
            items = value if isinstance(value, list) else [value]
            if not any(isinstance(item, dict | list) or len(as_text(item).strip()) > _LONGEST for item in items):
                yield str(name), as_text(value).strip()
