"""Whole commands in processes of their own, each beside the same command in one process."""

import os
import sys
from pathlib import Path

import pytest
import torch

from tests.gpu import HAS_GPU
from tests.making import COMMAND, column, finish, largest_gap, losses, results, start, trained_weights, write_config
from tests.pretending.machine import placement

pytestmark = pytest.mark.skipif(not HAS_GPU, reason="`make gpu` and its dry run give new processes a GPU")
STEADY = {"optimizer": "sgd", "precision": "fp32", "learning_rate": 0.01}
"""A recipe that does not magnify rounding."""
ANCHORED = {"m": {"pretrain": {"anchoring": {}, **STEADY}}}
TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--no-python"]
ACCELERATE = [sys.executable, "-m", "accelerate.commands.launch", "--no_python"]
TELL_OF_NCCL = os.environ | {"NCCL_DEBUG": "VERSION"}
several_gpus = pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs several GPUs")


def assert_as_alone():
    assert largest_gap(trained_weights(), trained_weights("alone")) < 1e-4
    assert losses() == pytest.approx(losses("alone"), abs=1e-2)


def test_jobs_that_share_the_gpu_and_their_pixels_give_the_results_of_one(gpu, shapes, cli):
    config = write_config(shapes, pretrain=STEADY)
    jobs = start("run", config, "--jobs", 2)
    cli("run", config, "output=alone", "pixel_cache_gb=0")
    said = finish(jobs)
    assert f"{gpu.name}, in 1 process for each of 2 jobs" in said
    assert any(Path("out").glob("**/pixels/**/*.safetensors"))
    assert column(results(), "accuracy") == column(results("alone"), "accuracy")


@pytest.mark.parametrize("launcher", [TORCHRUN, [*ACCELERATE, "--num_processes=1"]], ids=["torchrun", "accelerate"])
def test_one_rank_under_a_launcher_trains_as_a_plain_process(cuda, shapes, cli, launcher):
    config = write_config(shapes, models=ANCHORED)
    rank = start("run", config, command=[*launcher, *COMMAND], env=TELL_OF_NCCL)
    cli("run", config, "output=alone")
    said = finish(rank)
    assert f"1 x {cuda.name}" in said
    assert placement() or ("NCCL version" in said) == (launcher is TORCHRUN)
    assert_as_alone()


@several_gpus
@pytest.mark.parametrize("how", ["--processes", "accelerate"])
def test_several_gpus_give_the_results_of_one(cuda, shapes, cli, how):
    config = write_config(shapes, models=ANCHORED)
    if how == "accelerate":
        ranks = start(
            "run", config, command=[*ACCELERATE, "--multi_gpu", "--num_processes=2", "--main_process_port=0", *COMMAND]
        )
    else:
        ranks = start("run", config, "--processes=2")
    cli("run", config, "output=alone", "--processes=1")
    assert f"2 x {cuda.name}" in finish(ranks)
    assert_as_alone()


@several_gpus
def test_several_gpus_are_dealt_out_to_jobs(cuda, shapes, cli):
    config, count = write_config(shapes, pretrain=STEADY), len(cuda.gpus())
    jobs = start("run", config, "--jobs", count)
    cli("run", config, "output=alone", "--processes=1")
    assert "and 1 GPU each" in finish(jobs)
    assert column(results(), "accuracy") == column(results("alone"), "accuracy")
