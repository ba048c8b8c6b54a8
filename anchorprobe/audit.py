"""What a reader should know about the data, and how the models see it, before trusting a number."""

from collections.abc import Iterator

import numpy as np

from anchorprobe.study import Run, Study
from anchorprobe.tasks import Target, Task
from anchorprobe_core.data.manifest import Images, Manifest
from anchorprobe_core.errors import listing
from anchorprobe_core.storage.hashes import find_rows

_FEW_IMAGES = 100
"""Below this, two models disagree on too few test images for the normal approximation."""


def domains_seen(study: Study, run: Run, evaluation: str) -> set[tuple[str, str]]:
    """The (data set, domain) pairs that fed the run's pretraining or its bank."""
    recipe, bank = run.arm.recipe, run.arm.features[evaluation].references.bank
    anchored = recipe.anchoring if recipe else study.request(run, evaluation).references
    return {
        (feeder.dataset, domain)
        for feeder in (recipe, bank if anchored else None)
        if feeder
        for domain in feeder.domains or study.manifest(feeder.dataset).domains("train")
    }


def was_seen(study: Study, target: Target, seen: set[tuple[str, str]]) -> bool:
    """By name, or by content where one folder is entered under two names."""
    train = study.manifest(target.dataset).parts.get((target.domain, "train"))
    return (target.dataset, target.domain) in seen or any(
        train is not None and 2 * _shared(study.manifest(dataset).part(domain, "train"), train).sum() > len(train)
        for dataset, domain in seen
    )


def _shared(known: Images, images: Images) -> np.ndarray:
    return find_rows(known.hashes, images.hashes) >= 0


def data_warnings(study: Study, runs: list[Run]) -> list[str]:
    found = [f'dataset "{m.name}": {text}' for m in study.manifests for text in _of_manifest(m)]
    for recipe in (run.arm.recipe for run in runs if run.arm.recipe):
        feed = recipe.dataset, tuple(recipe.domains or ())
        if dropped := len(study.split_of(*feed, "train")) - len(study.training_images(*feed)):
            found.append(f'pretraining on "{recipe.dataset}" leaves out {dropped:,} copies of test images')
    for task in study.tasks.values():
        found += [f'evaluation "{task.name}": {text}' for text in _of_task(study, task, runs)]
    return list(dict.fromkeys([*found, *_of_sizes(study, runs)]))


def _of_sizes(study: Study, runs: list[Run]) -> Iterator[str]:
    arms_by_size: dict[int, list[str]] = {}
    for run in {run.arm: run for run in runs}.values():
        arms_by_size.setdefault(study.card(run).preprocessing.image_size, []).append(run.arm.name)
    if len(arms_by_size) > 1:
        sizes = "; ".join(f"{size} px for {listing(arms)}" for size, arms in arms_by_size.items())
        yield f"the models differ in image_size: {sizes}"


def _of_manifest(manifest: Manifest) -> Iterator[str]:
    yield from manifest.notes
    if manifest.skipped:
        yield f"{len(manifest.skipped):,} unreadable images were skipped: {listing(manifest.skipped, 5)}"
    present = {key: set(images.classes) for key, images in manifest.parts.items() if key[0] not in manifest.severities}
    anywhere = set().union(*present.values())
    for (domain, split), classes in present.items():
        if missing := sorted(anywhere - classes):
            yield f"{domain} {split} has no image of {len(missing)} class(es): {listing(missing)}"


def _of_task(study: Study, task: Task, runs: list[Run]) -> Iterator[str]:
    if few := [f"{t.name} ({len(t.images)})" for t in task.targets if len(t.images) < _FEW_IMAGES]:
        yield f"intervals are unreliable on fewer than {_FEW_IMAGES} test images: {listing(few)}"
    probes = [run.arm.probes[task.name] for run in runs]
    for source in task.sources if any(probe.kind != "none" for probe in probes) else ():
        counts = {name: len(rows) for name, rows in source.train.rows_by_class().items()}
        shots = max(probe.shots or 0 for probe in probes)
        if short := [name for name, count in counts.items() if count < shots]:
            yield f"{source.name} has fewer than {shots} training images of {listing(short)}"
        for target in task.targets:
            if (leaked := _shared(source.train, target.images)).any():
                yield (
                    f"leak: {leaked.sum():,} test images of {target.name} are byte-identical to training images "
                    f"of {source.name}: {listing(target.images.ids[leaked], 3)}"
                )
        if lacking := sorted({name for target in task.targets for name in target.images.classes} - counts.keys()):
            yield f"a head fitted on {source.name} is wrong on every test image of {listing(lacking)}"
    arms_by_feed: dict[frozenset[tuple[str, str]], list[str]] = {}
    for run in {run.arm: run for run in runs}.values():
        arms_by_feed.setdefault(frozenset(domains_seen(study, run, task.name)), []).append(run.arm.name)
    for seen, arms in arms_by_feed.items():
        for target in task.targets:
            if any(target.setting(s) == "OOD" for s in task.sources) and was_seen(study, target, set(seen)):
                yield f"the OOD target {target.name} fed the pretraining or the bank of {listing(arms)}"
