"""The report step: findings from the arms that have not failed, written and shown."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from importlib import import_module
from typing import Self

from anchorprobe.report.answers import answers, caveats
from anchorprobe.report.changes import since
from anchorprobe.report.replacing import last_report, reports_with_thumbnails
from anchorprobe.report.terminal import show
from anchorprobe.steps.measuring import Measuring
from anchorprobe.steps.previews import Previews
from anchorprobe.steps.probing import Probing
from anchorprobe.steps.speeds import Speeds
from anchorprobe.steps.step import Step
from anchorprobe.study.costs import costs_of
from anchorprobe.study.models.run import Run
from anchorprobe.study.report_files import RESULTS_FILE
from anchorprobe.study.report_inputs import is_reported, report_inputs
from anchorprobe_core.errors import UserError, listing, run_first
from anchorprobe_core.runtime.terminal import say

_SECONDS_OF_A_PART = 2.5
"""Of the page: its front, and each evaluation."""


@dataclass(frozen=True, eq=False)
class Reporting(Step[Run]):
    """For all runs."""

    stage = "report"
    computes = False
    failures: tuple[str, ...] = ()

    @property
    def subject(self) -> str:
        return "all runs"

    def missing(self) -> list[str]:
        return [] if is_reported(self.study, list(self.runs)) else [RESULTS_FILE]

    def seconds(self, previews: Previews, speeds: Speeds) -> float:
        return _SECONDS_OF_A_PART * (1 + len(self.study.data.evaluations))

    def lacks(self, run: Run) -> bool:
        """Any run that is ready for it, since it is written whole."""
        if Probing(()).lacks(run):
            raise UserError(f"it is not probed yet; {run_first('probe')}")
        if isinstance(run, Measuring.takes) and Measuring(()).lacks(run):
            raise UserError(f"its landscape or inference time is not measured yet; {run_first('measure')}")
        return True

    def surviving(self, failed: Mapping[Run, str]) -> Self:
        """An arm with a failed seed is left out whole: the seeds that survived would flatter it."""
        arms, lines = {run.arm for run in failed}, tuple(f"{run}: {line}" for run, line in failed.items())
        return replace(self, runs=tuple(run for run in self.runs if run.arm not in arms), failures=lines)

    @staticmethod
    def warm_up() -> None:
        """Make its imports, which take a second, while this process has nothing else to do."""
        for module in ("findings.document", "report.publish", "steps.costing"):
            import_module(f"anchorprobe.{module}")

    def run(self) -> int:
        from anchorprobe.findings.document import gather
        from anchorprobe.report.publish import main_table, publish

        output, has_thumbnails = self.study.experiment.output, self.study.experiment.settings.report.thumbnails
        costs = costs_of(list(self.runs))
        if not all(cost.row() for cost in costs):
            from anchorprobe.steps.costing import measure_costs

            measure_costs(costs)
        inputs = report_inputs(self.study, list(self.runs), self.failures)
        results = gather(inputs)
        results |= {"answers": answers(results), "caveats": caveats(results)} | since(last_report(output), results)
        publish(results, output, inputs.scored_images() if has_thumbnails else {})
        show(results)
        say("")
        if results["changes"]:
            say(f"since the last report: {'; '.join(results['changes'])}")
        say(f"wrote {output / 'report.html'}, {output / 'results.csv'} and {output / main_table(results)}")
        if not has_thumbnails and (older := reports_with_thumbnails(output)):
            say(f"warning: these earlier reports still hold thumbnails: {listing(older)}")
        return 0
