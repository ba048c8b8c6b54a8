"""Every check and benchmark that needs a GPU, in one pass that downloads nothing. Each part has its own process."""

import argparse
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from anchorprobe_core.runtime.ranks import cores

ROOT = Path(__file__).parent.parent
_PYTEST = ["pytest", "-q", "-rfE", "--tb=short"]
_SECONDS, _SECONDS_OF_A_PART, _SECONDS_TO_END = 460, 200, 10
"""The whole pass stays under eight minutes, and a part that hangs leaves time for others."""
_LATE = "out of time; named in PARTS, it has no limit"


class Part(NamedTuple):
    arguments: list[str]
    """Of `python -m`."""
    gpus: int = 1
    """How many it needs, and is shown."""


PARTS = {
    "tests": Part([*_PYTEST, "tests/gpu", "-n", str(min(8, max(2, cores() // 2))), "--dist=worksteal"]),
    "several": Part([*_PYTEST, "tests/gpu/test_commands.py", "-k", "several_gpus", "-n", "3"], gpus=2),
    "extraction": Part(["benchmarks.extraction", "vit"]),
    "training": Part(["benchmarks.training"]),
    "probe": Part(["benchmarks.solver_scale"]),
    "sharing": Part(["benchmarks.sharing"]),
    "swin": Part(["benchmarks.extraction", "swin"]),
    "compiled": Part(["benchmarks.extraction", "compiled"]),
}
_ASK = """
import sys, torch, anchorprobe.cli, anchorprobe.running.runner  # So that a missing package is named once.
from anchorprobe_core.runtime.devices import chosen_device, why_no_gpu
if not (device := chosen_device()).is_gpu:
    sys.exit(why_no_gpu() or "no GPU is visible")
print(f"{device.name}, torch {torch.__version__}", *device.gpus(), sep="\\n")
"""


def outcome_of(part: Part, variables: dict[str, str], limit: float | None) -> str:
    process = psutil.Popen([sys.executable, "-m", *part.arguments], cwd=ROOT, env=variables)
    try:
        return "failed" if process.wait(limit) else "passed"
    except psutil.TimeoutExpired:
        family = [*process.children(recursive=True), process]
        process.send_signal(signal.SIGINT)  # pytest then reports the failures so far.
        psutil.wait_procs([process], _SECONDS_TO_END)
        for one in family:
            with suppress(psutil.NoSuchProcess):
                one.kill()
        return _LATE


def environment_for(dry_run: bool) -> dict[str, str]:
    """The package need not be installed."""
    folders = [ROOT, *([ROOT / "tests/pretending/site"] if dry_run else []), os.environ.get("PYTHONPATH")]
    path = os.pathsep.join(str(folder) for folder in folders if folder)
    pretence = {"ANCHORPROBE_DRY_RUN": "1", "CUDA_VISIBLE_DEVICES": "0,1", "OMP_NUM_THREADS": "1"} if dry_run else {}
    return os.environ | {"ANCHORPROBE_GPU": "1", "HF_HUB_OFFLINE": "1", "PYTHONPATH": path} | pretence


def main(names: list[str], dry_run: bool) -> int:
    deadline, variables, outcomes = time.monotonic() + _SECONDS, environment_for(dry_run), {}
    asked = subprocess.run([sys.executable, "-c", _ASK], env=variables, stdout=subprocess.PIPE, text=True)
    if asked.returncode:
        return 1
    machine, *gpus = asked.stdout.splitlines()
    print(f"{machine}, {cores()} cores" + ("; a dry run, whose figures mean nothing" if dry_run else ""))
    for name in names or PARTS:
        part, start = PARTS[name], time.monotonic()
        limit = None if names or dry_run else min(_SECONDS_OF_A_PART, deadline - start)
        if part.gpus > max(1, len(gpus)):
            outcomes[name] = f"skipped, since it needs {part.gpus} GPUs"
            continue
        print(f"\n== {name}", flush=True)
        shown = {"CUDA_VISIBLE_DEVICES": ",".join(gpus[: part.gpus])} if gpus else {}
        outcome = _LATE if limit is not None and limit <= 0 else outcome_of(part, variables | shown, limit)
        outcomes[name] = f"{outcome} ({time.monotonic() - start:.0f} s)"
    print("\n== outcomes", *(f"{name}: {outcome}" for name, outcome in outcomes.items()), sep="\n")
    return 0 if all(outcome.startswith(("passed", "skipped")) for outcome in outcomes.values()) else 1


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; by default all, within eight minutes")
    parser.add_argument("--dry-run", action="store_true", help="on two pretend GPUs, with toy models")
    given = parser.parse_args()
    if unknown := [name for name in given.parts if name not in PARTS]:
        parser.error(f"no part {', '.join(unknown)}; the parts are {', '.join(PARTS)}")
    sys.exit(main(given.parts, given.dry_run))
