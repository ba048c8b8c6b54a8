"""Settings of the data sources."""

from typing import Annotated, Literal

from pydantic import Field, PositiveInt

from anchorprobe_core.settings import Seed, Settings, UserPath

CorruptionName = Literal["noise", "blur", "contrast", "brightness", "fog", "jpeg"]
Severity = Annotated[int, Field(ge=1, le=5)]
Layout = Literal[
    "flat",
    "class",
    "split/class",
    "domain/class",
    "domain/split/class",
    "split/domain/class",
    "corruption/severity/class",
]


class CorruptionSettings(Settings):
    """Built-in corruptions, each a further domain made from the test split."""

    names: list[CorruptionName] = Field(default=["noise", "blur", "contrast", "brightness", "fog", "jpeg"])
    """Which corruptions to apply."""
    severities: list[Severity] = Field(default=[3])
    """Strengths, from 1 to 5."""


class DatasetSettings(Settings):
    """Keys that every kind of data set takes."""

    kind: str
    """`lists`, `folders`, `hub`, `domainnet`, `cifar_c` or `idx`."""
    domains: list[str] | None = Field(default=None, min_length=1)
    """Read only these domains."""
    test_fraction: Annotated[float, Field(gt=0, lt=1)] | None = None
    """Share held out where the data has no split (0.2 if unset). If set, also splits train-only data."""
    split_by: Literal["order", "content"] = "order"
    """How that share is drawn. `order` is stratified, but drawn afresh when files are added. With `content` each
    image's own bytes decide its side for good, and each class has the share only on average."""
    limit_per_class: PositiveInt | None = None
    """Keep a seeded subset of each class in each split, for a trial."""
    seed: Seed = 0
    """Seed of the made split, the subset and the corruptions."""
    on_unreadable: Literal["error", "skip"] = "error"
    """`skip` decodes every image once, and drops the unreadable ones for all models alike."""
    corruptions: CorruptionSettings | None = None
    """Adds the domains `<domain>+synthetic_<name>_<severity>`."""

    @property
    def held_out_share(self) -> float:
        return self.test_fraction or 0.2


class ListsSettings(DatasetSettings):
    """`kind: lists`: files `<root>/<domain>_<split>.txt` with lines `path label`."""

    root: UserPath
    """Folder that holds the lists; their paths are relative to it."""
    class_names: Literal["auto", "folders", "labels"] = "auto"
    """Name each class after its images' folder, or after the label in the list."""


class DomainNetSettings(DatasetSettings):
    """`kind: domainnet`: DomainNet's own lists."""

    root: UserPath
    """Folder that holds `<domain>/<class>/<image>`."""
    lists: UserPath | None = None
    """Folder of the 345-, 126- or 40-class lists; `root` if unset."""
    classes: Literal[345, 126, 40] | None = None
    """Which lists to read, where the folder holds more than one kind."""


class FoldersSettings(DatasetSettings):
    """`kind: folders`: `<root>/[<domain>/][<split>/]<class>/<image>`."""

    root: UserPath
    """Top of the tree."""
    layout: Layout | None = None
    """What the folder levels mean; inferred if unset. `flat` is unlabelled, for anomalies."""
    class_ids: Literal["auto", "sorted"] = "auto"
    """Classes are counted in text order. Where that gives 0, 1, 10, 2, `auto` takes the numbers for the ids, and
    `sorted` keeps it, as torchvision's `ImageFolder` does."""


class HubSettings(DatasetSettings):
    """`kind: hub`: anything that the `datasets` library reads."""

    path: str
    """Hub name, folder of `<split>.parquet` files, or `save_to_disk` folder."""
    name: str | None = None
    """Configuration of a hub data set that has several, or subfolder of a parquet folder."""
    revision: str | None = None
    """Branch, tag or commit on the hub."""
    image_column: str | None = None
    """Inferred if there is only one."""
    label_column: str | None = None
    """`label`, or else the only class-label column, if unset."""
    domain_column: str | None = None
    """`domain` if unset and there is such a column."""
    id_column: str | None = None
    """`image_path` if unset and there is such a column; otherwise ids are `<split>/<row>`."""
    class_ids: Literal["auto", "sorted"] = "auto"
    """As for `folders`, where a class-label column has the names 0, 1, 10, 2."""


class CifarCSettings(DatasetSettings):
    """`kind: cifar_c`: `<corruption>.npy` and `labels.npy`, as in CIFAR-10-C and CIFAR-100-C."""

    root: UserPath
    """Folder of the files."""
    classes_from: str
    """The data set whose class ids `labels.npy` uses."""


class IdxSettings(DatasetSettings):
    """`kind: idx`: the four gzipped files of MNIST or Fashion-MNIST."""

    root: UserPath
    """Folder of the files."""


KINDS: dict[str, type[DatasetSettings]] = {
    "lists": ListsSettings,
    "folders": FoldersSettings,
    "hub": HubSettings,
    "domainnet": DomainNetSettings,
    "cifar_c": CifarCSettings,
    "idx": IdxSettings,
}
