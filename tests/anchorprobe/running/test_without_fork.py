"""Where processes are spawned, as on macOS, or come from a fork server, as on Linux from Python 3.14."""

import os
import pickle
import signal
import sys
from pathlib import Path

import psutil
import pytest

from tests.anchorprobe.running.test_processes import assert_all_end, saved
from tests.making import (
    finish,
    imported_study,
    largest_gap,
    results,
    start,
    trained_weights,
    wait_for,
    write_config,
)
from tests.models import recipe_from, write_model
from tests.pretrain.test_training import batches_of

SCRIPT = """
import multiprocessing, sys
multiprocessing.set_start_method(sys.argv[1], force=True)
print("begun", flush=True)
"""
SECOND_WORKER_FAILS = """
import os, signal, time
from anchorprobe_core.runtime.devices import CPU
from anchorprobe_core.runtime.loading import load_batches

def ignores_sigterm(process):
    mask = next(line for line in open(f"/proc/{process.pid}/status") if line.startswith("SigIgn"))
    return int(mask.split()[1], 16) >> (signal.SIGTERM - 1) & 1

def start_or_fail(self, start=multiprocessing.process.BaseProcess.start):
    for first in multiprocessing.active_children():
        while not ignores_sigterm(first):
            time.sleep(0.05)
        raise OSError("no more processes")
    start(self)

multiprocessing.process.BaseProcess.start = start_or_fail
with load_batches(int, range(9), CPU, 2) as batches:
    list(batches)
"""


def script(text, method):
    Path("script.py").write_text(SCRIPT + text)
    return start("script.py", method, command=[sys.executable, "-P"])


def test_a_factorys_batches_can_be_sent_to_a_worker(shapes):
    study = imported_study(write_config(shapes, models={"m": {"pretrain": recipe_from(write_model("factory"))}}))
    make = batches_of(study.run("m", 0).training)
    assert pickle.loads(pickle.dumps(make))(3).pixels.equal(make(3).pixels)


@pytest.mark.cluster
@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_a_script_without_a_main_guard_runs_a_whole_study_once(shapes, cli, method):
    Path("probe.py").write_text("raise SystemExit('imported the wrong file')")
    trained = {"pretrain": recipe_from(write_model("factory"), anchoring={}, workers=1)}
    own = {"dataset": "shapes", "sources": ["day"], "targets": ["day"], "probe": {"kind": "none"}}
    evaluations = {"fit": {"dataset": "shapes", "probe": {"C": 1.0}}, "own": own | {"landscape": {"points": 3}}}
    config = write_config(shapes, models={"m": trained}, evaluations=evaluations, features={"workers": 1})
    process = script("import anchorprobe\nanchorprobe.run('study.yaml')", method)
    cli("run", config, "output=plain", "models.m.pretrain.workers=0", "features.workers=0")
    assert finish(process).count("begun") == 1
    assert largest_gap(trained_weights(), trained_weights("plain")) == 0
    assert results() == results("plain")


@pytest.mark.cluster
@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_loader_that_fails_as_it_starts_does_not_hang_the_exit(method):
    assert "OSError: no more processes" in finish(script(SECOND_WORKER_FAILS, method), 1, seconds=60)


@pytest.mark.cluster
@pytest.mark.parametrize("sent", [signal.SIGKILL, signal.SIGTERM], ids=["killed", "stopped"])
def test_the_fork_server_and_its_workers_end_with_the_command(shapes, sent):
    write_config(shapes, models={"m": {"pretrain": {"steps": 100_000, "checkpoint_every": 5, "workers": 2}}})
    process = script(
        "from anchorprobe.cli import main\nsys.argv[1:] = ['pretrain', 'study.yaml']\nmain()", "forkserver"
    )
    wait_for(saved, process)
    family = psutil.Process(process.pid).children(recursive=True)
    for one in [*(family if sent == signal.SIGTERM else ()), process]:  # A scheduler signals every process.
        os.kill(one.pid, sent)
    assert_all_end(family)
    assert (
        ("stopped: m, seed 0: saved at step" in finish(process, 143)) if sent == signal.SIGTERM else finish(process, -9)
    )
