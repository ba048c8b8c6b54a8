"""`label_names`: names for classes that the data only numbers."""

from collections import Counter
from pathlib import Path

from anchorprobe_core.data.manifest import UNLABELLED, Manifest
from anchorprobe_core.data.names import canonical, is_number, quoted, respellings, seems_renumbered
from anchorprobe_core.data.sources.text_files import lines_of
from anchorprobe_core.errors import UserError, listing, require_path

IMAGENET = "imagenet"


def name_labels(manifest: Manifest, given: str) -> None:
    """Classes that are names already must be among those given, and take their place there for an id."""
    names = _imagenet_names() if given == IMAGENET else _names_in(require_path(Path(given).expanduser(), "file"))
    parts = manifest.parts.values()
    present = {name for images in parts for name in images.targets or images.class_names} - {UNLABELLED}
    numbers = {name: int(name) for name in present if is_number(name)}
    every = {int(name) for name in manifest.class_ids if is_number(name)}  # Also of the domains that are not read.
    first = _first_number(every.union(numbers.values()), len(names), given, manifest)
    renamed = {name: names[number - first] for name, number in numbers.items()}
    renamed |= respellings(present - numbers.keys(), names)
    if strangers := sorted(present - renamed.keys() - set(names)):
        raise UserError(f"the classes {quoted(strangers, 3)} are neither numbers nor among {listing(names, 3)}")
    manifest.parts = {key: images.renamed(renamed) for key, images in manifest.parts.items()}
    manifest.take_ids({name: place for place, name in enumerate(names)})
    if numbers:
        manifest.choices.append(f"the labels from {first} on are named {listing(names, 3)}")


def _first_number(numbers: set[int], count: int, given: str, manifest: Manifest) -> int:
    if not numbers:
        return 0
    span = f"the labels run from {min(numbers)} to {max(numbers)}"
    if min(numbers) > 0 and max(numbers) == count:
        if given == IMAGENET:
            raise UserError(
                f"{span}, where ImageNet's indices run from 0 to 999, and its devkit counts from 1 in another order; "
                "give a file with the WordNet id of each label, one to a line"
            )
        return 1
    if max(numbers) >= count:
        raise UserError(f"{span}, but there are {count:,} names")
    if min(numbers) > 0 or seems_renumbered(numbers, set(range(count))):
        manifest.notes.append(
            f"{span}, and are taken to count the {count:,} names from 0. That is wrong if the data "
            "has its own numbering"
        )
    return 0


def _imagenet_names() -> list[str]:
    from timm.data import ImageNetInfo

    return ImageNetInfo().label_names()


def _names_in(file: Path) -> list[str]:
    lines = lines_of(file)
    numbers = [number for number, _ in lines]
    if gaps := sorted(set(range(1, max(numbers, default=1) + 1)).difference(numbers)):
        raise UserError(f"{file}, line {gaps[0]} is empty, and each line names one label")
    names = [canonical(line) for _, line in lines]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise UserError(f"{file} has {quoted(repeated, 3)} on several lines, which would make them one class")
    return names
