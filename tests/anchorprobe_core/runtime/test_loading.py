import multiprocessing
import os
import signal
import time
from types import SimpleNamespace

import pytest
import torch

from anchorprobe_core.errors import UserError
from anchorprobe_core.runtime import loading, ranks
from anchorprobe_core.runtime.devices import CPU, Cuda
from anchorprobe_core.runtime.loading import default_workers, load_batches
from anchorprobe_core.runtime.terminal import begin_command

GPU = Cuda(torch.device("cuda"))
SRUN = {"RANK": 3, "WORLD_SIZE": 16, "LOCAL_WORLD_SIZE": 8, "SLURM_CPUS_ON_NODE": 96, "SLURM_STEP_NUM_TASKS": 16}


@pytest.mark.parametrize(
    ("cores", "environment", "launching", "workers"),
    [
        (12, SRUN, 1, 11),  # srun has bound the rank to its share.
        (128, SRUN, 1, 11),  # It has not.
        (96, SRUN | {"SLURM_STEP_NUM_TASKS": 2}, 1, 11),  # It has started a torchrun on each node.
        (48, {"RANK": 0, "WORLD_SIZE": 8, "LOCAL_WORLD_SIZE": 8}, 1, 5),
        (48, {}, 8, 5),
        (4, {}, 8, 0),
        (64, {}, 1, 16),
    ],
)
def test_a_gpu_process_gets_workers_for_its_share_of_the_cores(monkeypatch, cores, environment, launching, workers):
    monkeypatch.setattr(ranks, "cores", lambda: cores)
    for name, value in environment.items():
        monkeypatch.setenv(name, str(value))
    assert default_workers(GPU, launching) == workers


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(loading, "timeout", lambda: 4)


def numbered(key):
    return torch.full((3,), key)


def test_a_frozen_worker_is_replaced_and_every_batch_comes_once(capsys):
    found = []
    with load_batches(numbered, range(30), CPU, workers=2) as batches:
        for batch in batches:
            found.append(int(batch[0]))
            if len(found) == 5:
                frozen = multiprocessing.active_children()[0]
                os.kill(frozen.pid, signal.SIGSTOP)
    assert found == list(range(30))
    assert "a loader worker gave no batch" in capsys.readouterr().out
    assert frozen.exitcode == -signal.SIGKILL


def slow_at_first(key):
    time.sleep(1.5 * (key == 0))
    return numbered(key)


def test_a_batch_that_is_merely_slow_is_still_made():
    with load_batches(slow_at_first, range(4), CPU, workers=1) as batches:
        assert [int(batch[0]) for batch in batches] == [0, 1, 2, 3]


def test_a_read_that_never_ends_is_given_up(monkeypatch):
    monkeypatch.setattr(loading, "timeout", lambda: 1)
    monkeypatch.setattr(loading, "_TRIES", 2)
    with load_batches(time.sleep, [600], CPU, workers=1) as batches, pytest.raises(UserError, match="gave no batch"):
        next(batches)


def test_a_killed_worker_is_named_though_another_is_frozen_and_none_is_left(monkeypatch):
    monkeypatch.setattr(loading, "timeout", lambda: 600)
    with load_batches(numbered, range(99), CPU, workers=2) as batches:
        next(batches)
        frozen, killed = workers = multiprocessing.active_children()
        os.kill(frozen.pid, signal.SIGSTOP)
        killed.kill()
        with pytest.raises(UserError, match="killed by SIGKILL, as when memory runs out"):
            list(batches)
    assert not any(worker.is_alive() for worker in workers)


def test_leaving_early_stops_workers_that_are_stuck():
    with load_batches(time.sleep, [0, 0, 600, 600], CPU, workers=2) as batches:
        next(batches), next(batches)
        workers = multiprocessing.active_children()
    assert [worker.is_alive() for worker in workers] == [False, False]


@pytest.mark.parametrize(("load", "step", "hints"), [(1.0, 1.0, 1), (0.1, 1.0, 0)])
def test_a_gpu_that_waits_for_its_loader_is_said_to_once(monkeypatch, capsys, load, step, hints):
    """The clock and the GPU are stand-ins. Slow starts do not count."""
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)

    def loader(make, keys, *_):
        for key in keys:
            clock.now += load if key else 100
            yield make(key)

    begin_command()
    monkeypatch.setattr(loading, "time", clock)
    monkeypatch.setattr(loading, "_loader", loader)
    for _ in range(2):
        with load_batches(int, range(60), GPU, 0, "features.workers") as batches:
            for expected, batch in zip(range(60), batches, strict=True):
                assert batch == expected
                clock.now += step
    assert capsys.readouterr().out.count("raise features.workers") == hints
