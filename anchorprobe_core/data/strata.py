"""Finishing a manifest whose images have several labels, or quantities, in place of a class."""

from dataclasses import replace

import numpy as np

from anchorprobe_core.data.manifest import LABELLED, Images, Manifest, any_known
from anchorprobe_core.dividing import rarest_labels
from anchorprobe_core.errors import counted


def settle_targets(manifest: Manifest) -> None:
    """Leave out the images of which nothing is known, and give the others a class to be drawn by."""
    before = sum(map(len, manifest.parts.values()))
    known = {key: part.take(any_known(part.targets)) for key, part in manifest.parts.items()}
    manifest.parts = {key: _stratified(part, manifest.task) for key, part in known.items() if len(part)}
    if dropped := before - sum(map(len, manifest.parts.values())):
        manifest.notes.append(f"{counted(dropped, 'image')} with no known value are left out")
    names = next((part.targets for part in known.values()), ())
    manifest.take_ids({name: place for place, name in enumerate(names)})


def _stratified(images: Images, task: str) -> Images:
    """By its own part alone, so that no test label has a say in a draw of training images."""
    names = sorted(images.targets) if task == "multilabel" else []
    places = rarest_labels(images.values(names)) if names else np.zeros(len(images), int)
    return replace(images, classes=np.array([*names, LABELLED], object)[places])
