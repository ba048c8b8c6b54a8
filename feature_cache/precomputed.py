"""Features from elsewhere, in npz files, joined to images by content hash or else by id."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np

from anchorprobe_core.data.manifest import Images
from anchorprobe_core.data.names import is_number
from anchorprobe_core.errors import UserError, changed_meanwhile, counted, listing, require_path
from anchorprobe_core.storage.hashes import hash_json, remembered_hashes
from feature_cache.npz_files import HASHES, Listed, listed_in, plain_id, values_in
from feature_cache.request import Reader

Rows = dict[tuple[str, bytes], int]
"""From an image's id and content hash to its row."""
_RELABELLED = 0.05
"""The share of labels that may have been corrected since a file was written."""


@dataclass(frozen=True, eq=False)
class FeatureFiles:
    """Files that make one table, and the images that are looked up in it."""

    paths: tuple[Path, ...]
    """Files, or folders of them."""
    wanted: Sequence[Images]
    served: Sequence[Images]
    """All that the config sends to these files, in use or not. The rows may be those of any of them."""
    memory: Path

    @cached_property
    def files(self) -> list[Path]:
        files = []
        for path in self.paths:
            inside = sorted(file for file in path.glob("*.npz") if not file.name.startswith("."))
            if path.is_dir() and not inside:
                raise UserError(f'"{path}" holds no npz file')
            files += inside or [require_path(path, "file")]
        return files

    @property
    def name(self) -> str:
        return listing(self.paths, 2)

    @cached_property
    def hashes(self) -> list[str]:
        return self._hashes_now()

    def _hashes_now(self) -> list[str]:
        paths = [str(file.resolve()) for file in self.files]
        return remembered_hashes(paths, self.memory / "imports").astype(str).tolist()

    @cached_property
    def _listed(self) -> Listed:
        """Of all files. Each may number its labels in its own way."""
        each = list(map(listed_in, self.files))
        labels = [label and f"{place} {label}" for place, own in enumerate(each) for label in own.labels]
        return Listed([one for own in each for one in own.ids], [one for own in each for one in own.hashes], labels)

    @cached_property
    def _classes(self) -> dict[tuple[str, bytes], str]:
        """Of each wanted image."""
        return {(name, picture): label for own in self.wanted for name, picture, label in _columns(own)}

    @cached_property
    def _goes_by_content(self) -> bool:
        return all(self._listed.hashes)

    @cached_property
    def prefix(self) -> str:
        """The folder in front of the files' ids, if they are paths from further up than the dataset's root."""
        own = [plain_id(name) for name, _ in self._classes]
        if self._goes_by_content or not set(own).isdisjoint(self._listed.ids):
            return ""
        found = {name.removesuffix(own[0]) for name in self._listed.ids if name.endswith(f"/{own[0]}")}
        return found.pop() if len(found) == 1 else ""

    @cached_property
    def rows(self) -> Rows:
        if self._goes_by_content:
            return self._by_content()
        rows, hashes = self._by_id(), self._listed.hashes
        if others := [name for (name, picture), row in rows.items() if hashes[row] not in (b"", picture)]:
            raise UserError(f"by the {HASHES} in {self.name}, these ids are now other images: {listing(others, 5)}")
        are_row_numbers = all(is_number(name.rpartition("/")[2]) for name, _ in rows)
        if are_row_numbers and self._has_same_class_sizes(rows) and (doubt := self._other_labels(rows)):
            raise UserError(
                f"{doubt}. Its ids are row numbers, so the data's rows have probably been put in another order; "
                "write it again with `cache export`. If its labels are only of another column, save it without them"
            )
        return rows

    def _by_content(self) -> Rows:
        places = {picture: row for row, picture in reversed(list(enumerate(self._listed.hashes)))}
        if missing := [name for name, picture in self._classes if picture not in places]:
            raise UserError(
                f"{self._lacks(missing)}. Its rows are found by their {HASHES}, so they serve only the very files that "
                "they were made from"
            )
        return {key: places[key[1]] for key in self._classes}

    def _by_id(self) -> Rows:
        pictures, ids = dict(self._classes.keys()), self._listed.ids
        for name, picture, _ in (row for images in (*self.wanted, *self.served) for row in _columns(images)):
            if pictures.get(name, picture) != picture:
                raise UserError(
                    f'the id "{name}" stands for two images, so {self.name} cannot serve both; give each '
                    "dataset or domain its own, as in precomputed: {<dataset>: a.npz, <dataset>/<domain>: b.npz}"
                )
        places, uses = {name: row for row, name in enumerate(ids)}, Counter(ids)
        listed = {name: self.prefix + plain_id(name) for name in pictures}
        if missing := [name for name in pictures if listed[name] not in places]:
            like = f"; its ids look like {ids[0]}" if ids and len(missing) == len(pictures) else ""
            raise UserError(self._lacks(missing) + like)
        if repeated := [name for name in pictures if uses[listed[name]] > 1]:
            raise UserError(f"{self.name} has several rows for {counted(len(repeated), 'id')}: {listing(repeated, 5)}")
        return {(name, picture): places[listed[name]] for name, picture in pictures.items()}

    def _lacks(self, missing: list[str]) -> str:
        return f"{self.name} lacks {len(missing):,} of {len(self._classes):,} images in use: {listing(missing, 5)}"

    def _has_same_class_sizes(self, rows: Rows) -> bool:
        """As it has after sorting, and seldom for the labels of another column."""
        theirs = Counter(self._listed.labels[row].partition(" ")[2] for row in rows.values())
        ours = Counter(map(self._classes.__getitem__, rows))
        pairs = zip_longest(*(sorted(own.values(), reverse=True) for own in (theirs, ours)), fillvalue=0)
        return sum(abs(first - second) for first, second in pairs) <= 2 * _RELABELLED * len(rows)

    def _other_labels(self, rows: Rows) -> str | None:
        """If the files' labels contradict the data's. They may be numbered otherwise, or be coarser or finer."""
        labels = self._listed.labels
        pairs = Counter((labels[row], self._classes[key]) for key, row in rows.items() if labels[row])
        finer = Counter({((label.partition(" ")[0], name), label): count for (label, name), count in pairs.items()})
        odd = min(_beside_commonest(pairs), _beside_commonest(finer))
        if odd <= _RELABELLED * pairs.total():
            return None
        return f"the labels in {self.name} disagree with the data's on at least {odd:,} of {pairs.total():,} images"

    def warnings(self) -> Iterator[str]:
        if not self._goes_by_content and (doubt := self._other_labels(self.rows)):
            yield f"{doubt}; if the data has been renamed or sorted since, its features are of other images"

    def values(self) -> np.ndarray:
        """float32 [rows, D]. Those in use are finite."""
        expected, rows = self.hashes, self.rows
        parts = [values_in(file) for file in self.files]
        if self._hashes_now() != expected:
            raise UserError(changed_meanwhile(self.name))
        _require_one_width(self.files, parts)
        values = parts[0] if len(parts) == 1 else np.concatenate(parts)
        finite = np.isfinite(values).all(1)
        if broken := [name for (name, _), row in rows.items() if not finite[row]]:
            raise UserError(
                f"{self.name} has values that are not finite for {counted(len(broken), 'image')}: {listing(broken, 5)}"
            )
        return values

    def choices(self) -> Iterator[str]:
        used, how = len(set(self.rows.values())), ", found by content" if self._goes_by_content else ""
        unused = len(self._listed.ids) - used
        yield f"its features are {used:,} rows of {self.name}{how}" + (f"; {unused:,} are not used" if unused else "")
        if self.prefix:
            yield f'the ids of {self.name} are read without their "{self.prefix}"'


def _columns(images: Images) -> Iterable[tuple[str, bytes, str]]:
    return zip(images.ids, images.hashes.tolist(), images.classes, strict=True)


def _beside_commonest(pairs: Counter[Any]) -> int:
    """How many pairs have another second value than the commonest of their first."""
    commonest = {first: count for (first, _), count in reversed(pairs.most_common())}
    return pairs.total() - sum(commonest.values())


@dataclass(frozen=True, eq=False)
class Precomputed:
    """The `Features` of the images of one evaluation."""

    parts: Sequence[tuple[FeatureFiles, Images]]
    views = False
    passes = None
    requests = ()

    @cached_property
    def key(self) -> dict[str, Any]:
        """Renaming two files of the data swaps their features, so it covers which picture has which id."""
        joins = [[files.hashes, images.fingerprint, images.ids.tolist()] for files, images in self.parts]
        return {"precomputed": hash_json(joins)}

    @cached_property
    def tables(self) -> tuple[FeatureFiles, ...]:
        return tuple(dict.fromkeys(files for files, _ in self.parts))

    @cached_property
    def _places(self) -> dict[tuple[str, bytes], tuple[int, int]]:
        """The table and the row of each id and picture."""
        return {
            (name, picture): (self.tables.index(files), files.rows[name, picture])
            for files, images in self.parts
            for name, picture in zip(images.ids, images.hashes, strict=True)
        }

    def check(self) -> None:
        _loaded(self.tables)

    def reader(self) -> Reader:
        return self.read

    def read(self, images: Images, *columns: str) -> dict[str, np.ndarray]:
        """Of `columns`, it has only `mean`."""
        loaded = _loaded(self.tables)
        tables, rows = np.array([self._places[key] for key in zip(images.ids, images.hashes, strict=True)]).T
        found = np.empty((len(images), loaded[0].shape[1]), np.float32)
        for table, values in enumerate(loaded):
            found[tables == table] = values[rows[tables == table]]
        return {"mean": found}


@lru_cache(maxsize=1)
def _loaded(tables: tuple[FeatureFiles, ...]) -> list[np.ndarray]:
    """One arm's features at a time stay in memory."""
    loaded = [table.values() for table in tables]
    _require_one_width([table.name for table in tables], loaded)
    return loaded


def _require_one_width(names: Sequence[object], arrays: Sequence[np.ndarray]) -> None:
    widths = {values.shape[1]: name for name, values in zip(names, arrays, strict=True)}
    if len(widths) > 1:
        raise UserError(f"the features differ in width: {listing(f'{n:,} in {name}' for n, name in widths.items())}")
