"""`anchorprobe unit`, which is private: what `submit` runs in each process of a job."""

from typing import cast

from anchorprobe.stages.runner import perform_unit
from anchorprobe.stages.team import runs_named
from anchorprobe.study.plan import Stage, Unit
from anchorprobe.study.study import Study


def unit(study: Study, stage: str, arms: list[str], seeds: list[int]) -> None:
    perform_unit(study, Unit(cast(Stage, stage), runs_named(study, arms, seeds)))
