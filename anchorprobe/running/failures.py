"""The runs that have failed: a line for each, and for a bug its traceback in a file."""

import traceback
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from anchorprobe.study.models.run import Run
from anchorprobe_core.errors import SharedError, UserError, first_line
from anchorprobe_core.runtime.ranks import world_size
from anchorprobe_core.runtime.terminal import say
from anchorprobe_core.storage.atomic import write_file
from anchorprobe_core.storage.hashes import hash_bytes


class Failures:
    """Catches what goes wrong in one run, so that the others can go on. With `debug` it catches nothing."""

    def __init__(self, output: Path, debug: bool) -> None:
        self.output, self.debug = output, debug
        self.by_run: dict[Run, str] = {}
        """Why each has failed."""
        self._errors: list[Exception] = []

    def healthy(self, runs: Iterable[Run]) -> tuple[Run, ...]:
        return tuple(run for run in runs if run not in self.by_run)

    def take_over(self, lines: Mapping[Run, str | None]) -> None:
        """From another process, which has a line for each run that failed there."""
        failed = {run: line for run, line in lines.items() if line is not None}
        self.by_run |= failed
        self._errors += map(UserError, failed.values())

    @contextmanager
    def attempt(self, *runs: Run, together: bool = False) -> Iterator[None]:
        """An error inside fails `runs`. `together` marks long work in which the processes wait for each other."""
        try:
            yield
        except Exception as error:
            others_would_hang = together and world_size() > 1 and not isinstance(error, SharedError)
            if self.debug or others_would_hang:
                raise
            self.by_run |= dict.fromkeys(runs, explained(error, self.output))
            _release_frames(error)
            self._errors.append(error)
            if together:
                say(f"{runs[0]} failed; any other runs go on")

    def raise_any(self) -> None:
        """Raise one error for all, chained to the first bug among them, or else to the first."""
        if self._errors:
            bugs = [error for error in self._errors if not isinstance(error, UserError)]
            lines = (f"{run}: {line}" for run, line in self.by_run.items())
            raise UserError("\n".join(lines)) from (bugs or self._errors)[0]


def explained(error: Exception, output: Path) -> str:
    """One line. Unless the error is the user's, the line names a file under `output` that holds its traceback."""
    if isinstance(error, UserError):
        return str(error)
    line = f"{type(error).__name__}: {first_line(error)}"
    trace = "".join(traceback.format_exception(error)).encode(errors="backslashreplace")
    file = output / "tracebacks" / f"{hash_bytes(trace)[:12]}.txt"
    try:
        write_file(file, trace)
    except UserError:
        return f"{line} (--debug shows the traceback, which could not be saved)"
    return f"{line} (traceback in {file})"


def _release_frames(error: BaseException) -> None:
    """A kept traceback keeps its frames' variables, and with them a failed model's memory on the GPU."""
    seen, chain = set[BaseException](), [error]
    while chain:
        seen.add(link := chain.pop())
        traceback.clear_frames(link.__traceback__)
        chain += [earlier for earlier in (link.__cause__, link.__context__) if earlier and earlier not in seen]
