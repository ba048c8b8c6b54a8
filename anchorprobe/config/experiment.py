"""The experiment file, checked as a whole."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from anchorprobe.config.arms import Arm, arms_of
from anchorprobe.config.mapping import as_text
from anchorprobe.config.merging import check_partial, validated
from anchorprobe.config.pairs import Pairing, pairing_of
from anchorprobe.config.settings import ExperimentSettings, VerdictSettings
from anchorprobe.config.shots import with_single_shots
from anchorprobe.config.yaml_file import parse_config, read_text
from anchorprobe_core.backbones.factories.factory import Factory
from anchorprobe_core.data.settings import KINDS, CifarCSettings, DatasetSettings
from anchorprobe_core.errors import UserError, located, unknown
from anchorprobe_core.settings import Settings, earlier_defaults
from feature_cache.settings import FeatureSettings
from pretrain.settings import PretrainSettings

Config = str | os.PathLike[str] | Mapping[str, Any]


@dataclass(frozen=True, eq=False)
class Experiment:
    """The parsed config."""

    path: Path
    """For messages."""
    text: bytes
    overrides: tuple[str, ...]
    settings: ExperimentSettings
    datasets: dict[str, DatasetSettings]
    arms: dict[str, Arm]
    factories: Mapping[str, Factory]
    pairing: Pairing
    choices: tuple[str, ...] = ()
    """What was decided for the user in writing it."""
    kept: tuple[str, ...] = ()
    """A line for each default that is not today's."""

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

    def with_defaults(self, defaults: Mapping[str, Any]) -> "Experiment":
        """Read again, as it was when those were the defaults that differed from the frozen values."""
        with earlier_defaults(defaults) as kept:
            again = parsed_experiment(self.text, self.path, self.overrides, self.factories)
        lines = (
            f"{name} stays {json.dumps(one.value)}, the default when this experiment began. To move on, set it to "
            f"{json.dumps(one.today)} in the config; the work that depends on it is then done again"
            for name, one in kept.items()
        )
        return replace(again, choices=self.choices, kept=tuple(lines))

    def resolved(self) -> dict[str, Any]:
        """Every setting, with its defaults filled in."""

        def dump(settings: Settings) -> dict[str, Any]:
            return settings.model_dump(mode="json")

        top = self.settings.model_dump(mode="json", exclude={"pretrain", "features"})
        top["datasets"] = {name: dump(settings) for name, settings in self.datasets.items()}
        top["models"] = {
            name: {
                **arm.origin.resolved(),
                "features": {evaluation: dump(arm.features[evaluation]) for evaluation in arm.probes},
                "probe": {evaluation: dump(probe) for evaluation, probe in arm.probes.items()},
            }
            for name, arm in self.arms.items()
        }
        return top


def load_experiment(given: Config, overrides: Iterable[str] = (), called: str = "config") -> Experiment:
    """Messages name a mapping as it is `called`."""
    if isinstance(given, Mapping):
        text, factories = as_text(given)
        return parsed_experiment(text, Path(called), tuple(overrides), factories)
    return parsed_experiment(read_text(Path(given)), Path(given), tuple(overrides))


def parsed_experiment(
    text: bytes, path: Path, overrides: tuple[str, ...], live: Mapping[str, Factory] | None = None
) -> Experiment:
    config, factories = parse_config(text, path, overrides), dict(live or {})
    with located(path):
        _refuse_misplaced(config)
        settings = with_single_shots(validated(ExperimentSettings, {"": config}))
        check_partial(PretrainSettings, "pretrain", settings.pretrain)
        datasets = {name: _dataset(name, given) for name, given in settings.datasets.items()}
        arms: dict[str, Arm] = {}
        for arm in arms_of(settings, factories):
            if arms.setdefault(arm.name, arm) is not arm:
                raise UserError(f'models: two models are both named "{arm.name}"')
        experiment = Experiment(path, text, overrides, settings, datasets, arms, factories, pairing_of(settings, arms))
        _check_links(experiment)
    return experiment


def _refuse_misplaced(config: dict[str, Any]) -> None:
    """Name the section of a key that was typed without it, unless it looks like a slip in a top-level key."""
    sections: dict[str, type[Settings]] = {"pretrain": PretrainSettings, "features": FeatureSettings}
    sections["verdict"] = VerdictSettings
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


def evaluated_datasets(experiment: Experiment) -> Iterator[tuple[str, str]]:
    """Each place under `evaluations` that uses a dataset, with the name it gives."""
    for key, evaluation in experiment.settings.evaluations.items():
        yield f"evaluations.{key}.dataset", evaluation.dataset
        for field in ("target_datasets", "anomalies"):
            yield from ((f"evaluations.{key}.{field}", name) for name in getattr(evaluation, field))


def dataset_mentions(experiment: Experiment) -> Iterator[tuple[str, str]]:
    """The same for the whole file."""
    yield from evaluated_datasets(experiment)
    for arm in experiment.arms.values():
        yield from ((feeder.dotted("dataset"), feeder.dataset) for feeder in arm.feeders)
        if arm.classes_from:
            yield f"models.{arm.model}.classes_from", arm.classes_from


def _check_links(experiment: Experiment) -> None:
    datasets = experiment.datasets
    for place, name in dataset_mentions(experiment):
        if name not in datasets:
            raise UserError(f"{place}: {unknown('dataset', name, datasets)}")
    plain = [name for name, source in datasets.items() if not isinstance(source, CifarCSettings)]
    for name, source in datasets.items():
        if isinstance(source, CifarCSettings) and source.classes_from not in plain:
            raise UserError(f"datasets.{name}.classes_from: {unknown('dataset', source.classes_from, plain)}")
    for arm in experiment.arms.values():
        for key in arm.origin.named_data:
            if key not in datasets and key.rpartition("/")[0] not in datasets:
                raise UserError(f"models.{arm.model}.precomputed: {unknown('dataset', key, datasets)}")
    first: dict[str, int] = {}
    for name, recipe in ((arm.name, recipe) for arm in experiment.arms.values() for recipe in arm.origin.recipes):
        twins = json.dumps(recipe.key() | recipe.model_dump(include=set(recipe.by_content)), sort_keys=True)
        if first.setdefault(twins, recipe.accumulate) != recipe.accumulate:
            raise UserError(f"models.{name}: models that differ only in accumulate would share one checkpoint")
    for key, evaluation in experiment.settings.evaluations.items():
        if evaluation.landscape and not any(arm.probes[key].is_classifier for arm in experiment.arms.values()):
            raise UserError(
                f"evaluations.{key}.landscape: it moves a model's own classifier; set probe: {{kind: none}}"
            )
        if len({arm.probes[key].repeats for arm in experiment.arms.values()} - {1}) > 1:
            raise UserError(f"evaluations.{key}: the models must agree on probe.draws, which pairs them")
