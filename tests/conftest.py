import os

# Before torch loads. One thread makes runs comparable to the bit, and nothing may be downloaded.
os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", GLOO_SOCKET_IFNAME="lo", COLUMNS="200")
os.environ.update(WANDB_MODE="offline", WANDB_ERROR_REPORTING="false")
if "ANCHORPROBE_PACS" not in os.environ:
    os.environ["HF_HUB_OFFLINE"] = "1"
if "ANCHORPROBE_GPU" not in os.environ:
    os.environ["CUDA_VISIBLE_DEVICES"] = ""

import gc
import sys
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from anchorprobe.cli import main
from anchorprobe_core.data.manifest import Images
from anchorprobe_core.data.pixels.decoding import for_looking
from tests.making import forget_accelerates_device, write_shapes
from tests.planted import write_data
from tests.pretending.machine import pretend

gc.set_threshold(100_000)  # As the command does.


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def shapes(tmp_path_factory):
    """Two domains of three classes, as folders and as lists. Tests must not change it."""
    return write_shapes(tmp_path_factory.mktemp("shapes"))


@pytest.fixture(scope="session")
def planted(tmp_path_factory):
    """One domain with many test images, for `tests/planted.py`."""
    return write_data(tmp_path_factory.mktemp("planted"))


@pytest.fixture
def cli(monkeypatch, capsys):
    """Run the command line in this process, with --verbose unless it is to be `brief`."""

    def run(*arguments, status=0, brief=False):
        if not brief and arguments[:1] in [("run",), ("report",), ("compare",), ("demo",)]:
            arguments = (arguments[0], "--verbose", *arguments[1:])
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["anchorprobe", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        out, err = capsys.readouterr()
        assert (stop.value.code or 0) == status, out + err
        return SimpleNamespace(out=out, err=err)

    return run


@pytest.fixture
def pretended(monkeypatch):
    """Call it with cuda or mps. The machine then has that GPU until the test ends."""

    def begin(kind, **abilities):
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
        forget_accelerates_device()
        stack.callback(forget_accelerates_device)
        return stack.enter_context(pretend(kind, **abilities))

    with ExitStack() as stack:
        yield begin


@pytest.fixture
def forward_rows(monkeypatch):
    """A list that gains the number of rows of each forward pass of extraction."""
    from feature_cache.pooling import Readouts

    rows, forward = [], Readouts.forward
    monkeypatch.setattr(Readouts, "forward", lambda self, x: (rows.append(len(x)), forward(self, x))[1])
    return rows


@pytest.fixture
def decoded(monkeypatch):
    """A list that gains the id of each image that is decoded. A look at a file's header does not count."""
    found, open_image = [], Images.open

    def counted(self, row, decode=for_looking):
        found.extend([] if getattr(decode, "__name__", "") == "peek" else [self.ids[row]])
        return open_image(self, row, decode)

    monkeypatch.setattr(Images, "open", counted)
    return found


@pytest.fixture
def blank_figures(monkeypatch):
    """For tests that write reports and never look at them: drawing takes most of a small study's time."""
    monkeypatch.setattr("anchorprobe.report.canvas.render", lambda _: {"svg": b"<svg/>", "pdf": b"%PDF"})
