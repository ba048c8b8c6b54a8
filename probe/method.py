"""A kind of head: its settings, the features that it needs, and how it is fitted. Each is one file in `kinds/`."""

import importlib
import pkgutil
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, NamedTuple, Protocol, Self

from pydantic import AfterValidator, Field, PositiveInt, PrivateAttr, model_validator

from anchorprobe_core.errors import UserError, unknown
from anchorprobe_core.settings import Seed, Settings, refuse_unknown_keys
from probe import kinds as folder

if TYPE_CHECKING:
    import numpy as np

    from probe.heads import Head, LinearHead
    from probe.kinds.linear import Linear


MetricName = Literal["accuracy", "balanced_accuracy", "macro_f1", "auroc", "average_precision", "r2", "mae"]


class Objective(Protocol):
    """The task's part in a fit: its loss."""

    @property
    def kind(self) -> str:
        """`classes`, `multilabel` or `regression`."""

    def fit_linear(self, examples: "Examples", settings: "Linear") -> "LinearHead": ...


class Model(Protocol):
    """What a head may take from the model itself."""

    def classifier(self) -> "tuple[np.ndarray, np.ndarray]":
        """Its weights [C, D] and biases [C]."""

    def embedded(self, texts: list[list[str]]) -> "tuple[np.ndarray, float]":
        """By its text tower [C, P, D], with its factor from cosines to logits."""


class Views(NamedTuple):
    """Rows to fit in place of each image's one."""

    rows: "np.ndarray"
    """[N, V, D]."""
    shares: "np.ndarray"
    """Of the image's weight [V]."""
    uniform: "np.ndarray"
    """Flags [V] of those that are fitted toward no class."""


@dataclass(frozen=True)
class Examples:
    """What a head is made from. A kind that is not fitted gets no rows."""

    classes: list[str]
    """The names of its outputs."""
    features: "Mapping[str, np.ndarray]"
    """The kind's `columns` [N, ...]. Tokens stay on disk: choose a few rows, and `np.asarray` reads those."""
    labels: "np.ndarray"
    """Places in `classes` [N], each of which occurs. Or else a value for each [N, C], which is NaN where unknown."""
    pictures: "np.ndarray"
    """Equal for copies of one image [N]."""
    groups: "np.ndarray"
    """Equal for those, and for pictures of one subject [N]. No hold-out may part them."""
    task: Objective
    model: Model
    views: Views | None = None


def _known_kind(name: str) -> str:
    if name not in kinds():
        raise ValueError(unknown("choice", name, kinds()))
    return name


class Method(Settings):
    """The head that is fitted on a source's train split. Keys of another kind than the chosen one have no effect."""

    section = "probe"
    called: ClassVar[str]
    """In a caption."""
    head: "ClassVar[type[Head]]"
    columns: ClassVar[tuple[str, ...]] = ("mean",)
    """The cached features that it is fitted on. `views` and `masked_views` have a row for each reference."""
    pooling: ClassVar[str | None] = None
    """What it reads of a model, whatever `features.pooling` says."""
    needs_text: ClassVar[bool] = False
    """Whether it describes the classes to a text tower. It then has all the classes of the dataset."""
    is_fitted: ClassVar[bool] = True
    """On the source's train split. If not, the sources only say what is ID."""
    is_classifier: ClassVar[bool] = False
    """Whether it is the last layer of the model itself, with that layer's classes."""

    kind: Annotated[str, AfterValidator(_known_kind)] = "linear"
    """One of the kinds below."""
    shots: PositiveInt | None = None
    """Fit on this many images of each class or label, or in all for regression. A list makes an evaluation
    `<name>(shots=<n>)` of each value, and `null` in it stands for all images. On a model, a list is a sweep."""
    draws: Annotated[int, Field(ge=1, le=10_000)] = 5
    """With `shots`: how many draws, which all models share."""
    seed: Seed = 0
    """Seed of the hold-out and of the draws."""
    _unused: dict[str, Any] = PrivateAttr({})
    """The key of the other kinds' settings. A model may choose another kind than its evaluation has settings for."""

    @classmethod
    def of(cls, given: Any) -> "Method":
        """The settings of the kind that `given` names."""
        if not isinstance(given, dict):
            return cls.model_validate(given)
        every = dict.fromkeys(name for kind in kinds().values() for name in kind.model_fields)
        refuse_unknown_keys(given, every)
        kind = kinds()[Method._of_own(given).kind]
        chosen, rest = kind._of_own(given), {name: given[name] for name in given if name not in kind.model_fields}
        for other in (other for other in kinds().values() if not rest.keys().isdisjoint(other.model_fields)):
            key, defaults = other._of_own(rest).key(), other.defaults()
            # A default that was wrong has spoiled no head of this kind, so its correction renames none.
            corrected = {name for name in key if other._wrong_defaults(name) and key[name] == defaults[name]}
            chosen._unused |= {name: key[name] for name in (rest.keys() & key) - corrected}
        return chosen

    @classmethod
    def _of_own(cls, given: Mapping[str, Any]) -> Self:
        return cls.model_validate({name: value for name, value in given.items() if name in cls.model_fields})

    @model_validator(mode="after")
    def _shots_need_a_fit(self) -> Self:
        if self.shots and not self.is_fitted:
            raise ValueError(f"kind: {self.kind} fits nothing, so it takes no shots")
        return self

    def key(self) -> dict[str, Any]:
        return super().key() | self._unused

    @property
    def repeats(self) -> int:
        """How many heads are fitted."""
        return self.draws if self.shots else 1

    @property
    def needs_views(self) -> bool:
        return "views" in self.columns

    @property
    def heeds_groups(self) -> bool:
        """Whether its head depends on which examples share a picture or a group."""
        return False

    def without_views(self) -> "Method":
        """What it comes to for a model that has no references."""
        return self

    def require_task(self, task: str, metrics: Collection[str]) -> None:
        """Refuse one that it cannot fit. `metrics` are those that the task has."""
        if task != "classes":
            raise UserError(f"kind: {self.kind} is for one class an image, and this task is {task}; use linear or knn")

    def for_metric(self, metric: str) -> Self:
        """What it comes to in an evaluation with this `metric`."""
        return self

    @property
    def tuned_for(self) -> str | None:
        """The metric that has a say in its head, if any does."""
        return None

    def for_images(self, count: int, classes: int) -> Self:
        """What it comes to on `count` distinct images of `classes`."""
        return self

    def for_columns(self, values: Callable[[], "np.ndarray"]) -> Self:
        """What it comes to on `values` [N, D] that may be no network's features."""
        return self

    def choices(self, count: int, classes: int) -> Iterator[str]:
        """What `for_images` decides for the user, each to be followed by "on" and the sources."""
        yield from ()

    def texts(self, classes: list[str]) -> list[list[str]]:
        """What a text tower is given for each class."""
        return []

    def described(self, classes: list[str]) -> Iterator[str]:
        """How it has read the names of the classes."""
        yield from ()

    def as_chosen_for(self, head: "Head") -> Self:
        """With what it has chosen in fitting `head`, so that another fit need not search again."""
        return self

    def fit(self, examples: Examples) -> "Head":
        raise NotImplementedError


def kinds() -> dict[str, type[Method]]:
    """By the names of their files."""
    return _kinds_in(tuple(folder.__path__))


@cache
def _kinds_in(paths: tuple[str, ...]) -> dict[str, type[Method]]:
    names = sorted(found.name for found in pkgutil.iter_modules(paths))
    return {name: importlib.import_module(f"{folder.__name__}.{name}").KIND for name in names}
