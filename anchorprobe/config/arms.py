"""From an entry under `models` to its arms: one for each combination of its sweep."""

import itertools
import json
import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from anchorprobe.config.merging import check_partial, validated
from anchorprobe.config.origins import FeaturesOnly, Imported, Origin, Trained
from anchorprobe.config.settings import ExperimentSettings, ModelSettings
from anchorprobe.config.yaml_file import with_value
from anchorprobe_core.backbones.factories.factory import Factory
from anchorprobe_core.errors import UserError, located
from anchorprobe_core.settings import FROZEN
from feature_cache.settings import READOUT, BankSettings, FeatureSettings
from pretrain.settings import PretrainSettings
from probe.method import Method

MAX_ARMS = 500
Feeder = PretrainSettings | BankSettings
"""What names training images for a model: a `dataset`, and perhaps its `domains`."""


@dataclass(frozen=True, eq=False)
class Arm:
    """A model with every override applied."""

    name: str
    model: str
    """Its key under `models`, which the arms of a sweep share."""
    swept: dict[str, Any]
    origin: Origin
    classes_from: str | None
    features: dict[str | None, FeatureSettings]
    """By evaluation; under None, outside any."""
    probes: dict[str, Method]
    factory: Factory | None

    @property
    def is_live(self) -> bool:
        """Whether its module exists in this process only."""
        return self.factory is not None and self.factory.live is not None

    @property
    def feeders(self) -> list[Feeder]:
        banks = (features.references.bank for features in self.features.values())
        return [*self.origin.recipes, *filter(None, banks)]


def arms_of(settings: ExperimentSettings, factories: dict[str, Factory]) -> Iterator[Arm]:
    """They are counted before any is made. `factories` holds the live ones, and gains the others."""
    count = 0
    for model, given in settings.models.items():
        check_partial(ModelSettings, f"models.{model}", given)
        count += math.prod(map(len, given.get("sweep", {}).values()))
        if count > MAX_ARMS:
            raise UserError(f"models.{model}: with it, the models expand past the limit of {MAX_ARMS} models")
    for model in settings.models:
        yield from _expanded(model, settings, factories)


def _expanded(model: str, settings: ExperimentSettings, factories: dict[str, Factory]) -> Iterator[Arm]:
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
        yield _arm(name, model, swept, validated(ModelSettings, {place: variant}), settings, factories)


def _short_labels(keys: list[str]) -> list[str]:
    """The last word of each dotted key, unless two share it."""
    words = [key.rpartition(".")[2] for key in keys]
    uses = Counter(words)
    return [word if uses[word] == 1 else key for key, word in zip(keys, words, strict=True)]


def _arm(
    name: str,
    model: str,
    swept: dict[str, Any],
    own: ModelSettings,
    settings: ExperimentSettings,
    factories: dict[str, Factory],
) -> Arm:
    place = f"models.{model}"
    origin, shared = _origin(place, own, settings), {"features": settings.features}
    features: dict[str | None, FeatureSettings] = {None: _features(place, own, origin, shared)}
    probes = {}
    for key, evaluation in settings.evaluations.items():
        where = f"evaluations.{key}"
        probe = validated(Method, {f"{where}.probe": evaluation.probe, f"{place}.probe": own.probe})
        chosen = _features(place, own, origin, shared | {f"{where}.features": evaluation.features})
        if probe.is_classifier and chosen.readout():
            raise UserError(f"{where}.probe: kind {probe.kind} needs features.pooling: model, and no layer")
        if probe.is_classifier and not origin.has_model:
            raise UserError(f"{where}.probe: kind {probe.kind} needs a classifier, and {model} is only features")
        if chosen.has_tokens and not probe.pooling:
            raise UserError(f"{where}.probe: kind {probe.kind} needs one vector for each image, and pooling is tokens")
        probes[key], features[key] = probe, _as_read_by(probe, chosen, own) if origin.has_layers else chosen
    made_by = origin.imports.factory if origin.imports else None
    factory = factories.setdefault(made_by, Factory(made_by)) if made_by else None
    return Arm(name, model, swept, origin, own.classes_from, features, probes, factory)


def _as_read_by(probe: Method, chosen: FeatureSettings, own: ModelSettings) -> FeatureSettings:
    changes: dict[str, Any] = {"views": True} if probe.needs_views else {}
    if probe.pooling:
        changes |= {"pooling": probe.pooling, "last_blocks": 1}
    if probe.pooling == "tokens":
        changes |= {"views": False} | ({} if "storage" in chosen.model_fields_set else {"storage": "float16"})
    if probe.needs_text and "layer" not in own.features:  # A model that is named for its layer is left out instead.
        changes["layer"] = None
    return chosen.model_copy(update=changes)


def _origin(place: str, own: ModelSettings, settings: ExperimentSettings) -> Origin:
    if own.precomputed:
        return FeaturesOnly(own.precomputed)
    if own.pretrain is None:
        return Imported(own.fixed())
    recipe = validated(PretrainSettings, {"pretrain": settings.pretrain, f"{place}.pretrain": own.pretrain})
    if own.blend < 1 and recipe.is_from_scratch:
        raise UserError(f"{place}: blend mixes with the weights of pretrain.init, which is not set")
    return Trained(recipe, own.snapshot, own.blend)


def _features(place: str, own: ModelSettings, origin: Origin, shared: dict[str, Any]) -> FeatureSettings:
    """What is shared about layers passes by a model that has none."""
    chosen = validated(FeatureSettings, shared | {f"{place}.features": own.features})
    if origin.has_layers:
        return chosen
    if asked := [key for key in chosen.readout() if key in own.features]:
        raise UserError(f"{place}.features: {asked[0]} does not apply, since it has no layers")
    return chosen.model_copy(update={key: FROZEN[FeatureSettings.dotted(key)] for key in READOUT})
