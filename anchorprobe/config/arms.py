"""From an entry under `models` to its arms: one for each combination of its sweep."""

import itertools
import json
import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from anchorprobe.config.merging import check_partial, validated
from anchorprobe.config.settings import ExperimentSettings, ModelSettings
from anchorprobe.config.yaml_file import with_value
from anchorprobe_core.backbones.settings import WeightsSettings
from anchorprobe_core.errors import UserError, located
from feature_cache.settings import FeatureSettings
from pretrain.settings import PretrainSettings
from probe.settings import ProbeSettings

MAX_ARMS = 500


@dataclass(frozen=True, eq=False)
class Arm:
    """A model with every override applied."""

    name: str
    model: str
    """Its key under `models`, which the arms of a sweep share."""
    swept: dict[str, Any]
    recipe: PretrainSettings | None
    weights: WeightsSettings | None
    classes_from: str | None
    features: dict[str | None, FeatureSettings]
    """By evaluation; under None, outside any."""
    probes: dict[str, ProbeSettings]

    @property
    def imports(self) -> WeightsSettings | None:
        """The weights from elsewhere that it is, or that it starts from."""
        return self.recipe.start() if self.recipe else self.weights


def arms_of(settings: ExperimentSettings) -> Iterator[Arm]:
    """They are counted before any is made."""
    count = 0
    for model, given in settings.models.items():
        check_partial(ModelSettings, f"models.{model}", given)
        count += math.prod(map(len, given.get("sweep", {}).values()))
        if count > MAX_ARMS:
            raise UserError(f"models.{model}: with it, the models expand past the limit of {MAX_ARMS} arms")
    for model in settings.models:
        yield from _expanded(model, settings)


def _expanded(model: str, settings: ExperimentSettings) -> Iterator[Arm]:
    place, given = f"models.{model}", settings.models[model]
    sweep = {str(key): values for key, values in given.get("sweep", {}).items()}
    labels = _short_labels(list(sweep))
    for values in itertools.product(*sweep.values()):
        variant = given
        with located(f"{place}.sweep"):
            for key, value in zip(sweep, values, strict=True):
                variant = with_value(variant, key, value)
        swept = dict(zip(labels, values, strict=True))
        shown = ",".join(f"{key}={v if isinstance(v, str) else json.dumps(v)}" for key, v in swept.items())
        name = f"{model}({shown})" if swept else model
        yield _arm(name, model, swept, validated(ModelSettings, {place: variant}), settings)


def _short_labels(keys: list[str]) -> list[str]:
    """The last word of each dotted key, unless two share it."""
    words = [key.rpartition(".")[2] for key in keys]
    uses = Counter(words)
    return [word if uses[word] == 1 else key for key, word in zip(keys, words, strict=True)]


def _arm(name: str, model: str, swept: dict[str, Any], own: ModelSettings, settings: ExperimentSettings) -> Arm:
    place, recipe = f"models.{model}", None
    if own.pretrain is not None:
        recipe = validated(PretrainSettings, {"pretrain": settings.pretrain, f"{place}.pretrain": own.pretrain})
    shared, last = {"features": settings.features}, {f"{place}.features": own.features}
    features: dict[str | None, FeatureSettings] = {None: validated(FeatureSettings, shared | last)}
    probes = {}
    for key, evaluation in settings.evaluations.items():
        where = f"evaluations.{key}"
        probe = validated(ProbeSettings, {f"{where}.probe": evaluation.probe, f"{place}.probe": own.probe})
        chosen = validated(FeatureSettings, shared | {f"{where}.features": evaluation.features} | last)
        if not probe.needs.fitted and chosen.pooling != "model":
            raise UserError(f"{where}.probe: kind {probe.kind} needs features.pooling: model")
        probes[key] = probe
        features[key] = chosen.model_copy(update={"views": True}) if probe.needs.views else chosen
    return Arm(name, model, swept, recipe, own.fixed(), own.classes_from, features, probes)
