"""Trying each model on a dummy input, so that a fault of the config comes before any training. Nothing is stored."""

from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, NamedTuple

from anchorprobe.config.arms import Arm
from anchorprobe.study.leaks import Leaks
from anchorprobe.study.models.run import Run, Weights
from anchorprobe.study.models.text_towers import text_tower_of
from anchorprobe.study.probes import awaited_files, classifier_classes, probes_of
from anchorprobe.study.taking_part import evaluations_of, features_in
from anchorprobe_core.backbones.checkpoint import ModelCard, read_card
from anchorprobe_core.errors import UserError
from feature_cache.settings import FeatureSettings

if TYPE_CHECKING:
    from anchorprobe_core.backbones.backbone import Backbone

Processes = Callable[[Arm], int]


class Sizes(NamedTuple):
    weight_bytes: int
    activation_bytes: int
    """What its layers put out for one image, all together, as far as its features need them."""
    training_bytes: int
    """The same for the whole model, if it is to be trained."""
    operations: int
    """Of a pass of one image, roughly in proportion to its time."""
    widths: dict[str, int]
    """How many values an image's features have, by their `readout`."""


class Previews:
    """What the model of each arm of `runs` is, or will be. Those of `untried` are run."""

    def __init__(self, runs: list[Run], untried: list[Run], processes: Processes) -> None:
        self.cards: dict[Arm, ModelCard | None] = {}
        """None where the weights need a download, or a training that is not in the plan, or there is no model."""
        self._stand_ins: dict[Arm, Weights] = {}
        self._sizes: dict[Hashable, Sizes] = {}
        self._last: tuple[object, Backbone] | None = None
        finished = {run.arm: run for run in runs if run.has_checkpoint}
        to_try = {run.arm: run for run in sorted(untried, key=lambda run: not run.has_checkpoint)}
        for arm, run in {run.arm: run for run in runs}.items():
            with run.blamed():
                if arm in to_try:
                    self._try(to_try[arm], processes)
                if arm not in self.cards:
                    self.cards[arm] = read_card(finished[arm].checkpoint()) if arm in finished else None
                if card := self.cards[arm]:
                    _check_classifier(run, card)
        self.let_go()

    def _try(self, run: Run, processes: Processes) -> None:
        """Add the run's weights as they will be, and find that each of its requests works with them."""
        if trial := run.trial(processes(run.arm)):
            for name in evaluations_of(run.arm, trial.weights.card):
                run.request(name, trial.weights)
                if texts := run.arm.probes[name].texts(run.study.data.evaluations[name].classes):
                    text_tower_of(run, trial.weights.card).require_readable(texts)
            self._stand_ins[run.arm], self.cards[run.arm] = trial.weights, trial.weights.card
            self.sizes(run.arm, trial.learner)

    def guess(self, runs: list[Run]) -> None:
        """Where weights need a download but their name tells the architecture, count the work by that."""
        for run in {run.arm: run for run in runs if not self.knows(run.arm)}.values():
            try:
                if weights := run.guess():
                    self._stand_ins[run.arm], self.cards[run.arm] = weights, weights.card
                    self.sizes(run.arm)
                    awaited_files(probes_of(run, weights))
            except UserError:  # The real weights may have what is lacking, such as a classifier.
                self.cards[run.arm] = None
                self._stand_ins.pop(run.arm, None)

    def knows(self, arm: Arm) -> bool:
        """Whether its work can be counted."""
        return self.cards[arm] is not None or not arm.origin.has_model

    def stand_in(self, run: Run) -> Weights | None:
        """For asking what a checkpoint that does not exist yet will need. Its hash names no store."""
        return None if run.has_checkpoint else self._stand_ins.get(run.arm)

    def weight_bytes(self, arm: Arm) -> int:
        return self.sizes(arm).weight_bytes if self.cards[arm] else 0

    def width(self, arm: Arm, settings: FeatureSettings) -> int:
        return self.sizes(arm).widths[str(settings.readout())]

    def sizes(self, arm: Arm, learner: "Backbone | None" = None) -> Sizes:
        """Found by running the arm's model, or its `learner`, once for arms that differ in weights alone."""
        from anchorprobe_core.backbones.effort import effort_of
        from feature_cache.pooling import Pooled

        card = self.cards[arm]
        assert card is not None
        ways = [features_in(arm, name, card) for name in evaluations_of(arm, card)] or [arm.features[None]]
        distinct = {str(settings.readout()): settings for settings in ways}
        kind = arm if arm.origin.recipes or arm.factory else (str(card.model_dump(exclude={"origin"})), *distinct)
        if kind not in self._sizes:
            model = learner or self.model(arm)
            passes = {name: effort_of(model, Pooled(model, settings)) for name, settings in distinct.items()}
            self._sizes[kind] = Sizes(
                weight_bytes=sum(parameter.nbytes for parameter in model.net.parameters()),
                activation_bytes=max(one.bytes for one in passes.values()),
                training_bytes=effort_of(model, model.features).bytes if learner else 0,
                operations=max(one.operations for one in passes.values()),
                widths={name: one.width for name, one in passes.items()},
            )
        return self._sizes[kind]

    def model(self, arm: Arm) -> "Backbone":
        """Without its weights. The last is kept, since the arms of a sweep have the same."""
        from anchorprobe_core.backbones.build import create

        card = self.cards[arm]
        assert card is not None
        if self._last is None or self._last[0] != (card, arm.factory):
            self.let_go()  # Or there would be two.
            self._last = (card, arm.factory), create(card, None, arm.factory, blank=True)
        return self._last[1]

    def let_go(self) -> None:
        self._last = None


def _check_classifier(run: Run, card: ModelCard) -> None:
    for name, evaluation in run.study.data.evaluations.items():
        if run.arm.probes[name].is_classifier:
            classes = classifier_classes(run, card)
            for target in evaluation.targets:
                evaluation.task.require_comparable(classes, "the model's classifier", target)
            Leaks(run.study, {run.arm: card}).require_taught(run.arm, evaluation)
