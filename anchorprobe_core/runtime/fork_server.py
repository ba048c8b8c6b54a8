"""Imported first by the server that jobs and loader workers are forked from, and by nothing else."""

import atexit
import gc
import os
import signal

_SERVER = os.getpid()


def _begin_child() -> None:
    gc.enable()
    if os.getppid() == _SERVER:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _before_fork() -> None:
    if os.getpid() == _SERVER:
        gc.freeze()  # Or each child's collections would copy the pages of all that was imported.


# A scheduler signals every process. If the server ended, the command would lose sight of those that are still saving.
signal.signal(signal.SIGTERM, signal.SIG_IGN)
signal.signal(signal.SIGINT, signal.SIG_IGN)  # The server itself ignores it only after the imports.
gc.disable()
os.register_at_fork(before=_before_fork, after_in_child=_begin_child)
atexit.register(os._exit, 0)  # It has nothing to save, and holds the command's output open until it ends.
