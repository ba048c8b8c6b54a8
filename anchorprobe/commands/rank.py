"""`anchorprobe rank`, which is private: what `--processes` runs in each process."""

from anchorprobe.stages.extraction import extract_here
from anchorprobe.stages.failures import explained
from anchorprobe.stages.pretraining import pretrain_here
from anchorprobe.stages.team import together
from anchorprobe.study.plan import Unit
from anchorprobe.study.study import Run, Study
from anchorprobe_core.errors import UserError


def rank(study: Study, stage: str, arms: list[str], seeds: list[int], stores: list[str], everything: bool) -> None:
    runs = tuple(Run(study.experiment.arm(name), seed) for name, seed in zip(arms, seeds, strict=True))
    try:
        with together():
            if stage == "pretrain":
                pretrain_here(study, Unit("pretrain", runs))
            else:
                extract_here(study, Unit("extract", runs, everything=everything), stores)
    except Exception as error:  # The launcher can be handed a line, but not an exception.
        raise UserError(explained(error, study.experiment.output)) from error
