"""Finding a folder's lists by their names, and the lists that those names pass over."""

import re
from collections.abc import Callable, Collection
from pathlib import Path

from anchorprobe_core.data.manifest import UNSPLIT
from anchorprobe_core.data.names import SPLIT_NAMES, canonical, mentions_split, respelt, split_meant
from anchorprobe_core.data.pixels.decoding import IMAGE_SUFFIXES, SUFFIX_PATTERN
from anchorprobe_core.data.splits import Told, places
from anchorprobe_core.errors import UserError, listing

ListFiles = dict[tuple[str, str], Path]
"""By domain and split. A split that `splits` may speak of keeps its own name."""
_KFOLD = re.compile(r"(?P<domain>[^.].*)_(?P<split>train|crossval|test)_kfold\.txt", re.IGNORECASE)
_TEXTS = {"txt", "csv", "tsv", "lst", "list"}
_IMAGE_PATH = re.compile(rf"{SUFFIX_PATTERN}\b".encode(), re.IGNORECASE)
_LABELLED = re.compile(_IMAGE_PATH.pattern + rb"""["']?[ \t]+\S""", re.IGNORECASE)


def find_lists(folder: Path, pattern: re.Pattern[str], dataset: str, told: Told) -> ListFiles:
    """Domain and split are the groups of `pattern`."""
    files: ListFiles = {}
    for file in sorted(folder.iterdir()):
        if match := pattern.fullmatch(file.name):
            split = match["split"].lower()
            if split not in map(str.lower, told):
                split = {**SPLIT_NAMES, "crossval": "val"}.get(split, UNSPLIT)
            key = canonical(match["domain"] or dataset), split
            if files.setdefault(key, file) != file:
                raise UserError(f"{files[key]} and {file} are lists of the same split; remove one")
    return files


def find_plain_lists(
    folder: Path, dataset: str, told: Told, parses: Callable[[Path], bool]
) -> tuple[ListFiles, list[str]]:
    """Those named `[<domain>_]<split>.txt`, and misnamed ones that fill a gap among them; and notes on the rest.

    Where there are none, those named `<domain>_<split>_kfold.txt`, or else `[<split>_]<domain>.txt`.
    """
    names = "|".join(map(re.escape, [*told, *SPLIT_NAMES]))
    plain = re.compile(rf"(?:(?P<domain>[^.].*?)_)??(?P<split>{names})\.txt", re.IGNORECASE)
    files, notes, ignored = find_lists(folder, plain, dataset, told), [], []
    domains = {domain for domain, _ in files}
    for file in other_lists(folder, files.values()):
        domain, split = _meant(file.name, dataset)
        domain = respelt(domain, domains)
        if split and (domain in domains or not domains) and (domain, split) not in files and parses(file):
            files[domain, split] = file
            notes.append(f"{file.name} is read as the {split} list of {domain}")
        else:
            ignored.append(file)
    files = files or find_lists(folder, _KFOLD, dataset, told) or _by_stem(ignored, dataset, told)
    ignored = [file for file in ignored if file not in files.values()]
    return dict(sorted(files.items(), key=lambda item: item[1])), notes + passed_over(ignored)


def _by_stem(lists: list[Path], dataset: str, told: Told) -> ListFiles:
    stems = {
        file: re.sub(r"_list$", "", file.stem) for file in lists if file.suffix.lower() == ".txt" and _has_labels(file)
    }
    found, files = places(stems.values(), told, dataset), ListFiles()
    for file, stem in stems.items():
        domain, split = found[stem]
        key = domain or (dataset if split else canonical(stem)), split
        if files.setdefault(key, file) != file:
            raise UserError(f"{files[key]} and {file} are lists of the same split; remove one")
    return files


def _has_labels(file: Path) -> bool:
    with file.open("rb") as opened:
        return bool(_LABELLED.search(opened.read(2048).replace(b"\0", b"")))


def is_kfold(file: Path) -> bool:
    return bool(_KFOLD.fullmatch(file.name))


def other_lists(folder: Path, taken: Collection[Path]) -> list[Path]:
    """The files besides `taken` that begin with paths of images."""
    return [file for file in sorted(folder.iterdir()) if file not in taken and lists_images(file)]


def passed_over(files: list[Path]) -> list[str]:
    names = listing(file.name for file in files)
    return (
        [f"these files list images, but without labels or under no new domain and split, so they are not read: {names}"]
        if files
        else []
    )


def lists_images(file: Path) -> bool:
    suffix = file.suffix[1:].lower()
    is_candidate = suffix in _TEXTS or (suffix not in IMAGE_SUFFIXES and mentions_split(file.name))
    if file.name.startswith(".") or not is_candidate or not file.is_file():
        return False
    with file.open("rb") as opened:
        return len(_IMAGE_PATH.findall(opened.read(2048).replace(b"\0", b""))) > 1  # The zeros of UTF-16.


def _meant(name: str, dataset: str) -> tuple[str, str | None]:
    """The domain and split of a name such as `night-Testing.txt.txt`."""
    match = re.fullmatch(r"(.*?)(?:\s*\.txt)+", canonical(name), re.IGNORECASE)
    stem = match[1] if match else ""
    cuts = [(dataset, stem), *((stem[: gap.start()], stem[gap.end() :]) for gap in re.finditer(r"[-_. ]+", stem))]
    return next(((domain, split_meant(rest)) for domain, rest in cuts if split_meant(rest)), (dataset, None))
