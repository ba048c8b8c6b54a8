"""A factory's finished work under another Python or torch."""

import runpy
from pathlib import Path

import pytest

from anchorprobe_core.backbones.factories.source import as_written
from anchorprobe_core.storage.hashes import hash_json
from anchorprobe_core.versions import versions
from tests.anchorprobe_core.backbones.test_factories import edit
from tests.making import follow_advice, write_config
from tests.models import recipe_from, write_model

VARIED = '''
def forward(self, x: int, *rest, scale=2.0, **more) -> int:
    """Every Python compiles these otherwise."""
    sizes = [size * 2 for size in rest if size] + sorted({name: 1 for name in more}, key=lambda name: name[::-1])
    try:
        with open(f"{x!r:>{scale}} and {x}" "more", "rb") as file:
            assert x is not None and -1 < x <= 10**2, b"bytes"
    except OSError:
        match x:
            case [first, *_] if first:
                return super().forward(*sizes, **more)
    return file
'''


def function_in(text):
    Path("source.py").write_text(text)
    return runpy.run_path("source.py")["forward"]


def test_a_function_has_one_name_under_every_python():
    """It was the same under 3.11, 3.12 and 3.13. If it moves, every factory's work is named otherwise."""
    assert hash_json(as_written(function_in(VARIED))) == "e1be117733f09f02644b677bde64644c"


def test_a_source_that_was_edited_after_it_was_loaded_does_not_stand_for_the_function():
    loaded = function_in(VARIED)
    edit("source.py", "size * 2", "size * 30")
    assert as_written(loaded) is None


@pytest.fixture
def finished(shapes, cli):
    cli("pretrain", config := write_config(shapes, models={"m": {"pretrain": recipe_from(write_model("factory"))}}))
    return config


def upgrade(monkeypatch, **changes):
    for module in ("anchorprobe.study.models.factories", "anchorprobe_core.backbones.importers.load"):
        monkeypatch.setattr(f"{module}.versions", lambda: versions() | changes)


def test_versions_alone_change_nothing(finished, cli, monkeypatch):
    upgrade(monkeypatch, python="3.99.0", torch="9.0")
    assert "nothing was left" in cli("pretrain", finished).out


@pytest.mark.parametrize("answer", ["--same", "--changed"])
def test_where_an_upgrade_may_have_renamed_it_nothing_is_trained_until_the_user_says(
    finished, cli, monkeypatch, answer
):
    upgrade(monkeypatch, torch="9.0")
    monkeypatch.setattr("anchorprobe_core.backbones.factories.fingerprint._training_trace", lambda *_: "otherwise")
    (stored,) = Path("out/checkpoints").glob("imported-*")
    for command in ("check", "import", "run"):
        message = cli(command, finished, status=2).err
        assert f"for m: {stored}, standard-seed0-" in message
    follow_advice(cli, message, answer)
    assert ("pretrained" in cli("pretrain", finished).out) == (answer == "--changed")
    if answer == "--same":
        (stored / "model.safetensors").write_bytes(b"damaged")
        assert "found done" in cli("pretrain", finished).out


@pytest.mark.parametrize(("pair", "message"), [("out", "expected FOLDER=HASH"), (f"gone={'0' * 32}", "no file")])
def test_a_mistyped_answer_stores_nothing(cli, pair, message):
    assert message in cli("factory", "--same", pair, status=2).err
    assert not list(Path().iterdir())
