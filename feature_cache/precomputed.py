"""Features from elsewhere, in npz files with `ids` and `values`, joined to images by id."""

import posixpath
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from anchorprobe_core.data.manifest import Images
from anchorprobe_core.data.names import canonical
from anchorprobe_core.errors import UserError, changed_meanwhile, counted, first_line, listing, require_path
from anchorprobe_core.storage.hashes import hash_json, remembered_hashes
from feature_cache.request import Reader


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
    def _listed(self) -> list[str]:
        return [name for file in self.files for name in _ids_in(file)]

    @cached_property
    def prefix(self) -> str:
        """The folder in front of the files' ids, if they are paths from further up than the data set's root."""
        own = {_plain(name) for images in self.wanted for name in images.ids}
        if not own.isdisjoint(self._listed):
            return ""
        first = _plain(self.wanted[0].ids[0])
        found = {name.removesuffix(first) for name in self._listed if name.endswith(f"/{first}")}
        return found.pop() if len(found) == 1 else ""

    @cached_property
    def rows(self) -> dict[str, int]:
        """Of each wanted id."""
        pictures = {name: one for images in self.wanted for name, one in zip(images.ids, images.hashes, strict=True)}
        for images in (*self.wanted, *self.served):
            for name, picture in zip(images.ids, images.hashes, strict=True):
                if pictures.get(name, picture) != picture:
                    raise UserError(
                        f'the id "{name}" stands for two pictures, so {self.name} cannot serve both; give each '
                        "data set or domain its own, as in precomputed: {<dataset>: a.npz, <dataset>/<domain>: b.npz}"
                    )
        places, uses = {name: row for row, name in enumerate(self._listed)}, Counter(self._listed)
        listed = {name: self.prefix + _plain(name) for name in pictures}
        if missing := [name for name in pictures if listed[name] not in places]:
            like = f"; its ids look like {self._listed[0]}" if self._listed and len(missing) == len(pictures) else ""
            raise UserError(
                f"{self.name} lacks {len(missing):,} of {len(pictures):,} images in use: {listing(missing, 5)}{like}"
            )
        if repeated := [name for name in pictures if uses[listed[name]] > 1]:
            raise UserError(f"{self.name} has several rows for {counted(len(repeated), 'id')}: {listing(repeated, 5)}")
        return {name: places[listed[name]] for name in pictures}

    def values(self) -> np.ndarray:
        """float32 [rows, D]. Those in use are finite."""
        expected, rows = self.hashes, self.rows
        parts = [_values_in(file) for file in self.files]
        if self._hashes_now() != expected:
            raise UserError(changed_meanwhile(self.name))
        _require_one_width(self.files, parts)
        values = parts[0] if len(parts) == 1 else np.concatenate(parts)
        finite = np.isfinite(values).all(1)
        if broken := [name for name, row in rows.items() if not finite[row]]:
            raise UserError(
                f"{self.name} has values that are not finite for {counted(len(broken), 'image')}: {listing(broken, 5)}"
            )
        return values

    def choices(self) -> Iterator[str]:
        unused = len(self._listed) - len(self.rows)
        yield f"its features are {len(self.rows):,} rows of {self.name}" + (
            f"; {unused:,} are not used" if unused else ""
        )
        if self.prefix:
            yield f'the ids of {self.name} are read without their "{self.prefix}"'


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
            (name, picture): (self.tables.index(files), files.rows[name])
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


def _plain(name: str) -> str:
    return canonical(posixpath.normpath(name.replace("\\", "/")))


@contextmanager
def _opened(file: Path) -> Iterator[Any]:
    try:
        with file.open("rb") as stream, np.lib.npyio.NpzFile(stream) as arrays:
            if not {"ids", "values"} <= arrays.keys():
                raise UserError(f"{file} needs the arrays ids and values, but has {listing(arrays) or 'none'}")
            yield arrays
    except UserError:
        raise
    except Exception as error:  # Those of zip, zlib and NumPy share no base class.
        if "allow_pickle" in str(error):
            raise UserError(
                f"{file} holds Python objects, which could run code; save np.array(ids, dtype=str)"
            ) from error
        raise UserError(f"{file} is not a sound npz file ({first_line(error)})") from error


def _ids_in(file: Path) -> list[str]:
    with _opened(file) as arrays:
        ids = arrays["ids"]
        if ids.ndim != 1 or ids.dtype.kind not in "USiu":
            raise UserError(f"the ids of {file} are {ids.dtype} {list(ids.shape)}; expected text [N]")
        return [_plain(name.decode() if isinstance(name, bytes) else str(name)) for name in ids.tolist()]


def _values_in(file: Path) -> np.ndarray:
    with _opened(file) as arrays:
        values, count = arrays["values"], len(arrays["ids"])
    if values.ndim != 2 or len(values) != count or not values.shape[1] or values.dtype.kind not in "fiub":
        raise UserError(f"the values of {file} are {values.dtype} {list(values.shape)}; expected numbers [{count}, D]")
    with np.errstate(over="ignore"):  # What overflows is named as not finite.
        return values.astype(np.float32, copy=False)
