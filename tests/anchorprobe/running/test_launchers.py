"""Under `accelerate launch`, on the CPU."""

import os
import shutil
import socket
import sys
from pathlib import Path

import pytest

from anchorprobe_core.runtime import ranks
from tests.anchorprobe.running.test_processes import SGD
from tests.making import COMMAND, finish, largest_gap, losses, start, trained_weights, write_config

LAUNCH = [sys.executable, "-m", "accelerate.commands.launch", "--no_python", "--num_processes=2"]
OPEN_MPI = {f"OMPI_COMM_WORLD_{name}": "1" for name in ("RANK", "LOCAL_RANK")}
OPEN_MPI |= {f"OMPI_COMM_WORLD_{name}": "2" for name in ("SIZE", "LOCAL_SIZE")}
WAYS = {
    "mpi": ["--cpu", "--mpirun_hostfile=hosts"],
    "multi_gpu": ["--multi_gpu", "--mixed_precision=bf16", "--dynamo_backend=inductor"],
}


@pytest.mark.cluster
@pytest.mark.parametrize("way", WAYS)
def test_two_processes_match_one(shapes, cli, way):
    if way == "mpi" and not shutil.which("mpirun"):
        pytest.skip("needs MPI")
    Path("hosts").write_text("localhost slots=2\n")
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = f"--main_process_port={free.getsockname()[1]}"
    config = write_config(shapes, models={"m": {"pretrain": SGD}})
    as_root = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1", "OMPI_MCA_plm": "isolated"}
    said = finish(start("run", config, command=[*LAUNCH, port, *WAYS[way], *COMMAND], env=os.environ | as_root))
    assert said.count("in 2 processes") == said.count("report.html") == 1
    assert said.count("warning: accelerate's") == (2 if way == "multi_gpu" else 0)
    cli("run", config, "output=one")
    assert largest_gap(trained_weights(), trained_weights("one")) < 1e-4
    assert losses() == pytest.approx(losses("one"), abs=1e-3)


@pytest.mark.cluster
def test_it_is_said_when_accelerate_starts_one_process_for_two(shapes):
    config = write_config(shapes, models={"m": {"pretrain": {}}})
    said = finish(start("pretrain", config, command=[*LAUNCH, "--cpu", *COMMAND]))
    assert "warning: accelerate launch has started one process" in said
    assert trained_weights()


def test_one_process_of_accelerate_starts_no_more_on_several_gpus(shapes, cli, pretended, monkeypatch):
    pretended("cuda")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1,2")
    assert "on 3 x Pretend GPU" in cli("check", write_config(shapes)).out
    monkeypatch.setenv("ACCELERATE_DYNAMO_MODE", "default")
    said = cli("check", write_config(shapes)).out
    assert "on 1 x Pretend GPU" in said and "has started" not in said
    assert ("--num_cpu_threads_per_process" in said) == (ranks.cores() > 1)  # The tests have one thread.


@pytest.mark.parametrize("variable", ["ACCELERATE_USE_FSDP", "ACCELERATE_USE_DEEPSPEED"])
def test_a_launch_that_would_shard_the_weights_is_refused(shapes, cli, monkeypatch, variable):
    monkeypatch.setenv(variable, "true")
    assert "each process must hold a whole model" in cli("pretrain", write_config(shapes), "--jobs=1", status=2).err


def test_the_tasks_of_mpi_are_ranks_only_if_they_are_told_where_to_meet(monkeypatch):
    monkeypatch.delenv("MASTER_ADDR", raising=False)
    with ranks.environment(OPEN_MPI):
        assert (ranks.is_rank(), ranks.rank(), ranks.world_size()) == (False, 0, 1)
        with ranks.environment({"MASTER_ADDR": "127.0.0.1"}):
            assert (ranks.is_rank(), ranks.rank(), ranks.world_size()) == (True, 1, 2)
