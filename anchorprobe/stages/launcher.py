"""Starting one command in several processes on this machine, and not outliving whoever started them."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from anchorprobe_core.errors import Terminated, UserError
from anchorprobe_core.runtime.ranks import cores, world_size
from anchorprobe_core.runtime.termination import deferred_termination

_PARENT = "ANCHORPROBE_LAUNCHER_PID"
_ERROR_FILE = "ANCHORPROBE_ERROR_FILE"
TERMINATED = 128 + signal.SIGTERM


def exit_with_launcher() -> None:
    """A killed launcher cannot stop its ranks, so each watches for that itself."""
    if _PARENT not in os.environ and "TORCHELASTIC_RUN_ID" not in os.environ:
        return
    parent = int(os.environ.get(_PARENT, os.getppid()))

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.25)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def leave_ranks() -> None:
    """The last act of a rank whose command has succeeded."""
    if world_size() > 1:
        from anchorprobe_core.runtime.processes import leave

        leave()


def hand_to_launcher(message: str) -> bool:
    """Leave an error for our launcher to print. False if we have no such launcher."""
    if file := os.environ.get(_ERROR_FILE):
        # Only the first is kept: the ranks that fail next have merely lost their peer.
        with suppress(FileExistsError), open(file, "x", errors="backslashreplace") as first:
            first.write(message)
    return bool(file)


def launch(arguments: Sequence[str], processes: int) -> None:
    """Run `anchorprobe <arguments>` in `processes` ranks. If one fails, stop the others and raise its error."""
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    defaults = {"OMP_NUM_THREADS": max(1, cores() // processes), "GLOO_SOCKET_IFNAME": socket.if_nameindex()[0][1]}
    # -P keeps the working directory, with the user's own `probe.py`, off the path.
    command = [sys.executable, "-P", "-m", "anchorprobe", *arguments]
    with tempfile.TemporaryDirectory() as folder:
        error_file = Path(folder, "error")
        shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, _PARENT: os.getpid(), _ERROR_FILE: error_file}
        shared |= {"WORLD_SIZE": processes, "LOCAL_WORLD_SIZE": processes}
        environments = [{**defaults, **os.environ, **shared, "RANK": r, "LOCAL_RANK": r} for r in range(processes)]
        ranks = [subprocess.Popen(command, env={k: str(v) for k, v in env.items()}) for env in environments]
        status, asked_to_stop = _wait(ranks)
        message = error_file.read_text() if error_file.exists() else ""
    if asked_to_stop or status == TERMINATED:
        raise Terminated(message or "the same command resumes")
    if status:
        raise UserError(message or f"a process ended with status {status}")


def _wait(ranks: list[subprocess.Popen[bytes]]) -> tuple[int, bool]:
    passed_on = False
    with deferred_termination() as terminated:
        try:
            while True:
                if terminated() and not passed_on:
                    passed_on = True
                    for rank in ranks:
                        rank.terminate()
                statuses = [rank.poll() for rank in ranks]
                failure = next((status for status in statuses if status not in (None, 0, TERMINATED)), None)
                if failure or None not in statuses:
                    return failure or max(status or 0 for status in statuses), terminated()
                time.sleep(0.05)
        finally:
            for rank in ranks:
                rank.kill()
                rank.wait()
