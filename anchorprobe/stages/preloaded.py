"""Imported by the server that jobs are forked from, and by nothing else. They share the time and memory of this."""

import atexit
import gc
import os
import signal

# A scheduler signals every process. If the server ended, the command would lose sight of jobs that are still saving.
signal.signal(signal.SIGTERM, signal.SIG_IGN)
gc.disable()

import anchorprobe.stages.job  # noqa: E402, F401
import feature_cache.extract  # noqa: E402, F401
import pretrain.loop  # noqa: E402, F401
import probe.fitting  # noqa: E402, F401

gc.freeze()
gc.enable()
atexit.register(os._exit, 0)  # It has nothing to save, and holds the command's output open until it ends.
