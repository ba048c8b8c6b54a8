"""Who gets what share of a machine. The machines are stand-ins."""

import pytest
import torch

from anchorprobe.running.division import Division, _heavy, divide
from anchorprobe.running.room import Room
from anchorprobe.steps.plan import dry_run, make_plan
from anchorprobe.steps.pretraining import Pretraining
from anchorprobe.steps.probing import Probing
from anchorprobe_core.runtime import ranks, shares
from tests.making import floor, imported_study, write_checkpoint, write_config

pytestmark = pytest.mark.usefixtures("blank_figures")

ONE_PASS = {"references": {"count": 1}}


@pytest.fixture(autouse=True)
def eight_cores(monkeypatch):
    monkeypatch.setattr(shares, "usable_cores", lambda: 8)
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "0")  # All that there is.
    monkeypatch.setattr(shares, "_CONTAINER_LIMITS", ())
    monkeypatch.setattr("psutil.virtual_memory", lambda: type("Memory", (), {"total": 64 << 30}))


def division_of(config, jobs="auto"):
    study = imported_study(config)
    plan = make_plan(study, study.runs())
    return divide(study.runs(), plan, dry_run(study.runs(), plan, lambda _: 1), jobs)


def small(division):
    return {(unit.stage, unit.runs[0].arm.name) for unit in division.shares}


def shares_of(division, stage):
    return {step.runs[0].arm.name: share for step, share in division.shares.items() if step.stage == stage}


@pytest.mark.parametrize(("seeds", "jobs", "share"), [(1, 2, 4), (2, 4, 2), (5, 8, 1)])
def test_small_runs_divide_the_cores(shapes, seeds, jobs, share):
    division = division_of(write_config(shapes, seeds=list(range(seeds)), features=ONE_PASS))
    assert (division.jobs, len(division.shares)) == (jobs, 6 * seeds)
    assert shares_of(division, "extract") == shares_of(division, "probe") == {"standard": share, "masked": share}


@pytest.mark.parametrize(("image_size", "threads"), [(16, 1), (64, 2), (160, 4)])
def test_a_trainings_threads_follow_its_own_size_and_neither_other_arms_nor_seeds(
    shapes, monkeypatch, image_size, threads
):
    monkeypatch.setattr("anchorprobe.steps.pretraining._BYTES_OF_A_THREAD", 1 << 20)
    own = {"m": {"pretrain": {"image_size": image_size, "backbone_args": {"patch_size": 8}}}}
    others = {"masked": {"pretrain": {"anchoring": {}}}, "floor": floor(4)}
    sharer = {"early": own["m"] | {"features": {"layer": 0}}}
    for models, seeds in ((own, [0]), (own | others, [0]), (others | own, [0, 1, 2, 3, 4]), (own | sharer, [0])):
        assert shares_of(division_of(write_config(shapes, models=models, seeds=seeds)), "pretrain")["m"] == threads
    assert shares_of(division_of(write_config(shapes, models=sharer)), "pretrain") == {"early": threads}


def test_a_trainings_share_does_not_hang_on_what_is_left(shapes, cli):
    config = write_config(shapes, seeds=[0, 1])
    before = shares_of(division_of(config), "pretrain")["masked"]
    cli("run", config, "--model", "standard", "--jobs", 1), cli("run", config, "--seed", 0, "--jobs", 1)
    assert shares_of(division_of(config), "pretrain") == {"masked": before}


def test_a_large_model_and_a_lopsided_extraction_keep_the_whole_machine(shapes):
    large = {"pretrain": {"image_size": 512, "batch_size": 32, "backbone_args": {"patch_size": 8, "embed_dim": 64}}}
    models = {"a": {"pretrain": {}}, "b": large}
    assert small(division_of(write_config(shapes, models=models))) == {
        ("pretrain", "a"),
        ("probe", "a"),
        ("probe", "b"),
    }
    write_checkpoint("model")
    models = {"floor": floor(4), "m": {"weights": "model"}}
    assert small(division_of(write_config(shapes, models=models))) == {("probe", "floor"), ("probe", "m")}


@pytest.mark.parametrize(
    ("loads", "heavy"), [([5, 4], []), ([1, 20, 1], [20]), ([2, 13, 4], [2, 4, 13]), ([11, 6, 3, 1, 0], [])]
)
def test_a_step_is_heavy_if_it_would_outlast_all_lighter_ones(loads, heavy):
    assert sorted(loads[place] for place in _heavy(dict(enumerate(loads)), 2)) == sorted(heavy)


def test_one_set_of_weights_a_gpu_or_little_memory_leaves_the_machine_undivided(shapes, monkeypatch, pretended):
    assert division_of(write_config(shapes, models={"m": floor(4)})) is None
    config = write_config(shapes, seeds=[0, 1, 2, 3])
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "8192")
    assert (division_of(config).jobs, shares_of(division_of(config), "probe")["masked"]) == (4, 2)
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "3000")
    assert division_of(config) is None
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "0")
    pretended("cuda")
    assert division_of(config) is None


@pytest.mark.parametrize(
    ("gpus", "machine_gb", "step_gb", "at_once", "reason"),
    [
        (None, 64, 6, 4, ""),
        (None, 16, 6, 2, "not 4, since 3 would take about 22.5 GB, and this machine has 17.2"),
        (None, 4, 6, 1, "this machine"),
        ("0", 64, 6, 2, "a GPU has 17.2"),
        ("0,1", 8, 6, 4, ""),
        ("0,1", 64, 9, 2, "a GPU"),
        ("0,1,2,3", 3.5, 9, 3, "this machine"),
    ],
)
def test_no_more_jobs_run_at_once_than_fit(shapes, pretended, monkeypatch, gpus, machine_gb, step_gb, at_once, reason):
    config = write_config(shapes, seeds=[0, 1])
    roomy = division_of(config, 4)
    if gpus:
        pretended("cuda")  # Each has 16 GiB.
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", gpus)
    monkeypatch.setenv("SLURM_MEM_PER_NODE", str(int(machine_gb * 1024)))
    monkeypatch.setattr(Pretraining, "memory", lambda *_: step_gb << 30)
    division = division_of(config, 4)
    assert f"up to {at_once} at a time" in str(division)
    assert reason in str(division) and ("not 4" in str(division)) == bool(reason)
    assert list(division.shares.values()) == list(roomy.shares.values())


def test_a_probe_takes_the_machines_memory_beside_a_gpu_too(shapes, pretended, monkeypatch):
    pretended("cuda")
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "7000")
    monkeypatch.setattr(Probing, "memory", lambda *_: 2 << 30)
    assert "3 would take about 9.7 GB, and this machine" in str(division_of(write_config(shapes, seeds=[0, 1]), 4))


def test_checkpointing_and_16_bits_lower_the_memory_and_not_the_threads(shapes, monkeypatch):
    monkeypatch.setattr("anchorprobe.steps.pretraining._BYTES_OF_A_THREAD", 1 << 20)
    found = []
    for change in ({}, {"precision": "bf16"}, {"gradient_checkpointing": True}):
        study = imported_study(write_config(shapes, pretrain={"image_size": 32, **change}))
        plan = make_plan(study, study.runs())
        previews = dry_run(study.runs(), plan, lambda _: 1)
        found.append((plan[0].memory(previews), plan[0].threads(previews, 64)))
    (full, threads), (half, _), (least, _) = found
    assert full > half > least
    assert [count for _, count in found] == [threads] * 3 and threads > 1


@pytest.mark.parametrize(
    ("gpus", "jobs", "expected"), [("abcd", 2, ["ab", "cd"]), ("abcde", 2, ["ab", "cd"]), ("ab", 3, ["a", "b", "a"])]
)
def test_jobs_get_equal_parts_of_the_gpus_or_share_them(gpus, jobs, expected):
    division = Division(jobs, 1, {}, Room(jobs), tuple(gpus))
    assert ["".join(division.gpus_of(job)) for job in range(jobs)] == expected


def test_a_share_limits_threads_and_cores_and_is_undone(monkeypatch):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(8), raising=False)
    torch.set_num_threads(3)
    try:
        with shares.limited_to(2):
            assert (torch.get_num_threads(), ranks.cores()) == (2, 2)
        assert (torch.get_num_threads(), ranks.cores()) == (3, 8)
    finally:
        torch.set_num_threads(1)
