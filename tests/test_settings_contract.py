"""Each setting changes both the key and the result, or is declared operational.

A case is a study, and one override of it. The key is the names of the stored results, and the result their content.
"""

import contextlib
import shutil
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps
from safetensors.torch import save_file

from anchorprobe import UserError
from anchorprobe.running.runner import perform
from anchorprobe.study.measurements import inference_times_of, landscapes_of
from anchorprobe.study.probes import probes_of
from anchorprobe_core.data.settings import DatasetSettings
from anchorprobe_core.storage.formats import read_metadata
from tests.anchorprobe_core.backbones.test_factories import TWO_STEMS
from tests.making import VIT, study_of, timm_model, write_checkpoint, write_config, write_faint
from tests.models import MYNET, write_two_towers
from tests.test_defaults import groups

FIXED = ["models.m={weights: anchored}"]
BARE = ["models.m={weights: one.safetensors, backbone: vit_tiny_patch16_224, image_size: 16}"]
BARE += ["models.m.backbone_args={patch_size: 4, embed_dim: 16, depth: 2, num_heads: 2}"]
BARE += ["models.m.mean=[0.5, 0.5, 0.5]", "models.m.std=[0.5, 0.5, 0.5]"]
DINO = "vit_small_patch16_224.dino"
OWN = ["evaluations.e.probe={kind: none}"]
FACTORY = ["pretrain.backbone=null", "pretrain.backbone_args=null", "pretrain.factory=mynet.py:build"]
RESNET = ["pretrain.backbone=resnet18", "pretrain.backbone_args={layers: [1, 1, 1, 1], channels: [8, 8, 8, 8]}"]
UNSPLIT = [*FIXED, "datasets.shapes.root=data/day/train", "evaluations.e.sources=null"]
FOGGY = [*FIXED, "datasets.shapes.corruptions={names: [fog]}"]
TUNED = [*FIXED, "evaluations.e.probe={}"]
OUTLIER = ["models.m={precomputed: outlier.npz}", "datasets.shapes.root=uneven", "evaluations.e.probe={}"]
BANK = [*FIXED, "features.references.bank={dataset: shapes}"]
LANDSCAPE = [*OWN, "pretrain.learning_rate=0.05", "pretrain.steps=12", "evaluations.e.landscape={points: 3}"]
INPUT = {"image_size": 8, "crop_pct": 0.8, "mean": [0, 0, 0], "std": [1, 1, 1]}
MASKING = {"mask_probability": 0.9, "mask_per": "sample", "reference_set_size": 6, "augment_references": "false"}


def under(section, given=(), place=None, **values):
    return {
        f"{section}.{name}".lstrip("."): (tuple(given), f"{place or section}.{name}={value}".lstrip("."))
        for name, value in values.items()
    }


def of_model(given, **values):
    return under("models", given, "models.m", **values)


def of_data(given, **values):
    return under("datasets", given, "datasets.shapes", **values)


def of_evaluation(given, **values):
    return under("evaluations", given, "evaluations.e", **values)


ATTENTIVE = [*FIXED, "evaluations.e.probe={kind: attentive, epochs: 2, learning_rates: [0.01]}"]


def of_probe(given, **values):
    return under("probe", given, "evaluations.e.probe", **values)


CASES = {
    **under("", seeds=[1]),
    **under("", ["seeds=auto", "pretrain.steps=1"], first_seed=1),
    **under("pretrain", dataset="pair", domains=["night"], init="plain", steps=4, batch_size=6, **INPUT),
    **under("pretrain", optimizer="sgd", learning_rate=0.01, layer_decay=0.5, min_learning_rate=1e-4, warmup=0.5),
    **under("pretrain", weight_decay=0.5, decay_all="true", momentum=0.5, clip_norm=0.01, label_smoothing=0.2),
    **under("pretrain", label_noise=0.5, drop_path=0.5, ema_decay=0.9, precision="bf16", interpolation="nearest"),
    **under("pretrain", anchoring="{}", schedule="{milestones: [0.5]}"),
    **under("pretrain", ["pretrain.steps=null", "pretrain.epochs=1"], epochs=2),
    **under("pretrain", ["pretrain.optimizer=sgd"], nesterov="false"),
    **under("pretrain", ["pretrain.init=plain", "pretrain.dataset=pair"], zero_head="false"),
    **under("pretrain", ["pretrain.init=both.pth", "pretrain.part=one", f"pretrain.backbone={DINO}"], part="two"),
    **under(
        "pretrain",
        ["pretrain.init=one.safetensors", f"pretrain.backbone={DINO}", "pretrain.image_size=8"],
        follow="timm",
    ),
    **under("pretrain", ["pretrain.backbone=deit_tiny_distilled_patch16_224"], backbone="vit_tiny_patch16_224"),
    **under(
        "pretrain",
        RESNET,
        small_stem="true",
    ),
    **under("pretrain", backbone_args="{patch_size: 4, embed_dim: 16, depth: 1, num_heads: 2}"),
    **under("pretrain", FACTORY, factory="two.py:Net"),
    **under("pretrain", [*FACTORY, "pretrain.factory=two.py:Net", "pretrain.anchoring={}"], stem="[fine, coarse]"),
    **under("pretrain.schedule", ["pretrain.schedule={milestones: [0.5]}"], milestones=[0.2], gamma=0.5),
    **under("pretrain.anchoring", ["pretrain.anchoring={mask_probability: 0.5}"], bank_size=5, **MASKING),
    **under("pretrain.anchoring", ["pretrain.anchoring={mask_probability: 0.9}"], masked_target="label"),
    **under("pretrain.augmentation", crop="pad", min_crop_area=0.9, flip="false", policy="trivial", erase=0.5),
    **under("pretrain.augmentation", ["pretrain.augmentation.erase=0.5"], erase_with="zeros"),
    **under("pretrain.augmentation", mixup=1, cutmix=1, repeats=2, subtract=0.9),
    **under("pretrain.augmentation", ["pretrain.augmentation.policy=trivial"], interpolation="nearest"),
    **under("pretrain.augmentation.subtract", ["pretrain.augmentation.subtract={mask_probability: 0.5}"], **MASKING),
    **of_model([], snapshot=0.5),
    **of_model(["pretrain.init=plain"], blend=0.5),
    **of_model(FIXED, weights="plain"),
    **of_model(BARE, **INPUT, backbone_args="{patch_size: 4, embed_dim: 16, depth: 2, num_heads: 1}"),
    **of_model([*BARE, "models.m.image_size=8"], interpolation="nearest"),
    **of_model([*BARE, "models.m.image_size=8", f"models.m.backbone={DINO}"], follow="timm"),
    **of_model([*BARE, "models.m.backbone=null"], backbone="vit_tiny_patch16_224"),
    **of_model([*BARE, "models.m.weights=both.pth", "models.m.part=one"], part="two"),
    **of_model(["models.m={factory: 'mynet.py:build', image_size: 16}"], factory="two.py:Net"),
    **of_model([*FIXED, *OWN, "models.m.classes_from=shapes"], classes_from="reversed"),
    **of_model(["models.m={precomputed: 0.npz}"], precomputed="1.npz"),
    **under("features", FIXED, pooling="mean", layer=0, views="true", precision="bf16", storage="float16"),
    **under("features", [*FIXED, "features.pooling=cls"], last_blocks=2),
    **under("features.references", FIXED, protocol="nearest", count=2, seed=1, bank="{dataset: shapes}"),
    **under("features.references.bank", BANK, dataset="pair", domains=["day"], size=5),
    **of_probe(FIXED, kind="knn", C=0.1, normalize="l2", solver="sklearn", tol=0.1, max_iter=1, shots=2),
    **of_probe([*FIXED, "datasets.shapes.root=uneven"], class_weight="balanced"),
    **of_probe([*FIXED, "evaluations.e.probe.shots=2"], draws=2, seed=1),
    **of_probe([*OUTLIER, "evaluations.e.metric=accuracy"], select_by="nll"),
    **of_probe([*FIXED, "evaluations.e.probe.kind=anchored"], mask_probability=0.1, masked_target="label"),
    **of_probe([*FIXED, "evaluations.e.probe.kind=knn"], neighbours=3, temperature=1),
    **of_probe(ATTENTIVE, queries=2, learning_rates=[0.1], weight_decay=5, epochs=3),
    **under("features", ATTENTIVE, grid=2),
    **of_probe(
        ["models.m={weights: clip}", "evaluations.e.probe.kind=zero_shot"], prompts="'a {}'", names="{ant: ring}"
    ),
    **of_evaluation(FIXED, sources=["night"], targets=["day"], whole_targets="true", folds=2, dataset="pair"),
    **of_evaluation(FIXED, target_datasets=["pair"], anomalies=["pair"], inference_time="true"),
    **of_evaluation(
        [*FIXED, "evaluations.e.sources=[day, dusk, night]", "datasets.shapes.root=three"], leave_one_out="true"
    ),
    **of_evaluation([*FIXED, "evaluations.e.target_datasets=[pair]"], restrict_classes=["pair"]),
    **of_evaluation([*FIXED, "evaluations.e.sources=[[day, night]]", *TUNED], same_name_is_copy="true"),
    **of_evaluation(OUTLIER, metric="accuracy"),
    **of_evaluation([*FIXED, "datasets.shapes.root=many"], probabilities="true"),
    **of_evaluation(OWN, landscape="{points: 3}"),
    **under("evaluations.landscape", LANDSCAPE, "evaluations.e.landscape", points=5, seed=1),
    **of_data(FIXED, domains=["day"], splits="{train: test, test: train}", limit_per_class=3, corruptions="{}"),
    **of_data([*FIXED, "evaluations.e.probe.shots=2"], draw_by="order"),
    **of_data([*UNSPLIT, "datasets.shapes.root=mirrored"], find_copies="false"),
    **of_data([*UNSPLIT, "datasets.shapes.root=patients"], find_subjects="false"),
    **of_data([*FIXED, "datasets.shapes.root=deep"], pixel_range=[0, 600]),
    **of_data(FIXED, relabel="{cow: bee}"),
    **of_data(UNSPLIT, test_fraction=0.5, split_by="content", seed=1),
    **of_data([*FIXED, *OWN, "models.m.classes_from=shapes"], label_names="reversed.txt"),
    **of_data([*FIXED, "datasets.shapes.root=broken"], on_unreadable="skip"),
    **under("datasets.corruptions", FOGGY, "datasets.shapes.corruptions", names=["noise"], severities=[5]),
}
OPERATIONAL = {
    **under("pretrain", accumulate=2, gradient_checkpointing="true", workers=1, keep_at=[0.5], log_every=1),
    **under("pretrain", checkpoint_every=1, validate_every=0),
    **under("features", batch_size=5, shard_size=7, workers=1),
    **under("", pixel_cache_gb=0, note="hello", report="{thumbnails: false}", verdict="{margin: 2, refits: 0}"),
}
REFUSED_WITHOUT = {"pretrain.stem", "models.backbone", "datasets.on_unreadable"}
HOLD_OTHERS = {
    *("datasets", "models", "evaluations", "pretrain", "features", "pretrain.augmentation", "features.references"),
    *(
        "models.pretrain",
        "models.features",
        "models.probe",
        "models.sweep",
        "evaluations.features",
        "evaluations.probe",
    ),
}
NO_CASE = {
    "models.stem",  # Only training widens it, and `pretrain.stem` has the case.
    "evaluations.positive",  # Like the next, it says how stored answers are scored; see study/test_tasks.py.
    "evaluations.subgroups",
    "datasets.kind",  # This and each kind's own keys only find the images; see data/test_contract.py.
}


def test_every_setting_has_a_case_or_is_declared_operational():
    of_one_kind = tuple(DatasetSettings.__subclasses__())
    settings = [(group, name) for group in groups() if group not in of_one_kind for name in group.model_fields]
    keyed = {group.dotted(name) for group, name in settings if name not in group.operational}
    assert keyed - HOLD_OTHERS - NO_CASE == CASES.keys()
    assert keyed.isdisjoint(OPERATIONAL)


def write_features():
    """The outlier makes the likelihood want a head so weak that it names the larger class only."""
    ids = [file.relative_to("data").as_posix() for file in Path("data").glob("*/*/*/*")]
    for seed in (0, 1):
        np.savez(f"{seed}.npz", ids=ids, values=np.random.default_rng(seed).normal(size=(len(ids), 4)))
    ids = [file.relative_to("uneven").as_posix() for file in Path("uneven").glob("*/*/*/*")]
    values = [[12 if name == "day/train/ant/0.png" else -1 if "/ant/" in name else 1] for name in ids]
    np.savez("outlier.npz", ids=ids, values=values)


@pytest.fixture(scope="module")
def outcome(tmp_path_factory):
    """All cases share one output, so work that is wrongly reused shows as an unchanged result."""
    with contextlib.chdir(folder := tmp_path_factory.mktemp("contract")):
        write_faint("data", ("day", "night"), each=6), write_faint("three", each=4, seed=2)
        write_two_towers()
        write_faint("many", ("day",), list(map(str, range(33))), each=1)
        write_faint("pair", ("day", "night"), ("ant", "bee"), each=6, seed=1)
        write_faint("uneven", ("day",), ("ant", "bee"), each=30), shutil.copytree("data", "broken")
        for file in sorted(Path("uneven/day/train/bee").iterdir())[15:]:
            file.unlink()
        Path("broken/day/test/ant/0.png").write_bytes(b"not a picture")
        for file in sorted(shutil.copytree("data/day/train", Path("mirrored")).glob("*/*")):
            ImageOps.mirror(Image.open(file)).save(file.with_stem(f"x{file.stem}"))
        for file in shutil.copytree("data/day/train", Path("patients")).glob("*/?.png"):
            file.rename(file.with_stem(f"patient{int(file.stem) // 2}{file.parent.name[0] == 'a':d}_{file.stem}"))
        for file in shutil.copytree("data", Path("deep")).rglob("*.png"):
            Image.fromarray(np.asarray(Image.open(file))[..., 0].astype(np.uint16)).save(file)
        Path("reversed.txt").write_text("cow\nbee\nant\n")
        Path("mynet.py").write_text(MYNET), Path("two.py").write_text(TWO_STEMS)
        write_checkpoint("anchored"), write_checkpoint("plain", anchored=False, seed=1)
        one = timm_model(VIT, 16).state_dict()
        save_file(one, "one.safetensors")
        torch.save({"one": one, "two": {name: 2 * tensor for name, tensor in one.items()}}, "both.pth")
        write_features()
        datasets = {name: {"kind": "folders", "root": root} for name, root in (("shapes", "data"), ("pair", "pair"))}
        datasets["reversed"] = datasets["shapes"] | {"label_names": "reversed.txt"}
        evaluations = {"e": {"dataset": "shapes", "sources": ["day"], "probe": {"C": 1.0}}}
        models, recipe = {"m": {"pretrain": {}}}, {"steps": 3, "validate_every": 1}
        write_config("data", datasets=datasets, models=models, evaluations=evaluations, pretrain=recipe)

    @cache
    def found(*overrides):
        with contextlib.chdir(folder):
            study = study_of("study.yaml", *overrides)
            perform(study, study.runs(), ["pretrain", "extract", "probe", "measure"])
            probes = [probe for run in study.runs() for probe in probes_of(run)]
            scored = [file for probe in probes for file in probe.outputs if file not in probe.head_files]
            stored = {file: read_metadata(file, "predictions")["contents"] for file in scored}
            stored |= {one.file: one.file.read_text() for one in (*landscapes_of(probes), *inference_times_of(probes))}
            return set(stored), sorted(stored.values())

    return found


@pytest.mark.parametrize("name", CASES)
def test_a_setting_changes_both_the_key_and_the_result(outcome, name):
    given, change = CASES[name]
    key, result = outcome(*given, change)
    if name in REFUSED_WITHOUT:
        with pytest.raises(UserError):
            outcome(*given)
        return
    assert key != outcome(*given)[0]
    assert result != outcome(*given)[1]


@pytest.mark.parametrize("name", OPERATIONAL)
def test_an_operational_setting_finds_the_same_work(outcome, name):
    assert outcome(OPERATIONAL[name][1])[0] == outcome()[0]
