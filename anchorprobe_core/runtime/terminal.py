"""Messages and progress bars. Users' text is never read as markup."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from anchorprobe_core.runtime.ranks import is_main, rank

console = Console(markup=False, highlight=False, emoji=False)
_LOG_INTERVAL = 30.0


def printable(text: str) -> str:
    """`text` with its control characters spelt out, so that it stays one inert line."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def say(message: str, *, any_rank: bool = False) -> None:
    """Print one line, from the main process only, unless it is about something that `any_rank` may meet alone."""
    if is_main() or any_rank:
        console.print(printable(message if is_main() else f"rank {rank()}: {message}"), soft_wrap=True)


def say_remade(path: Path) -> None:
    """Before writing a file that was found wanting. One that is merely missing needs no word."""
    if path.exists():
        say(f"{path} is damaged, and is made again")


@contextmanager
def progress(label: str, total: int, done: int = 0) -> Iterator[Callable[[int], None]]:
    """Yield `advance(count)`. Shows a bar with the time left; in a log file, a line now and then."""
    bar = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(),
        console=console,
        transient=True,
        disable=not (console.is_terminal and is_main()),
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
