"""Copies of one picture are not independent."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from anchorprobe.study.probes import probes_of
from anchorprobe_core.data.manifest import Images
from anchorprobe_core.data.pixels.corruptions import corrupt
from tests.making import (
    FIXED,
    column,
    findings_on,
    floor,
    imported_study,
    mentions,
    study_of,
    write_checkpoint,
    write_config,
    write_shapes,
)

FOLDERS = {"shapes": {"kind": "folders"}}


def write_fogged(source, folder, name="{stem}.jpg", severity=1):
    for file in sorted(source.rglob("*.png")):
        copy = Path(folder, file.parent.relative_to(source), name.format(stem=file.stem))
        copy.parent.mkdir(parents=True, exist_ok=True)
        corrupt(Image.open(file), "fog", severity, 0).save(copy, quality=100)


def mean_ood(found):
    return next(row for row in found["comparisons"] if row["scope"] == "mean OOD")


def test_copies_as_domains_give_the_interval_of_the_same_files_laid_out_as_severities():
    root = write_shapes(Path("data"), test=12)
    for severity in (1, 2, 3):
        for folder in (f"levels/fog/{severity}", f"domains/fog_{severity}"):
            write_fogged(root / "night/test", folder, severity=severity)
        write_fogged(root / "night/test", "nested", f"fog_{severity}/{{stem}}.jpg", severity)
        write_fogged(root / "night/test", f"suffixes/fog_{severity}", f"{{stem}}_{severity}.jpg", severity)
    write_checkpoint("other", anchored=False, seed=1)

    def found(folder, **more):
        evaluation = {"targets": ["day"], "target_datasets": ["x"]}
        datasets = {"x": {"kind": "folders", "root": folder, "layout": "class" if folder == "nested" else None, **more}}
        return findings_on(root, evaluation, datasets=datasets, models={m: {"weights": m} for m in ("model", "other")})

    expected = mean_ood(found("levels"))["half_width"]
    assert mean_ood(found("domains", find_copies=False))["half_width"] < 0.9 * expected
    for folder in ("domains", "suffixes"):
        assert mean_ood(document := found(folder))["half_width"] == pytest.approx(expected)
        assert mentions(document["choices"], '"x": 72 images are taken for altered copies')
    assert mean_ood(found("nested"))["half_width"] == pytest.approx(expected, rel=0.02)
    Path("suffixes/fog_2/blob/test_03_2.jpg").unlink()
    assert mentions(found("suffixes")["choices"], '"x": 71 images are taken for altered copies')


@pytest.mark.parametrize(("told", "pictures"), [(None, 36), (True, 18)])
def test_other_pictures_with_the_same_names_count_apart_unless_told(shapes, told, pictures):
    study = study_of(write_config(shapes, evaluations={"e": {"dataset": "shapes", "same_name_is_copy": told}}))
    parts = study.data.manifest("shapes").parts
    for split, factor in (("test", 1), ("train", 2)):  # The splits use the same names, and stay apart.
        assert len(np.unique([parts[domain, split].origins for domain in ("day", "night")])) == factor * pictures
    assert len(Images.join(list(parts.values())).distinct_groups) == 3 * pictures


@pytest.mark.parametrize("split_by", ["class", "content", "order"])
def test_a_made_split_keeps_a_picture_with_its_copy_in_another_domain(split_by):
    write_shapes(Path("source"), domains=["day"], train=40, test=0)
    shutil.copytree("source/day/train", "data/day")
    write_fogged(Path("data/day"), "data/fog")
    models = {"m": {"pretrain": {"domains": ["fog"], "steps": 1}}}
    found = findings_on("data", datasets={"shapes": {"kind": "folders", "split_by": split_by}}, models=models)
    parts = study_of("study.yaml").data.manifest("shapes").parts
    day, fog = ({name[4:-4] for name in parts[domain, "test"].ids} for domain in ("day", "fog"))
    assert day == fog and 15 < len(day) < 35
    assert column(found["cells"], "n_seen") == [0, 0]
    assert not mentions(found["warnings"], "leak")
    assert mentions(found["choices"], "alone would part") == (split_by == "content")  # Both are in one order.


def test_check_lists_the_copies_of_each_picture(cli):
    root = write_shapes(Path("data"), train=2, test=2)
    Image.open(root / "day/train/blob/test_00.png").resize((64, 64)).save(root / "night/test/ring/x.jpg")
    shutil.copy(root / "day/train/ring/test_01.png", root / "day/test/ring/y.png")
    datasets = {"shapes": {"kind": "folders", "corruptions": {"names": ["jpeg"]}}}
    shown = cli("check", write_config(root, datasets=datasets, models={"m": floor(4)}), "--near-duplicates").out
    listed = [
        sorted(re.findall(r"/data/([^,\s]+)", line)) for line in shown.splitlines() if line.startswith("copies: ")
    ]
    assert sorted(listed) == [
        ["day/test/ring/y.png", "day/train/ring/test_01.png"],
        ["day/train/blob/test_00.png", "night/test/ring/x.jpg"],
    ]
    assert "2 of 24 images are there more than once" in shown


def test_altered_copies_in_a_pooled_source_are_held_out_together(shapes):
    shutil.copytree(shapes / "day", "data/day")
    write_fogged(Path("data/day"), "data/fog")
    write_checkpoint("model")
    evaluations = {"e": {"dataset": "shapes", "sources": [["day", "fog"]]}}
    study = imported_study(write_config("data", datasets=FOLDERS, models=FIXED, evaluations=evaluations))
    (probe,) = probes_of(study.runs()[0])
    origins = probe.fitted_on(0).once_by_id().origins.tolist()
    assert origins[:36] == origins[36:]
    assert len(set(origins)) == 36


def test_repeated_training_files_choose_the_C_that_undoes_them():
    root = write_shapes(Path("data"), domains=["day"], train=10, classes=["a", "b", "c", "d", "e", "f"])
    evaluation = {"probe": {"normalize": "standardize"}}
    (once,) = findings_on(root, evaluation, datasets=FOLDERS)["cells"]
    for file in list(root.glob("day/train/*/*")):
        for number in range(9):
            shutil.copy(file, file.with_stem(f"{file.stem} ({number})"))
    found = findings_on(root, evaluation, datasets=FOLDERS)
    assert found["cells"][0]["C"] == pytest.approx(once["C"] / 10)
    assert found["cells"][0]["nll"] == pytest.approx(once["nll"], abs=1e-2)
    assert mentions(found["warnings"], "540 training images of day repeat others")
