"""How `make gpu` runs its parts. The parts and the GPU are stand-ins; `make gpu-dry-run` runs the real ones."""

from pathlib import Path

import pytest

from benchmarks import gpu


@pytest.fixture(autouse=True)
def parts(monkeypatch):
    scripts = {"fails": "raise SystemExit(1)", "works": "print('a figure')", "hangs": "import time; time.sleep(600)"}
    for name, script in scripts.items():
        Path(f"{name}.py").write_text(script)
    monkeypatch.setenv("PYTHONPATH", str(Path.cwd()))
    monkeypatch.setattr(gpu, "PARTS", {name: gpu.Part([name]) for name in scripts} | {"two": gpu.Part(["fails"], 2)})
    monkeypatch.setattr(gpu, "_ASK", "print('A GPU', '0', sep='\\n')")


def test_a_part_that_fails_or_hangs_stops_no_other(monkeypatch, capfd):
    monkeypatch.setattr(gpu, "_SECONDS_OF_A_PART", 3)
    monkeypatch.setattr(gpu, "_SECONDS_TO_END", 1)
    assert gpu.main([], dry_run=False) == 1
    said, _, outcomes = capfd.readouterr().out.partition("== outcomes\n")
    assert "a figure" in said
    starts = ["fails: failed", "works: passed", "hangs: out of time", "two: skipped"]
    assert all(line.startswith(start) for line, start in zip(outcomes.splitlines(), starts, strict=True))


def test_no_part_starts_after_the_deadline_unless_it_is_named(monkeypatch, capfd):
    monkeypatch.setattr(gpu, "_SECONDS", 0)
    assert gpu.main([], dry_run=False) == 1
    assert "a figure" not in capfd.readouterr().out
    assert gpu.main(["works", "two"], dry_run=False) == 0
    assert "a figure" in capfd.readouterr().out
