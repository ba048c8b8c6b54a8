"""The pretrain step: one training, and its snapshots and blends, for all the runs that share its recipe and seed."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Self

from anchorprobe.steps.previews import Previews
from anchorprobe.steps.speeds import Speeds
from anchorprobe.steps.step import SMALL_BYTES, Cost, Stagewise, Step
from anchorprobe.study.models.trained import TrainedRun
from anchorprobe_core.backbones.checkpoint import MODEL_FILE
from pretrain.derived import Derived

_BYTES_OF_A_THREAD = 128 << 20
_KEPT_UNDER_CHECKPOINTING = 0.25


class Pretraining(Step[TrainedRun]):
    stage = "pretrain"
    done = "pretrained"
    takes = TrainedRun
    is_shared = True
    is_vital = True

    def missing(self) -> list[Derived]:
        return [run.derived for run in self.runs if not run.derived.is_done]

    def cost(self, previews: Previews) -> Cost:
        from pretrain.state import saved_step

        training, wanted = self.runs[0].training, self.missing()
        done = training.steps if training.finished else 0 if training.awaits_init else saved_step(training.folder)
        missed = {one.step for one in wanted if done and one.step <= done and training.lacks_snapshot(one.step)}
        more = {
            "steps to repeat": max(missed, default=0),
            "snapshots": len(missed | {step for step in training.snapshot_steps if step > done or not done}),
            "blends": len({(one.step, one.blend) for one in wanted if one.blend < 1 and not one.exists}),
        }
        files = more["snapshots"] + more["blends"] + (0 if training.finished else 1)
        counts = {"steps": training.steps - done} | {name: count for name, count in more.items() if count}
        return Cost(counts, files * previews.weight_bytes(self.runs[0].arm))

    def redone(self) -> Iterator[str]:
        training = self.runs[0].training
        for key, whys in () if training.awaits_init or training.finished else training.spec.superseded():
            if (training.folder_of(key) / MODEL_FILE).exists():
                kept = training.folder_of(key).name
                yield f"{self.subject} is trained again, and {kept} is left as it is: {'; '.join(whys)}"

    def name(self) -> list[object]:
        """It is the same for every config that shares its checkpoint."""
        wanted = {(run.origin.snapshot, run.origin.blend) for run in self.runs}
        return [self.runs[0].identity, *sorted(wanted - {(1, 1)})]

    @property
    def passes(self) -> list[Stagewise]:
        return [run.recipe for run in self.runs]

    def seconds(self, previews: Previews, speeds: Speeds) -> float:
        run, counts = self.runs[0], self.cost(previews).counts
        if (card := previews.cards[run.arm]) is None:
            return 0
        images = run.recipe.batch_size * (counts["steps"] + counts.get("steps to repeat", 0))
        each = 3 * previews.sizes(run.arm).operations  # A backward pass counts as two.
        passes = speeds.of_passes(images, each, card, run.arm.factory, run.recipe)
        return speeds.together(passes, speeds.of_augmenting(images, run.training, card.preprocessing))

    def memory(self, previews: Previews) -> int:
        from anchorprobe_core.runtime.devices import chosen_device

        recipe = self.runs[0].recipe
        kept = _KEPT_UNDER_CHECKPOINTING if recipe.gradient_checkpointing else 1
        return self._bytes(previews, kept * (1 if chosen_device().precision(recipe.precision) == "fp32" else 0.5))

    def is_small(self, previews: Previews) -> bool:
        return self._bytes(previews) <= SMALL_BYTES

    def threads(self, previews: Previews, cores: int) -> int:
        """They change how sums round, and training magnifies that. So only its own size and the machine have a say."""
        return max(1, min(cores // 2, -(-self._bytes(previews) // _BYTES_OF_A_THREAD)))

    def _bytes(self, previews: Previews, share: float = 1) -> int:
        """Of the weights, their gradients and two moments, and that `share` of a batch's activations in fp32."""
        recipe, sizes = self.runs[0].recipe, [previews.sizes(run.arm) for run in self.runs]
        batch = recipe.batch_size // recipe.accumulate
        return max(4 * one.weight_bytes + round(share * batch * one.training_bytes) for one in sizes)

    def pieces(self) -> list[Self]:
        """Finished runs of different recipes may have the same weights, and so share a step."""
        sharers = defaultdict(list)
        for run in self.runs:
            sharers[run.identity].append(run)
        return [self.of(runs) for runs in sharers.values()]

    def run(self) -> int:
        from pretrain.loop import train

        train(self.runs[0].training, str(self.runs[0]), [run.derived for run in self.runs])
        return 0
