"""Small datasets, models and configs for the tests, and real processes to run them in."""

import csv
import json
import os
import shlex
import subprocess
import sys
import time
from itertools import product
from pathlib import Path

import numpy as np
import safetensors.numpy
import timm
import torch
from accelerate.state import AcceleratorState
from PIL import Image
from safetensors.torch import load_file

import anchorprobe
from anchorprobe.config.experiment import load_experiment
from anchorprobe.config.merging import merged
from anchorprobe.config.yaml_file import parse_config, read_text
from anchorprobe.findings.document import gather
from anchorprobe.running.runner import perform
from anchorprobe.steps.importing import import_missing
from anchorprobe.study.report_inputs import report_inputs
from anchorprobe.study.study import Study
from anchorprobe_core.backbones import build
from anchorprobe_core.backbones.checkpoint import REFERENCES_FILE, ModelCard, References
from anchorprobe_core.data.load import load_manifest
from anchorprobe_core.data.pixels.preprocessing import Preprocessing
from anchorprobe_core.data.settings import KINDS
from anchorprobe_core.storage.hashes import HASH, hash_array

ROOT = Path(__file__).parent.parent
RECIPES = {path.stem: path for path in sorted(ROOT.glob("configs/**/*.yaml"))}
COMMAND = [sys.executable, "-P", "-m", "anchorprobe"]
CLASSES = ("blob", "ring", "train")
VIT = {
    "backbone": "vit_tiny_patch16_224",
    "backbone_args": {"patch_size": 4, "embed_dim": 16, "depth": 2, "num_heads": 2},
}
SWIN = {
    "backbone": "swinv2_tiny_window8_256",
    "backbone_args": {"patch_size": 2, "embed_dim": 8, "depths": [2, 2], "num_heads": [1, 2], "window_size": 4},
}


def picture(rng, label=0, brightness=0, side=16):
    """Noise in which the class shows as a stronger colour channel."""
    pixels = rng.integers(0, 120, (side, side, 3)) + brightness
    pixels[..., label % 3] += 60
    return Image.fromarray(pixels.astype(np.uint8))


def scene(rng, like=None):
    """Smooth, as photographs are. With `like`, half of it is that picture, as within a class."""
    image = Image.fromarray(rng.integers(0, 256, (4, 4, 3), np.uint8)).resize((32, 32), Image.Resampling.BICUBIC)
    return Image.blend(image, like, 0.5) if like else image


def write_shapes(root, domains=("day", "night"), train=12, test=6, classes=CLASSES):
    rng = np.random.default_rng(0)
    for index, domain in enumerate(domains):
        for split, count in (("train", train), ("test", test)):
            lines = []
            for label, name in enumerate(classes):
                (root / domain / split / name).mkdir(parents=True)
                for number in range(count):
                    lines.append(f"{domain}/{split}/{name}/test_{number:02d}.png {label}\n")
                    picture(rng, label, 60 * (index % 2)).save(root / lines[-1].rsplit(" ", 1)[0])
            (root / f"{domain}_{split}.txt").write_text("".join(lines))
    return root


def manifest_of(kind, sibling=None, **settings):
    return load_manifest("data", KINDS[kind](kind=kind, **settings), Path("memory/hashes"), sibling)


def write_config(root, name="study.yaml", **changes):
    """A study of `root`. `models` and `evaluations` replace the usual ones; other keys are merged in."""
    config = {
        "output": "out",
        "datasets": {"shapes": {"kind": "lists", "root": str(root)}},
        "pretrain": {"dataset": "shapes", "domains": ["day"], **VIT, "image_size": 16, "crop_pct": 1.0},
        "evaluations": {"shapes": {"dataset": "shapes", "probe": {"C": 1.0}}},
        # Both would add a third to the suite's time, and have tests of their own.
        "verdict": {"refits": 0},
        "report": {"costs": False},
    }
    config["pretrain"] |= {"steps": 6, "batch_size": 8}
    config["models"] = {"standard": {"pretrain": {}}, "masked": {"pretrain": {"anchoring": {}}}}
    whole = {key: changes.pop(key) for key in ("models", "evaluations") if key in changes}
    Path(name).write_text(json.dumps(merged(config, changes) | whole))
    return Path(name)


def study_of(config, *overrides):
    return Study(load_experiment(Path(config), overrides))


def imported_study(config, *overrides):
    study = study_of(config, *overrides)
    import_missing(study.runs())
    return study


def write_checkpoint(folder, anchored=True, seed=0, bank=None, architecture=VIT):
    """Random weights. The stem's halves differ, so the features really depend on the reference."""
    torch.manual_seed(seed)
    preprocessing = Preprocessing(image_size=16, crop_pct=1.0)
    card = ModelCard(**architecture, num_classes=3, anchored=anchored, preprocessing=preprocessing)
    net = randomised(build.create(card).net)
    build.save_model(Path(folder), card, net.state_dict())
    if anchored:
        rng = np.random.default_rng(seed + 1)
        pixels = np.stack([picture(rng, label, 5 * label) for label in range(12)])
        bank = bank or References(pixels, np.array(list(map(hash_array, pixels)), HASH), preprocessing.geometry())
        bank.write(Path(folder, REFERENCES_FILE))
    return card, net


def backbone_of(architecture):
    write_checkpoint("model", anchored=False, architecture=architecture)
    return build.load_model(Path("model/model.safetensors"))


@torch.no_grad()
def randomised(net):
    """Initialisations leave biases, and whole residual branches, at zero, which would hide a mix-up."""
    for parameter in net.parameters():
        parameter += 0.05 * torch.randn_like(parameter)
    return net.eval()


def results(output="out", name="results"):
    with Path(output, f"{name}.csv").open(newline="") as file:
        return list(csv.DictReader(file))


def losses(output="out"):
    return [float(row["nll"]) for row in results(output)]


def trained_weights(output="out"):
    (file,) = Path(output).glob("checkpoints/*-seed*/model.safetensors")
    return load_file(file)


def largest_gap(first, second):
    assert first.keys() == second.keys()
    return max(float((first[name] - second[name]).abs().max()) for name in first)


def start(*arguments, command=COMMAND, **options):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.Popen([*command, *map(str, arguments)], **pipes, **options)


def finish(process, status=0, seconds=240):
    try:
        output = process.communicate(timeout=seconds)[0]
    finally:
        process.kill()
    assert process.returncode == status, output
    return output


def wait_for(condition, process):
    deadline = time.monotonic() + 180
    while not condition():
        assert process.poll() is None, process.communicate()[0]
        assert time.monotonic() < deadline
        time.sleep(0.005)


FIXED = {"m": {"weights": "model"}}


def evaluate(cli, root, evaluation, **changes):
    if not Path("model").exists():
        write_checkpoint("model")
    evaluations = {"e": {"dataset": "shapes", "probe": {"C": 1.0}, **evaluation}}
    return cli("run", write_config(root, **{"models": FIXED, "evaluations": evaluations, **changes})).out


def findings_of(config, *overrides):
    """What `results.json` would hold, without the seconds that drawing the report takes."""
    study = study_of(config, *overrides)
    perform(study, study.runs(), ["pretrain", "extract", "probe"])
    return gather(report_inputs(study, study.runs()))


def findings_on(root, evaluation=(), **changes):
    """Of one evaluation that fits on `day`, by default with the fixed weights in `model`."""
    if not Path("model").exists():
        write_checkpoint("model", anchored=False)
    evaluations = {"e": {"dataset": "shapes", "sources": ["day"], "probe": {"C": 1.0}, **dict(evaluation)}}
    return findings_of(write_config(root, **{"models": FIXED, "evaluations": evaluations, **changes}))


def read_config(path, overrides=()):
    return parse_config(read_text(path), path, overrides)


def follow_advice(cli, message, answer="--same"):
    """Type the command that an error about a factory gives."""
    (command,) = (line.partition("anchorprobe factory --same")[2] for line in message.splitlines() if "--same " in line)
    return cli("factory", answer, *shlex.split(command))


def column(rows, name):
    return [row[name] for row in rows]


def mentions(texts, *parts):
    return any(all(part in text for part in parts) for text in texts)


def write_tree(*paths):
    rng = np.random.default_rng(0)
    for path in paths:
        Path("tree", path).parent.mkdir(parents=True, exist_ok=True)
        picture(rng).save(Path("tree", path), "PNG")
    return Path("tree")


def content(manifest):
    return {key: (images.hashes.tolist(), images.classes.tolist()) for key, images in manifest.parts.items()}


def cached_features(domain, split, model="m", **more):
    return anchorprobe.features("study.yaml", model=model, dataset="shapes", domain=domain, split=split, **more)


def stored(row, column):
    return safetensors.numpy.load_file(Path("out", row[column]))


def timm_model(family, size=32):
    torch.manual_seed(0)
    args = family["backbone_args"] | ({"img_size": size} if family["backbone_args"] else {})
    return randomised(timm.create_model(family["backbone"], num_classes=3, **args))


def run_at_start_of_processes(code, monkeypatch):
    Path("site").mkdir()
    Path("site/sitecustomize.py").write_text(code)
    monkeypatch.setenv("PYTHONPATH", str(Path("site").resolve()), prepend=os.pathsep)


def write_faint(root, domains=("day", "dusk", "night"), classes=("ant", "bee", "cow"), each=12, seed=0):
    """`<domain>/<split>/<class>`, with classes so faint that models err, and not all alike."""
    rng = np.random.default_rng(seed)
    for domain, split, (label, name) in product(domains, ("train", "test"), enumerate(classes)):
        (folder := Path(root, domain, split, name)).mkdir(parents=True)
        for number in range(each):
            pixels = rng.integers(0, 120, (16, 16, 3)) + rng.integers(0, 60, 3)
            pixels[..., label % 3] += 30
            Image.fromarray(pixels.astype(np.uint8)).save(folder / f"{number}.png")
    return Path(root)


def floor(size):
    return {"weights": "pixels", "image_size": size}


def forget_accelerates_device():
    """It keeps its first for the life of a process."""
    AcceleratorState._reset_state(reset_partial_state=True)
