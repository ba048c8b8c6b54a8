"""The import step: weights from elsewhere become a checkpoint of our own."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from anchorprobe.steps.previews import Previews
from anchorprobe.steps.step import Cost, Step
from anchorprobe.study.models.factories import question
from anchorprobe.study.models.imports import Import
from anchorprobe.study.models.run import Run
from anchorprobe_core.backbones.checkpoint import damaged_beside, read_card
from anchorprobe_core.runtime.locks import locked
from anchorprobe_core.runtime.terminal import say, say_detail, say_remade


class Importing(Step[Run]):
    """For the runs that are, or start from, one set of weights. It comes before any work."""

    stage = "import"
    computes = False

    @property
    def weights(self) -> Import:
        weights = self.runs[0].imports
        assert weights is not None
        return weights

    @property
    def subject(self) -> str:
        return f"{self.weights.name} for {self.arm_names}"

    def missing(self) -> list[Import]:
        return [] if self.weights.exists else [self.weights]

    def cost(self, previews: Previews) -> Cost:
        """Our copy, and the download. Where only one of their sizes is known, it stands for both."""
        from anchorprobe_core.backbones.importers.ahead import Download, download_for

        copy = previews.weight_bytes(self.runs[0].arm)
        if self.weights.preview():
            return Cost({}, copy)
        found = download_for(self.weights.settings) or Download(copy)
        download = 0 if found.is_here else found.size
        return Cost({}, (copy or found.size) + download, download=download)

    def redone(self) -> Iterator[str]:
        if self.missing() and (faults := self.weights.faults):
            yield f"{self.subject} is imported again, with any work that this changes: {'; '.join(faults)}"

    def run(self) -> int:
        from anchorprobe_core.backbones.importers.load import import_checkpoint

        weights, file = self.weights, self.weights.file
        with self.runs[0].blamed(), locked(file.parent):
            for line in self.redone():
                say(f"redone: {line}")
            if self.missing():
                for damaged in damaged_beside(file) or [file]:
                    say_remade(damaged)
                import_checkpoint(
                    weights.settings,
                    weights.factory,
                    file.parent,
                    lambda: weights.place_now() == file,
                    weights.may_guess,
                )
        say_detail(f"imported {self.subject}")
        origin = read_card(file).origin
        for label, name in (("chosen", "choices"), ("warning", "warnings")):
            for text in origin.get(name, ()):
                say_detail(f"  {label}: {text}")
        return 0


def plan_imports(runs: Iterable[Run]) -> list[Importing]:
    users = defaultdict(list)
    for run in (run for run in runs if run.imports):
        with run.blamed():
            users[run.imports].append(run)
    steps = [step for step in (Importing(tuple(own)) for own in users.values()) if step.missing()]
    if doubts := {step.subject: doubt for step in steps if (doubt := step.weights.doubt())}:
        raise question(doubts)
    return steps


def import_missing(runs: Iterable[Run]) -> None:
    for step in plan_imports(runs):
        step.run()
