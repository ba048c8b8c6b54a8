"""The report stage: findings from the runs that have not failed, written and shown."""

from anchorprobe.report.terminal import show
from anchorprobe.stages.failures import Failures
from anchorprobe.study.probes import is_probed
from anchorprobe.study.report_inputs import RESULTS_FILE, report_inputs
from anchorprobe.study.study import Run, Study
from anchorprobe_core.errors import UserError, run_first
from anchorprobe_core.runtime.terminal import say
from anchorprobe_core.storage.formats import read_document


def report(study: Study, runs: list[Run], failures: Failures) -> None:
    from anchorprobe.findings.document import gather
    from anchorprobe.report.publish import publish

    for run in failures.healthy(runs):
        with failures.attempt(run):
            if not is_probed(study, run):
                raise UserError(f"it is not probed yet; {run_first('probe')}")
    # An arm with a failed seed is left out whole: the seeds that survived would flatter it.
    failed = {run.arm for run in set(runs) - set(failures.healthy(runs))}
    if whole := [run for run in runs if run.arm not in failed]:
        results, output = gather(report_inputs(study, whole, failures.lines())), study.experiment.output
        publish(results, output)
        show(results)
        say(f"wrote {output / 'report.html'} and {output / 'results.csv'}")


def show_finished(study: Study) -> None:
    """For a report that the plan has found to be current."""
    output = study.experiment.output
    show(read_document(output / RESULTS_FILE, "results"))
    say(f"nothing was left to do; the report is {output / 'report.html'}")
