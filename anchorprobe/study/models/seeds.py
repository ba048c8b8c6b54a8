"""Whether the files behind `{seed}` are runs of one model."""

from collections.abc import Hashable

from anchorprobe.config.arms import Arm
from anchorprobe.study.models.run import Run
from anchorprobe_core.backbones.checkpoint import ModelCard
from anchorprobe_core.errors import UserError, listing


def require_true_seeds(runs: list[Run]) -> None:
    """They must differ in their weights, and in nothing else."""
    contents: dict[Hashable, Run] = {}
    cards: dict[Arm, tuple[int, ModelCard]] = {}
    for run in (run for run in runs if run.arm.origin.seeded_names):
        with run.blamed():
            if (twin := contents.setdefault((run.arm, run.content), run)) is not run:
                raise UserError(f"seeds {twin.seed} and {run.seed} are one model, which would narrow the intervals")
            if run.has_checkpoint and (card := run.card()):
                seed, first = cards.setdefault(run.arm, (run.seed, card))
                if unlike := [name for name, value in card if name != "origin" and value != getattr(first, name)]:
                    raise UserError(f"seeds {seed} and {run.seed} differ in {listing(unlike)}, so they are two models")
