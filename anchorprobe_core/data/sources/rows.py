"""From rows that each say their own label, domain and split, as those of tables and shards do, to a manifest."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from anchorprobe_core.data.labels import no_label
from anchorprobe_core.data.manifest import UNLABELLED, UNSPLIT, Images, Manifest, chosen_domains
from anchorprobe_core.data.names import as_matches, is_number, look_alikes, loose
from anchorprobe_core.data.settings import DatasetSettings
from anchorprobe_core.data.sources.column import Column
from anchorprobe_core.data.sources.subjects import Candidates, plain_column, subject_numbers, subjects_in, with_subjects
from anchorprobe_core.data.sources.targets import Labels, read_targets
from anchorprobe_core.data.splits import as_yaml, is_split, meant_splits
from anchorprobe_core.errors import UserError, listing, unknown
from anchorprobe_core.storage.hashes import short_hashes_of_texts

USUAL_COLUMNS = {
    "path": ("path", "file_name", "file_path", "image_path", "image", "file", "img_path", "img"),
    "label": ("label", "labels", "class", "class_name", "category", "cls"),
    "domain": ("domain",),
    "split": ("split",),
}
"""By role, in any spelling. The first wins; two of the others are a doubt."""


def candidates(columns: Mapping[str, Column], labels: Column) -> Candidates:
    """From the columns that may name the subject."""
    numbers = {name: subject_numbers(column.values)[column.codes] for name, column in columns.items()}
    return Candidates(numbers, short_hashes_of_texts(labels.values)[labels.codes])


@dataclass(frozen=True, eq=False)
class Rows:
    """Of one file. An empty text is a value that is not given."""

    labels: Labels
    domains: Column
    splits: Column
    subjects: Mapping[str, Column]
    """The columns that may name them."""
    traits: Mapping[str, Column]
    """Those that make subgroups."""
    images: Callable[[np.ndarray, Iterable[str]], Images]
    """From some rows and their classes."""

    def parts(self) -> dict[tuple[str, str], np.ndarray]:
        """The rows of each domain and split, as they are spelt here."""
        count = len(self.domains.values) * len(self.splits.values)
        pairs = self.domains.codes.astype(np.min_scalar_type(count)) * len(self.splits.values) + self.splits.codes
        order = np.argsort(pairs, kind="stable").astype(np.int32)
        parts: dict[tuple[str, str], np.ndarray] = {}
        for rows in np.split(order, np.flatnonzero(np.diff(pairs[order])) + 1):
            key = self.domains[rows[0]], self.splits[rows[0]]
            parts[key] = np.sort(np.append(parts[key], rows)) if key in parts else rows
        return parts


def column_for(role: str, given: str | None, columns: Sequence[str]) -> str | None:
    """The one that `<role>_column` names, or else the one with a usual name."""
    for wanted in [[given]] if given is not None else [USUAL_COLUMNS[role][:1], USUAL_COLUMNS[role][1:]]:
        alike = [name for name in columns if plain_column(name) in map(plain_column, wanted)]
        found = [name for name in columns if name == given] or alike
        if len(set(found)) < len(found):
            raise UserError(f'two columns are named "{found[0]}"; rename one')
        if len(found) > 1:
            raise UserError(f"the {role} could be any of {listing(found)}; {column_advice(role, found)}")
        if found:
            return found[0]
    if given is not None:
        raise UserError(f"{role}_column: {unknown('column', given, columns)}")
    return None


def trait_columns(wanted: Iterable[str], columns: Sequence[str], manifest: Manifest) -> dict[str, str]:
    """From each of the names `wanted` for subgroups, to its column if there is one."""
    manifest.columns |= dict.fromkeys(filter(None, columns))
    spelt = {plain_column(name): name for name in columns} | {name: name for name in columns}
    return {name: column for name in wanted if (column := spelt.get(name, spelt.get(plain_column(name))))}


def column_advice(role: str, columns: Sequence[str]) -> str:
    """Advice gets pasted, so it names none among several, and never a label: the only column left may be the age."""
    is_sure = len(columns) == 1 and role != "label"
    return f"name its column, as in `{role}_column: {as_yaml(columns[0]) if is_sure else '<column>'}`"


def fill(manifest: Manifest, files: Sequence[Rows], settings: DatasetSettings) -> None:
    """Give `manifest` its parts and its classes."""
    parts = [(file, domain, split, rows) for file in files for (domain, split), rows in file.parts().items()]
    splits = _splits(parts, settings, manifest)
    parts = [(file, domain, split, rows) for file, domain, given, rows in parts if (split := splits[given]) is not None]
    has_domains = any(domain for _, domain, _, _ in parts)
    with_splits = {domain for _, domain, split, _ in parts if split != UNSPLIT}
    for file, domain, split, rows in parts:
        if (has_domains and not domain) or (split == UNSPLIT and domain in with_splits):
            raise UserError(
                f"{file.labels.where(rows[0])} has no {'domain' if has_domains and not domain else 'split'}"
            )
    targets = dict(zip(files, read_targets([file.labels for file in files], settings, manifest), strict=True))
    has_labels = any(any(own.classes.values) for own in targets.values())
    slips = _slips_in_domains(parts, manifest)
    keys = [(slips.get(domain, domain) or manifest.name, split) for _, domain, split, _ in parts]
    kept, names = chosen_domains(keys, settings.domains, manifest.name), []
    pieces, offered = defaultdict(list), [candidates(file.subjects, targets[file].classes) for file in files]
    subjects = dict(zip(files, subjects_in(offered, settings.column("group"), manifest), strict=True))
    for (file, _, _, rows), (domain, split) in zip(parts, keys, strict=True):
        classes, values = targets[file]
        names.append(set(classes.take(rows)))
        if has_labels and names[-1] == {UNLABELLED} and split != UNSPLIT and not settings.relabel.get(UNLABELLED):
            manifest.notes.append(f"{len(rows):,} images of {domain} {split} have no labels and were ignored")
        elif has_labels and UNLABELLED in names[-1] and UNLABELLED not in settings.relabel and not values:
            raise no_label(file.labels.where(next(row for row in rows if classes[row] == UNLABELLED)), settings)
        elif domain in kept:
            images = replace(
                with_subjects(file.images(rows, classes.take(rows)), subjects[file][rows]),
                targets={name: own[rows] for name, own in values.items()},
                traits={name: own.texts(rows) for name, own in file.traits.items()},
            )
            pieces[domain, split or (UNSPLIT if has_labels else "test")].append(images)
    manifest.parts = {key: Images.join(own) for key, own in pieces.items()}
    labels = set().union(*names) - {UNLABELLED}
    if len({int(label) for label in labels if is_number(label)}) == len(labels):
        manifest.take_ids({label: int(label) for label in labels})
    else:
        manifest.number_classes(names)


def _slips_in_domains(parts: list[tuple[Rows, str, str, np.ndarray]], manifest: Manifest) -> dict[str, str]:
    """Those within one split, which would pass for a shift. Only a letter or two may be told apart by case."""
    largest_first, slips = sorted(parts, key=lambda part: -len(part[3])), dict[str, str]()
    for split in dict.fromkeys(split for _, _, split, _ in largest_first):
        for main, *rest in look_alikes(
            slips.get(domain, domain) for _, domain, own, _ in largest_first if own == split
        ):
            slips |= dict.fromkeys(rest if len(loose(main)) > 2 else (), main)
    manifest.notes += [f"domains that differ only in spelling are one: {as_matches(slips)}"] if slips else []
    return slips


def _splits(
    parts: list[tuple[Rows, str, str, np.ndarray]], settings: DatasetSettings, manifest: Manifest
) -> dict[str, str | None]:
    strange = [(file, rows) for file, _, split, rows in parts if split and not is_split(split, settings.splits)]
    sizes = Counter[str]()
    for _, _, split, rows in parts:
        sizes[split] += len(rows)
    try:
        return meant_splits(sizes, settings.splits, manifest.choices)
    except UserError as error:
        if not strange:
            raise
        counts = listing(f'"{split}" has {size:,}' for split, size in sorted(sizes.items()))
        raise UserError(f"{strange[0][0].labels.where(strange[0][1][0])}: {error}. Of the rows, {counts}") from None
