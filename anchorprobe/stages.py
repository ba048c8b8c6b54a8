"""Running the stages that are not yet done. A failed arm is named, and the others go on."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from anchorprobe.cells import probes_of
from anchorprobe.launcher import launch
from anchorprobe.preflight import preflight
from anchorprobe.study import Run, Study
from anchorprobe_core.data.manifest import Images
from anchorprobe_core.errors import SharedError, UserError, first_line, located, run_first
from anchorprobe_core.runtime.ranks import is_main, is_rank, world_size
from anchorprobe_core.runtime.terminal import progress, say
from feature_cache.request import Request
from feature_cache.store import Store
from feature_cache.work import Wanted, families, missing_work

STAGES = ("pretrain", "extract", "probe", "report")
_FAILURES = (UserError, RuntimeError, ValueError, MemoryError)


class Stages:
    def __init__(
        self, study: Study, processes: int | None = None, model: str | None = None, seed: int | None = None
    ) -> None:
        self.study, self.runs = study, study.runs(model, seed)
        self.selection = [f"--{name}={v}" for name, v in (("model", model), ("seed", seed)) if v is not None]
        self.failures: dict[Run, str] = {}
        self._processes = processes
        if is_rank() and processes not in (None, world_size()):
            raise UserError(f"--processes is {processes}, but the launcher has started {world_size()}")

    def perform(self, stages: Sequence[str]) -> None:
        """Do `stages` in order, then raise if any arm has failed."""
        preflight(self.study, self.runs, self.processes if "pretrain" in stages else lambda: 1)
        if world_size() > 1:
            from anchorprobe_core.runtime.processes import join

            join()
        for stage in stages:
            if stage in ("pretrain", "extract") or is_main():
                getattr(self, stage)()
        if self.failures:
            raise UserError("\n".join(f"{run}: {message}" for run, message in self.failures.items()))

    def processes(self) -> int:
        """How many take part. Counting GPUs imports torch, so this is asked only when there is work."""
        if is_rank():
            return world_size()
        import torch

        from anchorprobe_core.runtime.processes import uses_gpu

        gpus = torch.cuda.device_count() if uses_gpu() else 0
        if self._processes and 0 < gpus < self._processes:
            raise UserError(f"--processes is {self._processes}, but there are only {gpus} GPU(s)")
        return self._processes or gpus or 1

    def pretrain(self) -> None:
        for run in self._healthy():
            if run.arm.recipe is None or self._agreed(self.study.training(run).finished):
                continue
            training = self.study.training(run)
            twins = [
                other
                for other in self.runs
                if other.arm.recipe and self.study.training(other).folder == training.folder
            ]
            with self._attempt(*twins):
                if self._launches():
                    self._launch("pretrain", [f"--model={run.arm.name}", f"--seed={run.seed}"])
                else:
                    from pretrain.loop import train

                    train(training, str(run))
                say(f"pretrained {run}")

    def extract(self) -> None:
        wanted: dict[Request, Sequence[Images]] = {}
        owners: dict[Store, list[Run]] = {}
        for run in self._healthy():
            with self._attempt(run, shared=True):
                for request, images in self.study.wanted(run).items():
                    wanted[request] = images
                    owners.setdefault(request.store, []).append(run)
        for family in families(wanted):
            if len(family) > 1 and world_size() == 1:
                # If their shared passes fail, each tries alone below, so that only those at fault are lost.
                with suppress(*_FAILURES):
                    self._extract(family, owners[next(iter(family)).store][0])
                    continue
            for part in [family] if world_size() > 1 else [{r: images} for r, images in family.items()]:
                runs = [run for request in part for run in owners[request.store]]
                with self._attempt(*runs):
                    self._extract(part, runs[0])

    def _extract(self, family: Wanted, run: Run) -> None:
        whole = is_main() and not any(request.store.damaged() for request in family) and not missing_work(family)
        if self._agreed(whole):
            return
        if self._launches():
            self._launch("extract", [*self.selection, *(f"--store={request.store.folder.name}" for request in family)])
        else:
            from feature_cache.extract import extract

            extract(family, str(run))
        say(f"extracted {run}")

    def probe(self) -> None:
        for run in self._healthy():
            with self._attempt(run, shared=True):
                pending = [probe for probe in probes_of(self.study, run) if not probe.is_done()]
                with progress(f"probe {run}", len(pending)) as advance:
                    for probe in pending:
                        with located(f"evaluations.{probe.task.name}"):
                            probe.complete()
                        advance(1)

    def report(self) -> None:
        from anchorprobe.report.publish import publish
        from anchorprobe.results import gather

        for run in self._healthy():
            with self._attempt(run, shared=True):
                if not all(probe.is_done() for probe in probes_of(self.study, run)):
                    raise UserError(f"it is not probed yet; {run_first('probe')}")
        # An arm with a failed seed is left out whole: the seeds that survived would flatter it.
        failed = {run.arm for run in self.failures}
        if (runs := [run for run in self.runs if run.arm not in failed]) and self.study.tasks:
            failures = [f"{run}: {message}" for run, message in self.failures.items()]
            publish(gather(self.study, runs, failures), self.study.experiment.output)

    def _healthy(self) -> Iterator[Run]:
        return (run for run in self.runs if run not in self.failures)

    def _launches(self) -> bool:
        return not is_rank() and self.processes() > 1

    def _launch(self, stage: str, options: list[str]) -> None:
        experiment = self.study.experiment
        with tempfile.NamedTemporaryFile(suffix=".yaml") as copy:  # The file may have been edited since.
            copy.write(experiment.text)
            copy.flush()
            launch(["rank", stage, *options, "--", copy.name, *experiment.overrides], self.processes())

    def _agreed(self, answer: bool) -> bool:
        """The main process's answer, so that all ranks take the same branch."""
        if world_size() == 1:
            return answer
        from anchorprobe_core.runtime.processes import decided_by_main

        return decided_by_main(lambda: answer)

    @contextmanager
    def _attempt(self, *runs: Run, shared: bool = False) -> Iterator[None]:
        try:
            yield
        except _FAILURES as error:
            if world_size() > 1 and not (shared or isinstance(error, SharedError)):
                raise  # The other ranks know nothing of it, and would wait for this one.
            message = str(error) if isinstance(error, UserError) else f"{type(error).__name__}: {first_line(error)}"
            self.failures |= dict.fromkeys(runs, message)
            if len(self.runs) > len(runs) and not shared:
                say(f"{runs[0]} failed, and the others go on")


def perform_as_rank(study: Study, stage: str, model: str | None, seed: int | None, stores: list[str]) -> None:
    """One piece of work that `Stages` has handed to our own launcher."""
    runs = study.runs(model, seed)
    if stage == "pretrain":
        from pretrain.loop import train

        return train(study.training(runs[0]), str(runs[0]))
    from feature_cache.extract import extract

    wanted: dict[Request, Sequence[Images]] = {}
    owners = []
    for run in runs:
        try:
            own = {
                request: images for request, images in study.wanted(run).items() if request.store.folder.name in stores
            }
        except UserError:
            continue  # A failed arm, which the launcher has already named.
        wanted |= own
        owners += [run] if own else []
    return extract(families(wanted)[0], str(owners[0]))
