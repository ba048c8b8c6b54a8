"""The images that heads are scored on, and how they relate to those that the heads have seen."""

from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, product
from typing import TYPE_CHECKING

import numpy as np

from anchorprobe.config.settings import EvaluationSettings
from anchorprobe.study.data.copies import Copies
from anchorprobe.study.data.sources import Source
from anchorprobe.task.classes import Task
from anchorprobe_core.data.manifest import Images
from anchorprobe_core.data.names import respellings
from anchorprobe_core.storage.hashes import hash_json, short_hashes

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
        variants = respellings(self.images.class_names, classes)
        return hash_json([self._key, variants]) if variants else self._key

    @cached_property
    def _key(self) -> str:
        return hash_json([self.images.fingerprint, hash_json(self.images.ids.tolist()), self.restricted])

    def setting(self, source: Source) -> str:
        return "ID" if self.dataset == source.manifest.name and self.domain in source.domains else "OOD"


@dataclass(frozen=True, eq=False)
class Evaluation:
    """An entry under `evaluations`, joined to its data."""

    name: str
    settings: EvaluationSettings
    data: "Data"
    task: Task
    sources: list[Source]
    targets_for: dict[Source, list[Target]]
    """They differ only under `whole_targets`, where a domain has fewer images when it is ID."""
    anomalies: dict[str, Images]
    held_out: list[Images]
    """What is kept out of pretraining and banks: what would be scored without `whole_targets` and `folds`."""
    _folds: dict[tuple[Source, Images], np.ndarray] = field(default_factory=dict)

    @cached_property
    def targets(self) -> list[Target]:
        """Of any source. A name may come twice."""
        return list(dict.fromkeys(chain(*self.targets_for.values())))

    @cached_property
    def anomalies_for(self) -> dict[Source, dict[str, Images]]:
        """Without each source's own images, which are no anomalies to it. A set with no others is left out."""
        found: dict[Source, dict[str, Images]] = {source: {} for source in self.sources}
        for source, (name, images) in product(self.sources, self.anomalies.items()):
            if len(others := images.take(~source.owns(images))):
                found[source][name] = others
        return found

    @cached_property
    def copies(self) -> Copies:
        """Among the targets, and between them and anything that may have been trained on."""
        data = self.data
        trains = [part for one in data.manifests for (_, split), part in one.parts.items() if split == "train"]
        widest = {target.name: target for target in sorted(self.targets, key=lambda target: target.is_whole)}
        wholes = (target for target in widest.values() if target.is_whole)
        pooled = {target.images: data.manifest(target.dataset).splits_of(target.domain) for target in wholes}
        pooled |= {whole: splits for source in self.sources for whole, splits in source.pooled().items()}
        targets = {target.name: widest[target.name].images for target in self.targets}
        return Copies(targets, trains, self.settings.same_name_is_copy, data.memory, pooled)

    def traced(self, source: Source) -> np.ndarray:
        """Which picture each of its training images is [N], in the terms of `copies`."""
        return np.concatenate([self.copies.origins[part] for part in source.parts("train").values()])

    def folds_of(self, source: Source, scored: Images) -> np.ndarray:
        """The fold whose head scores each image [N]."""
        if (source, scored) not in self._folds:
            origins = self.copies.origins.get(scored)
            origins = short_hashes(scored.origins) if origins is None else origins
            self._folds[source, scored] = source.division.of(scored, origins, self.traced(source))
        return self._folds[source, scored]
