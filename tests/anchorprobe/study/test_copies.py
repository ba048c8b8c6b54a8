"""Copies of one picture are not independent."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from anchorprobe_core.data.pixels.likeness import are_copies, traits
from PIL import Image, ImageOps

from anchorprobe.study.probes import probes_of
from anchorprobe_core.data.pixels.corruptions import corrupt
from tests.making import (
    FIXED,
    column,
    findings_on,
    imported_study,
    mentions,
    study_of,
    write_checkpoint,
    write_config,
    write_shapes,
)

FOLDERS = {"shapes": {"kind": "folders"}}


def scene(rng, like=None):
    """Smooth, as photographs are. With `like`, half of it is that picture, as within a class."""
    image = Image.fromarray(rng.integers(0, 256, (4, 4, 3), np.uint8)).resize((32, 32), Image.Resampling.BICUBIC)
    return Image.blend(image, like, 0.5) if like else image


def decided(alter, seed=0):
    rng = np.random.default_rng(seed)
    classes = [(look, [scene(rng, look) for _ in range(8)]) for look in (scene(rng) for _ in range(8))]
    return are_copies(
        [
            (np.stack(list(map(traits, own))), np.stack([traits(alter(image, look)) for image in own]))
            for look, own in classes
        ]
    )


@pytest.mark.parametrize("name", ["noise", "blur", "contrast", "brightness", "fog", "jpeg"])
def test_the_strongest_corruptions_are_known_for_copies(name):
    assert decided(lambda image, _: corrupt(image, name, 5, 0))


@pytest.mark.parametrize("alter", [ImageOps.invert, ImageOps.mirror, lambda image: image.rotate(90).resize((50, 40))])
def test_negatives_and_turned_pictures_are_known_for_copies(alter):
    assert decided(lambda image, _: alter(image))


def test_other_pictures_of_the_same_classes_are_not():
    rng = np.random.default_rng(99)
    assert not any(decided(lambda _, look: scene(rng, look), seed) for seed in range(10))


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
        evaluation = {"targets": ["day"], "target_datasets": ["x"], **more}
        datasets = {"x": {"kind": "folders", "root": folder, "layout": "class" if folder == "nested" else None}}
        return findings_on(root, evaluation, datasets=datasets, models={m: {"weights": m} for m in ("model", "other")})

    expected = mean_ood(found("levels"))["half_width"]
    assert mean_ood(found("domains", same_name_is_copy=False))["half_width"] < 0.9 * expected
    for folder in ("domains", "suffixes"):
        assert mean_ood(document := found(folder))["half_width"] == pytest.approx(expected)
        assert mentions(document["choices"], "count each picture once", "x/fog_2, x/fog_3")
    assert mean_ood(found("nested"))["half_width"] == pytest.approx(expected, rel=0.02)
    Path("suffixes/fog_2/blob/test_03_2.jpg").unlink()
    assert mentions(found("suffixes")["choices"], "x/fog_2, x/fog_3")


@pytest.mark.parametrize(("told", "pictures"), [(None, 36), (True, 18)])
def test_other_pictures_with_the_same_names_count_apart_unless_told(shapes, told, pictures):
    study = study_of(write_config(shapes, evaluations={"e": {"dataset": "shapes", "same_name_is_copy": told}}))
    copies = study.data.evaluations["e"].copies
    assert len(np.unique(np.concatenate(list(copies.origins.values())))) == pictures + 72
    assert (copies.copied, copies.namesakes) == ((["night"], []) if told else ([], ["night"]))


def test_a_made_split_that_parts_a_picture_from_its_copy_is_a_leak():
    write_shapes(Path("source"), domains=["day"], train=40, test=0)
    shutil.copytree("source/day/train", "data/day")
    write_fogged(Path("data/day"), "data/fog")
    found = findings_on("data", datasets={"shapes": {"kind": "folders", "split_by": "content"}})
    parts = study_of("study.yaml").data.manifest("shapes").parts
    train, test = ({name[4:-4] for name in parts[key].ids} for key in (("day", "train"), ("fog", "test")))
    assert column(found["cells"], "n_seen") == [0, len(train & test)]
    assert mentions(found["warnings"], f"leak: {len(train & test)} test images of fog are altered copies")
    fed_fog = {"models": {"m": {"pretrain": {"domains": ["fog"], "steps": 1}}}}
    found = findings_on(
        "data", {"targets": ["day"]}, datasets={"shapes": {"kind": "folders", "split_by": "content"}}, **fed_fog
    )
    train, test = ({name[4:-4] for name in parts[key].ids} for key in (("fog", "train"), ("day", "test")))
    assert column(found["cells"], "n_seen") == [len(train & test)]


def test_altered_copies_in_a_pooled_source_are_held_out_together(shapes):
    shutil.copytree(shapes / "day", "data/day")
    write_fogged(Path("data/day"), "data/fog")
    write_checkpoint("model")
    evaluations = {"e": {"dataset": "shapes", "sources": [["day", "fog"]]}}
    study = imported_study(write_config("data", datasets=FOLDERS, models=FIXED, evaluations=evaluations))
    (probe,) = probes_of(study.runs()[0])
    origins = probe.fitted_on(0)[1].tolist()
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
