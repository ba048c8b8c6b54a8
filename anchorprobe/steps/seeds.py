"""`seeds: auto`: how many seeds each model needs. Nothing records it: it follows from the stored results."""

from collections.abc import Collection, Iterator
from itertools import pairwise

from anchorprobe.config.arms import Arm
from anchorprobe.config.pairs import Pair
from anchorprobe.steps.plan import Plan, make_plan
from anchorprobe.study.about import pairing_among
from anchorprobe.study.cells import cells_of
from anchorprobe.study.leaks import Leaks
from anchorprobe.study.models.run import Run
from anchorprobe.study.probes import awaited_files, probes_of
from anchorprobe.study.study import Study
from anchorprobe_core.errors import UserError


def seeds_called_for(study: Study, failed: Collection[Arm] = ()) -> dict[str, int]:
    """By arm. A pair that is undecided takes both of its arms to the next look, whatever the other pairs do."""
    counts, arms, looks = dict(study.seed_counts), study.experiment.arms, study.experiment.settings.looks
    for look, following in pairwise(looks):
        pairs = [pair for pair in _open_pairs(study, following) if _seeds_in_common(study, pair, counts) == look]
        needed = {name: study.runs_of(arms[name], look) for pair in pairs for name in pair}
        ready = {name: runs for name, runs in needed.items() if arms[name] not in failed and _are_probed(runs)}
        for pair in _undecided(study, ready, [pair for pair in pairs if ready.keys() >= set(pair)]):
            counts |= {name: max(counts[name], following) for name in pair}
    return counts


def later_plans(study: Study) -> list[Plan]:
    """For each later look, the work that it may add."""
    plans, known = [], set(study.runs())
    for look in study.experiment.settings.looks[1:]:
        arms = dict.fromkeys(study.experiment.arms[name] for pair in _open_pairs(study, look) for name in pair)
        runs = [run for arm in arms for run in study.runs_of(arm, look) if run not in known]
        known.update(runs)
        if runs:
            plans.append(make_plan(study, runs))
    return plans


def _open_pairs(study: Study, seeds: int) -> Iterator[Pair]:
    """Those of the answer that can be given so many `seeds`."""
    for pair in study.experiment.pairing.asked:
        seeded = [arm for arm in map(study.experiment.arm, pair) if arm.origin.is_seeded]
        if seeded and min(map(study.most_seeds, seeded)) >= seeds:
            yield pair


def _seeds_in_common(study: Study, pair: Pair, counts: dict[str, int]) -> int:
    return min(counts[name] for name in pair if study.experiment.pairing.seeded[name])


def _are_probed(runs: list[Run]) -> bool:
    try:
        return not any(awaited_files(probes_of(run)) for run in runs)
    except UserError:  # It has no checkpoint yet, or a fault that its own step names.
        return False


def _undecided(study: Study, runs: dict[str, list[Run]], pairs: list[Pair]) -> list[Pair]:
    if not pairs:
        return []
    from anchorprobe.findings.comparisons import wanting_seeds

    leaks = Leaks(study, {own[0].arm: own[0].card() for own in runs.values()})
    probes = (probe for own in runs.values() for run in own for probe in probes_of(run))
    cells = [cell for one in probes for cell in cells_of(one, leaks)]
    return wanting_seeds(cells, pairs, pairing_among(study, leaks.cards)) if cells else []
