"""`anchorprobe rank`, which is private: what `--processes` runs in each process."""

from anchorprobe.stages.extraction import extract_here
from anchorprobe.stages.failures import explained
from anchorprobe.stages.pretraining import pretrain_here
from anchorprobe.stages.team import runs_named, together
from anchorprobe.study.plan import Unit
from anchorprobe.study.study import Study
from anchorprobe_core.errors import UserError


def rank(study: Study, stage: str, arms: list[str], seeds: list[int], stores: list[str], everything: bool) -> None:
    runs = runs_named(study, arms, seeds)
    try:
        with together():
            if stage == "pretrain":
                pretrain_here(study, Unit("pretrain", runs))
            else:
                extract_here(study, Unit("extract", runs, everything=everything), stores)
    except Exception as error:  # The launcher can be handed a line, but not an exception.
        raise UserError(explained(error, study.experiment.output)) from error
