"""Which evaluations ask an earlier one's question again, with another kind of head."""

from collections.abc import Mapping

from anchorprobe.config.settings import EvaluationSettings
from probe.method import kinds

_OF_A_FIT = {"sources", "leave_one_out", "folds", "whole_targets"}


def repeated_evaluations(evaluations: Mapping[str, EvaluationSettings]) -> dict[str, str]:
    """From each to the one that it repeats."""
    found: dict[str, str] = {}
    firsts: list[str] = []
    for name, own in evaluations.items():
        if alike := [first for first in firsts if _differ_in_head(own, evaluations[first])]:
            found[name] = next((first for first in alike if not evaluations[first].probe.get("shots")), alike[0])
        else:
            firsts.append(name)
    return found


def _differ_in_head(*pair: EvaluationSettings) -> bool:
    """A zero-shot head has neither a source nor shots, so it goes with any."""
    one, other = (kinds()[own.probe.get("kind", "linear")] for own in pair)
    has_fits = not (one.needs_text or other.needs_text)
    aside = {"probe", "features"} | (set() if has_fits else _OF_A_FIT)
    rest = [[own.model_dump(exclude=aside), has_fits and own.probe.get("shots")] for own in pair]
    return one is not other and rest[0] == rest[1]
