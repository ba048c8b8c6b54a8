"""Predicting with an exported folder."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from scipy.special import entr, softmax

from anchorprobe_core.backbones.build import load_model
from anchorprobe_core.backbones.checkpoint import MODEL_FILE, REFERENCES_FILE, References
from anchorprobe_core.data.manifest import UNLABELLED, Files, Images
from anchorprobe_core.errors import require_path
from anchorprobe_core.runtime.devices import chosen_device
from anchorprobe_core.storage.formats import read_document
from anchorprobe_core.storage.hashes import hash_file
from feature_cache.bank import Bank
from feature_cache.extractor import Extractor
from feature_cache.settings import FeatureSettings
from probe.heads import load_head

HEAD_FILE = "head.safetensors"
SETTINGS_FILE = "export.json"
PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class Prediction:
    label: str
    confidence: float
    probabilities: dict[str, float]
    entropy: float
    """Of the probabilities, in nats."""
    spread: float | None
    """RMS standard deviation of the features over references; None with fewer than two."""


class Predictor:
    """Made by `anchorprobe.load`."""

    def __init__(self, folder: Path, device: torch.device) -> None:
        document = read_document(folder / SETTINGS_FILE, "export")
        settings = FeatureSettings(**document["features"])
        self._card, net = load_model(folder / MODEL_FILE)
        self._head, bank = load_head(folder / HEAD_FILE), None
        if self._card.anchored:
            bank = Bank(References.read(folder / REFERENCES_FILE), settings.references, None)
            if document["shared_rows"]:
                bank.shared = np.array(document["shared_rows"])
        self._passes = settings.references.passes if bank else 1
        self._extractor = Extractor(self._card, net, settings, bank, device)
        self.classes: list[str] = self._head.names

    def predict(self, files: PathLike | Iterable[PathLike]) -> list[Prediction]:
        """One prediction for each image file, in order."""
        given = [files] if isinstance(files, str | os.PathLike) else files
        paths = [str(require_path(Path(file), "file")) for file in given]
        images = Images.of(paths, [hash_file(path) for path in paths], [UNLABELLED] * len(paths), Files(""), paths)
        predictions, size = [], self._extractor.rows
        for start in range(0, len(images), size):
            batch = images.take(slice(start, start + size))
            pixels = torch.from_numpy(self._card.preprocessing.pixels(batch, range(len(batch))))
            columns = self._extractor(pixels, batch.hashes, [self._passes])[self._passes]
            spreads = columns["spread"].tolist() if "spread" in columns else [None] * len(batch)
            for row, spread in zip(softmax(self._head.logits(columns["mean"].cpu().numpy()), 1), spreads, strict=True):
                probabilities = dict(zip(self.classes, row.tolist(), strict=True))
                label = self.classes[row.argmax()]
                predictions.append(
                    Prediction(label, probabilities[label], probabilities, float(entr(row).sum()), spread)
                )
        return predictions


def load(folder: PathLike, *, device: str = "auto") -> Predictor:
    """Open a folder that `anchorprobe export` wrote."""
    return Predictor(require_path(Path(folder)), chosen_device(device))
