"""The subgroups of scored images: each combination of the values in some columns."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from anchorprobe_core.data.manifest import Images, Manifest
from anchorprobe_core.data.names import loose
from anchorprobe_core.data.sources.subjects import plain_column
from anchorprobe_core.errors import UserError, listing, unknown

if TYPE_CHECKING:
    from anchorprobe.study.data.data import Data
    from anchorprobe.study.data.evaluations import Target

MOST_SUBGROUPS = 200
_BLANKS = ("", "nan", "<na>", "#n/a")


def is_class(column: str, manifest: Manifest) -> bool:
    """Whether it stands for each image's class. So does `label`, unless the data has another column of that name."""
    own = {plain_column(name) for name in manifest.label_columns if len(manifest.label_columns) == 1}
    usual = {"label", "class"} - set(map(plain_column, manifest.columns))
    return manifest.task == "classes" and plain_column(column) in own | usual


def subgroups_of(images: Images, columns: Sequence[str], manifest: Manifest) -> np.ndarray:
    """The name of each image's [N]; empty where one of its values is blank."""
    texts = [images.classes if is_class(column, manifest) else _tidied(images, column, manifest) for column in columns]
    names = {
        values: ", ".join(f"{column} = {value}" for column, value in zip(columns, values, strict=True))
        for values in set(zip(*texts, strict=True))
        if all(values)
    }
    return np.array([names.get(values, "") for values in zip(*texts, strict=True)], object)


def _tidied(images: Images, column: str, manifest: Manifest) -> list[str]:
    """Each value in the spelling that is commonest in the dataset."""
    sizes = Counter(value for part in manifest.parts.values() for value in part.traits.get(column, ()))
    mains = {loose(value): value for value in sorted(sizes, key=lambda value: (sizes[value], value))}
    mains |= dict.fromkeys(_BLANKS, "")
    return [mains[loose(value)] for value in images.traits.get(column, [""] * len(images))]


def require_subgroups(columns: Sequence[str], manifest: Manifest, targets: Iterable["Target"], data: "Data") -> None:
    """Another dataset may lack a column, and then has no subgroups."""
    for column in columns:
        if not is_class(column, manifest) and not any(column in part.traits for part in manifest.parts.values()):
            if not manifest.columns:
                raise UserError(f'"{manifest.name}" has no columns but `label`; list its images in a table to add some')
            raise UserError(unknown("column", column, manifest.columns, f'dataset "{manifest.name}"'))
    if not columns:
        return
    names = {name for one in targets for name in subgroups_of(one.images, columns, data.manifest(one.dataset)) if name}
    if not names:
        raise UserError(f"no scored image has a value in each of {listing(columns)}")
    if len(names) > MOST_SUBGROUPS:
        raise UserError(
            f"the values of {listing(columns)} make {len(names):,} subgroups, and at most {MOST_SUBGROUPS} are scored; "
            "put numbers into a few ranges first"
        )
