"""Classes are matched by name: where that cannot work, and where it may mislead."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING

from anchorprobe_core.data.names import as_matches, is_number, quoted, respellings, seems_renumbered
from anchorprobe_core.errors import UserError, listing, located

if TYPE_CHECKING:
    from anchorprobe.study.data.evaluations import Target
    from anchorprobe.study.data.sources import Source


def require_shared_classes(classes: list[str], owner: str, target: "Target") -> None:
    with located(f'the classes of "{target.name}" and {owner}'):
        variants = respellings(target.images.class_names, classes)
    if not variants and target.images.class_names.isdisjoint(classes):
        raise UserError(
            f'classes are matched by name, and "{target.name}" ({listing(sorted(target.images.class_names), 3)}) '
            f"shares none with {owner} ({listing(classes, 3)}){_naming_advice(classes, target)}"
        )


def _naming_advice(classes: list[str], target: "Target") -> str:
    """For where one side has numbers, and the other names."""
    sides = [classes, sorted(target.images.class_names)]
    named = [names for names in sides if not all(map(is_number, names))]
    if len(named) != 1:
        return ""
    is_wordnet = all(re.fullmatch(r"n\d{8}", name) for name in named[0])
    how = "`label_names: imagenet`" if is_wordnet else "label_names, a file with a name on each line"
    return f"; a dataset's numbers get their names from {how}"


def source_warnings(source: "Source", targets: list["Target"], shots: int) -> Iterator[str]:
    sizes = source.fitted_class_sizes
    if lone := [name for name, size in sizes.items() if size == 0]:
        yield f"{source.name} has one image of {listing(lone)}, so the head that scores it lacks its class"
    if short := [name for name, size in sizes.items() if size < shots]:
        yield f"{source.name} has fewer than {shots} training images of {listing(short)}"
    lacking: set[str] = set()
    for target in targets:
        names = target.images.class_names
        lacking |= names.difference(source.classes, respellings(names, source.classes))
    if lacking:
        yield f"a head fitted on {source.name} is wrong on every test image of {listing(sorted(lacking))}"
    # The dataset's own warnings cover its spellings.
    yield from _of_spellings(source.name, source.classes, [t for t in targets if t.dataset != source.manifest.name])
    yield from _of_numbers(source.name, source.classes, [t for t in targets if t.setting(source) == "OOD"])


def classifier_warnings(owner: str, classes: list[str], targets: list["Target"]) -> Iterator[str]:
    if repeated := [name for name, count in Counter(classes).items() if count > 1]:
        yield f"{owner} has several outputs named {quoted(repeated)}, whose probabilities are added"
    yield from _of_spellings(owner, classes, targets)
    yield from _of_numbers(owner, classes, targets)


def _of_spellings(owner: str, classes: list[str], targets: list["Target"]) -> Iterator[str]:
    variants: dict[str, str] = {}
    for target in targets:
        variants |= respellings(target.images.class_names, classes)
    if variants:
        yield f"classes that differ only in spelling are matched with those of {owner}: {as_matches(variants)}"


def _of_numbers(owner: str, classes: list[str], targets: list["Target"]) -> Iterator[str]:
    known = {int(name) for name in classes if is_number(name)}
    suspects = []
    for target in targets:
        if known and all(map(is_number, target.images.class_names)):
            own = set(map(int, target.images.class_names))
            if seems_renumbered(own, known):
                suspects.append(f"{target.name} ({min(own)} to {max(own)})")
    if suspects:
        yield (
            f"classes are matched by number with those of {owner} ({min(known)} to {max(known)}), which is wrong if "
            f"these have their own numbering: {listing(suspects, 3)}"
        )
