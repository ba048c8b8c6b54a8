"""What a model costs to use: its parameters, its FLOPs and its speed. Models that differ in weights alone share it."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from anchorprobe.study.models.run import Run
from anchorprobe.study.taking_part import evaluations_of
from anchorprobe.study.timings import stored_timing
from anchorprobe_core.storage.hashes import hash_json
from feature_cache.request import Request

COSTS = ("parameters", "flops", "images_per_second")


@dataclass(frozen=True, eq=False)
class ModelCost:
    """Of an arm's features in one evaluation."""

    run: Run
    evaluation: str

    @property
    def request(self) -> Request:
        return self.run.request(self.evaluation)

    @cached_property
    def file(self) -> Path:
        features = {name: value for name, value in self.request.key.items() if name not in ("weights", "bank", "views")}
        key = hash_json([self.request.card.model_dump(mode="json", exclude={"origin"}), features])
        return self.run.study.experiment.output / "timings" / f"cost-{key[:16]}.json"

    def row(self) -> dict[str, Any] | None:
        """None until it is measured."""
        if not (stored := stored_timing(self.file)):
            return None
        found = stored | {"images_per_second": stored["images"] / stored["seconds"]}
        names: dict[str, Any] = {"evaluation": self.evaluation, "model": self.run.arm.name}
        names |= {"image_size": self.request.card.preprocessing.image_size}
        return names | {key: found[key] for key in (*COSTS, "on")}


def costs_of(runs: list[Run]) -> list[ModelCost]:
    """Floors and precomputed features have none."""
    one_each = {run.arm: run for run in runs if run.study.experiment.settings.report.costs}
    networks = (run for arm, run in one_each.items() if arm.origin.has_layers)
    return [ModelCost(run, name) for run in networks for name in evaluations_of(run.arm, run.card())]
