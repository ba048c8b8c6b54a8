"""What the data's own names for its splits stand for: by the `splits` setting, or else by their spelling."""

import json
import re
from collections.abc import Collection, Iterable, Mapping

from anchorprobe_core.data.manifest import UNSPLIT
from anchorprobe_core.data.names import canonical, loose, quoted, split_meant
from anchorprobe_core.errors import UserError, unknown

Told = Mapping[str, str | None]
"""The `splits` setting. None drops a split."""
_GAP = re.compile(r"[-_./ ]+")


def is_split(name: str, told: Told) -> bool:
    return bool(split_meant(name)) or loose(name) in map(loose, told)


def told_splits(names: Iterable[str], told: Told, choices: list[str]) -> dict[str, str | None]:
    """What `told` makes of those `names` that it speaks of. A key that speaks of none is a slip."""
    names = [name for name in dict.fromkeys(names) if name != UNSPLIT]
    found: dict[str, str | None] = {}
    for key, split in told.items():
        meant = [name for name in names if loose(name) == loose(key)]
        meant = meant or [name for name in names if split_meant(key) and split_meant(name) == split_meant(key)]
        if not meant:
            raise UserError(f"splits: {unknown('split', key, names)}" + ("" if names else "; the data has no splits"))
        for name in meant:
            if found.setdefault(name, split) != split:
                raise UserError(f'splits: two keys say different things of "{name}"')
            choices.append(f'the split "{name}" is ' + (f"read as {split}" if split else "left out"))
    return found


def meant_splits(names: Iterable[str], told: Told, choices: list[str]) -> dict[str, str | None]:
    """The split that each of `names` stands for, or None if it is dropped."""
    names = list(dict.fromkeys(names))
    found = told_splits(names, told, choices)
    for name in names:
        if name not in found and (split := split_meant(name)):
            found[name] = split
            choices += [f'"{name}" is the {split} split'] if name != split else []
    if strangers := [name for name in names if name not in found and name != UNSPLIT]:
        raise UserError(f"{quoted(strangers)} must be train, val or test; {splits_advice(strangers, told, names)}")
    return found | {UNSPLIT: UNSPLIT}


def splits_advice(strangers: Collection[str], told: Told, every: Iterable[str]) -> str:
    """What `strangers` are is the user's to say. Leaving them out is offered only where `every` has train and test."""
    if len(strangers) > 12:
        return "say which each is under `splits`"
    known = {told[name] if name in told else split_meant(name) for name in every if name not in strangers}
    example = dict(told) | dict.fromkeys(sorted(strangers), None if {"train", "test"} <= known else "<split>")
    pairs = ", ".join(f"{as_yaml(name)}: {split or 'null'}" for name, split in example.items())
    numbered = (
        ". Datasets number them differently: Waterbirds' 0, 1 and 2 are train, val and test, and CUB's 1 is train"
    )
    advice = f"give each as train, val, test, or null to leave it out, as in `splits: {{{pairs}}}`"
    return advice + (numbered if all(map(str.isdigit, strangers)) else "")


def as_yaml(text: object) -> str:
    """A name or a path as it can be typed in a config."""
    is_plain = re.fullmatch(r"(?!(?i:null|true|false)$)[A-Za-z_/][\w./-]*", str(text))
    return str(text) if is_plain else json.dumps(str(text), ensure_ascii=False)


def places(names: Iterable[str], told: Told, dataset: str) -> dict[str, tuple[str, str]]:
    """The domain and the split in each of `names`, such as `photo/train` or `photo-train`. Either may be empty."""
    found = {name: _place(canonical(name), told) for name in names}
    if not any(split for _, split in found.values()):
        found = {name: _split_first(domain, told) for name, (domain, _) in found.items()}
    with_splits = sorted({domain for domain, split in found.values() if split}, key=len, reverse=True)
    for name, (domain, split) in found.items():
        # Beside `photo-train`, both `photo-dev` and `photo-id_val` name splits of photo, and not further domains.
        for known in with_splits:
            rest = re.fullmatch(rf"{re.escape(known)}{_GAP.pattern}(.+)" if known else "(.+)", domain)
            if rest and (not split or rest[1].lower() in ("id", "ood")):
                found[name] = known, f"{rest[1]}_{split}" if split else rest[1]
                break
    is_one = len({domain for domain, _ in found.values()}) == 1
    return {name: ("" if is_one else domain or dataset, split) for name, (domain, split) in found.items()}


def _place(name: str, told: Told) -> tuple[str, str]:
    """A split is a whole folder, or the last words."""
    levels = [level for level in name.split("/") if level]
    if splits := [level for level in levels if is_split(level, told)]:
        return "/".join(level for level in levels if not is_split(level, told)), splits[-1]
    for gap in _GAP.finditer(name):
        if is_split(name[gap.end() :], told):
            return name[: gap.start()], name[gap.end() :]
    return "/".join(levels), UNSPLIT


def _split_first(name: str, told: Told) -> tuple[str, str]:
    for gap in reversed(list(_GAP.finditer(name))):
        if is_split(split := name[: gap.start()], told):
            return "" if name[gap.end() :].isdigit() else name[gap.end() :], split
    return name, UNSPLIT
