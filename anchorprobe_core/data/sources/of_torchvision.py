"""`kind: torchvision`: a dataset as torchvision downloads it, with its official splits and class names."""

import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from anchorprobe_core.data.manifest import Images, Manifest, chosen_domains
from anchorprobe_core.data.settings import TorchvisionSettings
from anchorprobe_core.data.sources.array_files import ArrayFile
from anchorprobe_core.data.sources.unpacked import unpacked
from anchorprobe_core.data.splits import meant_splits
from anchorprobe_core.errors import UserError, first_line

_LAYOUTS = {
    "CIFAR10": ("cifar-10-batches-py", ("train", "test")),
    "CIFAR100": ("cifar-100-python", ("train", "test")),
    "DTD": ("dtd", ("train", "val", "test")),
    "FGVCAircraft": ("fgvc-aircraft-2013b", ("train", "val", "test")),
    "Flowers102": ("flowers-102", ("train", "val", "test")),
    "Food101": ("food-101", ("train", "test")),
    "OxfordIIITPet": ("oxford-iiit-pet", ("train", "test")),
    "StanfordCars": ("stanford_cars", ("train", "test")),
}
"""Each one's folder under `root`, and its splits."""
_SIGNS = {
    **{"CIFAR10": "batches.meta", "CIFAR100": "meta", "DTD": "dtd/labels", "FGVCAircraft": "data/variants.txt"},
    **{"Flowers102": "setid.mat", "Food101": "meta", "OxfordIIITPet": "annotations", "StanfordCars": "devkit"},
}
_CIFAR_FILES = {
    "CIFAR10": {"train": [f"data_batch_{number}" for number in range(1, 6)], "test": ["test_batch"]},
    "CIFAR100": {"train": ["train"], "test": ["test"]},
}
Split = tuple[Images, list[str]]
"""With the names of the classes, in the order of their ids."""


def name_of(folder: Path) -> str | None:
    """Of the dataset whose own folder this is, by its name and a file that comes with it."""
    names = (name for name, (own, _) in _LAYOUTS.items() if folder.name == own and (folder / _SIGNS[name]).exists())
    return next(names, None)


def read_torchvision(name: str, settings: TorchvisionSettings, memory: Path) -> Manifest:
    (folder, official), manifest = _LAYOUTS[settings.name], Manifest(name, {}, {})
    chosen_domains([(name, "test")], settings.domains, name)
    base = _base(settings, folder)
    read: Callable[..., Split] = _of_cifar if settings.name in _CIFAR_FILES else _of_files
    splits = meant_splits(official, settings.splits, manifest.choices)
    for given in official:
        if split := splits[given]:
            try:
                images, classes = read(settings.name, base, given, memory)
            except UserError:
                raise
            except Exception as error:  # Each of them parses its files in its own way, and checks little.
                problem = first_line(error).partition(" You can use download")[0]
                raise UserError(f'cannot read the {given} split of {settings.name} in "{base}": {problem}') from error
            manifest.add(name, split, images)
            for known in classes:
                manifest.class_ids.setdefault(known, len(manifest.class_ids))
    if settings.name == "DTD":
        manifest.choices.append("the splits are those of the first of DTD's ten partitions")
    if "val" in splits.values() and "test" in splits.values():
        manifest.choices.append("no head is fitted on the val split, unless `splits: {val: train}` adds it")
    manifest.declares_classes = True
    return manifest


def _base(settings: TorchvisionSettings, folder: str) -> Path:
    """`root` may be the dataset's own folder, or the one above it, as for torchvision."""
    root = settings.root
    candidates = [root / folder, root if root.name == folder else None]
    marker = "dtd/labels" if settings.name == "DTD" else "."  # Its archive unpacks to dtd/dtd.
    for base in candidates:
        if base and (base / marker).is_dir():
            return base
    fetch = f"torchvision.datasets.{settings.name}({str(root)!r}, download=True) fetches it"
    if settings.name == "StanfordCars":
        fetch = "it holds cars_train/, cars_test/, devkit/ and cars_test_annos_withlabels.mat"
    raise UserError(f'no folder "{root / folder / marker}"; {fetch}')


def _of_files(name: str, base: Path, split: str, memory: Path) -> Split:
    import torchvision

    kind = getattr(torchvision.datasets, name)
    if name == "Flowers102":  # Its checksums would refuse a subset, and it gives no reason.
        kind = type(name, (kind,), {"_check_integrity": lambda _: True})
    if name == "OxfordIIITPet":  # It takes no loader.
        data = kind(base.parent, "trainval" if split == "train" else split)
        names = dict(zip(sorted(set(data._labels)), data.classes, strict=True))
        samples = list(zip(data._images, data._labels, strict=True))
    else:
        data = kind(base.parent, split, loader=str)
        names, samples = dict(enumerate(data.classes)), [data[row] for row in range(len(data))]
    paths = [Path(path).relative_to(base).as_posix() for path, _ in samples]
    return Images.of_files(base, paths, [names[label] for _, label in samples], memory), data.classes


def _of_cifar(name: str, base: Path, split: str, memory: Path) -> Split:
    """Not through torchvision, which holds all pixels in memory and trusts a pickle for its checksum."""
    meta, prefix = ("batches.meta", "") if name == "CIFAR10" else ("meta", "fine_")
    classes = _unpickled(base / meta)[f"{prefix}label_names"]

    def images_in(batch: Path) -> Images:
        def write_labels(file: BinaryIO) -> None:
            np.save(file, np.array(_unpickled(batch)[f"{prefix}labels"], np.uint16))

        def write_pixels(file: BinaryIO) -> None:
            np.save(file, np.ascontiguousarray(_unpickled(batch)["data"].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)))

        labels = np.load(unpacked(batch, f"{prefix}labels.npy", write_labels, memory))
        pixels = ArrayFile(unpacked(batch, "pixels.npy", write_pixels, memory), batch)
        return pixels.images([classes[label] for label in labels], memory)

    return Images.join([images_in(base / batch) for batch in _CIFAR_FILES[name][split]]), classes


class _ArraysOnly(pickle.Unpickler):
    """Runs no code of the file's choosing."""

    def find_class(self, module: str, name: str) -> Any:
        module = module.replace("numpy.core.", "numpy._core.")
        if f"{module}.{name}" not in (
            *("numpy.ndarray", "numpy.dtype", "_codecs.encode"),
            *("numpy._core.multiarray._reconstruct", "numpy._core.numeric._frombuffer"),
        ):
            raise pickle.UnpicklingError(f"it asks for {module}.{name}, which no file of CIFAR does")
        return super().find_class(module, name)


def _unpickled(path: Path) -> dict[str, Any]:
    with path.open("rb") as file:
        return _ArraysOnly(file, encoding="latin1").load()
