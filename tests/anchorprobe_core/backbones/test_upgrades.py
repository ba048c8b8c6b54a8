"""A factory's finished work under another Python or torch."""

import runpy
import shlex
import shutil
from pathlib import Path

import pytest

from anchorprobe_core.backbones.factories.code import code_hash
from anchorprobe_core.backbones.factories.source import as_written
from anchorprobe_core.storage.hashes import hash_json
from anchorprobe_core.versions import versions
from tests.anchorprobe_core.backbones.test_factories import edit
from tests.making import follow_advice, study_of, write_config
from tests.models import MYNET, recipe_from, write_model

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
    assert hash_json([as_written(function_in(VARIED))]) == "e1be117733f09f02644b677bde64644c"


def test_a_source_that_was_edited_after_it_was_loaded_does_not_stand_for_the_function():
    loaded = function_in(VARIED)
    edit("source.py", "size * 2", "size * 30")
    assert as_written(loaded) is None


def test_a_comment_that_was_added_after_it_was_loaded_changes_nothing():
    before = as_written(loaded := function_in(VARIED))
    Path("source.py").write_text("# New.\n" + VARIED.replace("    try:", "    # Also.\n    try:"))
    assert as_written(loaded) == before is not None


RARELY_USED = """
from collections import namedtuple
from dataclasses import dataclass, field
from enum import Enum
from torch import nn

ACTS = {"a": lambda x: x + 1, "b": lambda x: x + 2, "c": lambda y: lambda x: x + y}
P = 14
Pair = namedtuple("Pair", "left right")
class Mode(Enum):
    ONE = 15
    def gain(self):
        return self.value
class Scale:
    def __new__(cls):
        return super().__new__(cls) if 11 else None
    @staticmethod
    def __call__(x):
        return x * 12
@dataclass
class Options:
    gains: list = field(default_factory=lambda: [13])
class Net(nn.Module):
    def __init__(self, act, p):
        super().__init__()
        self.act, self._p_ = act, p
    def forward(self, x):
        return Scale()(self.act(x)) * Options().gains[0] * self._p_ * Pair(1, 2).left * Mode.ONE.gain()
"""


def name_of(text, act="a"):
    Path(file := f"net{hash_json(text)}.py").write_text(text)
    scope = runpy.run_path(file)
    return code_hash(scope["Net"](scope["ACTS"][act], scope["P"]))


@pytest.mark.parametrize("old", ["x + 1", "11", "12", "13", "14", "15"])
def test_all_that_a_module_can_reach_is_in_its_name(old):
    assert name_of(RARELY_USED.replace(old, f"{old}0")) != name_of(RARELY_USED)


def test_what_python_adds_to_a_class_is_not():
    """The name was the same under 3.11, 3.13 and 3.14."""
    assert name_of(RARELY_USED) == "900924ace757de390f864ce0303b956c"


def test_lambdas_on_one_line_are_told_apart():
    assert name_of(RARELY_USED, "b") != name_of(RARELY_USED) == name_of(RARELY_USED.replace("x + 2", "x + 5"))


@pytest.fixture
def finished(shapes, cli):
    cli("pretrain", config := write_config(shapes, models={"m": {"pretrain": recipe_from(write_model("factory"))}}))
    return config


def upgrade(monkeypatch, **changes):
    for module in ("anchorprobe.study.models.factories", "anchorprobe_core.backbones.importers.load"):
        monkeypatch.setattr(f"{module}.versions", lambda: versions() | changes)


def rename(monkeypatch):
    upgrade(monkeypatch, torch="9.0")
    monkeypatch.setattr("anchorprobe_core.backbones.factories.fingerprint._training_trace", lambda *_: "otherwise")


def test_versions_alone_change_nothing(finished, cli, monkeypatch):
    upgrade(monkeypatch, python="3.99.0", torch="9.0")
    assert "nothing was left" in cli("pretrain", finished).out


@pytest.mark.parametrize("answer", ["--same", "--changed"])
def test_where_an_upgrade_may_have_renamed_it_nothing_is_trained_until_the_user_says(
    finished, cli, monkeypatch, answer
):
    rename(monkeypatch)
    (stored,) = Path("out/checkpoints").glob("imported-*")
    for command in ("check", "import", "run"):
        message = cli(command, finished, status=2).err
        assert f"for m: {stored}, standard-seed0-" in message
    follow_advice(cli, message, answer)
    assert ("pretrained" in cli("pretrain", finished).out) == (answer == "--changed")
    if answer == "--same":
        (stored / "model.safetensors").write_bytes(b"damaged")
        assert "found done" in cli("pretrain", finished).out
    edit("mynet.py", "nn.ReLU(inplace=True)", "nn.GELU()")  # Under the same versions, that is surely an edit.
    assert "pretrained" in cli("pretrain", finished).out


def test_a_run_whose_import_was_deleted_is_asked_about_too(finished, cli, monkeypatch):
    rename(monkeypatch)
    shutil.rmtree(*Path("out/checkpoints").glob("imported-*"))
    follow_advice(cli, cli("pretrain", finished, status=2).err)
    assert "found done" in cli("pretrain", finished).out


ABLATED = MYNET + "\n\ndef ablated():\n    net = Net(10)\n    net.act = nn.Hardshrink()\n    return net\n"


def places(config):
    return {run.arm.name: run.imports.file.parent for run in study_of(config).runs()}


def test_two_factories_with_equal_weights_each_keep_their_own_work(shapes, cli, monkeypatch):
    Path("mynet.py").write_text(ABLATED)
    models = {name: {"factory": f"mynet.py:{name}", "image_size": 16} for name in ("build", "ablated")}
    cli("import", config := write_config(shapes, models=models))
    before = places(config)
    rename(monkeypatch)
    follow_advice(cli, cli("import", config, status=2).err)
    assert places(config) == before and len(set(before.values())) == 2


def test_where_several_stored_versions_may_be_its_own_the_user_chooses(shapes, cli, monkeypatch):
    entry = write_model("factory")
    Path("mynet.py").write_text(ABLATED)
    cli("import", config := write_config(shapes, models={"a": entry, "b": entry | {"factory": "mynet.py:ablated"}}))
    before = places(config)
    rename(monkeypatch)
    lines = cli("import", config, status=2).err.splitlines()
    offers = [shlex.split(line.partition("factory --same")[2]) for line in lines if "--same" in line]
    assert [len(offer) for offer in offers] == [1] * 4
    of_a, of_b = ({Path(pair.partition("=")[0]): pair for (pair,) in own} for own in (offers[:2], offers[2:]))
    assert "different factories" in cli("factory", "--same", *of_a.values(), status=2).err
    assert "given to another" in cli("factory", "--same", of_a[before["a"]], of_b[before["a"]], status=2).err
    cli("factory", "--same", of_a[before["a"]])
    assert "given to another" in cli("factory", "--same", of_b[before["a"]], status=2).err
    follow_advice(cli, cli("import", config, status=2).err)
    assert places(config) == before


@pytest.mark.parametrize(("pair", "message"), [("out", "expected FOLDER=HASH"), (f"gone={'0' * 32}", "no file")])
def test_a_mistyped_answer_stores_nothing(cli, pair, message):
    assert message in cli("factory", "--same", pair, status=2).err
    assert not list(Path().iterdir())
