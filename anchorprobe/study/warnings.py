"""What a reader should know about the data, and how the models see it, before trusting a number."""

from collections.abc import Iterator

from anchorprobe.study.evaluations import Evaluation, Source
from anchorprobe.study.leaks import Cards, copies_in_sources, copies_left_out, seen_targets
from anchorprobe.study.study import Study
from anchorprobe_core.data.manifest import Manifest
from anchorprobe_core.errors import listing

_FEW_IMAGES = 100
"""Below this, two models disagree on too few test images for the normal approximation."""


def data_warnings(study: Study, cards: Cards) -> list[str]:
    """For the arms in `cards`."""
    found = [f'dataset "{manifest.name}": {text}' for manifest in study.manifests for text in _of_manifest(manifest)]
    found += [text for arm in cards for text in copies_left_out(study, arm)]
    for name, evaluation in study.evaluations.items():
        found += [f'evaluation "{name}": {text}' for text in _of_evaluation(study, evaluation, cards)]
    return list(dict.fromkeys([*found, *_of_sizes(cards)]))


def _of_manifest(manifest: Manifest) -> Iterator[str]:
    yield from manifest.notes
    if manifest.skipped:
        yield f"{len(manifest.skipped):,} unreadable images were skipped: {listing(manifest.skipped, 5)}"
    present = {key: set(images.classes) for key, images in manifest.parts.items() if key[0] not in manifest.severities}
    anywhere = set().union(*present.values())
    for (domain, split), classes in present.items():
        if missing := sorted(anywhere - classes):
            yield f"{domain} {split} has no image of {len(missing)} class(es): {listing(missing)}"


def _of_evaluation(study: Study, evaluation: Evaluation, cards: Cards) -> Iterator[str]:
    if few := [f"{t.name} ({len(t.images)})" for t in evaluation.targets if len(t.images) < _FEW_IMAGES]:
        yield f"intervals are unreliable on fewer than {_FEW_IMAGES} test images: {listing(few)}"
    probes = [arm.probes[evaluation.name] for arm in cards]
    if any(probe.needs.fitted for probe in probes):
        yield from copies_in_sources(evaluation)
        scored = {name for target in evaluation.targets for name in target.images.classes}
        shots = max(probe.shots or 0 for probe in probes)
        for source in evaluation.sources:
            yield from _of_source(source, scored, shots)
    yield from seen_targets(study, evaluation, cards)


def _of_source(source: Source, scored: set[str], shots: int) -> Iterator[str]:
    counts = {name: len(rows) for name, rows in source.train.rows_by_class().items()}
    if short := [name for name, count in counts.items() if count < shots]:
        yield f"{source.name} has fewer than {shots} training images of {listing(short)}"
    if lacking := sorted(scored - counts.keys()):
        yield f"a head fitted on {source.name} is wrong on every test image of {listing(lacking)}"


def _of_sizes(cards: Cards) -> Iterator[str]:
    arms_by_size: dict[int, list[str]] = {}
    for arm, card in cards.items():
        if card:
            arms_by_size.setdefault(card.preprocessing.image_size, []).append(arm.name)
    if len(arms_by_size) > 1:
        sizes = "; ".join(f"{size} px for {listing(arms)}" for size, arms in arms_by_size.items())
        yield f"the models differ in image_size: {sizes}"
