import os
import sys
from pathlib import Path

from anchorprobe_core.runtime.locks import locked
from tests.making import finish, start

TAKES_THE_LOCK = """
from pathlib import Path
from anchorprobe_core.runtime.locks import locked
with locked(Path("work")):
    print(Path("done").exists())
"""


def test_a_job_that_waits_says_for_whom_and_then_goes_on(monkeypatch):
    monkeypatch.setenv("SLURM_JOB_ID", "41")
    with locked(Path("work")):
        second = start(command=[sys.executable, "-u", "-c", TAKES_THE_LOCK])
        line = second.stdout.readline()
        Path("done").touch()
    assert line.startswith(f"waiting for process {os.getpid()} on ")
    assert "SLURM job 41" in line
    assert finish(second) == "True\n"
