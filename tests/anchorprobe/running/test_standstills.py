"""A launch ends soon, with the cause, when a rank hangs; and goes on for as long as one of them really works."""

import os
import re
import signal
import sys

import psutil
import pytest

from tests.anchorprobe.cluster.conftest import free_ports
from tests.anchorprobe.running.test_processes import assert_all_end, logged
from tests.making import (
    COMMAND,
    finish,
    results,
    run_at_start_of_processes,
    start,
    wait_for,
    write_checkpoint,
    write_config,
)

pytestmark = pytest.mark.cluster
ENDLESS = {"m": {"pretrain": {"steps": 10**9, "log_every": 1, "validate_every": 0, "workers": 0}}}
RANK_1_HANGS_IN = """
import os, time
if os.environ.get("RANK") == "1":
    from {module} import {owner}
    {owner}.{method} = lambda *_: time.sleep(600)
"""
SLOW_PROBES = """
import os, sys, time
seconds = float(os.environ["PROBE_SECONDS"])
if "RANK" in os.environ:
    from anchorprobe.steps.probing import Probing
    probe = Probing.run
    Probing.run = lambda step: time.sleep(seconds) or probe(step)
elif seconds < 300:
    from torch.distributed.elastic.agent.server.local_elastic_agent import LocalElasticAgent as Agent
    barrier = Agent._exit_barrier
    Agent._exit_barrier = lambda agent: setattr(agent, "_exit_barrier_timeout", 1) or barrier(agent)
"""


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setenv("ANCHORPROBE_TIMEOUT", "10")


@pytest.mark.parametrize(
    ("frozen", "cause"), [(1, "rank 1: no answer, so frozen"), (0, "rank 0 or its launcher does not answer")]
)
def test_a_frozen_rank_is_named(shapes, frozen, cause):
    process = start("pretrain", write_config(shapes, models=ENDLESS), "--processes", 2)
    wait_for(logged, process)
    ranks = psutil.Process(process.pid).children()
    next(rank for rank in ranks if rank.environ()["RANK"] == str(frozen)).send_signal(signal.SIGSTOP)
    assert f"error: m, seed 0: no process has made progress for 10 s. {cause}" in finish(process, 2)
    assert_all_end(ranks)


@pytest.mark.parametrize(
    ("stage", "hangs_in", "causes"),
    [
        ("pretrain", "pretrain.batches.Batches.rows", ["in pretrain.learner.step", "in pretrain.batches.__call__"]),
        ("extract", "feature_cache.pooling.Readouts.forward", ["waiting for the others", "in feature_cache.extractor"]),
    ],
)
def test_a_hung_rank_is_found_where_it_is(shapes, cli, monkeypatch, stage, hangs_in, causes):
    module, owner, method = hangs_in.rsplit(".", 2)
    run_at_start_of_processes(RANK_1_HANGS_IN.format(module=module, owner=owner, method=method), monkeypatch)
    write_checkpoint("model")
    config = write_config(shapes, models=ENDLESS if stage == "pretrain" else {"m": {"weights": "model"}})
    (line,) = cli(stage, config, "--processes", 2, status=2).err.splitlines()
    for rank, cause in enumerate(causes):
        assert re.search(rf"rank {rank} \(\S+\): {cause}", line)


def test_a_rank_that_never_starts_is_named(shapes):
    launch = {"RANK": 0, "LOCAL_RANK": 0, "WORLD_SIZE": 2, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_ports(1)[0]}
    alone = start("run", write_config(shapes), env=os.environ | {name: str(value) for name, value in launch.items()})
    assert "rank 1: no answer, so frozen, lost or never started" in finish(alone, 2)


def test_two_agents_finish_probes_that_outlast_their_exit_barrier_and_the_timeout(shapes, monkeypatch):
    """The barrier is cut to a second, unless PROBE_SECONDS is set above its real 300."""
    monkeypatch.setenv("PROBE_SECONDS", os.environ.get("PROBE_SECONDS", "25"))
    run_at_start_of_processes(SLOW_PROBES, monkeypatch)
    config = write_config(shapes, models={"m": {"pretrain": {}}})
    meeting = ["--rdzv-backend=c10d", f"--rdzv-endpoint=127.0.0.1:{free_ports(1)[0]}", "--local-addr=127.0.0.1"]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--nproc-per-node=1", *meeting]
    # The first to start gets rank 0, so the rendezvous is with the agent whose rank has nothing left to do.
    agents = [
        start(f"--rdzv-conf=is_host={host}", "--no-python", *COMMAND, "run", config, command=torchrun)
        for host in (0, 1)
    ]
    assert ["report.html" in finish(agent, seconds=900) for agent in agents] == [True, False]
    assert len(results()) == 4
