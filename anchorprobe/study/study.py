"""An experiment joined to its data and its runs."""

from collections.abc import Callable, Hashable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from anchorprobe.config.arms import Arm
from anchorprobe.config.experiment import Experiment, evaluated_datasets
from anchorprobe.config.origins import FeaturesOnly, Imported, Origin, Trained
from anchorprobe.study.data.data import Data
from anchorprobe.study.defaults import beginning_of, todays_defaults
from anchorprobe.study.earlier import guarded_in_0_1
from anchorprobe.study.models.imported import ImportedRun
from anchorprobe.study.models.precomputed import PrecomputedRun
from anchorprobe.study.models.run import Run, Weights
from anchorprobe.study.models.trained import TrainedRun
from anchorprobe_core.data.pixels.store import PixelCache
from anchorprobe_core.errors import UserError, unknown
from feature_cache.request import Request

T = TypeVar("T")
_RUNS: dict[type[Origin], type[Run]] = {Trained: TrainedRun, Imported: ImportedRun, FeaturesOnly: PrecomputedRun}


class Study:
    """Its parts answer where things are and whether they exist. They make none of them."""

    def __init__(self, experiment: Experiment, pinned: Mapping[str, Path] | None = None) -> None:
        """`pinned` is where another process has placed arms' imports, by name; their files may have changed since."""
        self.beginning = beginning_of(experiment)
        if self.beginning.defaults != todays_defaults():
            experiment = experiment.with_defaults(self.beginning.defaults)
        self.experiment, self.pinned, self.memory = experiment, pinned or {}, experiment.cache_dir / "hashes"
        evaluated = [name for _, name in evaluated_datasets(experiment)]
        self.data = Data(experiment, self.memory, guarded_in_0_1(experiment) if self.beginning.is_of_0_1 else evaluated)
        self._made: dict[Hashable, Any] = {}

    def once(self, make: Callable[..., T], *arguments: Hashable) -> T:
        """`make(*arguments)`, shared by all runs. The next study looks afresh, since files may change."""
        if (make, arguments) not in self._made:
            self._made[make, arguments] = make(*arguments)
        return self._made[make, arguments]

    def runs(self, model: str | None = None, seed: int | None = None) -> list[Run]:
        """All runs, or those of one arm or sweep and one seed."""
        experiment, arms = self.experiment, list(self.experiment.arms.values())
        if model is not None:
            arms = [arm for arm in arms if arm.model == model] or [experiment.arm(model)]
        return self._at(seed, [run for arm in arms for run in self.runs_of(arm)])

    def runs_of(self, arm: Arm) -> list[Run]:
        kind = _RUNS[type(arm.origin)]
        seeds = self.experiment.settings.seeds if kind.is_seeded else [0]
        return [self.once(kind, self, arm, seed, arm.origin) for seed in seeds]

    def run(self, model: str, seed: int) -> Run:
        return self._at(seed, self.runs_of(self.experiment.arm(model)))[0]

    def _at(self, seed: int | None, runs: list[Run]) -> list[Run]:
        seeds = self.experiment.settings.seeds
        if seed not in (None, *seeds) and any(run.is_seeded for run in runs):
            raise UserError(unknown("seed", seed, seeds))
        return [run for run in runs if seed in (None, run.seed) or not run.is_seeded]

    def weights_in(self, file: Path) -> Weights:
        return self.once(Weights.read, file, self.memory)

    def pixels(self, is_shared: bool) -> PixelCache:
        """They are stored only if other passes of the study may want them too."""
        budget = int(self.experiment.settings.pixel_cache_gb * 1e9)
        return PixelCache(self.experiment.cache_dir, budget if is_shared else 0)

    def pixels_for(self, request: Request) -> PixelCache:
        return self.pixels(any(run.may_share_pixels(request) for run in self.runs()))
