"""A run of features from elsewhere, with no model."""

from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any

from anchorprobe.config.arms import Arm
from anchorprobe.config.origins import FeaturesOnly
from anchorprobe.study.models.joins import Use, joined, uses_in
from anchorprobe.study.models.run import Run, Weights
from anchorprobe.study.probes import probes_of
from anchorprobe_core.backbones.checkpoint import ModelCard
from feature_cache.precomputed import FeatureFiles, Precomputed

if TYPE_CHECKING:
    from anchorprobe.study.study import Study


class PrecomputedRun(Run):
    tried_before = ("probe",)

    def __init__(self, study: "Study", arm: Arm, seed: int, origin: FeaturesOnly) -> None:
        super().__init__(study, arm, seed)
        self._files = origin.files

    @property
    def identity(self) -> str:
        return str(self)

    @property
    def content(self) -> str:
        return str([table.hashes for table in self._tables]) if self._tables else self.identity

    @cached_property
    def _by_evaluation(self) -> dict[str, Precomputed]:
        data = self.study.data
        uses = {name: list(uses_in(evaluation)) for name, evaluation in data.evaluations.items()}
        return joined(self._files, uses, data.manifests, data.memory)

    @property
    def _tables(self) -> list[FeatureFiles]:
        return list(dict.fromkeys(table for own in self._by_evaluation.values() for table in own.tables))

    def features(self, evaluation: str, stand_in: Weights | None = None) -> Precomputed:
        return self._by_evaluation[evaluation]

    def features_of(self, use: Use, evaluation: str | None) -> Precomputed:
        data = self.study.data
        return joined(self._files, {use: [use]}, [*data.manifests, data.manifest(use.dataset)], data.memory)[use]

    def trial(self, processes: int) -> None:
        for features in self._by_evaluation.values():
            features.check()

    def choices(self, card: ModelCard | None) -> Iterator[str]:
        for table in self._tables:
            yield from table.choices()
        if any(probe.is_in_mixed_units for probe in probes_of(self)):
            yield "its columns are in mixed units, so normalize: auto standardises them however few the images"
        yield "nothing is known of what made its features, so leaks into that are not looked for"

    def warnings(self, card: ModelCard | None) -> Iterator[str]:
        yield from (f"{self.arm.model}: {text}" for table in self._tables for text in table.warnings())

    def provenance(self) -> dict[str, Any]:
        return {"precomputed": {table.name: table.hashes for table in self._tables}}
