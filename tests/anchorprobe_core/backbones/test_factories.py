"""The user's own module: never stale, never harmed, and never taken from a checkpoint."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file
from torch import nn

import anchorprobe
from anchorprobe import UserError
from anchorprobe.running.runner import perform
from pretrain.model import card_of, initial_model
from tests.making import cached_features, findings_on, imported_study, largest_gap, mentions, study_of, write_config
from tests.models import MYNET, assert_near, imported, own_module, recipe_from, write_model

pytestmark = pytest.mark.usefixtures("blank_figures")

PLAIN = {"image_size": 16, "crop_pct": 1.0, "mean": [0, 0, 0], "std": [1, 1, 1]}
PROJECT = {
    "project/net.py": """
import json
import torch
from torch import nn
from layers import pool, rare
import constants


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.limit = nn.Conv2d(3, 4, 4), 0.3
        self.slope = json.load(open("project/settings.json"))["slope"]
        nn.init.constant_(self.conv.bias, 0.25)

    def forward(self, x):
        from lazily import gain

        if x.mean().item() > self.limit:  # True of the pictures, and not of a dummy input.
            x = rare(x) + constants.SHIFT * constants.Config.scale
        if self.training:
            from augment import OPTIONS

            x = x + OPTIONS["noise"] * torch.randn_like(x)
        return gain * pool(nn.functional.leaky_relu(self.conv(x), self.slope))


def build():
    return Net()


def unrelated():
    return 1
""",
    "project/layers.py": "def pool(x):\n    return x.amin((2, 3))\n\n\ndef rare(x):\n    return x * 3.0\n",
    "project/constants.py": "SHIFT = 1.0\n\n\nclass Config:\n    scale = 5.0\n",
    "project/augment.py": "from collections import UserDict\n\nOPTIONS = UserDict(noise=0.1)\n",
    "project/lazily.py": "gain = 2.0\n",
    "project/settings.json": '{"slope": 0.1}',
}


def write_project():
    Path("project").mkdir()
    for name, text in PROJECT.items():
        Path(name).write_text(text)


def edit(file, old, new):
    assert old in Path(file).read_text()
    Path(file).write_text(Path(file).read_text().replace(old, new))


def pixels_of(root, ids):
    return torch.from_numpy(np.stack([Image.open(root / path) for path in ids])).permute(0, 3, 1, 2).contiguous() / 255


def config_of(root, **models):
    return json.loads(write_config(root).read_text()) | {"models": models}


def live_features(root, model):
    return anchorprobe.features(config_of(root, m=model), model="m", dataset="shapes", domain="day", split="test")


def test_features_are_the_modules_own_at_its_output_or_at_a_named_layer(shapes):
    write_config(shapes, models={"m": write_model("factory") | PLAIN})
    net, found = own_module(seed=0), cached_features("day", "test")
    x = pixels_of(shapes, found.ids)
    assert_near(found.values, net(x))
    # An activation follows it in place.
    assert_near(
        cached_features("day", "test", overrides=["features.layer=norm"]).values, net.norm(net.conv(x)).mean((2, 3))
    )


@pytest.mark.parametrize(
    ("file", "old", "new"),
    [
        ("net.py", "0.25", "0.75"),
        ("net.py", "gain * pool", "gain + pool"),
        ("net.py", "0.3\n", "0.9\n"),
        ("layers.py", "amin", "amax"),
        ("layers.py", "3.0", "4.0"),
        ("constants.py", "1.0", "2.0"),
        ("constants.py", "5.0", "6.0"),
        ("lazily.py", "2.0", "3.0"),
        ("settings.json", "0.1", "0.2"),
    ],
)
def test_a_change_in_any_file_gives_fresh_features(shapes, file, old, new):
    write_project()
    write_config(shapes, models={"m": {"factory": "project/net.py:build", **PLAIN}})
    before = cached_features("night", "test").values
    edit(f"project/{file}", old, new)
    after = cached_features("night", "test").values
    assert not np.allclose(after, before)
    np.testing.assert_array_equal(after, cached_features("night", "test", overrides=["output=clean"]).values)


def test_comments_other_functions_and_a_move_cost_nothing(shapes, forward_rows, monkeypatch):
    write_project()
    write_config(shapes, models={"m": {"factory": "project/net.py:build", **PLAIN}})
    cached_features("night", "test")
    forward_rows.clear()
    edit("project/net.py", "return 1", "return 2")
    monkeypatch.setattr(nn.Module, "patched_in", lambda _: None, raising=False)  # transformers does so when it is used.
    edit("project/layers.py", "    return x * 3.0", '    """Rare."""\n    # Very.\n\n    return x * 3.0')
    Path("project/net.py").rename("project/other.py")
    cached_features("night", "test", overrides=["models.m.factory=project/other.py:build"])
    assert not forward_rows


def test_a_change_after_the_run_began_stores_nothing(shapes):
    write_project()
    study = imported_study(write_config(shapes, models={"m": {"factory": "project/net.py:build", **PLAIN}}))
    edit("project/settings.json", "0.1", "0.2")
    with pytest.raises(UserError, match="makes another module than when this run began"):
        perform(study, study.runs())
    assert not list(Path("out").glob("cache/features/*/shard-*"))


def test_a_change_in_a_library_layer_trains_again_and_keeps_the_old_run(shapes, cli):
    config = write_config(shapes, models={"m": {"pretrain": recipe_from(write_model("factory"), steps=2)}})
    cli("pretrain", config)
    assert "nothing was left" in cli("pretrain", config).out
    edit("mynet.py", "Dropout(0.5)", "Dropout(0.1)")  # It shows in training only.
    cli("pretrain", config)
    assert len(list(Path("out").glob("checkpoints/*-seed0-*/model.safetensors"))) == 2


@pytest.mark.parametrize(
    ("file", "old", "new"),
    [
        ("augment.py", "0.1", "0.2"),
        ("net.py", "return Net()", "n = Net(); n.conv.bias.requires_grad_(False); return n"),
    ],
)
def test_a_change_that_only_training_shows_trains_again_and_keeps_the_old_run(shapes, cli, file, old, new):
    write_project()
    config = write_config(shapes, models={"m": {"pretrain": recipe_from({"factory": "project/net.py:build"}, steps=2)}})
    cli("pretrain", config)
    assert "nothing was left" in cli("pretrain", config).out
    edit(f"project/{file}", old, new)
    cli("pretrain", config)
    assert largest_gap(*map(load_file, Path("out").glob("checkpoints/*-seed0-*/model.safetensors"))) > 0


def test_a_checkpoint_of_ours_follows_the_code_for_its_own_arguments_and_size(shapes, cli):
    Path("mynet.py").write_text(MYNET.replace("def build(width=10)", "def build(width)"))
    recipe = recipe_from({"factory": "mynet.py:build", "backbone_args": {"width": 5}}, steps=2)
    cli("pretrain", write_config(shapes, models={"m": {"pretrain": recipe}}), "pretrain.backbone_args=null")
    trained, (folder,) = (
        cached_features("day", "test", overrides=["pretrain.backbone_args=null"]).values,
        Path("out").glob("checkpoints/*-seed0-*"),
    )
    write_config(shapes, models={"m": {"weights": str(folder), "factory": "mynet.py:build"}})
    assert_near(cached_features("day", "test").values, trained)
    edit("mynet.py", "return self.out", "return 2 * self.out")
    assert_near(cached_features("day", "test").values, 2 * trained)


def test_a_lambda_or_hook_inside_a_module_uses_the_weights_that_are_loaded(shapes):
    def build():
        net, caught = own_module(seed=3), []
        net.norm.register_forward_hook(lambda _, __, output: caught.append(net.out.bias[:4] + output.mean((2, 3))))
        forward = net.forward
        net.forward = lambda x: torch.cat([forward(x), caught.pop()], 1)
        return net

    entry, expected = write_model("factory") | PLAIN, build()
    expected.load_state_dict(torch.load("mynet.pth"))
    found = live_features(shapes, entry | {"factory": build})
    assert_near(found.values, expected(pixels_of(shapes, found.ids)))
    with pytest.raises(UserError, match="have the factory build a new one"):
        live_features(shapes, entry | {"factory": build()})


def test_training_leaves_the_tensors_that_a_factory_wraps_as_they_were(shapes):
    state = own_module().state_dict()
    before = {name: tensor.clone() for name, tensor in state.items()}

    def build():
        net = own_module()
        net.load_state_dict({name: tensor.detach() for name, tensor in state.items()}, assign=True)
        return net

    anchorprobe.run(config_of(shapes, m={"pretrain": recipe_from({"factory": build}, steps=2)}))
    assert largest_gap(state, before) == 0


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_a_scripted_module_gives_its_features_and_a_built_one_takes_no_arguments(shapes):
    net = nn.Sequential(nn.Conv2d(3, 4, 4, 4), nn.BatchNorm2d(4), nn.Flatten()).eval()
    torch.jit.script(net).save("net.pt")
    for scripted in (torch.jit.script(net), lambda: torch.jit.load("net.pt")):
        found = live_features(shapes, {"factory": scripted, **PLAIN})
        assert_near(found.values, net(pixels_of(shapes, found.ids)))
    with pytest.raises(UserError, match="is built already"):
        live_features(shapes, {"factory": net, "backbone_args": {"width": 3}, **PLAIN})


def test_two_projects_keep_their_own_modules_of_one_name(shapes):
    import datasets

    for name, factor in (("a", 2), ("b", 3)):
        Path(name).mkdir()
        Path(name, "datasets.py").write_text(f"FACTOR = {factor}\n")
        Path(name, "net.py").write_text(
            "from torch import nn\nfrom datasets import FACTOR\n"
            "class Net(nn.Module):\n    def forward(self, x):\n        return FACTOR * x.mean((2, 3))\n"
        )
    path = sys.path[:]
    write_config(shapes, models={name: {"factory": f"{name}/net.py:Net", **PLAIN} for name in "ab"})
    assert_near(cached_features("day", "test", "b").values, 1.5 * cached_features("day", "test", "a").values)
    assert (sys.modules["datasets"], sys.path) == (datasets, path)


@pytest.mark.parametrize("name", ["pack/nets/small.py:build", "pack.nets.small:build"])
def test_a_package_is_read_afresh_even_if_the_caller_has_imported_it(name, monkeypatch):
    Path("pack/nets").mkdir(parents=True)
    for file, text in {"__init__": "", "nets/__init__": "", "sizes": "WIDTH = 5\n"}.items():
        Path(f"pack/{file}.py").write_text(text)
    Path("pack/nets/small.py").write_text("from ..sizes import WIDTH\n" + MYNET.replace("width=10", "width=WIDTH"))
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    theirs = __import__("pack.nets.small")
    edit("pack/sizes.py", "5", "7")
    try:
        assert imported(factory=name, image_size=16).features(torch.zeros(1, 3, 16, 16)).shape == (1, 7)
        assert sys.modules["pack"] is theirs
    finally:
        for module in [module for module in sys.modules if module.partition(".")[0] == "pack"]:
            del sys.modules[module]


def test_a_live_module_is_followed_as_it_changes_and_is_left_as_it_was(shapes, forward_rows):
    net = own_module().train()
    found = live_features(shapes, {"factory": net, **PLAIN})
    assert net.training
    assert_near(found.values, net.eval()(x := pixels_of(shapes, found.ids)))
    forward_rows.clear()
    live_features(shapes, {"factory": nn.DataParallel(net), **PLAIN})
    assert not forward_rows
    for change in (
        lambda: net.out.bias.data.add_(1),
        lambda: setattr(net, "act", nn.Tanh()),
        lambda: setattr(net.norm, "eps", 0.5),
    ):
        change()
        assert_near(live_features(shapes, {"factory": lambda: net, **PLAIN}).values, net(x))


def test_a_live_module_trains_in_this_process_beside_others(shapes, capsys):
    net = own_module()
    before = {name: tensor.clone() for name, tensor in net.state_dict().items()}
    tuned = {"pretrain": recipe_from({"factory": net}, anchoring={}, steps=2)}
    output = anchorprobe.run(
        config_of(shapes, tuned=tuned, pooled=nn.Sequential(nn.AdaptiveAvgPool2d(2), nn.Flatten())), processes=2
    )
    assert "a live module runs in this process alone" in capsys.readouterr().out
    assert {cell["model"] for cell in json.loads((output / "results.json").read_text())["cells"]} == {"tuned", "pooled"}
    assert largest_gap(net.state_dict(), before) == 0


def test_random_weights_are_warned_of_and_each_seed_trains_from_its_own(shapes):
    Path("mynet.py").write_text(MYNET)
    entry = {"factory": "mynet.py:build", "image_size": 16}
    assert mentions(findings_on(shapes, models={"m": entry})["warnings"], "leaves weights to chance", "conv.weight")
    models = {"plain": {"pretrain": recipe_from(entry)}, "anchored": {"pretrain": recipe_from(entry, anchoring={})}}
    study = imported_study(write_config(shapes, models=models, seeds=[0, 1]))
    first, second, anchored, _ = (initial_model(run.training, card_of(run.training)).body for run in study.runs())
    assert not torch.equal(first.out.weight, second.out.weight)
    assert torch.equal(first.out.weight, anchored.out.weight)
    assert not torch.equal(*anchored.conv.weight.chunk(2, 1))


def test_an_export_holds_no_code_and_knows_its_factory(shapes, cli):
    findings_on(shapes, models={"m": write_model("factory") | {"backbone_args": {"width": 10}}})
    cli("export", "study.yaml", "--model=m", "--to=exported")
    file = shapes / "day/test/blob/test_00.png"
    expected = anchorprobe.load("exported", factory="mynet.py:build").predict(file)
    assert anchorprobe.load("exported", factory=own_module(seed=5)).predict(file) == expected
    edit("mynet.py", "import torch", "import os, torch; os.makedirs('ran', exist_ok=True)")
    with pytest.raises(UserError, match="no code is taken from a checkpoint"):
        anchorprobe.load("exported")
    assert "no code is taken" in cli("inspect", "exported", status=2).err
    assert not Path("ran").exists()
    assert "Net {'width': 10}" in cli("inspect", "exported", "--factory=mynet.py:build").out
    edit("mynet.py", "nn.ReLU(inplace=True)", "nn.GELU()")
    with pytest.raises(UserError, match="gives other features than the factory that exported was exported with"):
        anchorprobe.load("exported", factory="mynet.py:build")
    assert "is not the code" in cli("inspect", "exported", "--factory=mynet.py:build").out


TWO_STEMS = """
from torch import nn
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.fine, self.coarse = nn.Conv2d(3, 2, 3), nn.Conv2d(3, 2, 7)
    def forward(self, x):
        return self.fine(x).amax((2, 3)) + self.coarse(x).amax((2, 3))
"""


def test_first_layers_that_are_not_found_can_be_named(shapes, cli):
    Path("two.py").write_text(TWO_STEMS)
    config = write_config(
        shapes, models={"m": {"pretrain": recipe_from({"factory": "two.py:Net"}, anchoring={}, steps=1)}}
    )
    assert "Name every such layer in stem" in cli("check", config, status=2).err
    stems = "models.m.pretrain.stem=[fine, coarse]"
    cli("pretrain", config, stems)
    assert cached_features("day", "test", overrides=[stems]).spread.min() > 0


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("def build", "def biuld", 'no function "build" in mynet.py; did you mean "biuld"'),
        ("return Net(width)", "return 1 / 0", "mynet.py, line 19: ZeroDivisionError"),
        ("import torch\n", "import torch, sys; sys.exit(2)\n", "line 2: SystemExit"),
        ("return Net(width)", "return Net(width), width", "gives a tuple, and not a torch.nn.Module"),
        ("return self.out(self.drop(x.view(len(x), -1)))", "return x", "but gives [2, 4, 4, 4] for 2 images"),
        ("nn.Linear(64, width)", "nn.LazyLinear(width)", "pass a batch through it first"),
        ("return Net(width)", "n = Net(width); n.__dict__['out'] = n._modules.pop('out'); return n", "Register every"),
        ("self.drop(x", "nn.functional.dropout(x", "change with its batch or from pass to pass"),
        ("BatchNorm2d(4)", "BatchNorm2d(4, track_running_stats=False)", "change with its batch"),
        ("return Net(width)", "torch.seed(); return Net(width)", "if it draws from a generator of its own"),
    ],
)
def test_a_faulty_factory_is_refused_with_the_cause(shapes, cli, old, new, message):
    Path("mynet.py").write_text(MYNET)
    edit("mynet.py", old, new)
    config = write_config(shapes, models={"m": {"factory": "mynet.py:build", "image_size": 16}})
    (line,) = cli("run", config, status=2).err.splitlines()
    assert message in line
    assert "models.m" in line


def test_logits_in_place_of_features_are_warned_of():
    Path("mynet.py").write_text(MYNET)
    card = imported(factory="mynet.py:build", backbone_args={"width": 1000}, image_size=16).card
    assert mentions(card.origin["warnings"], "may be a classifier's logits")


@pytest.mark.cluster
def test_two_processes_train_a_factory_and_a_transformers_model_as_one_does(shapes, cli):
    """Both have a weight that no pass uses."""
    Path("two.py").write_text(
        TWO_STEMS.replace("    def forward", "        self.idle = nn.Linear(1, 1)\n    def forward")
    )
    entries = {"own": {"factory": "two.py:Net", "stem": ["fine", "coarse"]}, "dino": write_model("registers")}
    recipe = {"anchoring": {}, "optimizer": "sgd", "learning_rate": 0.05, "zero_head": False}
    models = {
        name: {"pretrain": recipe_from(entry, **recipe), "sweep": {"snapshot": [0.5, 1]}}
        for name, entry in entries.items()
    }
    config = write_config(shapes, models=models)
    for count in (1, 2):
        cli("pretrain", config, f"output=out{count}", f"--processes={count}")
    cli("run", config, "output=out2", "--processes=2")
    for arm in study_of(config).experiment.arms:
        assert_near(*(cached_features("day", "test", arm, overrides=[f"output=out{n}"]).values for n in (1, 2)), 1e-4)
