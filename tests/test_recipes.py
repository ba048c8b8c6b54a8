"""The shipped recipes on stand-in data, laid out where each expects its own."""

import contextlib
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from anchorprobe.config.experiment import load_experiment
from anchorprobe_core.backbones import build
from pretrain.settings import MaskingSettings
from tests import layouts
from tests.making import RECIPES, picture, results, write_checkpoint, write_shapes
from tests.models import write_two_towers

ON_CIFAR = [name for name, path in RECIPES.items() if "kind: cifar_c" in path.read_text()]
ANOMALIES = ("ninco", "isun", "textures", "places365", "lsun-crop", "lsun-resize")
CLASSES = ("ant", "bee", "cow")
NARROW = {
    "vit_base": "{embed_dim: 12, depth: 1}",
    "deit": "{embed_dim: 12, depth: 1}",
    "swinv2": "{embed_dim: 4, depths: [1], num_heads: [1]}",
    "resnet18": "{layers: [1, 1, 1, 1], channels: [4, 4, 4, 4]}",
}
"""Building each arm at its full size would take minutes. Another test does so without the weights."""


def write_folders(root, rng, each, parts=("",)):
    for part in parts:
        for label, name in enumerate(CLASSES):
            (folder := Path(root, part, name)).mkdir(parents=True)
            for number in range(each):
                picture(rng, label, side=4).save(folder / f"{number}.png")


def write_cifar(rng, folder, column, train):
    Path(folder).mkdir(parents=True)
    for split, count in (("train", train), ("test", 6)):
        rows = [layouts.Sample(split, n % 3, "", n, np.asarray(picture(rng, n, side=4))) for n in range(count)]
        images = [{"bytes": row.png, "path": None} for row in rows]
        labels = [CLASSES[row.label] if folder == "uoft-cs/cifar100" else row.label for row in rows]
        pd.DataFrame({"img": images, column: labels}).to_parquet(f"{folder}/{split}.parquet")


@pytest.fixture(scope="session")
def stand_ins(tmp_path_factory):
    """With as many training images as the largest batch and the largest reference set take."""
    rng = np.random.default_rng(0)
    with contextlib.chdir(folder := tmp_path_factory.mktemp("recipes")):
        layouts.idx(layouts.samples(each=400))
        Path("data").rename("fashion")
        layouts.flowers102(layouts.samples())
        layouts.stanford_cars(layouts.samples())
        write_folders("data/imagenet", rng, 1400, ["train"])
        write_folders("data/imagenet", rng, 2, ["val"])
        write_folders("data/imagenet-c", rng, 2, ["fog/1", "fog/5"])
        write_folders("data/ucf101", rng, 5, ["train", "test"])
        for name in ("imagenet-r", "imagenet-sketch", "digits/handwritten", "digits/printed", "ninco"):
            write_folders(f"data/{name}", rng, 3)
        for name in (*ANOMALIES[1:], "houses/images"):
            Path("data", name).mkdir(parents=True)
            picture(rng).save(f"data/{name}/1.png")
        write_folders("runs/demo/data", rng, 30, ["handwritten", "printed"])
        write_shapes(Path("data/pacs"), ("photo", "art_painting", "cartoon", "sketch"), 3, 2)
        write_shapes(Path("data/domainnet"), ("real", "sketch", "clipart", "painting"), 3, 2)
        write_cifar(rng, "uoft-cs/cifar10", "label", 150)
        write_cifar(rng, "uoft-cs/cifar100", "fine_label", 5001)
        write_cifar(rng, "data/cifar100", "fine_label", 150)
        for name in ("CIFAR-10-C", "CIFAR-100-C"):
            Path("data", name).mkdir()
            np.save(f"data/{name}/fog.npy", rng.integers(0, 255, (15, 4, 4, 3), np.uint8))
            np.save(f"data/{name}/labels.npy", np.tile([0, 1, 2], 5))
        write_checkpoint("facebook/dinov2-small", anchored=False)
        write_two_towers("siglip", "google/siglip-base-patch16-224")
    return folder


def recipes_in(config):
    return [recipe for arm in load_experiment(config).arms.values() for recipe in arm.origin.recipes]


def made_small(name, stand_ins):
    """Writes the recipe beside the stand-ins, and gives its overrides."""
    for folder in ("data", "uoft-cs", "facebook", "google"):
        Path(folder).symlink_to(stand_ins / folder)
    shutil.copytree(stand_ins / "runs", "runs")
    text = RECIPES[name].read_text().replace("/usr/share/datasets/fashion-mnist", str(stand_ins / "fashion"))
    Path("recipe.yaml").write_text(text)
    narrow = [f"pretrain.backbone_args={args}" for key, args in NARROW.items() if f"backbone: {key}" in text]
    return ["recipe.yaml", f"cache_dir={stand_ins / 'cache'}", *narrow]


@pytest.mark.parametrize("name", RECIPES)
def test_every_recipe_passes_check(cli, stand_ins, name):
    assert re.search(r"report +all runs", cli("check", *made_small(name, stand_ins)).out)


@pytest.mark.parametrize("name", ON_CIFAR)
def test_the_cifar_recipes_run_at_toy_size(cli, stand_ins, blank_figures, name):
    arguments = [*made_small(name, stand_ins), "seeds=[0]", "pretrain.epochs=null", "pretrain.steps=4"]
    arguments += ["pretrain.batch_size=4", "pretrain.image_size=8", "datasets.cifar.limit_per_class=20"]
    recipe = Path("recipe.yaml")
    recipe.write_text(recipe.read_text().replace("500, 5000, ", "").replace("points: 11", "points: 3"))
    cli("run", *arguments, "--jobs", 1)
    experiment = load_experiment(recipe)
    assert {row["model"] for row in results(experiment.output)} == experiment.arms.keys()
    own = {"label-noise": "sweep.control", "alpha": "sweep.control", "reference-sets": "sweep.control"}
    own |= {"landscape": "landscape-ood", "protocols": "inference"}
    assert (experiment.output / f"figures/cifar.{own.get(name.removeprefix('paper-'), 'severity')}.pdf").exists()


@pytest.mark.parametrize("name", RECIPES)
def test_every_recipe_builds_its_models(cli, name):
    assert name in cli("init").out
    cli("init", name)
    recipes = {recipe.anchoring is not None: recipe for recipe in recipes_in(Path(f"{name}.yaml"))}
    for anchored, recipe in recipes.items():
        if recipe.init or recipe.factory:  # `check` builds those.
            continue
        card = build.untrained_card(recipe, small_stem=recipe.small_stem)
        card = card.model_copy(update={"num_classes": 7, "anchored": anchored})
        with torch.device("meta"):
            x = torch.zeros(2, 6 if anchored else 3, *[card.preprocessing.image_size] * 2)
            assert build.create(card, drop_path=recipe.drop_path).net(x).shape == (2, 7)


@pytest.mark.parametrize("name", sorted(RECIPES.keys() - {"study-pacs"}))
def test_label_masking_comes_with_a_control_that_is_masked_alike(name):
    recipes = recipes_in(RECIPES[name])

    def alike(chosen):
        return {
            str([[getattr(recipe.masking, key) for key in MaskingSettings.model_fields], recipe.label_noise])
            for recipe in chosen
        }

    labelled = [recipe for recipe in recipes if recipe.variant() == "masked-label"]
    assert alike(labelled) == alike(recipe for recipe in recipes if recipe.variant() == "control")


@pytest.mark.parametrize("name", [name for name, path in RECIPES.items() if "shares checkpoints" in path.read_text()])
def test_a_recipe_shares_the_checkpoints_that_it_says_it_does(name):
    (named,) = re.findall(r"shares checkpoints with ([\w-]+)", RECIPES[name].read_text())
    own, other = (load_experiment(RECIPES[one]) for one in (name, named))
    ours, theirs = ({str(arm.origin.recipe.key()) for arm in one.arms.values()} for one in (own, other))
    assert own.checkpoint_dir == other.checkpoint_dir
    assert ours <= theirs or theirs <= ours
