"""What a command says of the report when it has not written one."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from anchorprobe.report.terminal import show
from anchorprobe.study.models.run import Run
from anchorprobe.study.report_files import RESULTS_FILE, stored_report
from anchorprobe.study.study import Study
from anchorprobe_core.errors import UserError
from anchorprobe_core.runtime.terminal import say


def show_finished(study: Study) -> bool:
    """For a report that the plan has found to be current. False if another job has replaced it since."""
    output = study.experiment.output
    document = stored_report(output)
    if not document or document["provenance"]["config"] != study.experiment.resolved():
        return False
    show(document)
    say("")
    say(f"nothing was left to do; the report is {output / 'report.html'}")
    return True


def explain_absence(study: Study, runs: list[Run]) -> None:
    """For a config without evaluations."""
    for folder in dict.fromkeys(run.checkpoint().parent for run in runs if run.has_checkpoint):
        say(f"checkpoint: {folder}")
    say("the config has no `evaluations`, so nothing was extracted, probed or reported")
    if (study.experiment.output / RESULTS_FILE).exists():
        say(_left_over(study.experiment.output))


@contextmanager
def disowning_old_report(output: Path) -> Iterator[None]:
    """An error that leaves the report as it was says so."""
    before = _written_at(output)
    try:
        yield
    except UserError as error:
        if before and before == _written_at(output):
            error.args = (f"{error}\n{_left_over(output)}",)
        raise


def _left_over(output: Path) -> str:
    return f"the report in {output} is from an earlier run"


def _written_at(output: Path) -> int | None:
    file = output / RESULTS_FILE
    return file.stat().st_mtime_ns if file.exists() else None
