"""Messages and progress bars. Users' text is never read as markup."""

import sys
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from pathlib import Path
from types import ModuleType

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from anchorprobe_core.runtime.ranks import is_main, rank

IN_NOTEBOOK = "IPython" in sys.modules and hasattr(sys.modules["IPython"].get_ipython(), "kernel")
# In a notebook, rich would make each line an output of its own, or move a cursor that is not there.
console = Console(
    markup=False, highlight=False, emoji=False, force_jupyter=False, force_terminal=False if IN_NOTEBOOK else None
)
_LOG_INTERVAL = 30.0


def printable(text: str) -> str:
    """`text` with its control characters spelt out, so that it stays one inert line."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def say(message: str, *, any_rank: bool = False) -> None:
    """Print one line, from the main process only, unless it is about something that `any_rank` may meet alone."""
    if is_main() or any_rank:
        console.print(printable(message if is_main() else f"rank {rank()}: {message}"), soft_wrap=True)


@contextmanager
def silenced(quiet: bool) -> Iterator[None]:
    """If `quiet`, there are no messages inside, and no progress bars, not even those of the hub's downloads."""
    with ExitStack() as undo:
        if quiet:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "IProgress not found")  # tqdm's advice on bars in a notebook.
                from huggingface_hub import utils

            undo.callback(setattr, console, "quiet", console.quiet)
            console.quiet = True
            undo.enter_context(bars_if_wanted(utils))
        yield


@contextmanager
def bars_if_wanted(library: ModuleType) -> Iterator[None]:
    """Within `silenced`, turn off the progress bars of one of Hugging Face's libraries."""
    with ExitStack() as undo:
        if console.quiet and not library.are_progress_bars_disabled():
            undo.callback(library.enable_progress_bars)
            library.disable_progress_bars()
        yield


def say_remade(path: Path) -> None:
    """Before writing a file that was found wanting. One that is merely missing needs no word."""
    if path.exists():
        say(f"{path} is damaged, and is made again")


@contextmanager
def progress(label: str, total: int, done: int = 0) -> Iterator[Callable[[int], None]]:
    """Yield `advance(count)`. Shows a bar with the time left; in a log file, a line now and then."""
    if IN_NOTEBOOK and not console.quiet:
        from tqdm import tqdm  # It redraws with a carriage return, which every front end knows.

        with tqdm(desc=printable(label), total=total, initial=done, file=sys.stdout, leave=False, delay=1) as line:
            yield line.update
        return
    bar = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(),
        console=console,
        transient=True,
        disable=console.quiet or not (console.is_terminal and is_main()),
    )
    bar.add_task(printable(label), total=total, completed=done)
    task, logged = bar.tasks[0], time.monotonic()

    def advance(count: int) -> None:
        nonlocal logged
        bar.advance(task.id, count)
        if bar.disable and time.monotonic() - logged > _LOG_INTERVAL and task.time_remaining:
            logged = time.monotonic()
            say(f"{label}: {task.completed:,.0f}/{total:,}, {timedelta(seconds=task.time_remaining)} left")

    with bar:
        yield advance
