"""Starting Python processes that are not forks of this one: all of them on macOS, and from Python 3.14 on Linux too."""

import multiprocessing
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType

from anchorprobe_core.runtime.ranks import environment

PYTHON = (sys.executable, "-P")
"""-P keeps the working directory, with the user's own `probe.py`, off the path."""


@contextmanager
def users_files_hidden() -> Iterator[None]:
    """Around a start by `multiprocessing`, which would run the user's script again if it has no main guard."""
    main, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
    try:
        with environment({"PYTHONSAFEPATH": "1"}):  # As -P.
            yield
    finally:
        sys.modules["__main__"] = main


def fork_server_with(*modules: str) -> str:
    """Start the server, unless it runs already. It imports `modules` once for all. Returns the start method to use."""
    from multiprocessing import forkserver

    forkserver.set_forkserver_preload(["anchorprobe_core.runtime.fork_server", *modules])
    try:
        with users_files_hidden():
            forkserver.ensure_running()
    except OSError:  # Its socket's path is too long under some values of TMPDIR.
        return "spawn"
    return "forkserver"


def exit_with_parent() -> None:
    """For a process that `multiprocessing` has started. A parent that is killed cannot end it."""
    parent = multiprocessing.parent_process()
    assert parent is not None

    def watch() -> None:
        parent.join()
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
