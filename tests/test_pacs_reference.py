"""The whole pipeline on real images and weights, against figures from plain timm and scikit-learn."""

import os

import pytest

import anchorprobe
from tests.making import ROOT, results


@pytest.mark.skipif("ANCHORPROBE_PACS" not in os.environ, reason="needs the PACS sample and the hub")
def test_pacs_matches_plain_timm_and_scikit_learn():
    output = anchorprobe.run(ROOT / "configs/pacs.yaml", [f"datasets.pacs.root={os.environ['ANCHORPROBE_PACS']}"])
    resnet = [95.24, 55.24, 31.90, 30.48, 38.10, 28.10, 45.71, 74.29]
    dinov2 = [98.57, 72.38, 63.33, 45.24, 74.29, 73.81, 70.95, 80.95]
    assert [100 * float(row["accuracy"]) for row in results(output)] == pytest.approx(resnet + dinov2, abs=1.5)
