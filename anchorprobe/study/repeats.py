"""Which evaluations ask an earlier one's question again, with another kind of head."""

from collections.abc import Iterable

from anchorprobe.study.data.evaluations import Evaluation
from probe.method import kinds

_OF_A_FIT = {"sources", "leave_one_out", "folds", "whole_targets", "targets"}
_OF_POOLING = {"pooling", "last_blocks", "storage"}


def kind_of(evaluation: Evaluation) -> str:
    return evaluation.settings.probe.get("kind", "linear")


def repeated_evaluations(evaluations: Iterable[Evaluation]) -> dict[str, str]:
    """From each to the one that it repeats; of several, to that with all images."""
    found: dict[str, str] = {}
    firsts: list[Evaluation] = []
    for own in evaluations:
        if alike := [first for first in firsts if _differ_in_head_alone(own, first)]:
            found[own.name] = next((first for first in alike if not _shots(first)), alike[0]).name
        else:
            firsts.append(own)
    return found


def _shots(evaluation: Evaluation) -> int | None:
    return evaluation.settings.probe.get("shots")


def _differ_in_head_alone(*pair: Evaluation) -> bool:
    """A zero-shot head has neither a source nor shots, so it goes with any that is scored on the same images."""
    heads = [kinds()[kind_of(own)] for own in pair]
    are_fitted, has_own_pooling = not any(head.needs_text for head in heads), any(head.pooling for head in heads)
    settings_aside = {"probe", "features"} | (set() if are_fitted else _OF_A_FIT)
    features_aside = {"grid"} | (_OF_POOLING if has_own_pooling else set())

    def question(own: Evaluation) -> list[object]:
        features = {key: value for key, value in own.settings.features.items() if key not in features_aside}
        return [own.settings.model_dump(exclude=settings_aside), features, are_fitted and _shots(own), _scored(own)]

    return heads[0] is not heads[1] and question(pair[0]) == question(pair[1])


def _scored(evaluation: Evaluation) -> set[tuple[str, int]]:
    """The targets that its answer is about, with their sizes."""
    cells = [(source, target) for source, targets in evaluation.targets_for.items() for target in targets]
    outside = [(source, target) for source, target in cells if target.setting(source) == "OOD"]
    return {(target.name, len(target.images)) for _, target in outside or cells}
