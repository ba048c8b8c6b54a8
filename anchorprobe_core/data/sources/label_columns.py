"""The columns of a table that hold its labels: one, or one for each class."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from anchorprobe_core.data.names import loose
from anchorprobe_core.data.sources.rows import Column, column_advice
from anchorprobe_core.data.sources.sheets import Sheet
from anchorprobe_core.data.sources.subjects import is_subject_name
from anchorprobe_core.errors import UserError, counted, listing

_FLAGS = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False, "": False}


def flag(text: str) -> bool | None:
    return _FLAGS.get(loose(text))


def label_columns(sheet: Sheet, unused: Sequence[str]) -> list[str]:
    """Where no column has a usual name: those of 0 and 1 for each class, if nothing else could be the label."""
    values, count = sheet.distinct(unused)
    options = [name for name in unused if 1 < len(values[name]) < max(count, 3) and not is_subject_name(name)]
    flags = [name for name in unused if values[name] and all(flag(value) is not None for value in values[name])]
    if len(flags) > 1 and set(flags) >= set(options):
        marks = [
            sum(bool(flag(cell)) for cell in row) for _, own in sheet.read(flags) for row in zip(*own, strict=True)
        ]
        if marks.count(1) >= 0.9 * count:  # Or they are findings that do not exclude each other.
            return flags
    if not options:
        raise UserError(
            f"none of its columns can be the label, since {listing(unused)} have one value, or a new one each row"
        )
    listed = listing((f"{name} ({counted(len(values[name]), 'value')})" for name in options), 20)
    several = "; for a column of 0 and 1 for each class, give a list of them" if len(flags) > 1 else ""
    raise UserError(f"the label is one of {listed}; {column_advice('label', options)}{several}")


def from_flags(columns: Mapping[str, Column], where: Callable[[int], str]) -> Column:
    """Each row's label is the name of the column that is 1 in it, or empty if none is."""
    for name, column in columns.items():
        if odd := [code for code, value in enumerate(column.values) if flag(value) is None]:
            row = int(np.argmax(column.codes == odd[0]))
            raise UserError(f'{where(row)}: "{name}" is "{column[row]}", where a class\'s column holds 0 or 1')
    marks = np.stack([np.array(list(map(flag, column.values)))[column.codes] for column in columns.values()], 1)
    if (marks.sum(1) > 1).any():
        row = int(np.argmax(marks.sum(1) > 1))
        raise UserError(
            f"{where(row)} has several labels, {listing(np.array(list(columns))[marks[row]])}, and an image has one "
            f"class; to tell one of them from its absence, {column_advice('label', list(columns))}"
        )
    return Column(np.where(marks.any(1), marks.argmax(1), len(columns)), [*columns, ""])
