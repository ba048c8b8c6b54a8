"""The column, or the part of a path, that says whose picture each row is: a patient's, a slide's, a video's."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from anchorprobe_core.data.manifest import Images, Manifest
from anchorprobe_core.data.names import canonical
from anchorprobe_core.data.settings import AUTO
from anchorprobe_core.errors import UserError, counted, listing
from anchorprobe_core.storage.hashes import find_rows, first_rows, short_hashes_of_texts

_SURE = "patient|pat|mrn|slide|wsi|video|participant|donor|specimen|biopsy"
_UNSURE = (
    "lesion|subject|subj|case|person|pid|individual|animal|mouse|house|study|series|exam|scan|session|visit|sequence"
    "|seq|clip"
)
"""These may also name a kind of thing, as `lesion` may hold a diagnosis and `sequence` T1 or T2."""
_NAME = re.compile(
    rf"(?:anon(?:ymi[sz]ed)?)?(?P<before>id)?(?:(?P<sure>{_SURE})|{_UNSURE})"
    r"(?:(?P<after>(?:instance|submitter)?(?:ids?|u?uid|no|nb?r|num|number|idx|index|(?:bar)?code|identifier))"
    r"|s|(?:file)?(?:name|path)?)"
)
IN_PATH = re.compile(
    rf"(?<![a-z])(?<![a-z] )({_SURE}|subject|subj|person|case)[-_ ]?(?:id[-_ ]?)?0*(\d+)", re.IGNORECASE
)
_UNKNOWN = {"", "na", "n/a", "#n/a", "nan", "none", "null", "unknown", "-", "-1", "?"}
_MANY, _MOST_IF_MERGED = 10, 2 / 3


class Candidates(NamedTuple):
    """Of one file."""

    columns: Mapping[str, np.ndarray]
    """The `subject_numbers` [N] of the column that the config names, or else of the `subject_columns`."""
    labels: np.ndarray
    """Short hashes [N]."""


def subject_numbers(texts: Sequence[str]) -> np.ndarray:
    """uint64 [N], equal for one subject however it is typed, and 0 where that is not known."""
    plain = {text: re.sub(r"^(-?)0*(\d+)(?:\.0+)?$", r"\1\2", text.strip().casefold()) for text in set(texts)}
    known = [text for text in plain if plain[text] not in _UNKNOWN]
    numbers = dict(zip(known, short_hashes_of_texts(f"subject {plain[text]}" for text in known).tolist(), strict=True))
    return np.fromiter((numbers.get(text, 0) for text in texts), np.uint64, len(texts))


def with_subjects(images: Images, subjects: np.ndarray) -> Images:
    return replace(images, groups=np.where(subjects > 0, subjects, images.groups)) if subjects.any() else images


def subject_columns(given: str | None, unused: Sequence[str]) -> list[str]:
    """Those of the `unused` columns that are worth reading, if `group_column` leaves the choice to us."""
    return [name for name in unused if is_subject_name(name)] if given == AUTO else []


def subjects_in(files: Sequence[Candidates], given: str | None, manifest: Manifest) -> list[np.ndarray]:
    """The `subject_numbers` of each file's rows. `given` is `group_column`, and one column serves all files."""
    blanks = [np.zeros(len(file.labels), np.uint64) for file in files]
    columns = {name: np.concatenate(parts) for name, parts in _across(files, blanks).items()}
    if not columns:
        return blanks
    for name, values in columns.items():
        if _seems_merged(values) and (given != AUTO or _is_id(name) or _parts(name)["sure"]):
            raise UserError(
                f'"{name}" is blank in {np.sum(values == 0):,} of {len(values):,} rows and no value repeats, as when '
                "a spreadsheet's cells are merged; fill it in on every row, or set `group_column: null`"
            )
    if given == AUTO:
        subjects = _chosen(columns, np.concatenate([file.labels for file in files]), manifest)
    else:
        manifest.subjects, subjects = next(iter(columns.items()))
    if manifest.subjects and (gaps := np.count_nonzero(subjects == 0)):
        manifest.notes.append(f'{gaps:,} images have no "{manifest.subjects}", and each counts as a subject of its own')
    return np.split(subjects, np.cumsum(list(map(len, blanks)))[:-1])


def subjects_from_paths(manifest: Manifest) -> None:
    """As in `patient13/` or `person7_virus_2.jpg`, unless those are the classes or the domains, or only count files."""
    settings = manifest.settings
    if manifest.subjects or not settings.find_subjects or getattr(settings, "group_column", AUTO) is None:
        return
    if not any(IN_PATH.search(name) for part in manifest.parts.values() for name in part.ids[:: 1 + len(part) // 16]):
        return
    found = {key: [IN_PATH.search(name) for name in part.ids] for key, part in manifest.parts.items()}
    names = {key: [f"{one[1]} {one[2]}" if one else "" for one in own] for key, own in found.items()}
    rows = [
        (name, label, *key)
        for key, part in manifest.parts.items()
        for name, label in zip(names[key], part.classes, strict=True)
        if name
    ]
    subjects, places = {row[0] for row in rows}, {row[1:3] for row in rows}
    repeats = len(rows) - len(set(rows))
    if len(subjects) < 3 or 10 * repeats < len(rows) or len({row[:3] for row in rows}) == len(places):
        return
    example = next(one for own in found.values() for one in own if one)
    manifest.subjects = example[1]
    manifest.parts = {key: with_subjects(part, subject_numbers(names[key])) for key, part in manifest.parts.items()}
    manifest.choices.append(
        f'the paths name {counted(len(subjects), "subject")}, such as "{example[0]}" in "{example.string}", whose '
        "images are not independent; find_subjects: false turns this off"
    )


def _across(files: Sequence[Candidates], blanks: list[np.ndarray]) -> dict[str, list[np.ndarray]]:
    """Each column's values in each file, under its first spelling."""
    spellings: dict[str, str] = {}
    found: dict[str, list[np.ndarray]] = defaultdict(blanks.copy)
    for place, file in enumerate(files):
        for name, values in file.columns.items():
            found[spellings.setdefault(plain_column(name), name)][place] = values
    return found


def _seems_merged(values: np.ndarray) -> bool:
    """Whether only the first row of each subject may have its name."""
    known = values[values > 0]
    return bool(1 < len(np.unique(known)) == len(known) <= _MOST_IF_MERGED * len(values) and values[0])


def _chosen(columns: Mapping[str, np.ndarray], labels: np.ndarray, manifest: Manifest) -> np.ndarray:
    """Where the outer column has a gap, an inner one stands in for it."""
    found = {name: values for name, values in columns.items() if _names_subjects(name, values, labels)}
    if not found:
        return np.zeros(len(labels), np.uint64)
    outer = [name for name, values in found.items() if all(_holds(values, inner) for inner in found.values())]
    if not outer:
        raise UserError(
            f"the subject could be any of {listing(found)}, and none of them holds the others; name the column whose "
            "images must stay on one side of a split, as in `group_column: <column>`, or set it to null if there "
            "is none"
        )
    name = max(outer, key=lambda name: (np.count_nonzero(found[name]), -len(np.unique(found[name]))))
    manifest.subjects, subjects = name, found.pop(name)
    count = counted(len(np.unique(subjects[subjects > 0])), "subject")
    manifest.choices.append(
        f'group_column is "{name}", since it names {count} whose images are not independent; set it to null to undo it'
    )
    for salt, inner in enumerate(found.values(), 1):
        known = np.flatnonzero(subjects)
        rows = find_rows(inner[known], inner)
        stand_ins = np.where(rows >= 0, subjects[known][rows], inner + np.uint64(salt))
        subjects = np.where((subjects == 0) & (inner > 0), stand_ins, subjects)
    return subjects


def plain_column(column: str) -> str:
    """Equal for every spelling of a column's name."""
    return re.sub(r"[\W_]+", "", canonical(column).casefold()) or column


def is_subject_name(column: str) -> bool:
    return bool(_NAME.fullmatch(plain_column(column)))


def _parts(column: str) -> re.Match[str]:
    match = _NAME.fullmatch(plain_column(column))
    assert match
    return match


def _is_id(column: str) -> bool:
    return any(_parts(column).group("before", "after"))


def _names_subjects(column: str, values: np.ndarray, labels: np.ndarray) -> bool:
    count = len(np.unique(values[values > 0]))
    if not 1 < count < np.count_nonzero(values):
        return False
    if _parts(column)["sure"]:
        return _is_id(column) or count > 2
    restates_label = _holds(values, labels)
    return (_is_id(column) or count >= _MANY) and not restates_label


def _holds(outer: np.ndarray, inner: np.ndarray) -> bool:
    """Whether rows with one value of `inner` have one of `outer`, where both are known."""
    known = (outer > 0) & (inner > 0)
    return bool(np.array_equal(outer[known], outer[known][first_rows(inner[known])]))
