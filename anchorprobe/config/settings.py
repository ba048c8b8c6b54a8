"""The top of the experiment file. The stages own the settings below it."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeFloat,
    TypeAdapter,
    WrapValidator,
    model_validator,
)

from anchorprobe_core.backbones.settings import InputSettings, WeightsSettings, is_live
from anchorprobe_core.settings import Fraction, Seed, Settings, UserPath, as_list
from probe.method import MetricName

Overrides = Annotated[dict[str, Any], BeforeValidator(lambda given: {} if given is None else given)]
"""Part of a group of settings, checked once it is merged with the rest."""
Pool = Annotated[list[str], BeforeValidator(as_list), Field(min_length=1)]
Seeds = Annotated[list[Seed], Field(min_length=1)]
LOOKS = (5, 8, 12)
"""The numbers of seeds at which `seeds: auto` judges."""
ANY_DATA = ""
FilesByData = Annotated[
    dict[str, Annotated[list[UserPath], BeforeValidator(as_list), Field(min_length=1)]],
    BeforeValidator(lambda given: given if isinstance(given, dict) else {ANY_DATA: given}),
    Field(min_length=1),
]


class ModelSettings(InputSettings):
    """Give a model one of `pretrain`; `weights`, a `factory` or both, which take the input keys; or `precomputed`."""

    section = "models"

    pretrain: Overrides | None = None
    """Train this model; keys here override the shared recipe."""
    weights: str | None = None
    """timm name, hub name (`@revision` may follow), `torchvision:<name>`, a local file or folder, or `pixels`.
    `{seed}` in it stands for each of `seeds`, for models that were trained elsewhere."""
    precomputed: FilesByData | None = None
    """Features from elsewhere: an npz file with `ids` and `values`, a folder of them or a list. Where ids clash, give
    each `<dataset>` or `<dataset>/<domain>` its own. It takes `{seed}` too."""
    snapshot: Fraction = 1.0
    """For a trained model: take its weights at this share of the run."""
    blend: Fraction = 1.0
    """For a trained model: the share of the trained weights. The rest is that of `init`."""
    classes_from: str | None = None
    """For `kind: none`: the dataset whose class ids the weights' classifier uses, if its names differ."""
    features: Overrides = Field(default={})
    """Overrides the shared and the evaluation's `features`."""
    probe: Overrides = Field(default={})
    """Overrides the evaluation's `probe`."""
    sweep: dict[str, Annotated[list[Any], Field(min_length=1)]] = Field(default={})
    """Dotted keys of this model, each with a list of values; it expands into one model per combination."""

    @model_validator(mode="after")
    def _one_origin(self) -> Self:
        stray = [key for key in InputSettings.model_fields if key in self.model_fields_set]
        if self.pretrain is not None and self.weights is None and stray:
            raise ValueError(f"for a trained model, {stray[0]} belongs under `pretrain`")
        if [self.pretrain, self.weights or self.factory, self.precomputed].count(None) != 2:
            raise ValueError(
                "give either `pretrain` (`{}` for the shared recipe), or `weights` or a `factory`, or `precomputed`"
            )
        if self.precomputed and stray:
            raise ValueError(f"precomputed features have no model, so {stray[0]} does not apply")
        if self.pretrain is None and (self.snapshot, self.blend) != (1, 1):
            raise ValueError("snapshot and blend are of a model that is trained here, with `pretrain`")
        if is_live(self.weights or ""):
            raise ValueError("weights takes a name or a path; give a live module as `factory`")
        return self

    def fixed(self) -> WeightsSettings:
        return WeightsSettings(**self.model_dump(include=set(WeightsSettings.model_fields)))


def _odd(points: int) -> int:
    if points % 2 == 0:
        raise ValueError(f"expected an odd number, so that the model itself is the middle one, got {points}")
    return points


class LandscapeSettings(Settings):
    """Accuracy over a random plane through a model's weights."""

    section = "evaluations.landscape"

    points: Annotated[int, Field(ge=3, le=101), AfterValidator(_odd)] = 11
    """Along each direction, from -1 to 1. Every image is scored at the square of this many points."""
    seed: Seed = 0
    """Seed of the directions, together with the run's."""

    def steps(self) -> list[float]:
        half = self.points // 2
        return [step / half for step in range(-half, half + 1)]


class EvaluationSettings(Settings):
    """Heads fitted on sources and scored on targets."""

    section = "evaluations"

    dataset: str
    """Dataset whose domains are the sources and targets."""
    sources: list[Pool] | None = Field(default=None, min_length=1)
    """Domains to fit on; an inner list pools several. Every domain with a train split if unset."""
    leave_one_out: bool = False
    """In place of each source, pool all the others."""
    targets: list[str] | None = Field(default=None, min_length=1)
    """Domains to score on. Every domain with a test split if unset."""
    metric: Literal["auto", MetricName] = "auto"
    """What chooses C, leads the report and decides the verdicts. [`auto`](tasks.md#metrics) is accuracy, unless
    one class is 60% of the training images or more, or the task is another."""
    positive: str | None = None
    """Of two classes, the one that average precision is about. If unset, by their names, or else the rarer."""
    subgroups: Annotated[list[str], BeforeValidator(as_list)] = Field(default=[])
    """Columns of the data, such as `[sex, site]`. Each combination of their values is scored, and so is the worst one.
    `label` stands for the class."""
    probabilities: bool = False
    """Keep every class's probability for `results(...)` also where there are more than 32 classes."""
    whole_targets: bool = False
    """Score an OOD domain on all of its images, and not on its test split alone."""
    folds: Annotated[int, Field(ge=2, le=100)] | None = None
    """Cross-validate, for small data: splits are pooled, and every image is scored once, by a head that has not seen
    it."""
    target_datasets: list[str] = Field(default=[])
    """Other datasets whose domains are further OOD targets, with classes matched by name."""
    restrict_classes: list[str] = Field(default=[])
    """Targets, or target datasets, on which the head may choose only among their classes, as for ImageNet-R."""
    anomalies: list[str] = Field(default=[])
    """Datasets, labelled or not, to be told apart from each source's test split."""
    landscape: LandscapeSettings | None = None
    """Score the targets around each model's weights too; `{}` for the defaults. It needs `probe: {kind: none}`."""
    inference_time: bool = False
    """Time each model on a batch of the first target, while no other job of the command runs."""
    same_name_is_copy: bool | None = None
    """Whether files of one class and name in different domains are copies of one image, and so one group. If
    unset, a sample of their pixels decides."""
    features: Overrides = Field(default={})
    """Overrides the shared `features`."""
    probe: Overrides = Field(default={})
    """The probe's settings."""


def _not_one(refits: int) -> int:
    if refits == 1:
        raise ValueError("one refit has no spread; expected 0, or 2 or more")
    return refits


def _auto_or_list(seeds: Any, _: object) -> Any:
    """A union would answer a faulty list with "expected auto"."""
    if isinstance(seeds, str | int) and seeds != "auto":
        raise ValueError(f'expected "auto" or a list such as [0, 1, 2], got {seeds!r}')
    return seeds if seeds == "auto" else TypeAdapter(Seeds).validate_python(seeds)


class VerdictSettings(Settings):
    """Which comparisons answer the question, and [how they are judged](../method/verdicts.md)."""

    section = "verdict"
    operational = ("baseline", "pairs", "margin", "refits")

    baseline: str | None = None
    """The model that each other one is compared with; the first if unset. If this and `pairs` are unset and all
    weights are fixed, the answer ranks the models instead."""
    pairs: list[Annotated[list[str], Field(min_length=2, max_length=2)]] = Field(default=[], max_length=500)
    """The comparisons that answer the question, each as `[model, baseline]`. The fewer they are, the narrower their
    intervals, so name them before you see any result."""
    margin: Annotated[float, Field(ge=0, le=100)] = 1.0
    """Two models are the same if their difference is surely within this many points."""
    refits: Annotated[int, Field(ge=0, le=100), AfterValidator(_not_one)] = 10
    """Below 2,000 training images, each head is fitted again on this many random halves of them, so that intervals
    cover the choice of those images. With 0 they hold for this very training set."""


class ReportSettings(Settings):
    """What the page shows."""

    section = "report"
    operational = ("thumbnails", "costs")

    thumbnails: bool = True
    """Show small copies of some scored images in `examples.html`. `report.html` never holds any."""
    costs: bool = True
    """Show each model's parameters, FLOPs and images a second. They are measured once, in a few seconds a model."""


class ExperimentSettings(Settings):
    """Relative paths are relative to the working directory."""

    section = ""
    operational = ("output", "cache_dir", "pixel_cache_gb", "checkpoint_dir", "note", "report", "verdict")

    output: UserPath
    """Folder for checkpoints, heads, results and the report."""
    cache_dir: UserPath | None = None
    """Folder for features and file hashes, which experiments can share; `<output>/cache` if unset."""
    pixel_cache_gb: NonNegativeFloat | Literal["auto"] = "auto"
    """The most that resized pixels may take in `cache_dir`, so that models with one geometry decode an image once. They
    never take over a quarter of the free disk. `auto` is 10 on a CPU, and no other limit on a GPU. At 0 none are
    stored."""
    checkpoint_dir: UserPath | None = None
    """Folder for checkpoints, which experiments with one recipe can share; `<output>/checkpoints` if unset."""
    seeds: Annotated[Literal["auto"] | Seeds, WrapValidator(_auto_or_list)] = Field(default=[0])
    """One pretraining run each, or one file for each `{seed}`; fixed weights are evaluated once. `auto` trains 5
    seeds, then 8, then 12, of the models whose comparison is still undecided."""
    first_seed: Annotated[int, Field(ge=0, le=2**31 - LOOKS[-1])] = 0
    """Where `seeds: auto` starts."""
    datasets: dict[str, Overrides] = Field(min_length=1)
    """Datasets by name."""
    pretrain: Overrides = Field(default={})
    """The recipe that all trained models share."""
    models: dict[str, Overrides] = Field(min_length=1)
    """Models by name."""
    features: Overrides = Field(default={})
    """How features are extracted."""
    evaluations: dict[str, EvaluationSettings] = Field(default={})
    """Evaluations by name."""
    note: str | None = None
    """A line to show above the results."""
    verdict: VerdictSettings = VerdictSettings()
    """See below."""
    report: ReportSettings = ReportSettings()
    """See below."""

    @model_validator(mode="after")
    def _usable_seeds(self) -> Self:
        if self.seeds == "auto" and not self.evaluations:
            raise ValueError("seeds: auto goes by the verdicts, so it needs `evaluations`")
        if self.seeds != "auto" and self.first_seed:
            raise ValueError("first_seed is for seeds: auto; with a list, write the seeds themselves")
        if len(set(self.every_seed)) < len(self.every_seed):
            raise ValueError(f"seeds {self.seeds} holds a seed twice, which would narrow the intervals")
        return self

    @property
    def every_seed(self) -> list[int]:
        """That a model may come to have."""
        return list(range(self.first_seed, self.first_seed + LOOKS[-1])) if self.seeds == "auto" else self.seeds

    @property
    def looks(self) -> tuple[int, ...]:
        """The numbers of seeds at which the models are compared."""
        return LOOKS if self.seeds == "auto" else (len(self.seeds),)
