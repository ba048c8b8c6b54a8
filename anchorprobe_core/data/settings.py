"""Settings of the data sources."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PositiveInt, model_validator

from anchorprobe_core.data.patterns import Pattern
from anchorprobe_core.settings import Seed, Settings, UserPath, WasWrong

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
TorchvisionName = Literal[
    "CIFAR10", "CIFAR100", "DTD", "FGVCAircraft", "Flowers102", "Food101", "OxfordIIITPet", "StanfordCars"
]
AUTO = "auto"
TaskName = Annotated[
    Literal["auto", "classes", "multilabel", "regression"],
    WasWrong("classes", "it took every number, and every combination of labels, for a class"),
]
LabelColumn = str | Annotated[list[str], Field(min_length=1)] | None
GroupColumn = Annotated[str | None, WasWrong(None, "it took the images of one subject for independent")]


def _with_text_keys(given: Any) -> Any:
    """A split may be called 0 or true."""
    return {str(key): value for key, value in given.items()} if isinstance(given, dict) else given


def _checked_pattern(given: Any) -> Any:
    if isinstance(given, dict):
        raise ValueError('put it in quotes, as in "{class}"')
    if isinstance(given, str):
        Pattern.parse(given)
    return given


def _checked_range(given: Any) -> Any:
    is_pair = isinstance(given, list | tuple) and len(given) == 2 and all(type(one) in (int, float) for one in given)
    if given != AUTO and not (is_pair and given[0] < given[1]):
        raise ValueError(f"expected auto, or a lower and a higher number, as in [0, 4095], got {given!r}")
    return given


class CorruptionSettings(Settings):
    """Built-in corruptions, each a further domain made from the test split."""

    section = "datasets.corruptions"

    names: list[CorruptionName] = Field(default=["noise", "blur", "contrast", "brightness", "fog", "jpeg"])
    """Which corruptions to apply."""
    severities: list[Severity] = Field(default=[3])
    """Strengths, from 1 to 5."""


class DatasetSettings(Settings):
    """Keys that every kind of dataset takes."""

    section = "datasets"

    kind: str
    """`folders`, `lists`, `table`, `hub`, `torchvision`, `domainnet`, `cifar_c` or `idx`."""
    domains: list[str] | None = Field(default=None, min_length=1)
    """Read only these domains."""
    splits: Annotated[dict[str, Literal["train", "val", "test"] | None], BeforeValidator(_with_text_keys)] = Field(
        default={}
    )
    """From the data's own name for a split to `train`, `val` or `test`, or to `null`, which leaves it out."""
    relabel: Annotated[dict[str, str | None], BeforeValidator(_with_text_keys)] = Field(default={})
    """From a label as the data has it to its class, or to `null`, which leaves those images out. `""` is a blank."""
    label_names: str | None = None
    """Names for classes that are numbers: `imagenet` for its WordNet ids, or a file with a name on each line."""
    test_fraction: Annotated[float, Field(gt=0, lt=1)] | None = None
    """Share held out where the data has no split (0.2 if unset). If set, also splits train-only data."""
    split_by: Literal["class", "content", "order"] = "class"
    """How that share is drawn; none parts a group. `class` keeps the classes even, and new files move next to no
    others. With `content` they move none, and each class has the share only on average. `order` goes by the order of
    the list, and is drawn afresh when that changes."""
    draw_by: Literal["content", "order"] = "content"
    """What batches, banks, shots and subsets are drawn from: the images alone, with shots from as many groups as
    there are, or the list in its order."""
    find_copies: Annotated[bool, WasWrong(False, "it treated copies of an image as independent")] = True
    """Put re-saved, resized, mirrored, turned and augmented copies in one group. Identical files always are."""
    find_subjects: Annotated[bool, WasWrong(False, "it took the images of one subject for independent")] = True
    """Where no column or pattern names subjects, take those in the paths, such as `patient13`."""
    limit_per_class: PositiveInt | None = None
    """Keep a seeded subset of each class in each split, for a trial."""
    seed: Seed = 0
    """Seed of the made split, the folds, the subset and the corruptions."""
    on_unreadable: Literal["error", "skip"] = "error"
    """`skip` decodes every image once, and drops the unreadable ones for all models alike."""
    pixel_range: Annotated[
        Literal["auto"] | tuple[float, float],
        BeforeValidator(_checked_range),
        WasWrong([0, 65535], "it divided every 16-bit image by 257"),
    ] = "auto"
    """The values that are black and white in images of 16 bits or of floating point, as in `[0, 4095]`. `auto` takes
    them from the training images."""
    corruptions: CorruptionSettings | None = None
    """Adds the domains `<domain>+synthetic_<name>_<severity>`."""

    @property
    def held_out_share(self) -> float:
        return self.test_fraction or 0.2

    def column(self, role: str) -> str | None:
        """What `<role>_column` says, in the kinds that have it."""
        return getattr(self, f"{role}_column", None)

    @property
    def label_columns(self) -> list[str]:
        given = getattr(self, "label_column", None) or []
        return [given] if isinstance(given, str) else list(dict.fromkeys(given))


class ListsSettings(DatasetSettings):
    """`kind: lists`: files `<domain>_<split>.txt`, `<split>.txt` or `<domain>.txt`, with lines `path label`."""

    root: UserPath
    """Folder that the lists' paths start from."""
    lists: UserPath | None = None
    """Folder of the lists. If unset, `root`, or else the one folder in it that has lists."""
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
    pattern: Annotated[str | None, BeforeValidator(_checked_pattern)] = Field(
        default=None, min_length=1, max_length=300
    )
    """In place of `layout`, for any tree, as in `"{domain}/images/{class}"` or `"{class}/{group}_*.jpg"`."""
    labels: UserPath | None = None
    """A file with the labels of one folder that is not sorted into classes, as ImageNet's `val` is not."""
    class_ids: Literal["auto", "sorted"] = "auto"
    """Classes are counted in text order. Where that gives 0, 1, 10, 2, `auto` takes the numbers for the ids, and
    `sorted` keeps it, as torchvision's `ImageFolder` does."""

    @model_validator(mode="after")
    def _one_description(self) -> Self:
        if self.layout and self.pattern:
            raise ValueError("give `layout` or `pattern`, not both")
        return self


class TableSettings(DatasetSettings):
    """`kind: table`: a CSV, TSV or parquet file with a row for each image."""

    path: UserPath
    """The file, or a folder with `metadata.csv` files or with `[<domain>_]<split>.csv`."""
    root: UserPath | None = None
    """Folder that the paths start from; that of the file if unset."""
    path_column: str | None = None
    """If unset, the one that holds paths of images."""
    label_column: LabelColumn = None
    """Or a list: a column of 0 and 1 for each class or label, or one for each quantity. If unset, `label`, or else
    `labels`, `class`, `class_name`, `category` or `cls`."""
    task: TaskName = "auto"
    """What an image has: one of the `classes`, several labels (`multilabel`), or quantities (`regression`). `auto`
    [reads what is plain](tasks.md#how-the-task-is-chosen), and asks otherwise."""
    label_separator: str | None = Field(default=None, min_length=1)
    """What joins several labels in a cell. A bar, a semicolon, a comma, a space and a list are found without it."""
    domain_column: str | None = None
    """`domain` if unset and there is such a column."""
    split_column: str | None = None
    """If unset, `split`, or else one that holds only names of splits, or one of 0 and 1 such as `is_train`."""
    group_column: GroupColumn = AUTO
    """The subject of each image, such as its patient. `auto` takes a column that plainly names one; `null` none."""


class TorchvisionSettings(DatasetSettings):
    """`kind: torchvision`: a dataset as torchvision downloads it, with its official splits and class names."""

    name: TorchvisionName
    """Its class in `torchvision.datasets`."""
    root: UserPath
    """The `root` that torchvision was given."""


class HubSettings(DatasetSettings):
    """`kind: hub`: a dataset of the `datasets` library, parquet files with images in them, or WebDataset shards."""

    path: str
    """Hub name, `save_to_disk` folder, or folder of `<split>.parquet` or `<split>-<number>.tar` files."""
    name: str | None = None
    """Configuration of a hub dataset that has several, or subfolder of a folder of files."""
    revision: str | None = None
    """Branch, tag or commit on the hub."""
    image_column: str | None = None
    """Inferred if there is only one."""
    label_column: LabelColumn = None
    """If unset, `label`, or else the only class-label column, or else as for `table`."""
    task: TaskName = "auto"
    """As for `table`."""
    label_separator: str | None = Field(default=None, min_length=1)
    """As for `table`."""
    domain_column: str | None = None
    """`domain` if unset and there is such a column."""
    id_column: str | None = None
    """`image_path` if unset and there is such a column; otherwise ids are `<split>/<row>`, or in shards the names."""
    group_column: GroupColumn = AUTO
    """As for `table`."""
    class_ids: Literal["auto", "sorted"] = "auto"
    """As for `folders`, where a class-label column has the names 0, 1, 10, 2."""


class CifarCSettings(DatasetSettings):
    """`kind: cifar_c`: `<corruption>.npy` and `labels.npy`, as in CIFAR-10-C and CIFAR-100-C."""

    root: UserPath
    """Folder of the files."""
    classes_from: str
    """The dataset whose class ids `labels.npy` uses."""


class IdxSettings(DatasetSettings):
    """`kind: idx`: the four gzipped files of MNIST or Fashion-MNIST."""

    root: UserPath
    """Folder of the files."""


KINDS: dict[str, type[DatasetSettings]] = {
    "lists": ListsSettings,
    "folders": FoldersSettings,
    "table": TableSettings,
    "hub": HubSettings,
    "torchvision": TorchvisionSettings,
    "domainnet": DomainNetSettings,
    "cifar_c": CifarCSettings,
    "idx": IdxSettings,
}
