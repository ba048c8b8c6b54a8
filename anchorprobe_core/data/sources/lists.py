"""`kind: lists`: text files of `path label` lines."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import repeat
from pathlib import Path

from anchorprobe_core.data.manifest import UNSPLIT, Images, Manifest, chosen_domains
from anchorprobe_core.data.names import QUOTES, as_matches, canonical, main_spellings, seems_renumbered, unquoted
from anchorprobe_core.data.pixels.decoding import SUFFIX_PATTERN
from anchorprobe_core.data.settings import DomainNetSettings, ListsSettings
from anchorprobe_core.data.sources.finding import Below, folder_of_images, found_in, sample_of, spelling_on_disk
from anchorprobe_core.data.sources.list_files import ListFiles, find_plain_lists, is_kfold
from anchorprobe_core.data.sources.table_files import kind_advice
from anchorprobe_core.data.sources.text_files import plain_path, text_of
from anchorprobe_core.data.splits import Told, as_yaml, meant_splits
from anchorprobe_core.errors import UserError, listing, located, require_path

_TIDY = 0.8
_NUMBER = re.compile(r"-?[0-9]+")
_QUOTED_LABEL = re.compile(r"""(.+?)\s+("[^"]*"|'[^']*')""")
_FIELD_AFTER_PATH = re.compile(rf"""{SUFFIX_PATTERN}["']?\s(?!.*{SUFFIX_PATTERN}$)""", re.IGNORECASE)
Pairs = set[tuple[str, str]]
"""Of (folder, label)."""


@dataclass
class _List:
    file: Path
    paths: list[str]
    labels: list[str]

    def folders(self, level: int = 1) -> list[str]:
        """The folder that is `level` steps above each image."""
        shared: dict[str, str] = {}

        def name(parent: str) -> str:
            return canonical(["", *parent.split("/")][-level:][0])

        parents = (path.rpartition("/")[0] for path in self.paths)
        return [shared.get(parent) or shared.setdefault(parent, name(parent)) for parent in parents]

    @cached_property
    def level(self) -> int | None:
        """Of its class folders. They lie higher than 1 where a class has subfolders, such as for a video's frames."""
        levels = range(1, self.paths[0].count("/") + 1) if _NUMBER.fullmatch(self.labels[0]) else ()
        for level in levels:
            if len(_one_to_one(self.folders(level), self.labels)) >= min(level, 2):
                return level
        return None

    @cached_property
    def pairs(self) -> Pairs:
        return _one_to_one(self.folders(self.level), self.labels) if self.level else set()

    @property
    def is_sorted_into_folders(self) -> bool:
        return self.pairs == set(zip(self.folders(self.level or 1), self.labels, strict=True))


def _one_to_one(folders: list[str], labels: list[str]) -> Pairs:
    """The pairs if they match one to one, a few stray lines aside; otherwise none."""
    counts = Counter(zip(folders, labels, strict=True))
    usual = {folder: label for (folder, label), _ in reversed(counts.most_common())}
    agreeing = sum(counts[pair] for pair in usual.items())
    one_to_one = "" not in usual and len(set(usual.values())) == len(usual)
    return set(usual.items()) if one_to_one and agreeing >= _TIDY * len(labels) else set()


def _parses(file: Path) -> bool:
    with suppress(UserError):
        return bool(_parse(file).labels)
    return False


def folders_with_lists(top: Path, dataset: str, told: Told, or_below: bool) -> dict[Path, tuple[ListFiles, list[str]]]:
    """`top`, or else those directly in it; each with its lists, and notes on them."""
    found = {top: find_plain_lists(top, dataset, told, _parses)}
    if not found[top][0] and or_below:
        inner = sorted({file.parent for file in top.glob("[!.]*/*.txt")})
        found = {folder: find_plain_lists(folder, dataset, told, _parses) for folder in inner}
    return {folder: own for folder, own in found.items() if own[0]}


def read_lists(name: str, settings: ListsSettings, memory: Path) -> Manifest:
    top = require_path(settings.lists or require_path(settings.root))
    found = folders_with_lists(top, name, settings.splits, or_below=not settings.lists)
    if not found:
        raise UserError(f'"{top}" holds no list named <domain>_<split>.txt or <domain>.txt; {kind_advice(top)}')
    (folder, (files, notes)), *others = found.items()
    if others:
        raise UserError(f"each of {listing(found)} holds lists; choose one, as in `lists: <folder>`")
    manifest = manifest_of_lists(name, settings, files, settings.class_names, memory)
    manifest.notes += notes
    manifest.choices += [f'the lists are those in "{folder}"'] if folder != top else []
    return manifest


def _without_repeats(lists: dict[tuple[str, str], _List], choices: list[str]) -> None:
    """The test list of PACS's `kfold` files is the whole domain. Keep of it what no other list has."""
    for (domain, split), listed in list(lists.items()):
        others = {path for key, other in lists.items() if key[0] == domain and key[1] != split for path in other.paths}
        if split == "test" and is_kfold(listed.file) and not others.isdisjoint(listed.paths):
            rows = [row for row, path in enumerate(listed.paths) if path not in others]
            del lists[domain, split]
            if rows:
                lists[domain, split] = _List(
                    listed.file, [listed.paths[r] for r in rows], [listed.labels[r] for r in rows]
                )
            choices.append(
                "the test lists also hold the images of the other lists, which are left out of them; "
                "`whole_targets: true` scores an OOD domain on all of its images"
            )


def manifest_of_lists(
    name: str, settings: ListsSettings | DomainNetSettings, files: ListFiles, class_names: str, memory: Path
) -> Manifest:
    manifest, pairs = Manifest(name, {}, {}), Pairs()
    splits = meant_splits((split for _, split in files), settings.splits, manifest.choices)
    domains = chosen_domains(files, settings.domains, name)
    lists = {key: _parse(file) for key, file in files.items() if key[0] in domains and splits[key[1]] is not None}
    if not lists:
        return manifest
    _without_repeats(lists, manifest.choices)

    def advice(folder: str) -> str:
        return f"`root: {folder}, lists: {as_yaml(next(iter(files.values())).parent)}`"

    sample = [path for listed in lists.values() for path in sample_of(listed.paths)]
    root = folder_of_images(settings.root, sample, manifest.choices, advice)
    below = None if any(found_in(root, sample)) else Below(root)
    if class_names == "auto":
        classes = _inferred_classes(list(lists.values()), manifest)
    else:
        classes = [listed.folders() if class_names == "folders" else listed.labels for listed in lists.values()]
    for ((domain, given), listed), names in zip(lists.items(), classes, strict=True):
        pairs.update(zip(names, listed.labels, strict=True))
        paths = _found(listed, below, manifest) if below else [spelling_on_disk(root, path) for path in listed.paths]
        manifest.add(domain, splits[given] or UNSPLIT, Images.of_files(root, paths, names, memory))
    variants = main_spellings(images.class_names for images in manifest.parts.values())
    ids = {name: int(label) for name, label in sorted(pairs) if _NUMBER.fullmatch(label)}
    if min(ids.values(), default=0) < 0:
        manifest.number_classes(images.class_names for images in manifest.parts.values())
    elif len({(variants.get(name, name), label) for name, label in pairs}) == len(set(ids.values())):
        manifest.take_ids(ids)
        manifest.declares_classes = True
    else:
        manifest.number_classes(images.class_names for images in manifest.parts.values())
        manifest.notes += ["the lists number the classes differently, so classes are matched by name"] if ids else []
    return manifest


def _found(listed: _List, below: Below, manifest: Manifest) -> list[str]:
    """For a list whose paths are not there as they stand."""
    sample = sample_of(listed.paths)
    if below.knows(sample):
        with located(listed.file):
            return below.files_of(listed.paths, repeat(listed.file.stem), manifest.choices)
    if any(below.knows([field]) for field in sample[0].split()):
        raise _extra_fields(f"{listed.file}, line 1", f"{sample[0]} {listed.labels[0]}")
    return listed.paths


def _extra_fields(where: str, line: str) -> UserError:
    return UserError(
        f'{where}: {line[:200]!r} has {len(line.split())} fields, where a list has two, "path label". Put quotes '
        "around a label that holds spaces; or give the file a header row and commas, and read it as a table"
    )


def _inferred_classes(lists: list[_List], manifest: Manifest) -> list[list[str]]:
    """Each list's column of class names. What is decided on the way goes into the notes and choices of `manifest`."""
    numeric = [listed for listed in lists if _NUMBER.fullmatch(listed.labels[0])]
    spellings = main_spellings({folder for folder, _ in listed.pairs} for listed in numeric)
    above = [listed for listed in numeric if listed.level == 1]

    def pairs(lists: list[_List]) -> Pairs:
        return {(spellings.get(folder, folder), label) for listed in lists for folder, label in listed.pairs}

    advice = "set class_names to folders or labels, to say which defines a class"
    # Higher folders can show that the lists number differently, but name a class only then.
    if renumbered := _clash(pairs(numeric)):
        if not all(listed.is_sorted_into_folders for listed in numeric):
            raise UserError(f'the folder "{renumbered[0]}" has the labels {listing(renumbered[1])}; {advice}')
        return [listed.folders(listed.level or 1) for listed in lists]
    if renamed := _clash((label, folder) for folder, label in pairs(above)):
        raise UserError(f"the label {renamed[0]} stands for the folders {listing(renamed[1])}; {advice}")
    names = {label: folder for folder, label in pairs(above)}
    if names.keys() != {"-1", "1"}:  # Whatever its folder is called, it may stand for no label.
        names.pop("-1", None)
    if names:
        manifest.choices.append("labels decide the classes, and their images' folders name them")
    if spellings:
        manifest.notes.append(f"folders that differ only in spelling are matched: {as_matches(spellings)}")
    manifest.notes += _own_numberings(numeric)
    return [[names.get(label, label) for label in listed.labels] for listed in lists]


def _own_numberings(lists: list[_List]) -> Iterator[str]:
    numbers = [{int(label) for label in set(listed.labels) if label.isdigit()} for listed in lists]
    every = set().union(*numbers)
    for listed, own in zip(lists, numbers, strict=True):
        unchecked = not listed.pairs or not any(other.pairs & listed.pairs for other in lists if other is not listed)
        if unchecked and own and seems_renumbered(own, every):
            yield (
                f"{listed.file.name} has only the labels {min(own)} to {max(own)}, where the lists have "
                f"{min(every)} to {max(every)}. It is matched by number, which is wrong if it has its own numbering"
            )


def _parse(file: Path) -> _List:
    lines = text_of(file).split("\n")
    listed, labels = _List(file, [], []), dict[str, str]()
    for number, line in enumerate(map(str.strip, lines), 1):
        if not line:
            continue
        quoted = _QUOTED_LABEL.fullmatch(line) if line[-1] in QUOTES and "\t" not in line else None
        cells = quoted.groups() if quoted else line.rsplit("\t" if "\t" in line else None, 1)
        if len(cells) != 2 or "\0" in line:
            raise UserError(f'{file}, line {number}: expected "path label", got {line[:200]!r}')
        path, label = plain_path(unquoted(cells[0])), unquoted(cells[1])
        if _FIELD_AFTER_PATH.search(path):
            raise _extra_fields(f"{file}, line {number}", line)
        if not label:
            raise UserError(f"{file}, line {number}: the label is empty")
        if label not in labels:
            labels[label] = str(int(label)) if _NUMBER.fullmatch(label) else canonical(label)
            first = next(iter(labels.values()))
            if bool(_NUMBER.fullmatch(first)) != bool(_NUMBER.fullmatch(label)) and not _names_its_folder(path, label):
                raise UserError(f'{file}, line {number}: label "{label}" after "{first}" mixes ids and names')
        listed.paths.append(path)
        listed.labels.append(labels[label])
    if not listed.paths:
        raise UserError(f"{file} lists no images")
    return listed


def _names_its_folder(path: str, label: str) -> bool:
    return path.split("/")[-2:-1] == [label]


def _clash(pairs: Iterable[tuple[str, str]]) -> tuple[str, list[str]] | None:
    """A first element that comes with several second ones."""
    partners = defaultdict(set)
    for first, second in pairs:
        partners[first].add(second)
    return next(((key, sorted(found)) for key, found in sorted(partners.items()) if len(found) > 1), None)
