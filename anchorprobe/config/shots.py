"""A list under `probe.shots`: an evaluation for each of its values, or on a model a sweep."""

import re
from typing import Any

from anchorprobe.config.settings import EvaluationSettings, ExperimentSettings
from anchorprobe_core.errors import UserError

MAX_SHOTS = 50


def with_single_shots(settings: ExperimentSettings) -> ExperimentSettings:
    """Evaluations and not arms, so that models are compared at equal shots."""
    evaluations: dict[str, EvaluationSettings] = {}
    for key, evaluation in settings.evaluations.items():
        listed = _listed(f"evaluations.{key}", evaluation.probe)
        for shots in listed:
            name = f"{key}(shots={'all' if shots is None else shots})"
            if name in settings.evaluations:
                raise UserError(f'evaluations: two are both named "{name}"')
            evaluations[name] = evaluation.model_copy(update={"probe": evaluation.probe | {"shots": shots}})
        if not listed:
            evaluations[key] = evaluation
    models = {key: _swept(f"models.{key}", model) for key, model in settings.models.items()}
    return settings.model_copy(update={"evaluations": evaluations, "models": models})


def series_of(name: str, evaluations: dict[str, EvaluationSettings]) -> str:
    """A name that the evaluations share which differ in their shots alone."""

    def rest(evaluation: EvaluationSettings) -> EvaluationSettings:
        probe = {key: value for key, value in evaluation.probe.items() if key not in ("shots", "draws")}
        return evaluation.model_copy(update={"probe": probe})

    def stem(key: str) -> str:
        return re.sub(r"\(shots=\w+\)$", "", key)

    own = rest(evaluations[name])
    first = next(key for key, other in evaluations.items() if rest(other) == own)
    is_taken = any(stem(key) == stem(first) and rest(other) != own for key, other in evaluations.items())
    return first if is_taken else stem(first)


def _swept(place: str, model: dict[str, Any]) -> dict[str, Any]:
    probe, sweep = model.get("probe"), model.get("sweep", {})
    if not isinstance(probe, dict) or not isinstance(sweep, dict) or not (listed := _listed(place, probe)):
        return model
    return model | {
        "probe": probe | {"shots": None},
        "sweep": sweep | {"probe.shots": sweep.get("probe.shots", listed)},
    }


def _listed(place: str, probe: dict[str, Any]) -> list[int | None]:
    """Empty if it is no list."""
    given = probe.get("shots")
    if not isinstance(given, list):
        return []
    are_counts = all(shots is None or (type(shots) is int and shots > 0) for shots in given)
    if not are_counts or not 0 < len(given) <= MAX_SHOTS or len(set(given)) < len(given):
        raise UserError(
            f"{place}.probe.shots: expected 1 to {MAX_SHOTS} different positive whole numbers, or null for all "
            f"images, got {given!r:.80}"
        )
    return given
