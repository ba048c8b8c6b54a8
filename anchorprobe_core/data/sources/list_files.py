"""Finding a folder's lists by their names, and the lists that those names pass over."""

import re
from collections.abc import Callable, Collection
from pathlib import Path

from anchorprobe_core.data.manifest import UNSPLIT
from anchorprobe_core.data.names import SPLIT_NAMES, canonical, mentions_split, respelt, split_meant
from anchorprobe_core.data.pixels.decoding import IMAGE_SUFFIXES
from anchorprobe_core.errors import UserError, listing

ListFiles = dict[tuple[str, str], Path]
"""By (domain, split)."""
_PLAIN = re.compile(rf"(?:(?P<domain>[^.].*)_)?(?P<split>{'|'.join(SPLIT_NAMES)})\.txt", re.IGNORECASE)
_TEXTS = {"txt", "csv", "tsv", "lst", "list"}
_IMAGE_PATH = re.compile(rf"\.(?:{'|'.join(IMAGE_SUFFIXES)})\b".encode(), re.IGNORECASE)


def find_lists(folder: Path, pattern: re.Pattern[str], dataset: str) -> ListFiles:
    """Domain and split are the groups of `pattern`."""
    files: ListFiles = {}
    for file in sorted(folder.iterdir()):
        if match := pattern.fullmatch(file.name):
            key = canonical(match["domain"] or dataset), SPLIT_NAMES.get(match["split"].lower(), UNSPLIT)
            if files.setdefault(key, file) != file:
                raise UserError(f"{files[key]} and {file} are lists of the same split; remove one")
    return files


def find_plain_lists(folder: Path, dataset: str, parses: Callable[[Path], bool]) -> tuple[ListFiles, list[str]]:
    """Those named `[<domain>_]<split>.txt`, and misnamed ones that fill a gap among them; and notes on the rest."""
    files, notes, ignored = find_lists(folder, _PLAIN, dataset), [], []
    domains = {domain for domain, _ in files}
    for file in other_lists(folder, files.values()):
        domain, split = _meant(file.name, dataset)
        domain = respelt(domain, domains)
        if split and (domain in domains or not domains) and (domain, split) not in files and parses(file):
            files[domain, split] = file
            notes.append(f"{file.name} is read as the {split} list of {domain}")
        else:
            ignored.append(file)
    return dict(sorted(files.items(), key=lambda item: item[1])), notes + passed_over(ignored)


def other_lists(folder: Path, taken: Collection[Path]) -> list[Path]:
    """The files besides `taken` that begin with paths of images."""
    return [file for file in sorted(folder.iterdir()) if file not in taken and _is_list(file)]


def passed_over(files: list[Path]) -> list[str]:
    names = listing(file.name for file in files)
    return (
        [f"these files list images, but without labels or under no new domain and split, so they are not read: {names}"]
        if files
        else []
    )


def _is_list(file: Path) -> bool:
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
