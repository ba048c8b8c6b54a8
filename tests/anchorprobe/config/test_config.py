import subprocess
import sys
from pathlib import Path

import pytest

from anchorprobe.config.experiment import load_experiment
from anchorprobe_core.errors import UserError
from tests.making import SWIN, VIT, read_config, write_checkpoint, write_config

ALIAS_BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 30))


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("seed=[0]", 'study.yaml: no key "seed"; did you mean "seeds"?'),
        ("image_size=32", 'study.yaml: no key "image_size"; did you mean "pretrain.image_size"?'),
        ("batch_size=8", 'did you mean "pretrain.batch_size" or "features.batch_size"?'),
        ("dataset=shapes", 'no key "dataset"; did you mean "datasets"?'),
        ("pretrain.epoch=1", 'study.yaml: pretrain: no key "epoch"; did you mean "epochs"?'),
        ("models.masked.pretrain.anchoring.mask_probabilty=1", 'models.masked.pretrain.anchoring: no key "mask_pr'),
        ("models.masked.pretrain.anchoring.masked_target=unifrom", 'did you mean "uniform"?'),
        ("models.masked.sweep={features.references.cuont: [1]}", 'did you mean "count"?'),
        ("models.masked.image_size=32", "image_size belongs under `pretrain`"),
        ("features.references.count=0", "features.references.count: input should be greater than 0, got 0"),
        ("evaluations.shapes.probe.C=-1", 'probe.C: expected "auto" or a positive number'),
        ("evaluations.shapes.dataset=shape", 'no dataset "shape"; did you mean "shapes"?'),
        ("evaluations.shapes.sources=[Days]", 'sources: no domain "Days" in dataset "shapes"; did you mean "day"?'),
        ("datasets.shapes.kind=list", 'did you mean "lists"?'),
        ("datasets.shapes.root=dta/pacs", 'no folder "dta/pacs"; did you mean "data/pacs"?'),
        ("models.masked.pretrain.backbone=vit_tiny_patch16_22", 'did you mean "vit_tiny_patch16_224"?'),
        ("models.last={weights: resnet18.a1_in1kk}", 'did you mean "resnet18.a1_in1k"?'),
        ("models.last={weights: facebook/dinov2-smal}", 'did you mean "facebook/dinov2-small"?'),
        ("models.masked.pretrain.backbone_args.dept=1", "dept"),
        ("models.masked.pretrain.anchoring.reference_set_size=3", "count is 4, but a bank of 3 images"),
        ("models.masked.features={pooling: mean, last_blocks: 3}", "last_blocks is 3"),
        ("models.masked.pretrain.batch_size=64", "only 36 images"),
        ("models.masked.pretrain.epochs=1", "either epochs or steps"),
        ("models.maskd.pretrain.steps=2", 'no model "maskd"; did you mean "masked"?'),
        ("models.masked.sweep={pretrain.accumulate: [1, 2]}", "differ only in accumulate"),
        ("pretrain.augmentation.policy=rand-m7.5", "pretrain.augmentation.policy"),
        ("evaluations.shapes.probe.kind=none", "name the domains that trained the classifier"),
        ("evaluations.shapes={dataset: shapes, sources: [night], probe: {kind: none}}", "so that is not ID"),
        ("seeds=[1, 1]", "holds a seed twice"),
        ("seeds", "expected key=value"),
    ],
)
def test_a_mistake_is_one_line_before_any_training(shapes, cli, override, message):
    Path("data/pacs").mkdir(parents=True)
    (line,) = cli("run", write_config(shapes), override, status=2).err.splitlines()
    assert line.startswith("error: ")
    assert message in line
    assert not list(Path().rglob("log.jsonl"))


@pytest.mark.parametrize("arguments", [["--help"], ["run", "study.yaml", "pretrain.epoch=1"]])
def test_help_and_config_errors_import_nothing_heavy(shapes, arguments):
    write_config(shapes)
    command = [sys.executable, "-X", "importtime", "-m", "anchorprobe", *arguments]
    imported = {
        line.split("|")[-1].strip()
        for line in subprocess.run(command, capture_output=True, text=True).stderr.splitlines()
    }
    assert "typer" in imported
    assert not imported & {"torch", "numpy", "sklearn", "matplotlib"}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_yaml_is_read_as_people_mean_it(encoding):
    Path("c.yaml").write_bytes("a: 1e-3\r\nb: no\r\nc: café\r\nd: 2026-01-31".encode(encoding))
    assert read_config(Path("c.yaml")) == {"a": 0.001, "b": "no", "c": "café", "d": "2026-01-31"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: 1\na: 2", 'line 2: found duplicate key "a"'),
        ("a:\n\tb: 1", "line 2"),
        ("", "expected `key: value` lines"),
        ("#" * 100_001, "larger than the limit"),
        ("a: " + "[" * 500, "nested deeper than the limit"),
        (ALIAS_BOMB, "aliases expand past the limit"),
        ("a: &a [*a]", "aliases expand past the limit"),
    ],
    ids=range(7),
)
def test_bad_yaml_is_refused(text, message):
    Path("c.yaml").write_text(text)
    with pytest.raises(UserError, match=message):
        read_config(Path("c.yaml"))


def test_an_override_leaves_aliases_alone():
    Path("c.yaml").write_text("a: &shared {x: 1}\nb: *shared")
    assert read_config(Path("c.yaml"), ["a.x=2"]) == {"a": {"x": 2}, "b": {"x": 1}}


def test_a_sweep_expands_and_the_model_has_the_last_word(shapes):
    sweep = {"pretrain.anchoring.masked_target": ["uniform", "label"], "features.references.count": [1, 2]}
    evaluations = {"e": {"dataset": "shapes", "features": {"references": {"count": 9, "protocol": "diverse"}}}}
    config = write_config(shapes, models={"m": {"pretrain": {}, "sweep": sweep}}, evaluations=evaluations)
    arms = load_experiment(config).arms
    arm = arms["m(masked_target=label,count=2)"]
    assert len(arms) == 4
    assert arm.origin.recipe.anchoring.masked_target == "label"
    assert (arm.features["e"].references.protocol, arm.features["e"].references.count) == ("diverse", 2)


def test_the_limit_on_arms_is_for_all_models_and_comes_before_any_is_made(shapes, monkeypatch):
    models = {name: {"weights": "w", "sweep": {"probe.seed": list(range(250))}} for name in "ab"}
    assert len(load_experiment(write_config(shapes, models=models)).arms) == 500
    monkeypatch.setattr("anchorprobe.config.arms._arm", None)
    with pytest.raises(UserError, match=r"models.c: .* limit of 500 models"):
        load_experiment(write_config(shapes, models=models | {"c": {"weights": "w"}}))


def test_a_sweep_can_be_set_by_its_dotted_key(shapes):
    config = write_config(shapes, models={"sweep": {"pretrain": {}, "sweep": {"probe.C": [1]}}})
    overrides = [
        "models.sweep.sweep.probe.C=[2]",
        "models.sweep.sweep.pretrain.steps=[3,4]",
        "models.sweep.probe.seed=5",
    ]
    arms = load_experiment(config, overrides).arms
    assert {name: (arm.origin.recipe.steps, arm.probes["shapes"].seed) for name, arm in arms.items()} == {
        "sweep(C=2,steps=3)": (3, 5),
        "sweep(C=2,steps=4)": (4, 5),
    }


def test_a_warm_start_can_drop_the_shared_architecture(shapes, cli):
    write_checkpoint("swin", architecture=SWIN)
    write_checkpoint("deep", architecture=VIT | {"backbone_args": VIT["backbone_args"] | {"depth": 3}})
    config = write_config(shapes, models={"m": {"pretrain": {"init": "deep", "backbone": None, "anchoring": {}}}})
    assert "with backbone_args {'patch_size'" in cli("check", config, status=2).err
    for init in ("deep", "swin"):
        cli("check", config, "models.m.pretrain.backbone_args=null", f"models.m.pretrain.init={init}")
