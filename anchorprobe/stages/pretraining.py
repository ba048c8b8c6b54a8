"""The pretrain stage: one training, and its snapshots and blends, for all the runs that share its recipe and seed."""

from anchorprobe.stages.failures import Failures
from anchorprobe.stages.team import Team, agreed
from anchorprobe.study.plan import Unit
from anchorprobe.study.study import Run, Study


def pretrain(study: Study, unit: Unit, team: Team, failures: Failures) -> bool:
    """False if it turns out to be finished."""
    with failures.attempt(*unit.runs, together=True):
        if agreed(lambda: all(study.derived(run).is_done for run in unit.runs)):
            return False
        if team.must_launch(unit):
            team.launch(unit)
        else:
            pretrain_here(study, unit)
    return True


def pretrain_here(study: Study, unit: Unit) -> None:
    """In this process, together with the other ranks if it is one."""
    from pretrain.loop import train

    sharers: dict[str, list[Run]] = {}
    for run in unit.runs:  # Finished runs of different recipes may have the same weights, and so share a unit.
        sharers.setdefault(study.training(run).identity, []).append(run)
    for runs in sharers.values():
        train(study.training(runs[0]), str(runs[0]), list(map(study.derived, runs)))
