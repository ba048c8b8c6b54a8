"""Cells that hold numbers, and whether those are quantities or the ids of classes."""

import math
import re
from collections.abc import Collection, Mapping

from anchorprobe_core.data.sources.subjects import plain_column

_GAP = re.compile(r"(?i)|#\S+|<?n/?a>?|nan|null|none|unknown|missing|[?.-]")
CURRENCY = re.compile("[$€£¥]")
_AROUND = re.compile(rf"(?:^|(?<=^[-−])){CURRENCY.pattern}\s*|\s*(?:{CURRENCY.pattern}|%)$|(?<=\d)[\s'’](?=\d{{3}}\b)")
"""What a spreadsheet's number format adds."""
_IDS = re.compile(r".*(class|categ|cls|species|breed|identity|idx|index|code).*|.*id|.+labels?")
_NEUTRAL = re.compile(r"labels?|targets?|y")
_QUANTITIES = re.compile(
    r"(bone|patient|real|apparent|log)?(age|mos|bmi)(years?|months?)?|(n|num|number)(of.+)?"
    r"|.*(price|count|years?|months|days|score|rating|weight|height|length|width|depth|size|area|angle|yield|mass|"
    r"temperature|distance|speed|volume|rooms)"
)
_FEW_GRADES, _FEW_CLASSES = 10, 20


def is_gap(cell: str) -> bool:
    return bool(_GAP.fullmatch(cell))


def _read(cell: str, point: str, thousands: str) -> float | None:
    bare = _AROUND.sub("", cell).replace("−", "-")
    whole = rf"[1-9]\d{{0,2}}(?:{re.escape(thousands)}\d{{3}})+|\d*"
    if not re.fullmatch(rf"[-+]?(?=\D?\d)(?:{whole})(?:{re.escape(point)}\d*)?(?:[eE][-+]?\d+)?", bare):
        return None
    value = float(bare.replace(thousands, "").replace(point, "."))
    return value if math.isfinite(value) else None


def readings(cells: Collection[str]) -> list[dict[str, float]]:
    """The number in each cell that has one. There are two readings if `1,250` or `€1.250` may be thousands."""
    found = [{cell: _read(cell, *signs) for cell in cells} for signs in (".,", ",.")]
    with_points, with_commas = ({cell: value for cell, value in own.items() if value is not None} for own in found)
    if len(with_commas) > len(with_points):
        return [with_commas]
    is_unclear = with_commas.keys() == with_points.keys() and _may_have_thousands(with_points)
    return [with_points, with_commas] if is_unclear else [with_points]


def _may_have_thousands(numbers: Mapping[str, float]) -> bool:
    """Three decimals are common, but not in a price. And a format that pads `1.200` would not leave `850` bare."""
    dotted = [cell for cell in numbers if "." in cell]
    has_bare = any(value and "." not in cell for cell, value in numbers.items())
    is_odd = any(CURRENCY.search(cell) or (has_bare and cell.endswith("0")) for cell in dotted)
    return is_odd or any("," in cell for cell in numbers)


def are_ids(column: str, sizes: Mapping[float, int]) -> bool:
    """Whether they plainly are, by the column's name and by how many rows have each number."""
    name = plain_column(column)
    if len(sizes) <= 2:
        return True
    if not all(value.is_integer() for value in sizes):
        return False
    if _IDS.fullmatch(name) or _QUANTITIES.fullmatch(name):
        return bool(_IDS.fullmatch(name))
    counts_from_start, filled = 0 <= min(sizes) <= 1, len(sizes) / (max(sizes) - min(sizes) + 1)
    if len(sizes) <= _FEW_CLASSES or (counts_from_start and filled == 1):
        return True
    if sum(sizes.values()) < 2 * len(sizes):
        return False
    is_subset = bool(_NEUTRAL.fullmatch(name)) and (counts_from_start or filled < 0.7)
    return is_subset or max(sizes.values()) <= 2 * min(sizes.values())


def are_measured(column: str, values: Collection[float]) -> bool:
    """Whether they plainly are quantities. A few, such as 0, 0.5 and 1, may be grades."""
    has_fractions = not all(value.is_integer() for value in values)
    return has_fractions and len(values) > _FEW_GRADES and not _IDS.fullmatch(plain_column(column))
