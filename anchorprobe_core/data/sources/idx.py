"""`kind: idx`: the four gzipped files of MNIST and its look-alikes."""

import gzip
from pathlib import Path
from typing import BinaryIO

import numpy as np

from anchorprobe_core.data.manifest import Manifest, chosen_domains
from anchorprobe_core.data.settings import IdxSettings
from anchorprobe_core.data.sources.array_files import ArrayFile
from anchorprobe_core.data.sources.unpacked import unpacked
from anchorprobe_core.data.splits import meant_splits
from anchorprobe_core.errors import require_path

_PREFIXES = {"train": "train", "test": "t10k"}


def has_files(folder: Path) -> bool:
    return any(folder.glob("*-images-idx3-ubyte.gz"))


def read_idx(name: str, settings: IdxSettings, memory: Path) -> Manifest:
    root, manifest = require_path(settings.root), Manifest(name, {}, {})
    chosen_domains([(name, "test")], settings.domains, name)
    splits = meant_splits(_PREFIXES, settings.splits, manifest.choices)
    for given, prefix in _PREFIXES.items():
        if split := splits[given]:
            labels = _array_in(root / f"{prefix}-labels-idx1-ubyte.gz", memory).array.astype(str).tolist()
            manifest.add(name, split, _array_in(root / f"{prefix}-images-idx3-ubyte.gz", memory).images(labels, memory))
            manifest.take_ids(manifest.class_ids | {label: int(label) for label in labels})
    return manifest


def _array_in(packed: Path, memory: Path) -> ArrayFile:
    def write(file: BinaryIO) -> None:
        content = gzip.decompress(packed.read_bytes())
        shape = np.frombuffer(content, ">u4", count=content[3], offset=4)
        np.save(file, np.frombuffer(content, np.uint8, offset=4 + shape.nbytes).reshape(shape))

    return ArrayFile(unpacked(packed, "array.npy", write, memory), packed)
