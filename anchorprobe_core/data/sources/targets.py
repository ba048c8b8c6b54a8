"""From the columns that hold the labels to a task: one class for each image, several labels, or numbers."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from anchorprobe_core.data.manifest import LABELLED, UNLABELLED, Manifest, any_known
from anchorprobe_core.data.names import as_matches, in_order, look_alikes, loose
from anchorprobe_core.data.settings import AUTO, DatasetSettings
from anchorprobe_core.data.sources import quantities, several
from anchorprobe_core.data.sources.column import Column
from anchorprobe_core.errors import UserError, listing, unknown

MOST_LABELS = 2000
_FLAGS = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False, "": False}
_UNSURE = {"-1", "u", "uncertain", "unsure"}
_STRAY = 0.01
"""Where a smaller share of the rows has several labels, those may be slips."""
Values = dict[str, np.ndarray]


@dataclass(frozen=True)
class Labels:
    """The label columns of one file, by name."""

    columns: Mapping[str, Column]
    count: int
    where: Callable[[int], str]
    """Names a row as its user would look for it."""
    declared: Sequence[str] = field(default=())
    """The labels that the file's own schema names, in their order."""


class Targets(NamedTuple):
    """Of one file."""

    classes: Column
    """Where there are `values`, this only says whether any of a row's is known."""
    values: Values
    """For each label or quantity [N]; NaN where it is not known."""


def flag(text: str) -> bool | None:
    return _FLAGS.get(loose(text))


def is_mark(text: str) -> bool:
    """Whether it can stand in the column of one label."""
    return flag(text) is not None or loose(text) in _UNSURE or quantities.is_gap(text)


def read_targets(files: Sequence[Labels], settings: DatasetSettings, manifest: Manifest) -> list[Targets]:
    """It sets the manifest's `task`. All files are read in one way."""
    labels = _joined(files)
    manifest.label_columns = list(labels.columns)
    classes, values = _Reader(labels, settings, manifest).read()
    ends = np.cumsum([0, *(file.count for file in files)])
    parts = list(map(slice, ends, ends[1:]))
    return [
        Targets(Column(classes.codes[rows], classes.values), {name: own[rows] for name, own in values.items()})
        for rows in parts
    ]


def _joined(files: Sequence[Labels]) -> Labels:
    """A file that lacks a column is blank in it. A lone one may have another name in each."""
    names = list(dict.fromkeys(name for file in files for name in file.columns))
    is_lone, starts = all(len(file.columns) < 2 for file in files), np.cumsum([0, *(file.count for file in files)])

    def own(file: Labels, name: str) -> Column:
        return file.columns.get(next(iter(file.columns), "") if is_lone else name) or Column.filled("", file.count)

    def where(row: int) -> str:
        place = int(np.searchsorted(starts, row, "right")) - 1
        return files[place].where(int(row - starts[place]))

    columns = {name: Column.join([own(file, name) for file in files]) for name in (names[:1] if is_lone else names)}
    return Labels(columns, int(starts[-1]), where, [name for file in files for name in file.declared])


class _Reader:
    def __init__(self, labels: Labels, settings: DatasetSettings, manifest: Manifest) -> None:
        self.labels, self.manifest, self.relabel = labels, manifest, settings.relabel
        self.task, self.separator = getattr(settings, "task", "classes"), getattr(settings, "label_separator", None)
        self.has_names = bool(settings.label_names or labels.declared)

    def read(self) -> Targets:
        columns = self.labels.columns
        if not any(any(column.values) for column in columns.values()):
            return Targets(Column.filled(UNLABELLED, self.labels.count), {})
        return self._of_one(*next(iter(columns.items()))) if len(columns) == 1 else self._of_many(columns)

    def _of_one(self, name: str, column: Column) -> Targets:
        sizes = column.sizes()
        if self.separator:
            return self._listed(name, column, self.separator)
        if several.plain_separator(sizes) == several.LISTS:
            vectors = {} if self.has_names else _as_vectors(name, column)
            return self._of_many(vectors) if vectors else self._listed(name, column, several.LISTS)
        if self.task == "multilabel" and all(map(is_mark, sizes)):
            return self._flagged({name: column})
        if self.task == "multilabel":
            return self._listed(name, column, several.likeliest_separator(sizes))
        if self.task == "regression" or (self.task == AUTO and self._holds_quantities(name, sizes)):
            return self._measured({name: column})
        if self.task == AUTO and not self.labels.declared:
            if separator := several.plain_separator([cell for cell in sizes if cell not in self.relabel]):
                return self._listed(name, column, separator)
            if joined := [cell for cell in sizes if "|" in cell and cell not in self.relabel]:
                raise _doubt(f'"{joined[0]}" in "{name}" could be one class or several labels', "multilabel")
        return Targets(column, {})

    def _holds_quantities(self, name: str, sizes: Counter[str]) -> bool:
        """False for classes, and an error where it cannot be told."""
        cells = [cell for cell in sizes if not quantities.is_gap(cell) and cell not in self.relabel]
        numbers = quantities.readings(cells)[0]
        if self.has_names or len(numbers) < 0.9 * len(cells):
            return False
        counts = Counter[float]()
        for cell, value in numbers.items():
            counts[value] += sizes[cell]
        if quantities.are_ids(name, counts):
            return False
        pairs = [cell for cell in numbers if "," in cell]
        if pairs and all(part in numbers for cell in pairs for part in cell.split(",")):
            raise _doubt(f'"{pairs[0]}" in "{name}" could be a number or two labels', "regression", "multilabel")
        if quantities.are_measured(name, counts):
            return True
        span = f"{len(counts):,} different numbers from {min(counts):,g} to {max(counts):,g}"
        raise _doubt(f'"{name}" holds {span}, which could be quantities or classes', "regression")

    def _of_many(self, columns: Mapping[str, Column]) -> Targets:
        cells = {cell for column in columns.values() for cell in column.values} - self.relabel.keys()
        if self.task == "regression":
            return self._measured(columns)
        if self.task == AUTO and not all(map(is_mark, cells)):
            numbers = set(quantities.readings(cells)[0].values())
            if quantities.are_measured("", numbers):
                return self._measured(columns)
            if len(numbers) > 3:
                raise UserError(
                    f"{listing(columns)} hold other numbers than 0 and 1; if those are quantities, set "
                    "`task: regression`"
                )
        ones = np.sum([_each(column, lambda cell: flag(cell) is True) for column in columns.values()], 0)
        is_unsure = any(flag(cell) is None for cell in cells if is_mark(cell))
        if self.task == "multilabel" or (self.task == AUTO and is_unsure) or self._has_several(ones):
            return self._flagged(columns)
        marks = np.stack([self._checked(name, column, flag) == 1 for name, column in columns.items()], 1)
        self.manifest.choices.append(f"each class has a column of 0 and 1: {listing(columns)}")
        return Targets(Column(np.where(marks.any(1), marks.argmax(1), len(columns)), [*columns, UNLABELLED]), {})

    def _has_several(self, counts: np.ndarray) -> bool:
        """From each row's number of labels."""
        rows = np.flatnonzero(counts > 1)
        may_be_slips = np.sum(counts != 1) <= max(1, _STRAY * len(counts))
        if len(rows) and (self.task == "classes" or (self.task == AUTO and may_be_slips)):
            raise UserError(
                f"{self.labels.where(rows[0])} has several labels, which {len(rows):,} of {len(counts):,} rows have; "
                "give each image one class, or set `task: multilabel`"
            )
        return bool(len(rows))

    def _checked(self, name: str, column: Column, value: Callable[[str], float | None]) -> np.ndarray:
        """The `value` of each cell [N], which is None for one that must not be there."""
        values = list(map(value, column.values))
        if None in values:
            cell = column.values[values.index(None)]
            expected = "a number" if self.manifest.task == "regression" else "0 or 1"
            where = self.labels.where(column.first_row(cell))
            raise UserError(f'{where}: "{name}" is "{cell}", and not {expected}; relabel can say what that stands for')
        return np.array(values, float)[column.codes]

    def _told(self, present: Collection[str]) -> dict[str, str]:
        """What `relabel` makes of the cells and labels that are `present`. Empty text leaves one out."""
        found: dict[str, str] = {}
        for key, to in self.relabel.items():
            meant = [name for name in present if loose(name) == loose(key)]
            if not meant and key != UNLABELLED:
                raise UserError(f"relabel: {unknown('label', key, present)}")
            found |= dict.fromkeys(meant, to or "")
            self.manifest.choices.append(f'"{key}" is ' + (f'read as "{to}"' if to else "left out"))
        return found

    def _listed(self, name: str, column: Column, separator: str) -> Targets:
        absent = set(filter(several.is_absent, column.values)) - {*self.relabel, *self.labels.declared}
        column = Column(column.codes, ["" if cell in absent else cell for cell in column.values])
        cells = several.parsed(column.values, separator)
        if self.task == "regression":
            return self._measured({name: Column(column.codes, [", ".join(cells[cell]) for cell in column.values])})
        counts = _each(column, lambda cell: len(set(cells[cell])))
        has_empty_list = any(cell and not labels for cell, labels in cells.items())
        if not (self.task == "multilabel" or self._has_several(counts) or (self.task == AUTO and has_empty_list)):
            return Targets(Column(column.codes, [next(iter(cells[cell]), UNLABELLED) for cell in column.values]), {})
        sizes = Counter[str]()
        for cell, count in column.sizes().items():
            sizes.update(dict.fromkeys(cells[cell], count))
        told = self._told(sizes)
        meant = {label: told.get(main, main) for label, main in self._spellings(sizes, told).items()}
        names = list(dict.fromkeys([*self.labels.declared, *in_order(meant.values())]))
        places = {label: place for place, label in enumerate(name for name in names if name and name in meant.values())}
        _require_few(places)
        table = np.zeros((len(places), len(column.values)), np.float16)
        for code, cell in enumerate(column.values):
            table[[places[meant[label]] for label in cells[cell] if meant.get(label)], code] = 1
        self._begin("multilabel", f'"{name}" holds several labels for an image, of {len(places):,}: {listing(places)}')
        is_blank = _each(column, lambda cell: not cell)
        if is_blank.any() and UNLABELLED not in self.relabel:
            self.manifest.notes.append(
                f'an image with a blank "{name}" has none of the labels, unless its whole split is blank; if that '
                'means unknown, leave those images out with `relabel: {"": null}`'
            )
        values = {label: table[place, column.codes] for label, place in places.items()}
        if blank := self.relabel.get(UNLABELLED):
            values[blank] = np.maximum(values.get(blank, 0), is_blank).astype(np.float16)
        elif UNLABELLED in self.relabel:
            values = {label: np.where(is_blank, np.nan, own) for label, own in values.items()}
        return Targets(_whether(~is_blank), values)

    def _spellings(self, sizes: Counter[str], told: Collection[str]) -> dict[str, str]:
        """From each label to its commonest spelling. A letter or two may be told apart by case."""
        slips: dict[str, str] = {}
        for main, *rest in () if self.labels.declared else look_alikes(name for name, _ in sizes.most_common()):
            if len(loose(main)) > 2 or not loose(main).isalpha():
                slips |= {name: main for name in rest if name not in told}
        if slips:
            self.manifest.notes.append(f"labels that differ only in spelling are one: {as_matches(slips)}")
        return {name: slips.get(name, name) for name in sizes}

    def _flagged(self, columns: Mapping[str, Column]) -> Targets:
        _require_few(columns)
        self._begin("multilabel", f"each label has a column, and an image may have several: {listing(columns)}")
        cells = {cell for column in columns.values() for cell in column.values}
        told = self._told([*cells, *columns])
        if not any(flag(told.get(cell, cell)) is False and told.get(cell, cell) for cell in cells):
            absent = [cell for cell in cells if loose(cell) == "-1" and cell not in told] or [""]
            told = dict.fromkeys(absent, "0") | told
            self.manifest.choices.append(f"no cell is 0, so {absent[0] or 'a blank'} means that a label is absent")

        def value(cell: str) -> float | None:
            meant = told.get(cell, cell)
            return flag(meant) if meant and flag(meant) is not None else np.nan if is_mark(meant) else None

        values: Values = {}
        for name, column in columns.items():
            if label := name if name in cells else told.get(name, name):
                own = self._checked(name, column, value).astype(np.float16)
                earlier = values.get(label, own)
                values[label] = np.where((earlier == 1) | (own == 1), 1, earlier + own).astype(np.float16)
        return self._with_gaps(values, np.sum([_each(column, bool) for column in columns.values()], 0) > 0)

    def _measured(self, columns: Mapping[str, Column]) -> Targets:
        self._begin("regression", f"{listing(columns)} {'are quantities' if len(columns) > 1 else 'is a quantity'}")
        told, values = self._told({cell for column in columns.values() for cell in column.values}), {}
        for name, column in columns.items():
            own = Column(column.codes, [told.get(cell, cell) for cell in column.values])
            numbers, *other = quantities.readings(own.values)
            if other:
                cell = next(cell for cell in numbers if "," in cell or "." in cell)
                raise UserError(
                    f'the mark in "{cell}" of "{name}" could be for decimals or thousands; save the numbers with a '
                    "decimal point, and without a currency sign or a separator of thousands"
                )
            if len(signs := sorted(set(quantities.CURRENCY.findall("".join(numbers))))) > 1:
                raise UserError(f'"{name}" mixes {listing(signs)}; convert its values to one currency')
            gaps = dict.fromkeys(filter(quantities.is_gap, own.values), np.nan)
            values[name] = self._checked(name, own, (numbers | gaps).get)
        return self._with_gaps(values, any_known(values))

    def _with_gaps(self, values: Values, is_filled: np.ndarray) -> Targets:
        gaps = {name: int(np.isnan(own[is_filled]).sum()) for name, own in values.items()}
        if named := [f"{name} ({count:,})" for name, count in gaps.items() if count]:
            self.manifest.choices.append(
                f"a blank or uncertain cell leaves its image out for that column alone: {listing(named)}"
            )
        return Targets(_whether(is_filled), values)

    def _begin(self, task: str, why: str) -> None:
        self.manifest.task = task
        self.manifest.choices += [f"task is {task}, since {why}"] if self.task == AUTO else []


def _as_vectors(name: str, column: Column) -> dict[str, Column]:
    """A column for each place, where the lists are of numbers and cannot be sets of ids, as `[0, 1, 0]` cannot."""
    cells = several.parsed(column.values, several.LISTS)
    lists = [labels for cell, labels in cells.items() if cell]
    items = {item for labels in lists for item in labels}
    numbers = quantities.readings(items)[0]
    if len(set(map(len, lists))) > 1 or len(lists[0]) < 2 or len(numbers) < len(items):
        return {}
    has_repeats = any(len(set(labels)) < len(labels) for labels in lists)
    if not has_repeats and all(value.is_integer() for value in numbers.values()) and set(numbers.values()) != {0, 1}:
        return {}
    _require_few(lists[0])
    return {
        f"{name}_{place}": Column(column.codes, [cells[cell][place] if cell else "" for cell in column.values])
        for place in range(len(lists[0]))
    }


def _each(column: Column, of_cell: Callable[[str], object]) -> np.ndarray:
    return np.array(list(map(of_cell, column.values)))[column.codes]


def _whether(is_labelled: np.ndarray) -> Column:
    return Column(is_labelled.astype(np.uint8), [UNLABELLED, LABELLED])


def _require_few(labels: Collection[str]) -> None:
    if len(labels) > MOST_LABELS:
        raise UserError(f"it has {len(labels):,} labels, and at most {MOST_LABELS:,} can be fitted together")


def _doubt(what: str, task: str, other: str = "classes") -> UserError:
    return UserError(f"{what}; say which, with `task: {task}` or `task: {other}`")
