"""`anchorprobe demo`: the toy study, with its data written into its output folder."""

from collections.abc import Sequence

from anchorprobe.commands.init import recipes
from anchorprobe.config.experiment import load_experiment
from anchorprobe.running.division import Jobs
from anchorprobe.running.runner import perform
from anchorprobe.study.study import Study
from anchorprobe_core.data.digits import write_digits


def demo(overrides: Sequence[str], processes: int | None, jobs: Jobs, debug: bool) -> None:
    config = recipes()["demo"]
    root = load_experiment(config, overrides).output / "data"
    write_digits(root)
    study = Study(load_experiment(config, [f"datasets.digits.root={str(root)!r}", *overrides]))
    perform(study, study.runs(), processes=processes, jobs=jobs, debug=debug)
