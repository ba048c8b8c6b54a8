"""Which column of a table is the path, the label, the domain and the split."""

import re
from collections.abc import Callable, Iterable
from functools import partial

from anchorprobe_core.data.manifest import Manifest
from anchorprobe_core.data.names import split_meant
from anchorprobe_core.data.settings import AUTO, TableSettings
from anchorprobe_core.data.sources.finding import Below
from anchorprobe_core.data.sources.label_columns import label_columns
from anchorprobe_core.data.sources.masks import names_masks
from anchorprobe_core.data.sources.rows import USUAL_COLUMNS, column_advice, column_for
from anchorprobe_core.data.sources.sheets import Sheet
from anchorprobe_core.data.sources.subjects import plain_column
from anchorprobe_core.data.sources.table_files import ROBOFLOWS
from anchorprobe_core.data.sources.table_paths import is_image_path
from anchorprobe_core.data.sources.targets import flag
from anchorprobe_core.data.splits import is_split
from anchorprobe_core.errors import UserError, listing, located, require_path


def unused_columns(sheet: Sheet, roles: dict[str, str]) -> list[str]:
    return [column for column in sheet.columns if column and column not in roles.values()]


def roles_of(
    sheets: list[Sheet], settings: TableSettings, manifest: Manifest, has_splits: bool
) -> list[dict[str, str]]:
    """For each sheet, the column of each role that it has. One of several label columns has the role `label <name>`."""
    found = []
    for sheet in sheets:
        with located(sheet.file):
            found.append(_columns_of(sheet, settings, has_splits))
    if not any(role.startswith("label") for roles in found for role in roles):
        sheet, roles = max(zip(sheets, found, strict=True), key=lambda pair: len(unused_columns(*pair)))
        with located(sheet.file):
            names = label_columns(sheet, rest) if (rest := unused_columns(sheet, roles)) else []
        for sheet, roles in zip(sheets, found, strict=True):
            roles |= _label_roles([name for name in names if name in sheet.columns], len(names) > 1)
    for roles in found:
        own = {role: name for role, name in roles.items() if " " not in role}
        chosen = [f'{role}_column is "{name}"' for role, name in own.items() if settings.column(role) is None]
        manifest.choices += [", ".join(chosen)] if chosen else []
    return found


def _label_roles(columns: Iterable[str], are_several: bool) -> dict[str, str]:
    return {f"label {name}" if are_several else "label": name for name in columns}


def _columns_of(sheet: Sheet, settings: TableSettings, has_splits: bool) -> dict[str, str]:
    """A path is also known by its values, and so is a split, unless the files' own names give them."""
    given = {role: settings.column(role) for role in USUAL_COLUMNS}
    classes = settings.label_columns
    given |= {"label": None} | _label_roles(classes, len(classes) > 1)
    given["group"] = None if settings.group_column == AUTO else settings.group_column
    found = {
        role: column
        for role, name in given.items()
        if name and (column := column_for(role.split()[0], name, sheet.columns))
    }
    rest = partial(unused_columns, sheet, found)

    def take(role: str, usual: str | None, alike: list[str]) -> None:
        if usual is None and len(alike) > 1:
            raise UserError(f"the {role} could be any of {listing(alike)}; {column_advice(role, alike)}")
        if usual or alike:
            found[role] = usual or alike[0]

    def share(column: str, looks_right: Callable[[str], bool]) -> float:
        values = set(sheet.values(column))
        return sum(map(looks_right, values)) / max(1, len(values))

    if "path" not in found:
        paths = [column for column in rest() if share(column, is_image_path) > 0.5]
        paths = [column for column in paths if not names_masks(column)] or paths
        take("path", column_for("path", None, paths or rest()), paths or _columns_of_ids(sheet, rest(), settings))
    if "path" not in found:
        advice = column_advice("path", [])
        raise UserError(f"none of the columns {listing(sheet.columns)} looks like paths of images; {advice}")
    for role in ("domain",) if classes or sheet.file.name == ROBOFLOWS else ("label", "domain"):
        if role not in found:
            take(role, column_for(role, None, rest()), [])
    if "split" not in found:
        splits = [column for column in rest() if share(column, partial(is_split, told=settings.splits)) >= 0.5]
        splits = splits or [column for column in rest() if split_flagged(column) and share(column, is_flag) == 1]
        take("split", column_for("split", None, rest()), [] if has_splits else splits)
    return found


def _columns_of_ids(sheet: Sheet, columns: list[str], settings: TableSettings) -> list[str]:
    """Those whose values are the names of images, less a suffix."""
    if column_for("path", None, columns):
        return []
    below = Below(require_path(settings.root) if settings.root else sheet.file.parent)
    own = {column: sheet.values(column) for column in columns}
    return [column for column, names in own.items() if 2 * len(set(names)) > len(names) and below.knows(names)]


def is_flag(text: str) -> bool:
    return flag(text) is not None


def split_flagged(column: str) -> str | None:
    """The split that a column such as CUB's `is_training_img` marks with 1."""
    match = re.fullmatch(r"is(.+?)(?:img|image)?", plain_column(column))
    return match and split_meant(match[1])
