"""Imported by the server that jobs are forked from, and by nothing else. They share the time and memory of this."""

import atexit
import gc
import os
import signal

_SERVER = os.getpid()


def _heed_sigterm() -> None:
    if os.getppid() == _SERVER:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


# A scheduler signals every process. If the server ended, the command would lose sight of jobs that are still saving.
signal.signal(signal.SIGTERM, signal.SIG_IGN)
os.register_at_fork(after_in_child=_heed_sigterm)
_on_interrupt = signal.signal(signal.SIGINT, signal.SIG_IGN)  # The server itself ignores it only after the imports.
gc.disable()

import anchorprobe.running.job  # noqa: E402, F401
import feature_cache.extract  # noqa: E402, F401
import pretrain.loop  # noqa: E402, F401
import probe.tuning  # noqa: E402, F401

signal.signal(signal.SIGINT, _on_interrupt)
gc.freeze()
gc.enable()
atexit.register(os._exit, 0)  # It has nothing to save, and holds the command's output open until it ends.
