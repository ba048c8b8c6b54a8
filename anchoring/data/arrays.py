"""Data kept as whole arrays: the CIFAR-C `.npy` files, and MNIST's IDX files."""

import gzip
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
from PIL import Image

from anchoring.data.manifest import Images, Manifest, chosen_domains
from anchoring.data.settings import CifarCSettings, IdxSettings
from anchoring.files.errors import UserError, first_line, require_path
from anchoring.files.hashes import HASH, file_stamp, hash_array, hash_json, read_memory, write_memory


@dataclass
class _ArrayFile:
    path: Path

    @cached_property
    def array(self) -> np.ndarray:
        try:
            if require_path(self.path, "file").suffix == ".npy":
                return np.load(self.path, mmap_mode="r")
            content = gzip.decompress(self.path.read_bytes())
            shape = np.frombuffer(content, ">u4", count=content[3], offset=4)
            return np.frombuffer(content, np.uint8, offset=4 + shape.nbytes).reshape(shape)
        except (OSError, ValueError, EOFError) as error:
            raise UserError(f"cannot read {self.path}: {first_line(error)}") from error

    def __call__(self, row: int) -> Image.Image:
        return Image.fromarray(self.array[row]).convert("RGB")

    def __getstate__(self) -> dict[str, Path]:
        return {"path": self.path}  # A spawned worker maps the file again, and is not sent a copy.

    def images(self, classes: list[str], memory: Path) -> Images:
        if self.array.dtype != np.uint8 or self.array.ndim < 3 or len(self.array) != len(classes):
            raise UserError(
                f"{self.path} holds {self.array.dtype} {self.array.shape}; expected {len(classes)} uint8 images"
            )
        kept = memory / file_stamp(str(self.path.resolve()))
        if len(hashes := read_memory(kept)) != len(classes):
            hashes = np.array([hash_array(pixels) for pixels in np.asarray(self.array)], HASH)
            write_memory(kept, hashes)
        rows = range(len(classes))
        return Images.of((f"{self.path.name}/{row}" for row in rows), hashes, classes, self, rows)


def read_idx(name: str, settings: IdxSettings, memory: Path) -> Manifest:
    root, parts = require_path(settings.root), {}
    chosen_domains([name], settings.domains, name)
    for split, prefix in (("train", "train"), ("test", "t10k")):
        labels = _ArrayFile(root / f"{prefix}-labels-idx1-ubyte.gz").array.astype(str).tolist()
        parts[name, split] = _ArrayFile(root / f"{prefix}-images-idx3-ubyte.gz").images(labels, memory)
    return Manifest(name, {label: int(label) for part in parts.values() for label in part.classes}, parts)


def read_cifar_c(name: str, settings: CifarCSettings, memory: Path, class_ids: dict[str, int]) -> Manifest:
    """Each file holds the same pictures five times over, from severity 1 to 5."""
    labels = _ArrayFile(require_path(settings.root) / "labels.npy").array.tolist()
    names = {label: name for name, label in class_ids.items()}
    if not set(labels) <= names.keys() or len(labels) % 5:
        raise UserError(f'labels.npy is not five severities of the classes of "{settings.classes_from}"')
    size, classes = len(labels) // 5, [names[label] for label in labels]
    origins = np.array([hash_json([name, row]) for row in range(size)], HASH)
    files = [file for file in sorted(settings.root.glob("[!.]*.npy")) if file.name != "labels.npy"]
    blocks = {f"{file.stem}_{severity}": (file, severity) for file in files for severity in range(1, 6)}
    blocks = {domain: blocks[domain] for domain in chosen_domains(blocks, settings.domains, name)}
    whole = {file: _ArrayFile(file).images(classes, memory) for file in {file for file, _ in blocks.values()}}
    manifest = Manifest(name, class_ids, {})
    for domain, (file, severity) in blocks.items():
        rows = slice((severity - 1) * size, severity * size)
        manifest.parts[domain, "test"] = replace(whole[file].take(rows), origins=origins)
        manifest.severities[domain] = severity
    return manifest
