"""Predicting with an exported folder."""

import os
from collections import OrderedDict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from scipy.special import entr, expit, softmax
from torch import nn

from anchorprobe_core.backbones.backbone import Backbone, agree
from anchorprobe_core.backbones.build import load_model
from anchorprobe_core.backbones.checkpoint import MODEL_FILE, REFERENCES_FILE, References, read_card
from anchorprobe_core.backbones.factories.factory import Factory
from anchorprobe_core.data.pixels.depth import PixelRange
from anchorprobe_core.data.sources.loose import Loose, Picture, one_by_one, opened
from anchorprobe_core.errors import UserError, require_path
from anchorprobe_core.runtime.devices import CPU, Device, chosen_device, warn_of_unused_gpu
from anchorprobe_core.settings import earlier_defaults
from anchorprobe_core.storage.formats import read_document
from anchorprobe_core.storage.hashes import HASH
from feature_cache.bank import Bank
from feature_cache.extractor import Columns, Extractor
from feature_cache.plain import AveragedOverReferences, Transform
from feature_cache.pooling import Pooled
from feature_cache.settings import FeatureSettings
from probe.heads import load_head

HEAD_FILE = "head.safetensors"
SETTINGS_FILE = "export.json"
PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class Prediction:
    """An exported model's answer for one image."""

    label: str
    """The likeliest class; of several `labels`, all joined by bars. Empty for regression."""
    confidence: float | None
    """The probability of that class."""
    probabilities: dict[str, float]
    """Of each class or label."""
    entropy: float | None
    """Of the classes' probabilities, in nats."""
    spread: float | None
    """How much an anchored model's feature varies with its reference; None with fewer than two references."""
    path: str | None = None
    """The image's file, if it came from one."""
    labels: tuple[str, ...] = ()
    """The class, or each label whose probability is above a half."""
    values: dict[str, float] = field(default_factory=dict)
    """For regression, each quantity."""


class Predictor:
    """An exported model with its head. `anchorprobe.load` returns this."""

    def __init__(self, folder: Path, device: Device, factory: Factory | None) -> None:
        document = read_document(folder / SETTINGS_FILE, "export")
        with earlier_defaults({}):  # What the export does not state must not follow a later default.
            settings = FeatureSettings.of(document["features"])
        self._card = read_card(folder / MODEL_FILE)
        if factory and not document["witness"]:
            raise UserError(f"the model in {folder} is a {self._card.backbone}, which needs no factory")
        backbone = load_model(folder / MODEL_FILE, factory)
        if factory and not agree(witness_of(backbone, settings), torch.tensor(document["witness"])):
            raise UserError(f"{factory.name} gives other features than the factory that {folder} was exported with")
        self._head, self._rows = load_head(folder / HEAD_FILE, device), document["shared_rows"]
        self._references = References.read(folder / REFERENCES_FILE) if self._card.anchored else None
        self._range = document["pixel_range"] and PixelRange(*document["pixel_range"])
        bank = self._bank(settings, device)
        self._passes = settings.references.passes if bank else 1
        self._extractor = Extractor(backbone, settings, bank, device)
        self.classes: list[str] = self._head.names
        """The names of its classes, labels or quantities."""
        self.task: str = self._head.task
        """`classes`, `multilabel` or `regression`."""
        self.transform = Transform(self._card.preprocessing.ranged(self._range))
        """From a PIL image, an array or a file to the input of `module` [3, H, W]."""
        self._folder, self._factory = folder.resolve(), factory

    def _bank(self, settings: FeatureSettings, device: Device) -> Bank | None:
        if self._references is None:
            return None
        bank = Bank(self._references, settings.references, None, device)
        if self._rows:
            bank.shared = np.array(self._rows)
        return bank

    @cached_property
    def module(self) -> nn.Sequential:
        """A plain module from inputs [B, 3, H, W] to a logit or a quantity for each of `classes`.

        Its parts are `.features` and `.head`, and an anchored one holds its references. It is on the CPU, in fp32 and
        in evaluation mode. You may move or fine-tune it, since `predict` does not use it. No gradient passes through a
        kNN head.
        """
        settings = self._extractor.settings
        features: nn.Module = Pooled(load_model(self._folder / MODEL_FILE, self._factory), settings)
        if bank := self._bank(settings, CPU):
            features = AveragedOverReferences(features, bank, self._card.preprocessing)
        return nn.Sequential(OrderedDict(features=features, head=replace(self._head, device=CPU).module())).eval()

    def features(self, files: Loose) -> np.ndarray:
        """Compute the features that the head reads.

        Parameters
        ----------
        files
            As for `predict`.

        Returns
        -------
        ndarray
            [N, D], or for an attentive head the tokens [N, L, D].
        """
        batches = self._batches(map(self._opened, one_by_one(files)))
        if not (parts := [self._extractor.as_stored(columns["mean"]) for _, columns in batches]):
            raise UserError("no images were given")
        return np.concatenate(parts)

    def predict(self, files: Loose) -> list[Prediction]:
        """Predict for each image, with the preprocessing and the precision that were evaluated.

        Parameters
        ----------
        files
            One or several of: a file; a folder, with all images below it in sorted order; a PIL image; a uint8 array
            [H, W] or [H, W, C]; a batch [N, H, W, C]. Channels are grey, RGB or RGBA, so reverse those of OpenCV. A
            model that was fitted on more than 8 bits also takes such arrays.

        Returns
        -------
        list of Prediction
            One for each image, in order.

        Raises
        ------
        UserError
            If a file cannot be read.
        """
        return list(self._predictions(map(self._opened, one_by_one(files))))

    def _opened(self, item: str | Image.Image | np.ndarray) -> Picture:
        picture = opened(item, self._range)
        return picture._replace(image=self._card.preprocessing.resize(picture.image))

    def _batches(self, small: Iterator[Picture]) -> Iterator[tuple[tuple[str | None, ...], Columns]]:
        while batch := list(islice(small, self._extractor.rows)):
            images, paths, hashes = zip(*batch, strict=True)
            pixels = torch.from_numpy(np.stack(images))
            yield paths, self._extractor(pixels, np.array(hashes, HASH), [self._passes])[self._passes]

    def _predictions(self, small: Iterator[Picture]) -> Iterator[Prediction]:
        for paths, columns in self._batches(small):
            spreads = columns["spread"].tolist() if "spread" in columns else [None] * len(paths)
            outputs = self._head.logits(self._extractor.as_stored(columns["mean"]))
            yield from map(self._prediction, outputs, spreads, paths)

    def _prediction(self, outputs: np.ndarray, spread: float | None, path: str | None) -> Prediction:
        def named(values: np.ndarray) -> dict[str, float]:
            return dict(zip(self.classes, values.tolist(), strict=True))

        if self.task == "regression":
            return Prediction("", None, {}, None, spread, path, values=named(outputs))
        if self.task == "multilabel":
            labels = tuple(name for name, logit in named(outputs).items() if logit > 0)
            return Prediction("|".join(labels), None, named(expit(outputs)), None, spread, path, labels)
        row = softmax(outputs)
        label = self.classes[row.argmax()]
        return Prediction(label, float(row.max()), named(row), float(entr(row).sum()), spread, path, (label,))


def witness_of(backbone: Backbone, settings: FeatureSettings) -> torch.Tensor:
    """Features of a dummy input. An export keeps them, to know a factory that computes something else."""
    return backbone.tried(Pooled(backbone, settings), 1)


def load(folder: PathLike, *, device: str = "auto", factory: str | Callable[..., Any] | None = None) -> Predictor:
    """Open a model that `anchorprobe export` wrote.

    Parameters
    ----------
    folder
        The exported folder.
    device
        A torch device's name. `"auto"` takes a GPU if there is one.
    factory
        For a model that was built by a `factory`, since an export holds no code: its name, the function, or a module.
        One that gives other features is refused.

    Returns
    -------
    Predictor
        The model with its head.

    Examples
    --------
    ```python
    import anchorprobe

    model, file = anchorprobe.load("digits-model"), "runs/demo/data/handwritten/0/0000.png"
    (prediction,) = model.predict(file)
    print(prediction.label, prediction.confidence)
    logits = model.module(model.transform(file)[None])  # In the order of model.classes.
    ```
    """
    named = None if factory is None else Factory.of(factory)
    if device == "auto":
        warn_of_unused_gpu()
    return Predictor(require_path(Path(folder).expanduser()), chosen_device(device), named)
