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
from anchorprobe_core.runtime.ranks import cores, is_rank
from anchorprobe_core.runtime.starting import PYTHON
from anchorprobe_core.runtime.terminal import IN_NOTEBOOK, console, printable
from anchorprobe_core.runtime.termination import asked_to_stop, deferred_termination

_PARENT = "ANCHORPROBE_LAUNCHER_PID"
_ERROR_FILE = "ANCHORPROBE_ERROR_FILE"
TERMINATED = 128 + signal.SIGTERM


def exit_with_launcher() -> None:
    """A killed launcher cannot stop its ranks, so each watches for that itself."""
    is_under_mpi = is_rank() and "RANK" not in os.environ
    if not (_PARENT in os.environ or "TORCHELASTIC_RUN_ID" in os.environ or is_under_mpi):
        return
    parent = int(os.environ.get(_PARENT, os.getppid()))

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.25)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def leave_ranks(status: int) -> None:
    """A rank's last act. After a failure the others may be anywhere, and the backend may never let go."""
    if is_rank() and "torch" in sys.modules:
        from anchorprobe_core.runtime.processes import leave

        sys.stdout.flush()
        last_resort = threading.Timer(20, os._exit, [status])
        last_resort.start()
        try:
            leave()
        finally:
            last_resort.cancel()


def tell(kind: str, message: str) -> None:
    """Print why the command ends, or leave that to our launcher if we have one."""
    if file := os.environ.get(_ERROR_FILE):
        # Only the first is kept: the ranks that fail next have merely lost their peer.
        with suppress(FileExistsError), open(file, "x", errors="backslashreplace") as first:
            first.write(message)
    else:
        for line in message.split("\n"):
            print(f"{kind}: {printable(line)}", file=sys.stderr, flush=True)


def give_up(cause: str) -> None:
    """End a rank whose main thread is stuck."""
    tell("error", cause)
    os._exit(2)


def launch(arguments: Sequence[str], processes: int) -> None:
    """Run `anchorprobe <arguments>` in `processes` ranks. If one fails, stop the others and raise its error."""
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    defaults = {"OMP_NUM_THREADS": max(1, cores() // processes), "GLOO_SOCKET_IFNAME": socket.if_nameindex()[0][1]}
    command = [*PYTHON, "-m", "anchorprobe", *arguments]
    with tempfile.TemporaryDirectory() as folder:
        error_file = Path(folder, "error")
        shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, _PARENT: os.getpid(), _ERROR_FILE: error_file}
        shared |= {"WORLD_SIZE": processes, "LOCAL_WORLD_SIZE": processes}
        shared |= {"FORCE_COLOR": "", "TTY_COMPATIBLE": 0} if IN_NOTEBOOK else {}  # Its kernel passes for a terminal.
        output = subprocess.DEVNULL if console.quiet else None
        environments = [{**defaults, **os.environ, **shared, "RANK": r, "LOCAL_RANK": r} for r in range(processes)]
        ranks = [
            subprocess.Popen(command, stdout=output, env={k: str(v) for k, v in env.items()}) for env in environments
        ]
        status, stopped = wait_for(ranks)
        message = error_file.read_text() if error_file.exists() else ""
    if stopped or status == TERMINATED:
        raise Terminated(message or "the same command resumes")
    if status:
        raise UserError(message or f"a process ended with status {status}")


def wait_for(ranks: list[subprocess.Popen[bytes]]) -> tuple[int, bool]:
    """Their status, and whether we were sent SIGTERM, which is passed on. None of them outlives this."""
    passed_on = False
    with deferred_termination():
        try:
            while True:
                if asked_to_stop() and not passed_on:
                    passed_on = True
                    for rank in ranks:
                        rank.terminate()
                statuses = [rank.poll() for rank in ranks]
                failure = next((status for status in statuses if status not in (None, 0, TERMINATED)), None)
                if failure or None not in statuses:
                    return failure or max(status or 0 for status in statuses), asked_to_stop()
                time.sleep(0.05)
        finally:
            for rank in ranks:
                rank.kill()
                rank.wait()
