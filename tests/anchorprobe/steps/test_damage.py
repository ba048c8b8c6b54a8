"""Whatever can be derived is made again when it is damaged, and the numbers are those from before."""

import errno
import os
import shutil
from pathlib import Path

import pytest
from PIL import Image

from anchorprobe import UserError
from anchorprobe.running.runner import perform
from anchorprobe_core.backbones.checkpoint import is_whole
from anchorprobe_core.storage import formats
from tests.making import findings_of, study_of, write_checkpoint, write_config

HARMS = {
    "cut": lambda content: content[: len(content) // 2],
    "emptied": lambda content: b"",
    "flipped": lambda content: content[:-4] + bytes([content[-4] ^ 1]) + content[-3:],
}
DERIVED = [
    "probes/*/target-*",
    "probes/*/anomalies-*",
    "probes/*/head-*",
    "banks/*",
    "checkpoints/imported-*/model.safetensors",
    "checkpoints/imported-*/references.safetensors",
    "checkpoints/*-seed0-*/references.safetensors",
    "checkpoints/*-seed0-*/seen.safetensors",
    "cache/banks/*/diverse-*",
    "cache/features/*/manifest.json",
]


@pytest.fixture(scope="module")
def finished(shapes, tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        write_checkpoint("model")
        Path("odd").mkdir()
        for colour in ("teal", "olive"):
            Image.new("RGB", (16, 16), colour).save(f"odd/{colour}.png")
        bank = {"references": {"protocol": "diverse", "count": 2, "bank": {"dataset": "shapes", "size": 6}}}
        models = {
            "fixed": {"weights": "model", "features": bank},
            "warm": {"pretrain": {"init": "model", "anchoring": {}}},
        }
        datasets = {"odd": {"kind": "folders", "root": str(folder / "odd")}}
        evaluations = {"e": {"dataset": "shapes", "sources": ["day"], "anomalies": ["odd"], "probe": {"C": 1.0}}}
        return folder, findings_of(write_config(shapes, models=models, datasets=datasets, evaluations=evaluations))


@pytest.fixture
def before(finished):
    shutil.copytree(finished[0], ".", dirs_exist_ok=True)
    return finished[1]


@pytest.mark.parametrize("harm", HARMS)
@pytest.mark.parametrize("pattern", DERIVED)
def test_a_damaged_file_is_made_again(before, pattern, harm, capsys):
    files = {file: file.read_bytes() for file in Path("out").glob(pattern)}
    assert files
    for file, content in files.items():
        file.write_bytes(HARMS[harm](content))
    if not pattern.startswith("probes"):  # So that there is work which needs the file.
        for needed in [*Path("out").glob("probes/*/target-*"), *Path("out").glob("cache/features/*/shard-*")]:
            needed.unlink()
    (trained,) = Path("out").glob("checkpoints/*-seed0-*/model.safetensors")
    written = trained.stat().st_mtime_ns
    after = findings_of("study.yaml")
    assert [after[key] for key in ("cells", "anomalies")] == [before[key] for key in ("cells", "anomalies")]
    shown = capsys.readouterr().out
    assert all(f"{file} is damaged, and is made again" in shown for file in files)
    assert all(file.read_bytes() != HARMS[harm](content) for file, content in files.items())
    assert trained.stat().st_mtime_ns == written


@pytest.mark.parametrize("line", [bytes(8), b"\xff", b"[1]", b'{"stdp": 1}', b'{"step": "x"}'])
def test_a_damaged_line_of_the_log_is_counted_and_the_rest_is_kept(before, line):
    (log,) = Path("out").glob("checkpoints/*/log.jsonl")
    log.write_bytes(line + b"\n" + log.read_bytes())
    after = findings_of("study.yaml")
    assert after["training"] == before["training"]
    assert set(after["warnings"]) - set(before["warnings"]) == {
        "warm, seed 0: its training curve leaves out 1 damaged line(s) of log.jsonl"
    }


def test_a_damaged_header_does_not_stop_the_cache_commands(before, cli):
    os.truncate(next(Path("out").glob("cache/features/*/manifest.json")), 20)
    assert "(damaged header)" in cli("cache", "list", "study.yaml").out
    assert "manifest.json" in cli("cache", "verify", "study.yaml", status=2).err
    cli("extract", "study.yaml")
    assert "are intact" in cli("cache", "verify", "study.yaml").out


def test_a_file_of_a_newer_release_is_not_taken_for_damaged(before):
    file = next(Path("out").glob("probes/*/target-*"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(formats.VERSIONS, "predictions", 99)
        file.write_bytes(newer := formats.pack_arrays("predictions", {}, {}))
    perform(study := study_of("study.yaml"), study.runs(), ["probe"])
    assert file.read_bytes() == newer


def test_a_full_disk_is_not_taken_for_damage(before, cli, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    error = cli("run", "study.yaml", status=2).err
    assert "No space left on device" in error
    assert "damaged" not in error
    with pytest.raises(UserError, match="No space left"):
        is_whole(next(Path("out").glob("checkpoints/*-seed0-*/model.safetensors")), Path("memory"))
