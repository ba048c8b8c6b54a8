"""A step as another process is told of it: through a pipe, among ranks, or on a command line."""

from typing import NamedTuple

from anchorprobe.steps.plan import STEPS
from anchorprobe.steps.step import Step
from anchorprobe.study.models.run import Run
from anchorprobe.study.study import Study


class Order(NamedTuple):
    stage: str
    models: list[str]
    seeds: list[int]
    """Of each of `models`."""
    everything: bool

    @classmethod
    def of(cls, step: Step[Run]) -> "Order":
        return cls(step.stage, [run.arm.name for run in step.runs], [run.seed for run in step.runs], step.everything)

    def step(self, study: Study) -> Step[Run]:
        return STEPS[self.stage](tuple(map(study.run, self.models, self.seeds)), everything=self.everything)

    def arguments(self, config: str, overrides: tuple[str, ...], *options: str) -> list[str]:
        """Of `anchorprobe step`."""
        runs = [*(f"--model={name}" for name in self.models), *(f"--seed={seed}" for seed in self.seeds)]
        flags = ["--everything"] if self.everything else []
        return ["step", self.stage, *runs, *flags, *options, "--", config, *overrides]
