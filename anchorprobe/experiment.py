"""The experiment file, checked and expanded into arms. No data is opened here."""

import itertools
import json
import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from anchorprobe.config_file import read_config, with_value
from anchorprobe.settings import ExperimentSettings, ModelSettings
from anchorprobe.validation import check_partial, validated
from anchorprobe_core.backbones.settings import WeightsSettings
from anchorprobe_core.data.settings import KINDS, CifarCSettings, DatasetSettings
from anchorprobe_core.errors import UserError, located, unknown
from anchorprobe_core.settings import Settings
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


@dataclass(frozen=True, eq=False)
class Experiment:
    path: Path
    text: bytes
    overrides: tuple[str, ...]
    settings: ExperimentSettings
    datasets: dict[str, DatasetSettings]
    arms: dict[str, Arm]

    @property
    def output(self) -> Path:
        return self.settings.output

    @property
    def cache_dir(self) -> Path:
        return self.settings.cache_dir or self.output / "cache"

    @property
    def checkpoint_dir(self) -> Path:
        return self.settings.checkpoint_dir or self.output / "checkpoints"

    def arm(self, name: str) -> Arm:
        if name not in self.arms:
            raise UserError(unknown("model", name, self.arms))
        return self.arms[name]

    def resolved(self) -> dict[str, Any]:
        """Every setting, with its defaults filled in."""

        def dump(settings: Any) -> Any:
            return settings and settings.model_dump(mode="json")

        top = self.settings.model_dump(mode="json", exclude={"pretrain", "features"})
        top["datasets"] = {name: dump(settings) for name, settings in self.datasets.items()}
        top["models"] = {
            name: {
                "pretrain": dump(arm.recipe),
                "weights": dump(arm.weights),
                "features": {evaluation: dump(arm.features[evaluation]) for evaluation in arm.probes},
                "probe": {evaluation: dump(probe) for evaluation, probe in arm.probes.items()},
            }
            for name, arm in self.arms.items()
        }
        return top


def load_experiment(path: Path, overrides: Iterable[str] = ()) -> Experiment:
    overrides = tuple(overrides)
    config = read_config(path, overrides)
    with located(path):
        _refuse_misplaced(config)
        settings = validated(ExperimentSettings, {"": config})
        check_partial(PretrainSettings, "pretrain", settings.pretrain)
        datasets = {name: _dataset(name, given) for name, given in settings.datasets.items()}
        arms: dict[str, Arm] = {}
        for model in settings.models:
            for arm in _arms(model, settings):
                if arms.setdefault(arm.name, arm) is not arm:
                    raise UserError(f'models: two arms are both named "{arm.name}"')
        experiment = Experiment(path, path.read_bytes(), overrides, settings, datasets, arms)
        _check_links(experiment)
    return experiment


def _refuse_misplaced(config: dict[str, Any]) -> None:
    """Name the section of a key that was typed without it, unless it looks like a slip in a top-level key."""
    sections: dict[str, type[Settings]] = {"pretrain": PretrainSettings, "features": FeatureSettings}
    for key in map(str, config):
        meant = [f'"{name}.{key}"' for name, kind in sections.items() if key in kind.model_fields]
        if meant and not get_close_matches(key, ExperimentSettings.model_fields, cutoff=0.9):
            raise UserError(f'no key "{key}"; did you mean {" or ".join(meant)}?')


def _dataset(name: str, given: dict[str, Any]) -> DatasetSettings:
    if "kind" not in given:
        every = {key for kind in KINDS.values() for key in kind.model_fields}
        stray = [unknown("key", key, sorted(every)) for key in given if key not in every]
        raise UserError(f"datasets.{name}: " + (stray[0] if stray else f"needs a kind: {', '.join(KINDS)}"))
    if (kind := str(given["kind"])) not in KINDS:
        raise UserError(f"datasets.{name}.kind: {unknown('kind', kind, KINDS)}")
    return validated(KINDS[kind], {f"datasets.{name}": given})


def _arms(model: str, settings: ExperimentSettings) -> Iterator[Arm]:
    place, given = f"models.{model}", settings.models[model]
    check_partial(ModelSettings, place, given)
    sweep = given.get("sweep", {})
    if math.prod(map(len, sweep.values())) > MAX_ARMS:
        raise UserError(f"{place}.sweep: it expands past the limit of {MAX_ARMS} arms")
    last_words = Counter(str(key).rpartition(".")[2] for key in sweep)
    for values in itertools.product(*sweep.values()):
        variant, swept = given, {}
        for key, value in zip(map(str, sweep), values, strict=True):
            with located(f"{place}.sweep"):
                variant = with_value(variant, key, value)
            swept[word if last_words[word := key.rpartition(".")[2]] == 1 else key] = value
        shown = ",".join(f"{key}={v if isinstance(v, str) else json.dumps(v)}" for key, v in swept.items())
        name = f"{model}({shown})" if swept else model
        yield _arm(name, model, swept, validated(ModelSettings, {place: variant}), settings)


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
        if probe.kind == "none" and chosen.pooling != "model":
            raise UserError(f"{where}.probe: kind none needs features.pooling: model")
        probes[key] = probe
        features[key] = chosen.model_copy(update={"views": True}) if probe.kind == "anchored" else chosen
    return Arm(name, model, swept, recipe, own.fixed(), own.classes_from, features, probes)


def dataset_mentions(experiment: Experiment) -> Iterator[tuple[str, str]]:
    """Each place in the file that uses a data set, with the name it gives."""
    for key, evaluation in experiment.settings.evaluations.items():
        yield f"evaluations.{key}.dataset", evaluation.dataset
        for field in ("target_datasets", "anomalies"):
            yield from ((f"evaluations.{key}.{field}", name) for name in getattr(evaluation, field))
    for arm in experiment.arms.values():
        if arm.recipe:
            yield "pretrain.dataset", arm.recipe.dataset
        if arm.classes_from:
            yield f"models.{arm.model}.classes_from", arm.classes_from
        for features in arm.features.values():
            if features.references.bank:
                yield "features.references.bank.dataset", features.references.bank.dataset


def _check_links(experiment: Experiment) -> None:
    datasets = experiment.datasets
    for place, name in dataset_mentions(experiment):
        if name not in datasets:
            raise UserError(f"{place}: {unknown('dataset', name, datasets)}")
    plain = [name for name, source in datasets.items() if not isinstance(source, CifarCSettings)]
    for name, source in datasets.items():
        if isinstance(source, CifarCSettings) and source.classes_from not in plain:
            raise UserError(f"datasets.{name}.classes_from: {unknown('dataset', source.classes_from, plain)}")
    first: dict[str, int] = {}
    for name, recipe in ((arm.name, arm.recipe) for arm in experiment.arms.values() if arm.recipe):
        twins = json.dumps([recipe.key(), recipe.dataset, recipe.domains, recipe.init], sort_keys=True)
        if first.setdefault(twins, recipe.accumulate) != recipe.accumulate:
            raise UserError(f"models.{name}: arms that differ only in accumulate would share one checkpoint")
    for key in experiment.settings.evaluations:
        if len({arm.probes[key].repeats for arm in experiment.arms.values()} - {1}) > 1:
            raise UserError(f"evaluations.{key}: the models must agree on probe.draws, which pairs them")
