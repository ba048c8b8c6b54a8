"""Messages and progress bars. Users' text is never read as markup."""

import sys
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from pathlib import Path
from types import ModuleType
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from anchorprobe_core.runtime.ranks import is_main, rank

IN_NOTEBOOK = "IPython" in sys.modules and hasattr(sys.modules["IPython"].get_ipython(), "kernel")
# In a notebook, rich would make each line an output of its own, or move a cursor that is not there.
console = Console(
    markup=False, highlight=False, emoji=False, force_jupyter=False, force_terminal=False if IN_NOTEBOOK else None
)
_LOG_INTERVAL, _BRIEF_LOG_INTERVAL = 30.0, 600.0
_RELAY_INTERVAL = 0.2
News = tuple[Any, ...]
"""What a job's process sends to the command, which alone has the terminal: a verb, and its arguments."""
_relay: Callable[[News], None] | None = None
_said: set[str] = set()
_is_brief = False
_bars: Progress | None = None
"""The one display, while it has any bar."""


def printable(text: str) -> str:
    """`text` with its control characters spelt out, so that it stays one inert line."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def say(message: str, *, any_rank: bool = False) -> None:
    """Print one line, from the main process only, unless it is about something that `any_rank` may meet alone."""
    if _relay and not console.quiet:
        _relay(("say", message))
    elif is_main() or any_rank:
        console.print(printable(message if is_main() else f"rank {rank()}: {message}"), soft_wrap=True)


def say_detail(message: str) -> None:
    """A line that a command leaves out while it is `brief`."""
    if _relay and not console.quiet:
        _relay(("detail", message))
    elif not _is_brief:
        say(message)


@contextmanager
def brief(wanted: bool) -> Iterator[None]:
    """Around a command that ends with the answer, which the details would bury."""
    global _is_brief
    before, _is_brief = _is_brief, wanted
    try:
        yield
    finally:
        _is_brief = before


def is_brief() -> bool:
    return _is_brief


def say_once(message: str) -> None:
    """Once in a command, whichever of its jobs come to it."""
    if message not in _said:
        _said.add(message)
        if _relay:
            _relay(("once", message))
        else:
            say(message)


def begin_command() -> None:
    _said.clear()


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
    """Yield `advance(count)`. Shows a bar with the time left, below any others; in a log file, a line now and then."""
    if _relay and not console.quiet:
        yield from _relayed_bar(_relay, label, total, done)
    elif IN_NOTEBOOK and not console.quiet:
        from tqdm import tqdm  # It redraws with a carriage return, which every front end knows.

        with tqdm(desc=printable(label), total=total, initial=done, file=sys.stdout, leave=False, delay=1) as line:
            yield line.update
    else:
        yield from _bar(label, total, done)


def _bar(label: str, total: int, done: int) -> Iterator[Callable[[int], None]]:
    global _bars
    if _bars is None:
        columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn()
        is_hidden = console.quiet or not (console.is_terminal and is_main())
        _bars = Progress(*columns, TimeRemainingColumn(), console=console, transient=True, disable=is_hidden)
        _bars.start()
    bars = _bars
    bars.add_task(printable(label), total=total, completed=done)
    task, logged = bars.tasks[-1], time.monotonic()

    def advance(count: int) -> None:
        nonlocal logged
        bars.advance(task.id, count)
        interval = _BRIEF_LOG_INTERVAL if _is_brief else _LOG_INTERVAL
        if bars.disable and time.monotonic() - logged > interval and task.time_remaining:
            logged = time.monotonic()
            say(f"{label}: {task.completed:,.0f}/{total:,}, {timedelta(seconds=task.time_remaining)} left")

    try:
        yield advance
    finally:
        if len(bars.tasks) == 1:
            bars.stop()
            _bars = None
        else:
            bars.remove_task(task.id)


def _relayed_bar(send: Callable[[News], None], label: str, total: int, done: int) -> Iterator[Callable[[int], None]]:
    unsent, sent_at = 0, time.monotonic()

    def advance(count: int) -> None:
        nonlocal unsent, sent_at
        unsent += count
        if time.monotonic() - sent_at > _RELAY_INTERVAL:
            send(("advance", unsent))
            unsent, sent_at = 0, time.monotonic()

    send(("open", label, total, done))
    try:
        yield advance
    finally:
        send(("close",))


def relay_to(send: Callable[[News], None]) -> None:
    """From now on this process shows nothing itself. Whoever receives the news gives them to a `Relayed`."""
    global _relay
    _relay = send


class Relayed:
    """Shows one job's news as the command's own."""

    def __init__(self) -> None:
        self._bars: list[tuple[ExitStack, Callable[[int], None]]] = []

    def show(self, news: News) -> None:
        match news:
            case "say", message:
                say(message)
            case "detail", message:
                say_detail(message)
            case "once", message:
                say_once(message)
            case "open", label, total, done:
                bar = ExitStack()
                self._bars.append((bar, bar.enter_context(progress(label, total, done))))
            case "advance", count:
                self._bars[-1][1](count)
            case _:
                self._bars.pop()[0].close()

    def close(self) -> None:
        """Take down the bars of a job that has died."""
        while self._bars:
            self.show(("close",))
