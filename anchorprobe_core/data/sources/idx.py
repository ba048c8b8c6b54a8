"""`kind: idx`: the four gzipped files of MNIST and its look-alikes."""

from pathlib import Path

from anchorprobe_core.data.manifest import Manifest, chosen_domains
from anchorprobe_core.data.settings import IdxSettings
from anchorprobe_core.data.sources.array_files import ArrayFile
from anchorprobe_core.errors import require_path


def read_idx(name: str, settings: IdxSettings, memory: Path) -> Manifest:
    root, parts = require_path(settings.root), {}
    chosen_domains([(name, "test")], settings.domains, name)
    for split, prefix in (("train", "train"), ("test", "t10k")):
        labels = ArrayFile(root / f"{prefix}-labels-idx1-ubyte.gz").array.astype(str).tolist()
        parts[name, split] = ArrayFile(root / f"{prefix}-images-idx3-ubyte.gz").images(labels, memory)
    return Manifest(name, {label: int(label) for part in parts.values() for label in part.classes}, parts)
