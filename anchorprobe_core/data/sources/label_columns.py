"""The columns of a table that hold its labels, where none has a usual name."""

from collections.abc import Sequence

from anchorprobe_core.data.names import loose
from anchorprobe_core.data.sources import several
from anchorprobe_core.data.sources.rows import column_advice
from anchorprobe_core.data.sources.sheets import Sheet
from anchorprobe_core.data.sources.subjects import is_subject_name
from anchorprobe_core.data.sources.targets import flag, is_mark
from anchorprobe_core.errors import UserError, counted, listing


def label_columns(sheet: Sheet, unused: Sequence[str]) -> list[str]:
    """One that lists each image's labels, or one of 0 and 1 for each; if nothing else could be the label."""
    values, count = sheet.distinct(unused)
    options = [name for name in unused if 1 < len(values[name]) < max(count, 3) and not is_subject_name(name)]
    flags = [name for name in unused if any(flag(value) is not None for value in values[name])]
    flags = [name for name in flags if all(map(is_mark, values[name]))]
    for name in unused:
        if (separator := several.plain_separator(values[name])) in ("|", ";", several.LISTS):
            listed = {loose(label) for own in several.parsed(values[name], separator).values() for label in own}
            if all(other == name or (other in flags and loose(other) in listed) for other in options):
                return [name]
    if len(flags) > 1 and set(flags) >= set(options):
        marks = [
            sum(bool(flag(cell)) for cell in row) for _, own in sheet.read(flags) for row in zip(*own, strict=True)
        ]
        if len(flags) > 2 or marks.count(1) >= 0.9 * count:  # Of two, one may be the label and the other a remark.
            return flags
    if not options:
        raise UserError(
            f"none of its columns can be the label, since {listing(unused)} have one value, or a new one each row"
        )
    named = listing((f"{name} ({counted(len(values[name]), 'value')})" for name in options), 20)
    how = "; for a column of 0 and 1 for each class or label, give a list of them" if len(flags) > 1 else ""
    raise UserError(f"the label is one of {named}; {column_advice('label', options)}{how}")
