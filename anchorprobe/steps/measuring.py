"""The measure step: landscapes and inference times, which need the model itself and not its cached features."""

from anchorprobe.steps.extraction import bytes_of_a_pass
from anchorprobe.steps.previews import Previews
from anchorprobe.steps.speeds import Speeds
from anchorprobe.steps.step import FORWARD_PASSES, Cost, Step
from anchorprobe.study.measurements import (
    InferenceTime,
    Landscape,
    inference_times_of,
    is_timed,
    landscape_of,
    landscapes_of,
)
from anchorprobe.study.models.checkpointed import CheckpointedRun
from anchorprobe_core.runtime.terminal import progress


class Measuring(Step[CheckpointedRun]):
    stage = "measure"
    done = "measured"
    takes = CheckpointedRun

    def missing(self, previews: Previews | None = None) -> list[Landscape | InferenceTime]:
        evaluations = self.study.data.evaluations.values()
        if not self.is_timed and not any(landscape_of(run.arm, one) for run in self.runs for one in evaluations):
            return []
        probes = self.probes(previews)
        wanted: list[Landscape | InferenceTime] = [*inference_times_of(probes), *landscapes_of(probes)]
        return [one for one in {one.file: one for one in wanted}.values() if one.passes_left]

    def cost(self, previews: Previews) -> Cost:
        if not previews.knows(self.runs[0].arm):
            return Cost({})
        return Cost({FORWARD_PASSES: sum(one.passes_left for one in self.missing(previews))})

    def seconds(self, previews: Previews, speeds: Speeds) -> float:
        total = 0.0
        for one in self.missing(previews) if previews.knows(self.runs[0].arm) else ():
            request, each = one.probe.request, previews.sizes(one.probe.run.arm).operations
            total += speeds.of_passes(one.passes_left, each, request.card, request.factory, request.settings)
        return total

    @property
    def is_timed(self) -> bool:
        return any(is_timed(run.arm, one) for run in self.runs for one in self.study.data.evaluations.values())

    def memory(self, previews: Previews) -> int:
        return max(bytes_of_a_pass(run, previews) for run in self.runs)

    def run(self) -> int:
        from anchorprobe.steps.measuring_passes import measure

        missing = self.missing()
        with progress(f"measure {self.subject}", sum(one.passes_left for one in missing)) as advance:
            measure(missing, advance)
        return 0
