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
from pathlib import Path

from anchorprobe_core.errors import Terminated, UserError
from anchorprobe_core.runtime.ranks import cores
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


def hand_to_launcher(message: str) -> bool:
    """Leave an error for our launcher to print once. False if we have no such launcher."""
    if file := os.environ.get(_ERROR_FILE):
        Path(f"{file}{os.environ['RANK']}").write_text(message)
    return bool(file)


def launch(arguments: Sequence[str], processes: int) -> None:
    """Run `anchorprobe <arguments>` in `processes` ranks. If one fails, stop the others and raise its error."""
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    defaults = {"OMP_NUM_THREADS": max(1, cores() // processes), "GLOO_SOCKET_IFNAME": socket.if_nameindex()[0][1]}
    # -P keeps the working directory, with the user's own `probe.py`, off the path.
    command = [sys.executable, "-P", "-m", "anchorprobe", *arguments]
    with tempfile.TemporaryDirectory() as errors:
        shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, _PARENT: os.getpid(), _ERROR_FILE: f"{errors}/rank"}
        shared |= {"WORLD_SIZE": processes, "LOCAL_WORLD_SIZE": processes}
        environments = [{**defaults, **os.environ, **shared, "RANK": r, "LOCAL_RANK": r} for r in range(processes)]
        ranks = [subprocess.Popen(command, env={k: str(v) for k, v in env.items()}) for env in environments]
        status, asked_to_stop = _wait(ranks)
        messages = [message for file in sorted(Path(errors).iterdir()) if (message := file.read_text())]
    if asked_to_stop or status == TERMINATED:
        raise Terminated(messages[0] if messages else "the same command resumes")
    if status:
        raise UserError(messages[0] if messages else f"a process ended with status {status}")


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
