"""`anchorprobe export`: backbone, references and head as one folder, or as a stock timm model."""

import json
import os
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from anchorprobe.predictor import HEAD_FILE, SETTINGS_FILE, witness_of
from anchorprobe.running.on_demand import extract_missing
from anchorprobe.steps.keeping import keep_defaults
from anchorprobe.steps.sitting import Sitting
from anchorprobe.study.probes import Probe
from anchorprobe_core.backbones import build
from anchorprobe_core.backbones.checkpoint import MODEL_FILE, REFERENCES_FILE
from anchorprobe_core.backbones.folding import fold_reference
from anchorprobe_core.data.names import is_number
from anchorprobe_core.errors import UserError, counted, located
from anchorprobe_core.runtime.terminal import say
from anchorprobe_core.storage.atomic import write_file
from anchorprobe_core.storage.formats import write_document
from feature_cache.bank import Bank
from feature_cache.settings import READOUT
from probe.heads import LinearHead, load_head
from probe.kinds.knn import NeighbourHead


def export(probe: Probe, folder: Path, fold: bool) -> None:
    run = probe.run
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise UserError(f'"{folder}" is not empty; export to a new folder')
    with located(run):
        _fit_if_missing(probe)
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".export") as aside:
        (_write_folded if fold else _write_whole)(probe, Path(aside, "model"))
        seen = run.seen_in(probe.evaluation.name, probe.request.card)
        if fold and probe.settings.is_fitted:  # The head has become the model's classifier.
            seen = seen.trained_on(probe.source.feeds())
        seen.write(Path(aside, "model"), probe.request.card)
        os.replace(Path(aside, "model"), folder)


def _fit_if_missing(probe: Probe) -> None:
    is_there = probe.has(probe.head_files[0])
    if probe.settings.is_fitted:
        images = f"{counted(len(probe.fitted_on(0)), 'image')} of {probe.source.name}"
        say(f"its head was fitted on {images}" if is_there else f"fitting a head on {images}")
    if is_there:
        return
    extract_missing(probe.run, probe.features, probe.training_parts(0, None))
    keep_defaults(probe.run.study)
    Sitting([probe], lambda _: None).head(probe, 0, None)


def _bank(probe: Probe) -> Bank | None:
    request = probe.request
    if request.references is None:
        return None
    return Bank(request.references, request.settings.references, request.cache_dir / "banks")


def _write_whole(probe: Probe, folder: Path) -> None:
    request, bank = probe.request, _bank(probe)
    write_file(folder / MODEL_FILE, request.checkpoint.read_bytes())
    write_file(folder / HEAD_FILE, probe.head_files[0].read_bytes())
    if bank:
        references, what = bank.for_export()
        references.write(folder / REFERENCES_FILE)
        say(f"{REFERENCES_FILE} holds {what}, which the {bank.settings.protocol} protocol needs")
    if isinstance(head := load_head(folder / HEAD_FILE), NeighbourHead):
        say(f"{HEAD_FILE} holds the features and labels of {counted(len(head.labels), 'training image')}")
    document: dict[str, Any] = {
        "features": request.settings.model_dump(mode="json", include={"references", "precision", "storage", *READOUT}),
        "shared_rows": list(range(request.passes)) if bank and bank.settings.is_shared else None,
        "pixel_range": request.card.preprocessing.pixel_range,
    }
    if request.factory:
        document["witness"] = witness_of(
            build.load_model(request.checkpoint, request.factory), request.settings
        ).tolist()
    write_document(folder / SETTINGS_FILE, "export", document)


def _write_folded(probe: Probe, folder: Path) -> None:
    request, bank, head = probe.request, _bank(probe), load_head(probe.head_files[0])
    with located("cannot fold"):
        if bank is None:
            raise UserError("the model is not anchored, so it has no reference to fold")
        if request.passes > 1 or not bank.settings.is_shared:
            raise UserError(
                f"the head was fitted with {request.passes} {bank.settings.protocol} reference(s), and folding "
                "needs one that all images share (count: 1, with random, diverse or mean)"
            )
        if not isinstance(head, LinearHead) or head.l2 or request.settings.readout():
            raise UserError(
                "a stock model needs a linear head on pooling: model, with no layer and without l2 normalisation"
            )
        reference = build.Normalise(request.card.preprocessing)(torch.from_numpy(bank.pixels[bank.shared]))
        folded = fold_reference(build.load_model(request.checkpoint, request.factory), reference)
    if head.task != "classes":
        what = "the quantities" if head.task == "regression" else "a sigmoid's logit for each label"
        say(f"its outputs are {what}, so apply no softmax")
    if bank.settings.protocol != "mean":
        say("its position embedding has one training image folded into it, which could be recovered")
    if request.settings.precision != "fp32":
        say(f"its head was fitted on features computed in {request.settings.precision}; run it so for the same answers")
    if pixel_range := request.card.preprocessing.pixel_range:
        say(f"timm reads 8 bits, so bring your images' values from {pixel_range} to 0 to 255 first")
    card, net = folded.card, folded.net
    head = _in_order_of_ids(head, probe.source.manifest.class_ids)
    head_state = {"head.weight": torch.from_numpy(head.coef), "head.bias": torch.from_numpy(head.intercept)}
    state = {name: tensor.float().contiguous() for name, tensor in (net.state_dict() | head_state).items()}
    height, width = card.preprocessing.shape
    config = {
        "architecture": card.backbone.partition(".")[0],
        "num_classes": len(head.classes),
        "label_names": head.classes,
        "model_args": card.backbone_args | {"img_size": height if height == width else [height, width]},
        "pretrained_cfg": {
            **card.preprocessing.model_dump(include={"crop_pct", "interpolation", "mean", "std"}),
            "crop_mode": card.preprocessing.crop_mode.removeprefix("hf_"),
            **{"input_size": [3, height, width], "fixed_input_size": True, "num_classes": len(head.classes)},
            **{"first_conv": "patch_embed.proj", "classifier": "head"},
        },
    }
    write_file(folder / MODEL_FILE, safetensors.torch.save(state))
    write_file(folder / "config.json", json.dumps(config, indent=1).encode())


def _in_order_of_ids(head: LinearHead, ids: dict[str, int]) -> LinearHead:
    """A stock model's outputs are read by their place, so folder 10 must not come before folder 2."""
    if not all(is_number(name) and name in ids for name in head.classes):
        return head
    rows = sorted(range(len(head.classes)), key=lambda row: ids[head.classes[row]])
    return replace(
        head, classes=[head.classes[row] for row in rows], coef=head.coef[rows], intercept=head.intercept[rows]
    )
