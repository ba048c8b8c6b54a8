"""`kind: domainnet`: the official lists, or those of the 126- and 40-class subsets."""

import re
from pathlib import Path

from anchorprobe_core.data.domainnet_files import FILES
from anchorprobe_core.data.manifest import Manifest
from anchorprobe_core.data.settings import DomainNetSettings
from anchorprobe_core.data.sources.list_files import find_lists, other_lists, passed_over
from anchorprobe_core.data.sources.lists import manifest_of_lists
from anchorprobe_core.errors import UserError, listing, require_path

_LIST_NAMES = {
    345: re.compile(r"(?P<domain>[a-z]+)_(?P<split>train|test)\.txt"),
    126: re.compile(r"labeled_source_images_(?P<domain>[a-z]+)(?P<split>)\.txt"),
    40: re.compile(r"(?P<domain>[a-z]+)_(?P<split>train|test)_mini\.txt"),
}


def has_lists(folder: Path) -> bool:
    """Whether its lists are of DomainNet's domains alone. One such name by itself says too little."""
    names = [file.name for file in folder.glob("*.txt")]
    domains = {match["domain"] for pattern in _LIST_NAMES.values() for match in map(pattern.fullmatch, names) if match}
    return len(domains) > 1 and domains <= FILES.keys()


def read_domainnet(name: str, settings: DomainNetSettings, memory: Path) -> Manifest:
    require_path(settings.root)
    folder = require_path(settings.lists or settings.root)
    found = {size: find_lists(folder, pattern, name, {}) for size, pattern in _LIST_NAMES.items()}
    sizes = [size for size, files in found.items() if files and settings.classes in (None, size)]
    if not sizes:
        raise UserError(f'"{folder}" holds no such DomainNet lists; see `anchorprobe data download domainnet`')
    if len(sizes) > 1:
        raise UserError(f'"{folder}" holds the lists of {listing(sizes)} classes; choose with `classes`')
    manifest = manifest_of_lists(name, settings, found[sizes[0]], "folders", memory)
    manifest.notes += passed_over(other_lists(folder, [file for files in found.values() for file in files.values()]))
    if settings.classes is None:
        manifest.choices.append(f"the lists are those of {sizes[0]} classes")
    return manifest
