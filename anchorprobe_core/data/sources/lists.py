"""`kind: lists`: text files of `path label` lines."""

import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from anchorprobe_core.data.manifest import SPLIT_NAMES, UNSPLIT, Images, Manifest, canonical, chosen_domains, numbered
from anchorprobe_core.data.settings import DomainNetSettings, ListsSettings
from anchorprobe_core.errors import UserError, listing, require_path

_SPLITS = "|".join(SPLIT_NAMES)
_PLAIN = re.compile(rf"(?:(?P<domain>[^.].*)_)?(?P<split>{_SPLITS})\.txt", re.IGNORECASE)
_TIDY = 0.8
_NUMBER = re.compile(r"-?[0-9]+")


@dataclass
class _List:
    file: Path
    paths: list[str]
    labels: list[str]

    @cached_property
    def folders(self) -> list[str]:
        shared: dict[str, str] = {}
        parents = (path.rpartition("/")[0] for path in self.paths)
        return [shared.get(p) or shared.setdefault(p, canonical(p.rpartition("/")[2])) for p in parents]

    @cached_property
    def pairs(self) -> set[tuple[str, str]]:
        """The (folder, label) pairs if they match one to one, a few stray lines aside; otherwise none."""
        counts = Counter(zip(self.folders, self.labels, strict=True))
        usual = {folder: label for (folder, label), _ in reversed(counts.most_common())}
        agreeing = sum(counts[pair] for pair in usual.items())
        one_to_one = "" not in usual and len(set(usual.values())) == len(usual)
        return set(usual.items()) if one_to_one and agreeing >= _TIDY * len(self.labels) else set()

    @property
    def is_sorted_into_folders(self) -> bool:
        return self.pairs == set(zip(self.folders, self.labels, strict=True))


def read_lists(name: str, settings: ListsSettings, memory: Path) -> Manifest:
    files = find_lists(require_path(settings.root), _PLAIN, name)
    if not files:
        raise UserError(f'"{settings.root}" holds no list named <domain>_<split>.txt or <split>.txt')
    return manifest_of_lists(name, settings, files, settings.class_names, memory)


def find_lists(folder: Path, pattern: re.Pattern[str], dataset: str) -> dict[tuple[str, str], Path]:
    """The lists in `folder` by (domain, split), which are the groups of `pattern`."""
    files: dict[tuple[str, str], Path] = {}
    for file in sorted(folder.iterdir()):
        if match := pattern.fullmatch(file.name):
            key = canonical(match["domain"] or dataset), SPLIT_NAMES.get(match["split"].lower(), UNSPLIT)
            if files.setdefault(key, file) != file:
                raise UserError(f"{files[key]} and {file} are lists of the same split; remove one")
    return files


def manifest_of_lists(
    name: str,
    settings: ListsSettings | DomainNetSettings,
    files: dict[tuple[str, str], Path],
    class_names: str,
    memory: Path,
) -> Manifest:
    domains = chosen_domains((domain for domain, _ in files), settings.domains, name)
    lists = {key: _parse(file, settings.root) for key, file in files.items() if key[0] in domains}
    by_folder = class_names == "folders" or (class_names == "auto" and _folders_are_classes(lists.values()))
    names = {} if by_folder or class_names == "labels" else _folder_of_label(lists.values())
    parts, pairs = {}, set[tuple[str, str]]()
    for key, listed in lists.items():
        classes = listed.folders if by_folder else [names.get(label, label) for label in listed.labels]
        pairs.update(zip(classes, listed.labels, strict=True))
        parts[key] = Images.of_files(settings.root, listed.paths, classes, memory)
    ids = {name: int(label) for name, label in sorted(pairs) if _NUMBER.fullmatch(label)}
    if len(pairs) == len(set(ids.values())):
        return Manifest(name, ids, parts)
    notes = ["the lists number the classes differently, so classes are matched by name"] if ids else []
    return Manifest(name, numbered(name for name, _ in pairs), parts, notes=notes)


def _parse(file: Path, root: Path) -> _List:
    try:
        lines = file.read_text(encoding="utf-8-sig").split("\n")
    except UnicodeDecodeError as error:
        raise UserError(f"{file} is not UTF-8 text (byte {error.start}); save it as UTF-8") from error
    listed, labels = _List(file, [], []), dict[str, str]()
    for number, line in enumerate(map(str.strip, lines), 1):
        if not line:
            continue
        cells = line.rsplit("\t" if "\t" in line else None, 1)
        if len(cells) != 2 or "\0" in line:
            raise UserError(f'{file}, line {number}: expected "path label", got {line[:200]!r}')
        path, label = cells[0].strip().strip('"').replace("\\", "/").removeprefix("./"), cells[1].strip()
        if label not in labels:
            labels[label] = str(int(label)) if _NUMBER.fullmatch(label) else canonical(label)
            if labels[label].startswith("-"):
                raise UserError(f"{file}, line {number}: the label {label} is negative")
            first = next(iter(labels.values()))
            if first.isdigit() != labels[label].isdigit() and not _names_its_folder(path, label):
                raise UserError(f'{file}, line {number}: label "{label}" after "{first}" mixes ids and names')
        listed.paths.append(path if path.isascii() else _spelling_on_disk(root, path))
        listed.labels.append(labels[label])
    if not listed.paths:
        raise UserError(f"{file} lists no images")
    return listed


def _names_its_folder(path: str, label: str) -> bool:
    return path.split("/")[-2:-1] == [label]


def _spelling_on_disk(root: Path, path: str) -> str:
    spellings = (path, canonical(path), unicodedata.normalize("NFD", path))
    return next((spelling for spelling in spellings if os.path.exists(root / spelling)), path)


def _clash(pairs: Iterable[tuple[str, str]]) -> tuple[str, list[str]] | None:
    """A first element that comes with several second ones."""
    partners = defaultdict(set)
    for first, second in pairs:
        partners[first].add(second)
    return next(((key, sorted(found)) for key, found in sorted(partners.items()) if len(found) > 1), None)


def _folders_are_classes(lists: Iterable[_List]) -> bool:
    """True if the lists number the same class folders differently, so that only the folders can be trusted."""
    lists = [listed for listed in lists if listed.labels[0].isdigit()]
    pairs = {pair for listed in lists for pair in listed.pairs}
    renumbered, renamed = _clash(pairs), _clash((label, folder) for folder, label in pairs)
    advice = "set class_names to folders or labels, to say which defines a class"
    if renumbered and not all(listed.is_sorted_into_folders for listed in lists):
        raise UserError(f'the folder "{renumbered[0]}" has the labels {listing(renumbered[1])}; {advice}')
    if renamed and not renumbered:
        raise UserError(f"the label {renamed[0]} stands for the folders {listing(renamed[1])}; {advice}")
    return renumbered is not None


def _folder_of_label(lists: Iterable[_List]) -> dict[str, str]:
    """Names for numeric labels, from the lists whose images are sorted into class folders."""
    return {label: folder for listed in lists if listed.labels[0].isdigit() for folder, label in listed.pairs}
