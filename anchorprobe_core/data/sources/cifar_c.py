"""`kind: cifar_c`: the `.npy` files of CIFAR-10-C and CIFAR-100-C."""

from dataclasses import replace
from pathlib import Path

from anchorprobe_core.data.manifest import Manifest, chosen_domains
from anchorprobe_core.data.settings import CifarCSettings
from anchorprobe_core.data.sources.array_files import ArrayFile
from anchorprobe_core.data.splits import meant_splits
from anchorprobe_core.errors import UserError, listing, require_path
from anchorprobe_core.storage.hashes import short_hashes_of_texts


def read_cifar_c(name: str, settings: CifarCSettings, memory: Path, clean: Manifest) -> Manifest:
    """Each file holds the same pictures five times over, from severity 1 to 5."""
    labels = ArrayFile(require_path(settings.root) / "labels.npy").array.tolist()
    names = clean.names_by_id()
    if not set(labels) <= names.keys() or len(labels) % 5:
        raise UserError(f'labels.npy is not five severities of the classes of "{settings.classes_from}"')
    size, classes = len(labels) // 5, [names[label] for label in labels]
    origins = short_hashes_of_texts(f"{name} {row}" for row in range(size))
    files = [file for file in sorted(settings.root.glob("[!.]*.npy")) if file.name != "labels.npy"]
    blocks = {f"{file.stem}_{severity}": (file, severity) for file in files for severity in range(1, 6)}
    chosen = chosen_domains([(domain, "test") for domain in blocks], settings.domains, name)
    blocks = {domain: block for domain, block in blocks.items() if domain in chosen}
    whole = {file: ArrayFile(file).images(classes, memory) for file in {file for file, _ in blocks.values()}}
    manifest = Manifest(name, {}, {})
    manifest.take_ids(clean.class_ids)
    manifest.choices.append(f"label i is the class with id i in {clean.name}: {listing(names.values(), 4)}")
    split = meant_splits(["test"], settings.splits, manifest.choices)["test"]
    for domain, (file, severity) in blocks.items() if split else ():
        rows = slice((severity - 1) * size, severity * size)
        manifest.parts[domain, split or ""] = replace(whole[file].take(rows), origins=origins)
        manifest.severities[domain] = severity
    return manifest
