"""The pretrain stage: one checkpoint, for all the runs that share its recipe and seed."""

from anchorprobe.stages.failures import Failures
from anchorprobe.stages.team import Team, agreed
from anchorprobe.study.plan import Unit
from anchorprobe.study.study import Study


def pretrain(study: Study, unit: Unit, team: Team, failures: Failures) -> bool:
    """False if it turns out to be finished."""
    with failures.attempt(*unit.runs, together=True):
        if agreed(lambda: study.training(unit.runs[0]).is_done):
            return False
        if team.must_launch():
            team.launch(unit)
        else:
            pretrain_here(study, unit)
    return True


def pretrain_here(study: Study, unit: Unit) -> None:
    """In this process, together with the other ranks if it is one."""
    from pretrain.loop import train

    train(study.training(unit.runs[0]), str(unit.runs[0]))
