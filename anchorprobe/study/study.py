"""An experiment joined to its data and its runs."""

from collections.abc import Callable, Hashable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from anchorprobe.config.arms import Arm
from anchorprobe.config.experiment import Experiment, evaluated_datasets
from anchorprobe.config.origins import FeaturesOnly, Imported, Origin, Trained
from anchorprobe.config.seeded import seeds_on_disk
from anchorprobe.study.data.data import Data
from anchorprobe.study.defaults import beginning_of, todays_defaults
from anchorprobe.study.earlier import guarded_in_0_1
from anchorprobe.study.models.imported import ImportedRun
from anchorprobe.study.models.precomputed import PrecomputedRun
from anchorprobe.study.models.run import Run, Weights
from anchorprobe.study.models.trained import TrainedRun
from anchorprobe.study.precision import precision_here, stored_precision
from anchorprobe_core.data.pixels.store import PixelCache
from anchorprobe_core.errors import UserError, unknown
from feature_cache.request import Request
from feature_cache.settings import FeatureSettings

T = TypeVar("T")
_PIXEL_GB_ON_A_CPU = 10
_RUNS: dict[type[Origin], type[Run]] = {Trained: TrainedRun, Imported: ImportedRun, FeaturesOnly: PrecomputedRun}


class Study:
    """Its parts answer where things are and whether they exist. They make none of them."""

    def __init__(self, experiment: Experiment, pinned: Mapping[tuple[str, str], Path] | None = None) -> None:
        """`pinned` is where another process has placed each arm's named weights; their files may have changed since."""
        self.beginning = beginning_of(experiment)
        if self.beginning.defaults != todays_defaults():
            experiment = experiment.with_defaults(self.beginning.defaults)
        self.experiment, self.pinned, self.memory = experiment, pinned or {}, experiment.cache_dir / "hashes"
        evaluated = [name for _, name in evaluated_datasets(experiment)]
        self.data = Data(experiment, self.memory, guarded_in_0_1(experiment) if self.beginning.is_of_0_1 else evaluated)
        self.seed_counts = dict.fromkeys(experiment.arms, experiment.settings.looks[0])
        """How many seeds each arm is known to need. Under `seeds: auto` they grow with the verdicts."""
        self._made: dict[Hashable, Any] = {}

    @cached_property
    def precision(self) -> str:
        """What `features.precision: auto` comes to, for all its arms."""
        return stored_precision(self.experiment) or precision_here(self.experiment)

    def resolved(self, settings: FeatureSettings) -> FeatureSettings:
        return settings.model_copy(update={"precision": self.precision}) if settings.precision == "auto" else settings

    def once(self, make: Callable[..., T], *arguments: Hashable) -> T:
        """`make(*arguments)`, shared by all runs. The next study looks afresh, since files may change."""
        if (make, arguments) not in self._made:
            self._made[make, arguments] = make(*arguments)
        return self._made[make, arguments]

    def runs(self, model: str | None = None, seed: int | None = None) -> list[Run]:
        """All runs that are known to be needed, or those of one arm or sweep and one seed."""
        experiment, arms = self.experiment, list(self.experiment.arms.values())
        if model is not None:
            arms = [arm for arm in arms if arm.model == model] or [experiment.arm(model)]
        return [run for arm in arms for run in (self.runs_of(arm) if seed is None else [self.run(arm.name, seed)])]

    def runs_of(self, arm: Arm, count: int | None = None) -> list[Run]:
        """With `count`, at that many seeds."""
        seeds = self.experiment.settings.every_seed[: count or self.seed_counts[arm.name]]
        return [self.run(arm.name, seed) for seed in (seeds if arm.origin.is_seeded else [0])]

    def run(self, model: str, seed: int) -> Run:
        arm, seeds = self.experiment.arm(model), self.experiment.settings.every_seed
        if arm.origin.is_seeded and seed not in seeds:
            raise UserError(unknown("seed", seed, seeds))
        return self.once(self._run, arm, seed if arm.origin.is_seeded else 0)

    def _run(self, arm: Arm, seed: int) -> Run:
        kind: Callable[..., Run] = _RUNS[type(arm.origin)]
        return kind(self, arm, seed, arm.origin.at(seed))

    def most_seeds(self, arm: Arm) -> int:
        """That it may come to need. Models that were trained elsewhere go as far as their files do."""
        settings = self.experiment.settings
        stored = [seeds for name in arm.origin.seeded_names if (seeds := seeds_on_disk(name))]
        whole = (look for look in settings.looks if all(own.issuperset(settings.every_seed[:look]) for own in stored))
        return max(whole, default=settings.looks[0])

    def possible_runs(self) -> list[Run]:
        """Also those that `seeds: auto` may yet ask for, or has asked for."""
        return [run for arm in self.experiment.arms.values() for run in self.runs_of(arm, self.most_seeds(arm))]

    def weights_in(self, file: Path) -> Weights:
        return self.once(Weights.read, file, self.memory)

    def pixels(self, is_shared: bool) -> PixelCache:
        """They are stored only if other passes of the study may want them too."""
        gigabytes = self.experiment.settings.pixel_cache_gb if is_shared else 0
        budget = 1e9 * (_PIXEL_GB_ON_A_CPU if gigabytes == "auto" else gigabytes)
        return PixelCache(self.experiment.cache_dir, budget, is_automatic=gigabytes == "auto")

    def pixels_for(self, request: Request) -> PixelCache:
        return self.pixels(any(run.may_share_pixels(request) for run in self.runs()))
