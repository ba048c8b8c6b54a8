"""The one kind of data set that the stages see."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from anchorprobe_core.data.pixels.decoding import decode
from anchorprobe_core.errors import UserError, first_line, unknown
from anchorprobe_core.storage.hashes import HASH, hash_bytes, hash_json, remembered_hashes

UNSPLIT = ""
UNLABELLED = ""
SPLIT_NAMES = {"train": "train", "test": "test", "val": "val", "valid": "val", "validation": "val"}


def canonical(name: str) -> str:
    """One spelling for a name, since macOS stores accents decomposed."""
    return unicodedata.normalize("NFC", name)


def _objects(values: Iterable[Any]) -> np.ndarray:
    return np.fromiter(values, object)


@dataclass(frozen=True)
class _Files:
    base: str

    def path(self, name: str) -> str:
        return os.path.join(self.base, name)

    def __call__(self, name: str) -> Image.Image:
        return decode(self.path(name))


@dataclass(frozen=True, eq=False)
class Images:
    """Rows of a manifest, as columns [N]."""

    ids: np.ndarray
    hashes: np.ndarray
    classes: np.ndarray
    origins: np.ndarray
    """Equal for corrupted copies of one picture, which are not independent samples."""
    readers: np.ndarray
    locations: np.ndarray

    @classmethod
    def of(
        cls,
        ids: Iterable[str],
        hashes: Sequence[str] | np.ndarray,
        classes: Iterable[str],
        reader: Callable[[Any], Image.Image],
        locations: Iterable[Any],
    ) -> "Images":
        """Rows whose pictures `reader(location)` gives."""
        hashes = np.asarray(hashes, HASH)
        readers = _objects([reader] * len(hashes))
        return cls(_objects(ids), hashes, _objects(classes), hashes, readers, _objects(locations))

    @classmethod
    def of_files(cls, root: Path, names: Sequence[str], classes: Iterable[str], memory: Path) -> "Images":
        """Rows for the files `names` under `root`, with their hashes remembered in the folder `memory`."""
        files = _Files(str(root.resolve()))
        kept = memory / hash_json([files.base, names[0].split("/")[0]])
        return cls.of(map(canonical, names), remembered_hashes(names, kept, base=files.base), classes, files, names)

    @classmethod
    def join(cls, parts: Sequence["Images"]) -> "Images":
        if len(parts) == 1:
            return parts[0]
        return cls(*(np.concatenate([getattr(part, f.name) for part in parts]) for f in fields(cls)))

    def __len__(self) -> int:
        return len(self.ids)

    def take(self, rows: np.ndarray | slice) -> "Images":
        if isinstance(rows, np.ndarray) and rows.dtype == bool and rows.all():
            return self  # The usual case, and a copy of a large manifest is tens of megabytes.
        return Images(*(getattr(self, f.name)[rows] for f in fields(self)))

    def distinct(self) -> "Images":
        """The first row of each content hash, in order."""
        first = np.zeros(len(self), bool)
        first[np.unique(self.hashes, return_index=True)[1]] = True
        return self.take(first)

    def where(self, row: int | np.integer) -> str:
        """The row's path, or its id if it is not a file."""
        reader = self.readers[row]
        return reader.path(self.locations[row]) if isinstance(reader, _Files) else self.ids[row]

    def open(self, row: int) -> Image.Image:
        try:
            return self.readers[row](self.locations[row])
        except UserError:
            raise
        except Exception as error:  # Pillow's plug-ins raise many types for a broken file.
            raise UserError(
                f"cannot read image {self.where(row)}: {first_line(error)}; "
                "set on_unreadable: skip on its data set to drop such images"
            ) from error

    def labels(self, classes: Sequence[str]) -> np.ndarray:
        """The position of each row's class in `classes`, or -1."""
        position = {name: index for index, name in enumerate(classes)}
        return np.array([position.get(name, -1) for name in self.classes], np.int64)

    def rows_by_class(self) -> dict[str, list[int]]:
        rows = defaultdict(list)
        for row, name in enumerate(self.classes):
            rows[name].append(row)
        return rows

    @cached_property
    def fingerprint(self) -> str:
        """Changes with the pictures, their order or their classes, but not with where they are kept."""
        return hash_bytes(self.hashes.tobytes(), "\0".join(self.classes).encode(errors="surrogatepass"))


@dataclass
class Manifest:
    """A data set: its images by (domain, split). Data without domains has one, named after the data set."""

    name: str
    class_ids: dict[str, int]
    parts: dict[tuple[str, str], Images]
    severities: dict[str, int] = field(default_factory=dict)
    """The severity of each corrupted domain."""
    made_splits: set[str] = field(default_factory=set)
    """Domains that came without a split."""
    test_hashes: np.ndarray = field(default_factory=lambda: np.empty(0, HASH))
    """Every test image, including those that `limit_per_class` left out."""
    skipped: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def domains(self, split: str | None = None) -> list[str]:
        return list(dict.fromkeys(domain for domain, has in self.parts if split in (None, has)))

    def clean_domains(self) -> list[str]:
        return [domain for domain in self.domains() if domain not in self.severities]

    def part(self, domain: str, split: str) -> Images:
        self.require(domain, split)
        return self.parts[domain, split]

    def require(self, domain: str, split: str) -> None:
        if domain not in self.domains():
            raise UserError(unknown("domain", domain, self.domains(), f'dataset "{self.name}"'))
        if (domain, split) not in self.parts:
            splits = [has for name, has in self.parts if name == domain]
            hint = "; set test_fraction to make one" if (split, splits) == ("test", ["train"]) else ""
            raise UserError(unknown("split", split, splits, f'"{domain}" of dataset "{self.name}"') + hint)

    def classes_of(self, images: Images) -> list[str]:
        """The classes that occur in `images`, in the order of their ids."""
        present = set(images.classes)
        return sorted((name for name in self.class_ids if name in present), key=self.class_ids.__getitem__)


def numbered(names: Iterable[str]) -> dict[str, int]:
    """Ids for classes that came without any: their places in sorted order."""
    return {name: index for index, name in enumerate(sorted(set(names) - {UNLABELLED}))}


def chosen_domains(found: Iterable[str], wanted: list[str] | None, dataset: str) -> list[str]:
    """The domains to read: all that were found, or those that the `domains` setting names."""
    names = list(dict.fromkeys(found))
    for domain in wanted or ():
        if domain not in names:
            raise UserError("domains: " + unknown("domain", domain, names, f'dataset "{dataset}"'))
    return [name for name in names if wanted is None or name in wanted]
