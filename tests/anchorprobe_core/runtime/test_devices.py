"""Which device is taken. The GPUs are pretend ones, or a script that stands in for the driver's tool."""

import os
import re
import sys
from pathlib import Path

import pytest
import torch

import anchorprobe
from anchorprobe_core.backbones.build import Normalise
from anchorprobe_core.data.pixels.preprocessing import Preprocessing
from anchorprobe_core.errors import UserError
from anchorprobe_core.runtime import devices
from anchorprobe_core.runtime.devices import chosen_device
from anchorprobe_core.runtime.processes import join
from anchorprobe_core.runtime.ranks import environment
from tests.making import ROOT, cached_features, floor, write_checkpoint, write_config

PACKAGES = ["anchorprobe", "anchorprobe_core", "anchoring", "feature_cache", "pretrain", "probe"]


@pytest.fixture(autouse=True)
def kernels_are_looked_for_anew():
    devices._missing_kernels.cache_clear()
    yield
    devices._missing_kernels.cache_clear()


def driver_says(monkeypatch, text, status=0):
    Path("nvidia-smi").write_text(f"#!/bin/sh\necho '{text}'\nexit {status}\n")
    Path("nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", os.getcwd(), prepend=os.pathsep)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)


def test_one_module_names_the_kinds_of_device():
    naming = re.compile(
        r"""torch\.(cuda|mps)\b|["'](cuda|mps|nccl)["':]|CUDA_VISIBLE|\.is_(cuda|mps)|\.type (==|!=|in)"""
    )
    files = (file for package in PACKAGES for file in (ROOT / package).rglob("*.py"))
    assert [file.name for file in files if naming.search(file.read_text())] == ["devices.py"]


def test_a_small_run_says_what_it_runs_on_and_why_not_on_the_gpu(shapes, cli, monkeypatch):
    driver_says(monkeypatch, "Tesla V100, 470.57")
    models = {"a": {"pretrain": {"workers": 0}}, "b": {"pretrain": {"workers": 1, "precision": "bf16"}}}
    config = write_config(shapes, models=models, features={"workers": 0})
    assert "here, it would run on the CPU" in cli("check", config).out
    first, second, *_ = cli("run", config, "--jobs=1").out.splitlines()
    assert first.startswith("running on the CPU (")
    assert first.endswith(
        "in 1 process; pretraining in bf16 or fp32, with 0 or 1 loader worker; "
        "extraction in fp32, with 0 loader workers"
    )
    assert second.startswith(f"warning: a GPU is left unused: torch {torch.__version__}")
    assert "cannot use the Tesla V100 (driver 470.57)" in second
    assert "in 1 process, in bf16" in Path("out/report.html").read_text()


@pytest.mark.parametrize(
    "command", [["run"], ["step", "pretrain", "--model=standard", "--seed=0"]], ids=["run", "slurm"]
)
def test_a_large_job_stops_with_the_cause_and_its_advice_works(shapes, cli, monkeypatch, command):
    driver_says(monkeypatch, "Tesla V100, 470.57")
    monkeypatch.setattr("pretrain.loop.train", lambda *_: sys.exit(7))
    config = write_config(shapes, models={"standard": {"pretrain": {"steps": 10**10}}})
    assert "warning: here, `run` would stop: the GPU cannot be used" in cli("check", config).out
    refusal = cli(*command, config, status=2).err
    assert re.search(r"would take about [\d,]+ days\. torch .* cannot use the Tesla V100 \(driver 470.57\)", refusal)
    assert not Path("out/defaults.json").exists()
    monkeypatch.setenv(*re.search(r"To run on the CPU anyway, set (\w+)=(\w+)$", refusal).groups())
    assert "GPU" not in cli(*command, config, status=7).out


def test_only_the_passes_that_are_left_count_also_from_python(shapes, cli, monkeypatch):
    driver_says(monkeypatch, "Tesla V100, 470.57")
    write_checkpoint("model")
    config = write_config(shapes, models={"m": {"weights": "model"}}, features={"references": {"count": 2}})
    monkeypatch.setattr("anchorprobe.steps.speeds.Speeds.of_passes", lambda _, count, *__: 75.0 * count)
    assert "about 4 hours" in cli("extract", config, status=2).err  # 108 images, twice each.
    with pytest.raises(UserError, match="about 90 minutes"):
        cached_features("day", "train")
    cached_features("day", "test"), cached_features("night", "test")
    assert "about 3 hours" in cli("extract", config, status=2).err


@pytest.mark.parametrize("vendor", ["0x10de", "0x8086"])
def test_a_driver_that_fails_is_the_cause_only_where_there_is_a_card(monkeypatch, vendor):
    Path("pci/0000:00:04.0").mkdir(parents=True)
    Path("pci/0000:00:04.0/vendor").write_text(f"{vendor}\n")
    monkeypatch.setattr(devices, "_PCI_DEVICES", Path("pci"))
    driver_says(monkeypatch, "NVIDIA-SMI has failed", status=9)
    cause = "NVIDIA's driver does not work (nvidia-smi: NVIDIA-SMI has failed)"
    assert devices.why_no_gpu() == (cause if vendor == "0x10de" else None)
    driver_says(monkeypatch, "No devices were found", status=6)
    assert devices.why_no_gpu() is None


def test_one_machine_of_several_names_its_unusable_gpu_before_it_joins(monkeypatch):
    driver_says(monkeypatch, "Tesla V100, 470.57")
    with environment({"RANK": "1", "WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "1"}), pytest.raises(UserError, match="V100"):
        join()


def test_features_and_predictions_warn_of_it_too(shapes, cli, monkeypatch, capsys):
    driver_says(monkeypatch, "Tesla V100, 470.57")
    config = write_config(shapes, models={"m": floor(2)}, evaluations={"e": {"dataset": "shapes", "sources": ["day"]}})
    cached_features("day", "test")
    assert "a GPU is left unused" in capsys.readouterr().out
    cli("run", config), cli("export", config, "--model=m", "--to=exported")
    said = cli("predict", "exported", shapes / "day/test/blob")
    assert "a GPU is left unused" in said.err and "GPU" not in said.out


def test_the_cpu_is_taken_without_a_question_to_cuda(monkeypatch):
    monkeypatch.delattr(torch.cuda, "is_available")
    assert chosen_device("cpu") is chosen_device(torch.device("cpu")) is devices.CPU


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

    driver_says(monkeypatch, "")
    answers = {"is_available": True, "get_device_capability": capability, "get_device_name": "Tesla"}
    for name, answer in (answers | {"get_arch_list": ["sm_75", "sm_86", "sm_90"]}).items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer: answer)
    monkeypatch.setattr(torch, "ones", no_kernel)
    assert chosen_device().is_gpu == usable
    assert devices.why_no_gpu() is None if usable else "the Tesla is sm_70, and torch" in devices.why_no_gpu()


@pytest.mark.parametrize("kind", ["cuda", "mps"])
@pytest.mark.parametrize("choice", [("ACCELERATE_USE_CPU", "1"), ("CUDA_VISIBLE_DEVICES", "")], ids=lambda one: one[0])
def test_a_gpu_is_taken_unless_the_cpu_is_chosen(pretended, monkeypatch, kind, choice):
    pretended(kind)
    assert chosen_device().place.type == chosen_device(f"{kind}:0").place.type == kind
    monkeypatch.setenv(*choice)
    assert chosen_device() is devices.CPU


@pytest.mark.parametrize("name", ["cuda:1", "mps", "gpu", "cuda:x", "", 0])
def test_a_device_that_is_not_there_is_refused_by_name(pretended, name):
    pretended("cuda")
    with pytest.raises(UserError, match=f'no device "{name}" here; the choices are auto, cpu, cuda$'):
        anchorprobe.load(".", device=name)


@pytest.mark.parametrize(
    ("has_bf16", "precision", "hints"),
    [
        (True, "fp32", ["features.precision: tf32 or bf16"]),
        (True, "tf32", []),
        (False, "fp32", ["pretrain.precision: fp16", "features.precision: fp16"]),
    ],
)
def test_fp32_on_a_gpu_is_named_once_with_the_key_that_helps(shapes, cli, pretended, has_bf16, precision, hints):
    config = write_config(shapes, seeds=[0, 1], features={"precision": precision})
    assert "hint" not in cli("check", config).out
    pretended("cuda", bf16=has_bf16)
    lines = [line for line in cli("check", config).out.splitlines() if line.startswith("hint")]
    assert all(hint in line for hint, line in zip(hints, lines, strict=True))


def test_several_processes_on_a_mac_take_the_cpu(pretended, monkeypatch):
    pretended("mps")
    assert chosen_device(processes=2) is devices.CPU
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert chosen_device() is devices.CPU


def test_mps_gets_contiguous_inputs(pretended):
    pretended("mps")
    normalise = Normalise(Preprocessing(image_size=8), chosen_device())
    assert normalise(torch.zeros(2, 8, 8, 3, dtype=torch.uint8)).is_contiguous()


@pytest.mark.parametrize(
    ("on_mps", "fault"),
    [("x.flip(1)", "gives other features than on the CPU"), ("x.double().float()", r"does not run \(Cannot convert")],
)
def test_a_model_that_goes_wrong_on_mps_caches_nothing(shapes, pretended, on_mps, fault):
    Path("net.py").write_text(
        "import torch\nclass Net(torch.nn.Conv2d):\n    def forward(self, x):\n"
        f"        return super().forward({on_mps} if x.is_mps else x).flatten(1)\n"
        "def build():\n    return Net(3, 2, 8, 8)\n"
    )
    write_config(shapes, models={"m": {"factory": "net.py:build", "image_size": 16}})
    pretended("mps")
    with pytest.raises(UserError, match=rf"on the Apple GPU \(MPS\), .* {fault}.*; set ACCELERATE_USE_CPU=1"):
        cached_features("day", "test")
    assert not list(Path("out").glob("cache/features/*/shard*"))
