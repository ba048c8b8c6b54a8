"""The GPUs here are stand-ins: a script for the driver's tool, and torch's answers about a V100."""

import os
from pathlib import Path

import pytest
import torch

from anchorprobe_core.runtime import devices
from tests.making import write_config

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a usable GPU")


@pytest.fixture(autouse=True)
def visible(monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    devices._missing_kernels.cache_clear()
    yield
    devices._missing_kernels.cache_clear()


def driver_says(monkeypatch, text, status=0):
    Path("nvidia-smi").write_text(f"#!/bin/sh\necho '{text}'\nexit {status}\n")
    Path("nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", os.getcwd(), prepend=os.pathsep)


def test_a_run_says_what_it_runs_on_and_why_not_on_the_gpu(shapes, cli, monkeypatch):
    driver_says(monkeypatch, "Tesla V100, 470.57")
    models = {"a": {"pretrain": {"workers": 0}}, "b": {"pretrain": {"workers": 1, "precision": "bf16"}}}
    config = write_config(shapes, models=models, features={"workers": 0})
    assert "here, it would run on the CPU" in cli("check", config).out
    first, second, *_ = cli("run", config).out.splitlines()
    assert first.startswith("running on the CPU (")
    assert first.endswith(
        "in 1 process; pretraining in bf16 or fp32, with 0 or 1 loader worker; "
        "extraction in fp32, with 0 loader workers"
    )
    assert second.startswith(f"warning: a GPU is left unused: torch {torch.__version__}")
    assert "cannot use the Tesla V100 (driver 470.57)" in second
    assert "in 1 process, in bf16" in Path("out/report.html").read_text()


def test_no_warning_for_a_gpu_that_is_hidden_or_withheld(monkeypatch):
    driver_says(monkeypatch, "No devices were found", status=6)
    assert devices.why_no_gpu() is None
    driver_says(monkeypatch, "Tesla V100, 470.57")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert devices.why_no_gpu() is None


@pytest.mark.parametrize(("capability", "usable"), [((7, 0), False), ((8, 9), True), ((9, 0), True)])
def test_a_gpu_without_kernels_is_named_and_not_used(monkeypatch, capability, usable):
    def no_kernel(*_, **__):
        raise RuntimeError("no kernel image is available")

    answers = {"is_available": True, "get_device_capability": capability, "get_device_name": "Tesla"}
    for name, answer in (answers | {"get_arch_list": ["sm_75", "sm_86", "sm_90"]}).items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer: answer)
    monkeypatch.setattr(torch, "ones", no_kernel)
    assert devices.chosen_device().type == ("cuda" if usable else "cpu")
    assert devices.why_no_gpu() is None if usable else "the Tesla is sm_70, and torch" in devices.why_no_gpu()


@pytest.mark.parametrize(
    ("has_bf16", "precision", "hints"),
    [
        (True, "fp32", ["features.precision: tf32 or bf16"]),
        (True, "tf32", []),
        (False, "fp32", ["pretrain.precision: fp16", "features.precision: fp16"]),
    ],
)
def test_fp32_on_a_gpu_is_named_once_with_the_key_that_helps(shapes, cli, monkeypatch, has_bf16, precision, hints):
    config = write_config(shapes, seeds=[0, 1], features={"precision": precision})
    assert "hint" not in cli("check", config).out
    monkeypatch.setattr(devices, "chosen_device", lambda: torch.device("cuda"))
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda _: has_bf16)
    lines = [line for line in cli("check", config).out.splitlines() if line.startswith("hint")]
    assert all(hint in line for hint, line in zip(hints, lines, strict=True))
