"""From labels as people type and export them to classes: what is no label, and which spellings are one class."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress

import numpy as np

from anchorprobe_core.data.manifest import UNLABELLED, Manifest
from anchorprobe_core.data.names import as_matches, is_number, is_whole_number, look_alikes, loose, merged, quoted
from anchorprobe_core.data.settings import DatasetSettings
from anchorprobe_core.data.splits import as_yaml
from anchorprobe_core.errors import UserError, counted, listing, unknown

Changes = Mapping[str, str | None]
"""From a label to its class. None leaves its images out."""
_GAP = re.compile(r"#(N/A|NV|NA|VALUE!|REF!|NAME\?|DIV/0!|NUM!|NULL!)|NaN|<NA>")
"""What a spreadsheet or pandas writes where there is no value."""
_GAP_AMONG_NUMBERS = re.compile(r"(?i)n/?a|nan|null|none|\?|-")
_ALPHABET = 10
"""With this many classes of one character, the case of a letter matters."""


def no_label(where: str, settings: DatasetSettings) -> UserError:
    return UserError(
        f"{where} has no label; to leave such images out, set {_advice(settings, {UNLABELLED: None})}, or give the "
        "class that a blank stands for in place of null"
    )


def settle_labels(manifest: Manifest) -> None:
    """What `relabel` speaks of is taken as it says, and nothing more is asked about it."""
    told = _told(manifest)
    _change(manifest, told)
    for name, to in told.items():
        if name != to:
            manifest.choices.append(f'the label "{name}" is ' + (f'read as "{to}"' if to else "left out"))
    if manifest.declares_classes:
        return
    settled = {*told, *filter(None, told.values())}
    sizes = _sizes(manifest)
    has_cells = manifest.settings.kind != "folders"  # Nobody names a folder by accident.
    if gaps := [name for name in _gaps(sizes) if has_cells and name not in settled]:
        count = counted(sum(map(sizes.__getitem__, gaps)), "image")
        manifest.notes.append(f"{quoted(gaps)} is no label, so {count} are left out; relabel can make it a class")
        _change(manifest, dict.fromkeys(gaps))
    if "-1" not in map(loose, settled):
        _settle_minus_one(manifest)
    if not hasattr(manifest.settings, "task"):
        _require_single_labels(_names(manifest) - settled)
    if slips := dict(_slips(manifest, set(told))):
        manifest.notes.append(
            f"labels that differ only in spelling are one class, unless relabel names them: {as_matches(slips)}"
        )
        _change(manifest, slips)


def _names(manifest: Manifest) -> set[str]:
    return {name for images in manifest.parts.values() for name in images.class_names}


def _sizes(manifest: Manifest) -> Counter[str]:
    return Counter(name for images in manifest.parts.values() for name in images.classes)


def _advice(settings: DatasetSettings, more: Changes) -> str:
    pairs = (f"{as_yaml(name)}: {as_yaml(to) if to else 'null'}" for name, to in {**settings.relabel, **more}.items())
    return f"`relabel: {{{', '.join(pairs)}}}`"


def _told(manifest: Manifest) -> dict[str, str | None]:
    """A key stands for the labels that differ from it at most by a ".0", or else for all of its spellings."""
    present = sorted(_names(manifest))
    numbers = {_without_point(name): name for name in reversed(present) if is_whole_number(name)}
    found: dict[str, str | None] = {}
    for key, to in manifest.settings.relabel.items():
        if to == "<class>":
            raise UserError(f'relabel: put the class of "{key}" in place of <class>')
        meant = [name for name in present if _without_point(name) == _without_point(key)]
        meant = meant or [name for name in present if loose(name) == loose(key)]
        if not meant and key != UNLABELLED and not manifest.settings.domains:
            raise UserError(f"relabel: {unknown('label', key, present)}")
        found |= {name: name if to == key else numbers.get(to, to) if to else None for name in meant}
    return found


def _without_point(name: str) -> str:
    return re.split("[.,]", name)[0] if is_whole_number(name) else name


def _change(manifest: Manifest, changes: Changes) -> None:
    changes = {name: to for name, to in changes.items() if name != to}
    if not changes:
        return
    dropped, renamed = [name for name in changes if not changes[name]], {k: v for k, v in changes.items() if v}
    parts = {key: images.take(~np.isin(images.classes, dropped)) for key, images in manifest.parts.items()}
    manifest.parts = {key: images.renamed(renamed) for key, images in parts.items() if len(images)}
    kept = [(name, place) for name, place in manifest.class_ids.items() if name not in dropped]
    ids = {renamed.get(name, name): place for name, place in reversed(kept)}
    names, present = {*ids, *renamed.values()}, [images.class_names for images in manifest.parts.values()]
    if manifest.declares_classes and names == ids.keys():
        manifest.take_ids(ids)
    elif all(map(is_number, names)) and len(set(map(int, names))) == len(names):
        manifest.take_ids({name: int(name) for name in names})
    else:  # With those of the domains that are not read.
        manifest.number_classes([*present, names.difference(*present)])


def _gaps(names: Mapping[str, int]) -> list[str]:
    """Beside words, "NA" and "None" may well be classes."""
    rest = {name for name in names if not _GAP.fullmatch(name) and not _GAP_AMONG_NUMBERS.fullmatch(name)}
    are_numbers = len(rest) > 1 and all(map(is_whole_number, rest))
    return [name for name in names if name not in rest and (are_numbers or _GAP.fullmatch(name))]


def _settle_minus_one(manifest: Manifest) -> None:
    """It is a class beside 1 alone, or on a scale that goes lower. A split of nothing else has its labels withheld."""
    present = set(map(loose, _names(manifest)))
    if "-1" not in present or not (others := present - {"-1"}) or "-2" in others:
        return
    sizes = _sizes(manifest)
    own = [name for name in sizes if loose(name) == "-1"]
    has_it = {key: images for key, images in manifest.parts.items() if not images.class_names.isdisjoint(own)}
    is_withheld = all(images.class_names <= set(own) and key[1] in ("val", "test") for key, images in has_it.items())
    if is_withheld and len(others) > 1:
        places = listing(" ".join(key) for key in has_it)
        manifest.notes.append(f"the images of {places} all have the label -1, which is none, and were ignored")
        _change(manifest, dict.fromkeys(own))
    elif others != {"1"}:
        raise UserError(
            f"the label is {own[0]} for {counted(sum(map(sizes.__getitem__, own)), 'image')}, beside "
            f"{listing(sorted(others), 4)}. "
            f"If it means unknown or uncertain, leave them out with {_advice(manifest.settings, {'-1': None})}; "
            f"if it is a class, keep it with {_advice(manifest.settings, {'-1': '-1'})}"
        )


def _require_single_labels(names: set[str]) -> None:
    for name in sorted(names):
        parts = re.split(r"\s*\|\s*", name)
        if (len(parts) > 1 and not names.isdisjoint(parts)) or re.fullmatch(r"""\[['"].*['"], ['"].*['"]\]""", name):
            raise UserError(f'"{name}" is several labels, which only `kind: table` and `kind: hub` can give an image')


def _slips(manifest: Manifest, told: set[str]) -> Iterator[tuple[str, str]]:
    """Spellings that occur side by side, each with the usual one. Others are matched when a head meets them."""
    beside = (images.class_names - merged(images.class_names).keys() for images in manifest.parts.values())
    doubted = {loose(group[0]) for names in beside for group in look_alikes(names)}
    if not doubted:
        return
    sizes = _sizes(manifest)
    groups = [group for group in look_alikes(sorted(sizes)) if loose(group[0]) in doubted]
    has_alphabet = sum(len(name) == 1 and not name.isdigit() for name in sizes) >= _ALPHABET
    for group in groups:
        main, *rest = sorted(group, key=lambda name: len(name) if is_whole_number(name) else -sizes[name])
        is_one: bool | None = len(set(map(_without_point, group))) == 1
        if not is_one and told.isdisjoint(group):
            is_one = all(map(is_whole_number, group)) or _is_one_class(group, sizes, has_alphabet, len(groups) == 1)
        if is_one is None:
            advice = _advice(manifest.settings, dict.fromkeys(group, "<class>"))
            raise UserError(f"the labels {quoted(group)} could be one class or several; say which each is: {advice}")
        yield from ((name, main) for name in rest if is_one)


def _is_one_class(group: list[str], sizes: Counter[str], has_alphabet: bool, is_alone: bool) -> bool | None:
    """None if it cannot be told. A slip divides a class, so its parts are smaller than the others."""
    plain, (least, *_, most) = loose(group[0]), sorted(sizes[name] for name in group)
    if len(plain) <= 2 or plain.startswith("\\") or _is_greek(plain):
        if plain in ("no", "ok", "ng"):
            return True
        letters, is_word = set(map(loose, sizes)), plain.isalpha() and len(plain) > 1
        is_typed = is_word or 5 * least < most or letters <= {"m", "f"} or letters <= {"y", "n"}
        return None if is_typed and not has_alphabet else False
    others = [size for name, size in sizes.items() if name not in group]
    if is_alone and group == ["Cardigan", "cardigan"] and 2 * least >= most:  # ImageNet's dog, and its garment.
        return False
    are_whole = len(others) > 1 and max(others) <= 1.5 * min(others) and least >= 0.8 * min(others)
    return None if is_alone and are_whole else True


def _is_greek(name: str) -> bool:
    with suppress(KeyError):
        return bool(unicodedata.lookup(f"greek small letter {name.replace('lambda', 'lamda')}"))
    return False
