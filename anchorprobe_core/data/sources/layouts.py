"""Telling what the levels of a tree are, and where that cannot be told, what to suggest."""

import json
import re
from collections.abc import Collection, Iterator

from anchorprobe_core.data.names import SPLIT_NAMES, split_meant, splits_in
from anchorprobe_core.data.sources.subjects import IN_PATH
from anchorprobe_core.data.sources.trees import Folder, Tree
from anchorprobe_core.data.splits import Told, is_split, splits_advice
from anchorprobe_core.errors import UserError, listing

SEVERITIES = set("12345")
_PART = re.compile(r"(.*?(?:part|batch|chunk|shard|vol|volume|image|img|dis[kc]|zip|archive|download)s?[-_. ]*)\d+")


class UnclearError(UserError):
    """The levels could be read in several ways."""


class PartsError(UnclearError):
    """What would be the classes are the pieces of a download."""


def infer_layout(tree: Tree, told: Told) -> str:
    shallow, deep = min(tree, key=len), max(tree, key=len)
    if len(shallow) != len(deep):
        raise UnclearError(f'"{tree[shallow][0]}" and "{tree[deep][0]}" lie at different depths')
    levels = [{folder[depth].lower() for folder in tree} for depth in range(len(deep))]
    splits = [_are_splits(names, told) for names in levels]
    if not levels:
        return "flat"
    if splits[-1] or _speak_of_splits(levels[-1]):
        raise UnclearError(f"the innermost folders, {listing(sorted(levels[-1]))}, could be splits or classes")
    stems = {match and match[1] for match in map(_PART.fullmatch, levels[-1])}
    if len(stems) == 1 and all(stems) and len(levels[-1]) > 1:
        raise PartsError(f"the folders {listing(sorted({own[-1] for own in tree}), 3)} look like parts of a download")
    if len(levels) == 1:
        return "class"
    subjects = [IN_PATH.fullmatch(name) for name in levels[-1]]
    if all(subjects) and (len(levels[-1]) == len(tree) or not re.search("person|subj", deep[-1].lower())):
        raise UnclearError(f'the innermost folders, such as "{deep[-1]}", could be subjects or classes')
    if len(levels[-1]) == 1:
        raise UnclearError(f'every image lies in a folder "{deep[-1]}", which may not be a class')
    if splits[0] and len(levels) <= 3:
        return "split/class" if len(levels) == 2 else "split/domain/class"
    if len(levels) == 2:
        if levels[0] & SPLIT_NAMES.keys():
            raise UnclearError(f"the top folders, {listing(sorted(levels[0]))}, could be splits or domains")
        if len(levels[0]) > 1 and len(levels[1]) == len(tree):
            raise UnclearError("the top folders share no subfolder, so they could be domains or classes")
        return "domain/class"
    if len(levels) == 3 and splits[1]:
        return "domain/split/class"
    if len(levels) == 3 and levels[1] <= SEVERITIES:
        return "corruption/severity/class"
    raise UnclearError(f'no level of "{tree[deep][0]}" holds only splits')


def implied_splits(tree: Tree) -> dict[str, str]:
    """For top folders that differ only in the name of a split, as `seg_train` and `seg_test` do."""
    words = {folder[0]: re.split(r"[\W_]+", folder[0].lower()) for folder in tree if len(folder) > 1}
    splits = {name: split for name, own in words.items() for split in map(split_meant, own) if split}
    rests = {tuple(word for word in own if not split_meant(word)) for own in words.values()}
    are_splits = len(rests) == 1 and len(set(splits.values())) == len(words) > 1 and not any(map(split_meant, words))
    return splits if are_splits else {}


def _speak_of_splits(names: Collection[str]) -> bool:
    """As `train` and `test1` do. A class may be called "train", but hardly beside "test"."""
    found = [splits_in(name) for name in names]
    return {"train"} in found and {"test"} in found and 2 * sum(map(bool, found)) > len(found)


def _are_splits(names: set[str], told: Told) -> bool:
    """One folder named Training says little; beside Testing it is a split."""
    if not all(is_split(name, told) for name in names):
        return False
    return bool(told) or names <= SPLIT_NAMES.keys() or len(set(map(split_meant, names))) > 1


def layout_advice(tree: Tree, told: Told) -> str:
    """Settings under which the tree loads."""
    depths = sorted({len(folder) for folder in tree} - {0})
    if len(depths) == 1:
        for names in _levels(list(filter(None, tree)), depths[0])[:-1]:
            strangers = [name for name in names if not is_split(name, told)]
            if 0 < len(strangers) < len(names) and _infers(tree, dict(told) | dict.fromkeys(strangers)):
                return f"if {listing(strangers)} are splits, {splits_advice(strangers, told, names)}"
    found = {
        pattern: classes
        for depth in depths
        for pattern, classes in _patterns([folder for folder in tree if len(folder) >= depth], depth, told)
    }
    found |= _by_names_of_files(tree)
    examples = " or ".join(
        f"`pattern: {json.dumps(pattern, ensure_ascii=False)}`" + (f" for the classes {listing(own, 3)}" if own else "")
        for pattern, own in sorted(found.items(), key=lambda item: not item[1])[:3]
    )
    return f"say what the levels are, as in {examples}"


def _by_names_of_files(tree: Tree) -> dict[str, list[str]]:
    """For a folder of training images that are named as `cat.12.jpg` is."""
    for folder, files in tree.items():
        found = [re.fullmatch(r"([^\W\d_]+)([-_. ])\d+\.\w+", file.rpartition("/")[2]) for file in files]
        classes, gaps = ({match[part] for match in found if match} for part in (1, 2))
        if folder and splits_in(folder[-1]) == {"train"} and all(found) and len(classes) > 1 == len(gaps):
            return {"/".join([*folder, f"{{class}}{gaps.pop()}*.*"]): sorted(classes)}
    return {}


def _infers(tree: Tree, told: Told) -> bool:
    try:
        return "split" in infer_layout(tree, told)
    except UnclearError:
        return False


def _levels(folders: list[Folder], depth: int) -> list[list[str]]:
    return [sorted({folder[level] for folder in folders}) for level in range(depth)]


def _patterns(folders: list[Folder], depth: int, told: Told) -> Iterator[tuple[str, list[str]]]:
    """Each with its classes: those of the innermost level that varies, and then of the outermost. Splits are none."""
    levels = _levels(folders, depth)
    words = [names[0] if len(names) == 1 and not re.search(r"[{}*\\]", names[0]) else "*" for names in levels]
    split = next((at for at, names in enumerate(levels) if all(is_split(name, told) for name in names)), None)
    free = [at for at, names in enumerate(levels) if len(names) > 1 and at != split and not _speak_of_splits(names)]
    if split is not None:
        words[split] = "{split}"
    if not free and len(levels[-1]) == 1 and split != depth - 1:  # There is only one class.
        yield "/".join([*words[:-1], "{class}"]), levels[-1]
    elif not free:
        yield "/".join(words), []
    for named in dict.fromkeys([tuple(free[-2:]), tuple(free[:1])]) if free else ():
        own = dict(zip(reversed(named), ("{class}", "{domain}"), strict=False))
        yield (
            "/".join(own.get(at, word) for at, word in enumerate(words[: max(*named, split or 0) + 1])),
            levels[named[-1]],
        )
