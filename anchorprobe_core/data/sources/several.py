"""Cells that hold several labels: as a list, or joined by a separator."""

import ast
import re
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress

from anchorprobe_core.data.names import canonical, is_number, unquoted

_LIST = re.compile(r"\[(.*)\]|\((.*,.*)\)|\{(.*)\}", re.DOTALL)
_QUOTED = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\"""")
LISTS = "[]"
"""In place of a separator."""
Parsed = dict[str, list[str]]
"""The labels in each distinct cell."""


def is_absent(cell: str) -> bool:
    """As R, pandas, SQL or a spreadsheet writes a blank. `None` and `unknown` may well be labels."""
    return cell in ("NA", "<NA>", "#N/A", "nan", "NaN", "NULL", "null")


def parsed(cells: Collection[str], separator: str) -> Parsed:
    def parts(cell: str) -> list[str]:
        return _items(cell) if separator == LISTS else [unquoted(part) for part in cell.split(separator)]

    return {cell: [canonical(part) for part in parts(cell) if part] for cell in cells}


def _items(cell: str) -> list[str]:
    """Of a list as Python, JSON or NumPy writes it. NumPy puts no commas."""
    match = _LIST.fullmatch(cell)
    if not match:
        return [cell]
    inside = match[match.lastindex or 0]
    if re.search(r"\w", _QUOTED.sub("", re.sub(r"np\.str_", "", inside))) is None:
        return list(map(_text, _QUOTED.findall(inside)))
    parts = inside.split() if all(re.fullmatch(r"[-+.\de]+", part) for part in inside.split()) else inside.split(",")
    return [unquoted(part) for part in parts]


def _text(quoted: str) -> str:
    with suppress(ValueError, SyntaxError):
        return ast.literal_eval(quoted).strip()
    return quoted[1:-1].strip()


def plain_separator(cells: Collection[str]) -> str | None:
    """What plainly separates labels in these distinct `cells`. A comma may also be part of a name, as in ImageNet's."""
    filled = [cell for cell in cells if cell]
    lists = list(filter(_LIST.fullmatch, filled))
    if (2 * len(lists) > len(filled) and not _are_ranges(lists)) or any(_QUOTED.match(cell, 1) for cell in lists):
        return LISTS
    for separator in "|;, ":
        if any(separator in cell for cell in filled) and _combine(list(parsed(filled, separator).values()), separator):
            return separator
    return None


def likeliest_separator(cells: Collection[str]) -> str:
    """For cells that are known to hold several labels."""
    present = [separator for separator in "|;," if any(separator in cell for cell in cells)]
    are_ids = all(is_number(word) for cell in cells for word in cell.split())
    return plain_separator(cells) or next(iter(present), " " if are_ids else "|")


def _are_ranges(cells: list[str]) -> bool:
    """As `[0, 10]` and `[10, 20]` are, which name classes."""
    ends = [_items(cell) for cell in cells]
    if not all(len(pair) == 2 and all(map(is_number, pair)) for pair in ends):
        return False
    lows, highs = zip(*sorted((int(low), int(high)) for low, high in ends), strict=True)
    return all(low + 1 < high <= following for low, high, following in zip(lows, highs, lows[1:], strict=False))


def _combine(cells: list[list[str]], separator: str) -> bool:
    """Whether a few labels come in many combinations, and not as the words or the levels of a name do."""
    places: dict[str, set[int]] = defaultdict(set)
    for labels in cells:
        for place, label in enumerate(labels):
            places[label].add(place)
    alone, joined = {own[0] for own in cells if len(own) == 1}, [own for own in cells if len(own) > 1]
    telling = sum(any(label in alone or len(places[label]) > 1 for label in own) for own in joined)
    if separator == "|":
        return telling > 0
    if separator == " ":
        return len(cells) > 2 * len(places) and len(set(map(len, cells))) > 2
    return 2 * telling > len(joined) and (separator == ";" or len(cells) > len(places))
