import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw
from sklearn.datasets import load_sample_images

from anchorprobe_core.data import near_duplicates as search
from anchorprobe_core.data.manifest import Images
from tests.making import write_config


def pictures(count):
    """Crops of photographs that do not overlap, and line drawings in one outline, in turn."""
    rng, photographs = np.random.default_rng(0), load_sample_images().images
    for n in range(count // 2):
        top, left = 170 + n // 8 % 3 * 80, n % 8 * 80
        yield Image.fromarray(photographs[0][top : top + 80, left : left + 80])
        sketch = Image.new("RGB", (160, 160), "white")
        ImageDraw.Draw(sketch).ellipse((10, 10, 150, 150), outline="black", width=2)
        ImageDraw.Draw(sketch).line(rng.integers(30, 130, 16).tolist(), "black", 2)
        yield sketch


def images_of(own, first=0):
    hashes = [f"{first + n:032x}" for n in range(len(own))]
    return Images.of(hashes, hashes, "x" * len(own), lambda row, _: own[row], range(len(own)))


def test_the_search_finds_what_comparing_all_pairs_finds(monkeypatch):
    monkeypatch.setattr(search, "_BLOCK", 19)
    monkeypatch.setattr(search, "_CHUNK", 7)
    known = [*pictures(40), Image.new("RGB", (9, 9), "white")]
    asked = [image.resize((57, 90)) for image in known[::-3]] + [*pictures(48)][40:]
    details = [search.detail(np.stack(list(map(search.thumbnail, side)))) for side in (asked, known)]
    expected = set(map(tuple, np.argwhere(details[0] @ details[1].T >= search.SIMILARITY)))
    found = {pair[:2] for pair in search.near_duplicates(images_of(asked, 100), images_of(known))}
    assert found == expected == {(row, 40 - 3 * row) for row in range(1, 14)}
    assert search.near_duplicates(images_of(known), images_of(known)) == []


@pytest.mark.parametrize(
    ("scoring", "expected"),
    [
        ({}, ["day/test/a/x", "night/test/b/y"]),
        ({"whole_targets": True}, ["day/test/a/x", "night/test/b/y", "night/train/a/z"]),
    ],
)
def test_check_lists_each_copy_with_its_training_image(cli, scoring, expected):
    places = [f"{domain}/{split}/{name}" for domain in ("day", "night") for split in ("train", "test") for name in "ab"]
    for n, image in enumerate(every := list(pictures(16))):
        Path("data", places[n // 2]).mkdir(parents=True, exist_ok=True)
        image.save(f"data/{places[n // 2]}/{n}.png")
    originals = {"day/test/a/x": 0, "night/test/b/y": 3, "night/train/a/z": 1}
    for name, n in originals.items():
        every[n].resize((64, 64)).save(f"data/{name}.jpg", quality=60)
    evaluations = {"e": {"dataset": "shapes", "sources": ["day"], **scoring}}
    datasets = {"shapes": {"kind": "folders", "corruptions": {"names": ["jpeg"]}}}
    config = write_config("data", datasets=datasets, evaluations=evaluations, models={"m": {"weights": "pixels"}})
    shown = cli("check", config, "--near-duplicates").out
    found = re.findall(r"near duplicate .*/data/(\S+)\.jpg is like \S+/(\d+)\.png", shown)
    assert {name: int(n) for name, n in found} == {name: originals[name] for name in expected}
    assert f"{len(expected)} of " in shown
