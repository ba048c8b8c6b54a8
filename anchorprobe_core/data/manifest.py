"""The one kind of dataset that the stages see."""

import os
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, reduce
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from anchorprobe_core.data.names import canonical, is_number, main_spellings, respellings, respelt, same_domains
from anchorprobe_core.data.pixels.decoding import Decode, for_looking
from anchorprobe_core.data.pixels.depth import NoRangeError, PixelRange
from anchorprobe_core.data.settings import DatasetSettings
from anchorprobe_core.errors import UserError, first_line, located, unknown
from anchorprobe_core.storage.hashes import HASH, hash_bytes, hash_json, remembered_hashes, short_hashes

UNSPLIT = ""
UNLABELLED = ""
LABELLED = "(any)"
"""The class of an image whose `targets` give it none to be drawn by."""
SYNTHETIC = "+synthetic_"
"""In the name of a domain that `corruptions` has made, after that of the clean one."""


def _objects(values: Iterable[Any]) -> np.ndarray:
    return np.fromiter(values, object)


def _joined(columns: list[Any]) -> Any:
    """Of mappings, the columns that all have."""
    if isinstance(columns[0], np.ndarray):
        return np.concatenate(columns)
    shared = [name for name in columns[0] if all(name in own for own in columns)]
    return {name: np.concatenate([own[name] for own in columns]) for name in shared}


def _taken(column: Any, rows: np.ndarray | slice) -> Any:
    return column[rows] if isinstance(column, np.ndarray) else {name: own[rows] for name, own in column.items()}


Reader = Callable[[Any, bytes, Decode], Image.Image]
"""From a row's location and content hash, and a way to decode files, to its picture."""


class ChangedError(UserError):
    """An image is no longer what was hashed. Whatever was made from it would be stored under the wrong name."""


def require_hash(expected: bytes, found: str) -> None:
    if expected and expected != found.encode():  # Only a missing or empty file has no hash.
        raise ChangedError


def unchanged(content: bytes, expected: bytes) -> bytes:
    require_hash(expected, hash_bytes(content))
    return content


@dataclass(frozen=True)
class Files:
    """Reads paths from the folder `base`."""

    base: str

    def path(self, name: str) -> str:
        return os.path.join(self.base, name)

    def __call__(self, name: str, expected: bytes, decode: Decode) -> Image.Image:
        return decode(unchanged(Path(self.path(name)).read_bytes(), expected))


@dataclass(frozen=True, eq=False)
class Images:
    """Rows of a manifest, as columns [N]."""

    ids: np.ndarray
    hashes: np.ndarray
    classes: np.ndarray
    """With `targets`, they only keep splits, folds and draws even: each is the image's rarest label, or `LABELLED`."""
    origins: np.ndarray
    """Short hashes that are equal for copies of one picture."""
    groups: np.ndarray
    """Equal for all that are not independent samples: copies, and pictures of one subject."""
    readers: np.ndarray
    locations: np.ndarray
    targets: Mapping[str, np.ndarray] = field(default_factory=dict)
    """Unless an image has one class: 0 or 1 for each label, or each quantity. NaN where it is not known."""
    traits: Mapping[str, np.ndarray] = field(default_factory=dict)
    """The text in each column that makes subgroups."""

    @classmethod
    def of(
        cls,
        ids: Iterable[str],
        hashes: Sequence[str] | np.ndarray,
        classes: Iterable[str],
        reader: Reader,
        locations: Iterable[Any],
    ) -> "Images":
        hashes = np.asarray(hashes, HASH)
        readers, alone = _objects([reader] * len(hashes)), short_hashes(hashes)
        return cls(_objects(ids), hashes, _objects(classes), alone, alone, readers, _objects(locations))

    @classmethod
    def of_files(cls, root: Path, names: Sequence[str] | np.ndarray, classes: Iterable[str], memory: Path) -> "Images":
        """Rows for the files `names` under `root`, with their hashes remembered in the folder `memory`."""
        files = Files(str(root.resolve()))
        kept = memory / hash_json([files.base, names[0].split("/")[0]])
        return cls.of(map(canonical, names), remembered_hashes(names, kept, base=files.base), classes, files, names)

    @classmethod
    def join(cls, parts: Sequence["Images"]) -> "Images":
        if len(parts) == 1:
            return parts[0]
        return cls(*(_joined([getattr(part, f.name) for part in parts]) for f in fields(cls)))

    @classmethod
    def pool(cls, parts: Sequence["Images"]) -> "Images":
        """Joined, with one spelling for each class."""
        variants = main_spellings(part.class_names for part in parts)
        return cls.join([part.renamed(variants) for part in parts])

    def __len__(self) -> int:
        return len(self.ids)

    def take(self, rows: np.ndarray | slice) -> "Images":
        if isinstance(rows, np.ndarray) and rows.dtype == bool and rows.all():
            return self  # The usual case, and a copy of a large manifest is tens of megabytes.
        return Images(*(_taken(getattr(self, f.name), rows) for f in fields(self)))

    def distinct(self) -> "Images":
        """The first row of each content hash, in order."""
        first = np.zeros(len(self), bool)
        first[np.unique(self.hashes, return_index=True)[1]] = True
        return self.take(first)

    def content_order(self) -> np.ndarray:
        """The rows, in an order that neither their names nor the order of a list has a say in."""
        return np.lexsort((self.labels(sorted(self.class_names)), short_hashes(self.hashes)))

    def once_by_id(self) -> "Images":
        """In the order of the ids. A file that is listed twice, as by two splits, comes once."""
        rows = self.take(np.argsort(self.ids, kind="stable"))
        repeats = np.all([column[1:] == column[:-1] for column in (rows.ids, rows.hashes, rows.classes)], 0)
        return rows.take(np.append(True, ~repeats))

    def where(self, row: int | np.integer) -> str:
        """The row's path, or its id if it is not a file."""
        reader = self.readers[row]
        return reader.path(self.locations[row]) if isinstance(reader, Files) else self.ids[row]

    def open(self, row: int, decode: Decode = for_looking) -> Image.Image:
        """For a model, go through `Preprocessing.open`."""
        try:
            return self.readers[row](self.locations[row], self.hashes[row], decode)
        except NoRangeError as error:
            raise UserError(
                f"{self.where(row)}: {error}, unlike the training images; give its dataset the values that are black "
                "and white, as in `pixel_range: [<black>, <white>]`"
            ) from None
        except ChangedError as error:
            if error.args:  # Named already, as the clean picture behind a corrupted one.
                raise
            raise ChangedError(
                f"{self.where(row)} has changed since this run began, and nothing was stored from its new content; "
                "run again once the data is at rest"
            ) from None
        except UserError:
            raise
        except Exception as error:  # Pillow's plug-ins raise many types for a broken file.
            raise UserError(
                f"cannot read image {self.where(row)}: {first_line(error)}; "
                "set on_unreadable: skip on its dataset to drop such images"
            ) from error

    def open_or_blank(self, row: int, decode: Decode = for_looking) -> Image.Image:
        """A broken file is blank here, and is named if a model needs it. A disk that fails tells nothing of it."""
        try:
            return self.open(row, decode)
        except UserError as error:
            if isinstance(error, ChangedError) or getattr(error.__cause__, "errno", None):
                raise
            return Image.new("RGB", (1, 1))

    @cached_property
    def class_names(self) -> frozenset[str]:
        return frozenset(self.classes)

    def renamed(self, names: Mapping[str, str]) -> "Images":
        if not self.targets.keys().isdisjoint(names):
            return replace(self, targets={names.get(name, name): own for name, own in self.targets.items()})
        if self.class_names.isdisjoint(names):
            return self
        return replace(self, classes=_objects(names.get(name, name) for name in self.classes))

    def labels(self, classes: Sequence[str]) -> np.ndarray:
        """The position of each row's class in `classes`, however it is spelt there, or -1."""
        position = {name: index for index, name in enumerate(classes)}
        position |= {name: position[known] for name, known in respellings(self.class_names, position).items()}
        return np.array([position.get(name, -1) for name in self.classes], np.int64)

    def values(self, names: Sequence[str]) -> np.ndarray:
        """[N, names] of the `targets`, however those are spelt here; NaN for one that is not here."""
        columns = dict(self.targets)
        columns |= {known: columns[name] for name, known in respellings(self.targets, names).items()}
        return np.stack([columns.get(name, np.full(len(self), np.nan)) for name in names], 1, dtype=np.float64)

    def rows_by_class(self) -> dict[str, list[int]]:
        rows = defaultdict(list)
        for row, name in enumerate(self.classes):
            rows[name].append(row)
        return rows

    @cached_property
    def pictures(self) -> np.ndarray:
        """Its distinct content hashes, short and sorted."""
        return np.unique(short_hashes(self.hashes))

    @cached_property
    def distinct_groups(self) -> np.ndarray:
        """Sorted."""
        return np.unique(self.groups)

    @cached_property
    def fingerprint(self) -> str:
        """Changes with the pictures, their order or their labels, but not with where they are kept."""
        names = "\0".join([*self.classes, *self.targets]).encode(errors="surrogatepass")
        return hash_bytes(self.hashes.tobytes(), names, *(own.tobytes() for own in self.targets.values()))


@dataclass
class Manifest:
    """A dataset: its images by (domain, split). Data without domains has one, named after the dataset."""

    name: str
    class_ids: dict[str, int]
    """In the order of a classifier's outputs. Spellings of one class may share an id; the rows keep their own."""
    parts: dict[tuple[str, str], Images]
    task: str = "classes"
    """Under `multilabel` and `regression`, `class_ids` has the names of the images' `targets`."""
    label_columns: list[str] = field(default_factory=list)
    columns: dict[str, None] = field(default_factory=dict)
    """All that its tables have."""
    declares_classes: bool = False
    """Whether the data gives each class a name and an id, so that no two names are slips for one."""
    severities: dict[str, int] = field(default_factory=dict)
    """The severity of each corrupted domain."""
    synthetic: dict[str, tuple[str, Callable[[Images], Images]]] = field(default_factory=dict)
    """For each domain that `corruptions` has made, the clean one and what is done to its images."""
    settings: DatasetSettings = field(default_factory=lambda: DatasetSettings(kind=""))
    made_splits: set[str] = field(default_factory=set)
    """Domains that came without a split."""
    made_tests: np.ndarray = field(default_factory=lambda: np.empty(0, np.uint64))
    """The groups in their test splits, including those that `limit_per_class` left out."""
    too_few_groups: str = ""
    """Why they have no test split, which is a fault only where one is needed."""
    subjects: str | None = None
    """The column, or the part of a pattern, that names them."""
    grouped: list[Images] = field(default_factory=list)
    """All images that were given groups together."""
    searched: dict[tuple[str, str], Images] = field(default_factory=dict)
    """Those among which copies were looked for, by domain and split."""
    spellings: dict[str, str] = field(default_factory=dict)
    """From each variant of a class's name to the main one."""
    test_hashes: np.ndarray = field(default_factory=lambda: np.empty(0, HASH))
    """Every test image, including those that `limit_per_class` left out."""
    pictures: dict[str, np.ndarray] = field(default_factory=dict)
    """Each domain's distinct short hashes, sorted, also with those left out. Synthetic domains have no entry."""
    pixel_range: PixelRange | None = None
    """For its images of more than 8 bits, if it has any."""
    skipped: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """What may be wrong with it."""
    choices: list[str] = field(default_factory=list)
    """What was decided for the user in reading it."""
    _wholes: dict[str, Images] = field(default_factory=dict)

    def add(self, domain: str, split: str, images: Images) -> None:
        earlier = self.parts.get((domain, split))
        self.parts[domain, split] = images if earlier is None else Images.join([earlier, images])

    def for_drawing(self, images: Images) -> Images:
        """In the order from which batches, banks, shots and hold-outs are drawn."""
        return images.take(images.content_order()) if self.settings.draw_by == "content" else images

    def domains(self, split: str | None = None) -> list[str]:
        return list(dict.fromkeys(domain for domain, has in self.parts if split in (None, has)))

    def clean_domains(self) -> list[str]:
        return [domain for domain in self.domains() if domain not in self.severities]

    @property
    def came_with_test_split(self) -> bool:
        return bool(set(self.domains("test")) - self.made_splits - self.synthetic.keys())

    def domain(self, name: str) -> str:
        """The domain that a config means by `name`."""
        return _domain_meant(name, self.domains(), self.name)

    def domains_meant(self, names: Iterable[str], split: str) -> list[str]:
        """Those that a config names, or else all that have `split`."""
        return list(dict.fromkeys(map(self.domain, names))) or self.domains(split) or self.domains()

    def part(self, domain: str, split: str) -> Images:
        self.require(domain, split)
        return self.parts[self.domain(domain), split]

    def splits_of(self, domain: str) -> dict[str, Images]:
        return {split: images for (name, split), images in self.parts.items() if name == domain}

    def whole(self, domain: str) -> Images:
        """The images of all its splits, in the order of their ids, so that it does not matter how they were split."""
        if domain not in self._wholes:
            clean, corrupt = self.synthetic.get(domain, (domain, None))
            parts = list(self.splits_of(clean).values())
            if len(parts) == 1:
                self._wholes[domain] = self.parts.get((domain, "test"), parts[0])
            elif corrupt:
                self._wholes[domain] = corrupt(self.whole(clean))
            else:
                self._wholes[domain] = Images.pool(parts).once_by_id()
        return self._wholes[domain]

    def require(self, domain: str, split: str) -> None:
        domain = self.domain(domain)
        if (domain, split) not in self.parts:
            if self.too_few_groups and domain in self.made_splits:
                raise UserError(self.too_few_groups)
            splits = [has for name, has in self.parts if name == domain]
            hints = {
                ("test", "train"): "; make one, as with `test_fraction: 0.2` on the dataset",
                ("train", "test"): "; cross-validate, as with `folds: 5` on the evaluation",
            }
            hint = hints.get((split, " ".join(splits)), "")
            raise UserError(unknown("split", split, splits, f'"{domain}" of dataset "{self.name}"') + hint)

    def classes_of(self, images: Images) -> list[str]:
        """The classes that occur in `images`, or the targets that vary there, in the order of a head's outputs."""
        if images.targets:
            return [name for name, own in images.targets.items() if varies(own)]
        return [name for name in self.class_ids if name in images.class_names]

    @cached_property
    def every_class(self) -> list[str]:
        """Of all domains and splits that are read."""
        return self.classes_of(Images.pool([self.whole(name) for name in self.clean_domains() or self.domains()]))

    def names_by_id(self) -> dict[int, str]:
        """In the order of the ids."""
        variants_first = sorted(self.class_ids, key=lambda name: name not in self.spellings)
        return dict(sorted({self.class_ids[name]: name for name in variants_first}.items()))

    def number_classes(self, groups: Iterable[Iterable[str]], *, always_sorted: bool = False) -> None:
        """Give ids to classes that came without any, from the names in each part. They stay in text order."""
        named = [set(group) - {UNLABELLED} for group in groups]
        variants = main_spellings(named)
        names = sorted(set().union(*named) - variants.keys())
        ids = {name: place for place, name in enumerate(names)}
        if not always_sorted and are_misordered_numbers(names):
            ids = {name: int(name) for name in names}
            self.choices.append("its classes are named by numbers, which are taken for their ids")
        self.class_ids = dict(sorted((ids | {variant: ids[main] for variant, main in variants.items()}).items()))

    def take_ids(self, ids: Mapping[str, int]) -> None:
        """Those that the classes came with."""
        self.class_ids = {name: ids[name] for name in sorted(sorted(ids), key=ids.__getitem__)}


def any_known(targets: Mapping[str, np.ndarray]) -> np.ndarray:
    """Flags [N] of the rows that have a value in any of them."""
    return reduce(np.logical_or, (~np.isnan(values) for values in targets.values()))


def varies(values: np.ndarray) -> bool:
    known = values[~np.isnan(values)]
    return bool(len(known) and known.min() < known.max())


def are_misordered_numbers(names: list[str]) -> bool:
    """Whether they are distinct numbers that stand in text order, as 0, 1, 10, 2 do, and so not in their own."""
    numbers = [int(name) for name in names if is_number(name)]
    return len(set(numbers)) == len(names) and names == sorted(names) and numbers != sorted(numbers)


def _domain_meant(name: str, domains: list[str], dataset: str) -> str:
    domain = respelt(name, domains)
    if domain not in domains:
        raise UserError(unknown("domain", name, domains, f'dataset "{dataset}"'))
    return domain


def chosen_domains(parts: Collection[tuple[str, str]], wanted: list[str] | None, dataset: str) -> set[str]:
    """The domains of `parts` to read, in every spelling: all, or those that the `domains` setting names."""
    variants = same_domains(parts)
    mains = {domain: variants.get(domain, domain) for domain, _ in parts}
    with located("domains"):
        chosen = {_domain_meant(name, list(dict.fromkeys(mains.values())), dataset) for name in wanted or ()}
    return {domain for domain, main in mains.items() if wanted is None or main in chosen}
