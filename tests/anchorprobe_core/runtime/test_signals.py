import os
import signal
import sys

import pytest

from tests.making import (
    finish,
    start,
)

SIGNALLED_INSIDE_ITS_HANDLER = """
import signal, sys
from anchorprobe_core.runtime.termination import asked_to_stop, deferred_termination
with deferred_termination():
    print(asked_to_stop())
    sys.setprofile(lambda *_: signal.raise_signal(signal.SIGTERM))  # Again at every call and return.
    signal.getsignal(signal.SIGTERM)(signal.SIGTERM, None)
    sys.setprofile(None)
    print(asked_to_stop(), flush=True)
signal.raise_signal(signal.SIGTERM)
"""
WORKER_DIES_DURING_SHUTDOWN = """
import multiprocessing, threading, time, torch
from anchorprobe_core.runtime.loading import load_batches
try:
    with load_batches(time.sleep, [0, 0, 600, 600], torch.device("cpu"), workers=2) as batches:
        next(batches), next(batches)
        time.sleep(1)  # Both workers are now in a long batch.
        killed, stuck = multiprocessing.active_children()
        threading.Timer(1, killed.kill).start()
except RuntimeError:
    pass
stuck.join(20)
if stuck.is_alive():
    stuck.kill()
    raise SystemExit("a worker was left running")
"""


@pytest.mark.parametrize(("launch", "status"), [({}, -signal.SIGTERM), ({"RANK": "0", "WORLD_SIZE": "2"}, 0)])
def test_repeated_sigterms_neither_block_nor_cut_short_a_rank(launch, status):
    process = start(command=[sys.executable, "-P", "-c", SIGNALLED_INSIDE_ITS_HANDLER], env=os.environ | launch)
    assert finish(process, status).split() == ["False", "True"]


def test_a_worker_that_dies_during_shutdown_leaves_no_stuck_one():
    finish(start(command=[sys.executable, "-c", WORKER_DIES_DURING_SHUTDOWN]))
