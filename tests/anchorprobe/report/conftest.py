import contextlib
import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest

import anchorprobe
from anchorprobe.report import canvas
from tests.making import floor, write_config, write_faint


@pytest.fixture(scope="package")
def study(tmp_path_factory):
    """Seeds, draws, sweeps, corruptions and a class that some heads lack. Its figures are kept, and not rendered."""
    with contextlib.chdir(folder := tmp_path_factory.mktemp("report")), pytest.MonkeyPatch.context() as patch:
        shutil.rmtree(write_faint("data") / "dusk/train/cow")
        shifts = {"names": ["noise", "fog", "contrast"], "severities": [1, 3, 5]}
        config = write_config(
            "data",
            seeds=[0, 1],
            verdict={"refits": 2},
            report={"costs": True},
            datasets={
                "shapes": {"kind": "folders"},
                "other": {"kind": "folders", "root": str(write_faint("other", ["lab"], seed=1)), "corruptions": shifts},
            },
            models={
                "base": floor(8),
                "masked": {"pretrain": {"anchoring": {}}},
                "small": {"weights": "pixels", "sweep": {"image_size": [4, 1, 2]}},
            },
            evaluations={
                "pairs": {"dataset": "shapes", "probe": {"C": 1, "shots": [3, 1, None], "draws": 2}},
                "held": {"dataset": "shapes", "leave_one_out": True, "whole_targets": True, "probe": {"C": 1}},
                "shifted": {"dataset": "other", "probe": {"C": 1}},
            },
        )
        drawings = []
        patch.setattr(canvas, "render", lambda draw: {"svg": b"", "pdf": str(drawings.append(draw) or len(drawings))})
        results = anchorprobe.results(anchorprobe.run(config).resolve())
        return SimpleNamespace(
            folder=folder,
            output=results.output,
            results=results,
            predictions=results.predictions(),
            document=json.loads(Path("out/results.json").read_text()),
            figure=lambda name: drawings[int((folder / f"out/figures/{name}.pdf").read_text()) - 1](),
        )
