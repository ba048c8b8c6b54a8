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


@pytest.mark.parametrize(("launch", "status"), [({}, -signal.SIGTERM), ({"RANK": "0", "WORLD_SIZE": "2"}, 0)])
def test_repeated_sigterms_neither_block_nor_cut_short_a_rank(launch, status):
    process = start(command=[sys.executable, "-P", "-c", SIGNALLED_INSIDE_ITS_HANDLER], env=os.environ | launch)
    assert finish(process, status).split() == ["False", "True"]
