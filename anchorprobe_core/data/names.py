"""Which names of classes, domains and splits mean the same, though they are spelt differently."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from functools import cache

from anchorprobe_core.errors import UserError, listing

SPLIT_NAMES = {"train": "train", "test": "test", "val": "val", "valid": "val", "validation": "val"}
QUOTES = "\"'`‘’“”"
_WHOLE = re.compile(r"(-?)\+?([0-9]+)(?:\.0+(?:[eE]\+0+)?|,00?)?")
"""A whole number, as a spreadsheet or pandas may write it."""
_SPLIT = re.compile(r"(train|test|val)(?:id|idation)?(?:ing)?(?:set|data|split|images|list)?")


def canonical(name: str) -> str:
    """One spelling for a name, since macOS stores accents decomposed."""
    return unicodedata.normalize("NFC", name)


def stem_of(path: str) -> str:
    """A file's name, less its folders and its suffix."""
    name = path.rpartition("/")[2]
    return name.rpartition(".")[0] or name


def is_number(name: str) -> bool:
    return name.isascii() and name.isdigit()


def in_order(names: Iterable[str]) -> list[str]:
    """Each once: numbers by their size, and then the rest as text."""
    return sorted(set(names), key=lambda name: (not is_number(name), int(name) if is_number(name) else 0, name))


def is_whole_number(name: str) -> bool:
    return bool(_WHOLE.fullmatch(name))


def seems_renumbered(own: set[int], every: set[int]) -> bool:
    """A subset of the classes would hardly be exactly the first few, unless it had been numbered afresh."""
    return own != every and min(own) <= 1 and len(own) == max(own) - min(own) + 1


def unquoted(text: str) -> str:
    text = text.strip()
    is_quoted = len(text) > 1 and text[0] in QUOTES and text[-1] in QUOTES
    return text[1:-1].replace('""', '"').strip() if is_quoted else text


@cache
def _tidy(name: str) -> str:
    """Equal for names that nobody would use for two things, even side by side."""
    return " ".join(re.sub(r"(?<=[^\W_])_+(?=[^\W_])", " ", unquoted(name)).split()) or name


@cache
def loose(name: str) -> str:
    """Also equal for names that side by side may be two things, as a and A are in handwriting."""
    tidy = re.sub(f"[{QUOTES}]", "", unicodedata.normalize("NFKC", _tidy(name)).casefold())
    tidy = " ".join(tidy.replace("_", " ").split())
    if whole := _WHOLE.fullmatch(tidy):
        return whole[1] + (whole[2].lstrip("0") or "0")
    between_letters = r"(?<=[^\W\d])-(?=[^\W\d])"
    not_between_digits = r"(?<!\d) | (?!\d)"
    return re.sub(f"{between_letters}|{not_between_digits}", "", tidy) or name


def split_meant(name: str) -> str | None:
    """The split that a name such as Training or test_set stands for."""
    match = _SPLIT.fullmatch(loose(name))
    return match[1] if match else None


def splits_in(name: str) -> set[str]:
    """Those that its words mention."""
    return set(filter(None, map(split_meant, re.split(r"[\W\d_]+", name))))


def mentions_split(name: str) -> bool:
    return bool(splits_in(name))


def look_alikes(names: Iterable[str]) -> list[list[str]]:
    """The groups of `names` that differ only in spelling."""
    groups = defaultdict(list)
    for name in dict.fromkeys(names):
        groups[loose(name)].append(name)
    return [group for group in groups.values() if len(group) > 1]


def merged(names: Iterable[str]) -> dict[str, str]:
    """For names that occur side by side: from each that is a slip for another, to that one."""
    mains: dict[str, str] = {}
    found = {name: mains.setdefault(_tidy(name), name) for name in sorted(names, key=lambda name: (len(name), name))}
    return {name: main for name, main in found.items() if name != main}


def respellings(names: Collection[str], known: Collection[str]) -> dict[str, str]:
    """From each of `names` that is another spelling of one of `known`, to that one."""
    strangers = sorted(set(names).difference(known))
    alike = defaultdict(list)
    for name in dict.fromkeys(known) if strangers else ():
        alike[loose(name)].append(name)
    found: dict[str, str] = {}
    for name in strangers:
        options = alike[loose(name)]
        options = [one for one in options if _tidy(one) == _tidy(name)] or [one for one in options if one not in names]
        if len(options) > 1:
            raise UserError(f'"{name}" could be any of {quoted(options)}; spell it as the one that it is')
        if options:
            found[name] = options[0]
    for rivals in look_alikes(found):
        if len({found[name] for name in rivals}) < len(set(map(_tidy, rivals))):
            raise UserError(f'any of {quoted(rivals)} could be "{found[rivals[0]]}"; spell the right one that way')
    return found


def respelt(name: str, known: Collection[str]) -> str:
    """As it is spelt in `known`, or unchanged if it is none of them."""
    return respellings([name], known).get(name, name)


def main_spellings(groups: Iterable[Collection[str]]) -> dict[str, str]:
    """From each variant to the spelling that comes first. The names of one group occur side by side."""
    known: set[str] = set()
    found: dict[str, str] = {}
    neighbours = []
    for group in groups:
        slips = merged(group)
        names = set(group) - slips.keys()
        neighbours += look_alikes(sorted(names))
        variants = respellings(names, known)
        known |= names - variants.keys()
        found |= variants | {slip: variants.get(main, main) for slip, main in slips.items() if slip not in known}
    found = {variant: main for variant, main in found.items() if variant not in known}  # Some were met side by side.
    for rivals in neighbours:
        if len({found.get(name, name) for name in rivals}) < len(rivals):
            raise UserError(f"{quoted(rivals)} differ in one place and match in another; spell each in one way")
    return found


def same_domains(parts: Collection[tuple[str, str]]) -> dict[str, str]:
    """From each variant of a domain's name to one spelling, that of its train split. `parts` are (domain, split)."""
    splits = sorted({split for _, split in parts}, key=lambda split: (split != "train", split))
    return main_spellings([domain for domain, has in parts if has == split] for split in splits)


def quoted(names: Iterable[str], limit: int = 8) -> str:
    return listing((f'"{name}"' for name in names), limit)


def as_matches(variants: Mapping[str, str]) -> str:
    return listing((f'"{variant}" is "{main}"' for variant, main in variants.items()), 5)
