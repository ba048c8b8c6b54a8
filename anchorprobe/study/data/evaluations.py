"""The images that heads are scored on, and how they relate to those that the heads have seen."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, product
from typing import TYPE_CHECKING

import numpy as np

from anchorprobe.config.settings import EvaluationSettings
from anchorprobe.study.data.sources import Source
from anchorprobe.study.data.subgroups import is_class, subgroups_of
from anchorprobe.task.metrics import METRICS
from anchorprobe.task.task import Task
from anchorprobe_core.data.groups.linking import Grouping
from anchorprobe_core.data.manifest import Images
from anchorprobe_core.data.names import respellings
from anchorprobe_core.data.pixels.depth import PixelRange
from anchorprobe_core.errors import UserError, listing
from anchorprobe_core.storage.hashes import hash_json

if TYPE_CHECKING:
    from anchorprobe.study.data.data import Data


@dataclass(frozen=True, eq=False)
class Target:
    """The images of one domain that heads are scored on."""

    name: str
    dataset: str
    domain: str
    images: Images
    severity: int | None
    restricted: bool = False
    is_whole: bool = False
    """Whether `whole_targets` or `folds` has given it more than it would otherwise have."""

    def key(self, classes: list[str]) -> str:
        """Names the predictions on it of a head with `classes`."""
        variants = respellings(self.images.targets or self.images.class_names, classes)
        return hash_json([self._key, variants]) if variants else self._key

    @cached_property
    def _key(self) -> str:
        return hash_json([self.images.fingerprint, hash_json(self.images.ids.tolist()), self.restricted])

    def setting(self, source: Source) -> str:
        return "ID" if self.dataset == source.manifest.name and self.domain in source.home else "OOD"


@dataclass(frozen=True, eq=False)
class Evaluation:
    """An entry under `evaluations`, joined to its data."""

    name: str
    settings: EvaluationSettings
    data: "Data"
    task: Task
    choices: list[str]
    """What was decided for the user in choosing that."""
    sources: list[Source]
    targets_for: dict[Source, list[Target]]
    """They differ only under `whole_targets`, where a domain has fewer images when it is ID."""
    anomalies: dict[str, Images]
    held_out: list[Images]
    """What is kept out of pretraining and banks: what would be scored without `whole_targets` and `folds`."""
    _folds: dict[tuple[Source, Images], np.ndarray] = field(default_factory=dict)
    _grouped: dict[Images, Images] = field(default_factory=dict)

    @cached_property
    def targets(self) -> list[Target]:
        """Of any source. A name may come twice."""
        return list(dict.fromkeys(chain(*self.targets_for.values())))

    @property
    def heeds_splits(self) -> bool:
        """Whether the division of its dataset into train and test has a say."""
        is_all_scored = self.sources[0].is_nominal and any(target.is_whole for target in self.targets)
        return not (self.settings.folds or is_all_scored)

    @property
    def classes(self) -> list[str]:
        """Those of its dataset, whether a source has them or not."""
        return self.sources[0].manifest.every_class

    @cached_property
    def anomalies_for(self) -> dict[Source, dict[str, Images]]:
        """Without each source's own images, which are no anomalies to it. A set with no others is left out."""
        found: dict[Source, dict[str, Images]] = {source: {} for source in self.sources}
        for source, (name, images) in product(self.sources, self.anomalies.items()):
            if len(others := images.take(~source.owns(images))):
                found[source][name] = others
        return found

    @cached_property
    def ranges(self) -> dict[str, PixelRange]:
        """Of those of its datasets that have images of more than 8 bits, the sources' first."""
        names = [self.settings.dataset, *self.settings.target_datasets, *self.settings.anomalies]
        found = {name: own for name in names if (own := self.data.manifest(name).pixel_range)}
        if names[0] not in found and len(set(found.values())) > 1:
            ranges = listing(f'"{name}" ({own})' for name, own in found.items())
            raise UserError(
                f"evaluations.{self.name}: its source has 8 bits, and {ranges} differ in pixel_range; give each an "
                "evaluation of its own"
            )
        return found

    @property
    def pixel_range(self) -> PixelRange | None:
        """Its heads see every image through this one."""
        return next(iter(self.ranges.values()), None)

    @property
    def grouping(self) -> Grouping:
        """Of its sources and its targets."""
        settings = self.settings
        return self.data.grouping([settings.dataset, *settings.target_datasets], settings.same_name_is_copy)

    def grouped(self, images: Images) -> Images:
        """With the pictures and groups that they have in `grouping`."""
        if images not in self._grouped:
            self._grouped[images] = self.grouping.applied(images)
        return self._grouped[images]

    @cached_property
    def subgroups(self) -> dict[Target, np.ndarray]:
        """The name of each image's [N], if any are asked for."""
        columns = self.settings.subgroups
        return {
            one: subgroups_of(one.images, columns, self.data.manifest(one.dataset)) for one in self.targets if columns
        }

    @cached_property
    def subgroup_task(self) -> Task:
        """Where each subgroup is of one class, accuracy is the only metric that it has."""
        has_one_class = any(is_class(column, self.sources[0].manifest) for column in self.settings.subgroups)
        return replace(self.task, metric=METRICS["accuracy"]) if has_one_class else self.task

    def folds_of(self, source: Source, scored: Images) -> np.ndarray:
        """The fold whose head scores each image [N]."""
        if (source, scored) not in self._folds:
            self._folds[source, scored] = source.division.of(self.grouped(scored), self.grouped(source.train))
        return self._folds[source, scored]
