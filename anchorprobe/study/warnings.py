"""What a reader should know about the data, and how the models see it, before trusting a number."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from anchorprobe.study.data.evaluations import Evaluation
from anchorprobe.study.leaks import Cards, Leaks
from anchorprobe.study.probes import classifier_classes
from anchorprobe.study.study import Study
from anchorprobe_core.data.manifest import Manifest
from anchorprobe_core.errors import listing
from pretrain.settings import MaskingSettings

_FEW_IMAGES = 100
"""Below this, two models disagree on too few test images for the normal approximation."""
_FEW_GROUPS = 20


def data_warnings(study: Study, leaks: Leaks) -> list[str]:
    """For the arms of `leaks`."""
    found = [f'dataset "{data.name}": {text}' for data in study.data.manifests for text in _of_manifest(data)]
    for arm, card in leaks.cards.items():
        found += leaks.of_arm(arm)
        found += [text for run in study.runs_of(arm) for text in run.warnings(card)] if card else []
    for name, evaluation in study.data.evaluations.items():
        found += [f'evaluation "{name}": {text}' for text in _of_evaluation(evaluation, leaks)]
    return list(dict.fromkeys([*found, *_of_sizes(leaks.cards), *_of_controls(study)]))


def _of_controls(study: Study) -> Iterator[str]:
    recipes = {name: recipe for name, arm in study.experiment.arms.items() for recipe in arm.origin.recipes}
    keys = set(MaskingSettings.model_fields)
    anchorings = [recipe.anchoring for recipe in recipes.values() if recipe.anchoring]
    masked = [anchoring.model_dump(include=keys) for anchoring in anchorings if anchoring.mask_probability]
    for name, recipe in recipes.items():
        if masked and recipe.augmentation.subtract and (own := recipe.augmentation.subtract.model_dump()) not in masked:
            nearest = min(([key for key in own if own[key] != other[key]] for other in masked), key=len)
            yield f"{name} is the control of no masked arm, since its subtract differs in {listing(nearest)}"


def _of_manifest(manifest: Manifest) -> Iterator[str]:
    yield from manifest.notes
    if manifest.skipped:
        yield f"{len(manifest.skipped):,} unreadable images were skipped: {listing(manifest.skipped, 5)}"
    present = {
        key: {manifest.spellings.get(name, name) for name in images.class_names}
        for key, images in manifest.parts.items()
        if key[0] not in manifest.severities
    }
    anywhere = set().union(*present.values())
    for (domain, split), classes in present.items():
        if missing := sorted(anywhere - classes):
            yield f"{domain} {split} has no image of {len(missing)} class(es): {listing(missing)}"


def _of_evaluation(evaluation: Evaluation, leaks: Leaks) -> Iterator[str]:
    yield from _of_sample_sizes(evaluation)
    asked = evaluation.settings.probe
    own = {arm.name: arm.probes[evaluation.name].shots for arm in leaks.cards}
    if others := [f"{name} ({shots or 'all'})" for name, shots in own.items() if shots != asked.get("shots", shots)]:
        yield f"these models have shots of their own, and not the evaluation's: {listing(others)}"
    fitted = [arm.probes[evaluation.name] for arm in leaks.cards if arm.probes[evaluation.name].is_fitted]
    task, most_shots = evaluation.task, max((probe.shots or 0 for probe in fitted), default=0)
    for source in evaluation.sources if fitted else ():
        if copies := len(source.train) - len(source.train.pictures):
            yield f"{copies:,} training images of {source.name} repeat others, and so weigh more in its heads"
        yield from task.source_warnings(source, evaluation.targets_for[source], most_shots)
    for arm, card in leaks.cards.items():
        if card and arm.probes[evaluation.name].is_classifier:
            classes = classifier_classes(leaks.run_of(arm), card)
            yield from task.classifier_warnings(f"the classifier of {arm.model}", classes, evaluation.targets)
    yield from leaks.of_evaluation(evaluation)


def _of_sample_sizes(evaluation: Evaluation) -> Iterator[str]:
    few: dict[str, list[str]] = defaultdict(list)
    for target in evaluation.targets:
        images = evaluation.grouped(target.images)
        pictures, groups = len(np.unique(images.origins)), len(images.distinct_groups)
        if groups < min(pictures, _FEW_GROUPS):
            few[f"{_FEW_GROUPS} subjects"].append(f"{target.name} ({groups})")
        elif pictures < _FEW_IMAGES:
            few[f"{_FEW_IMAGES} test images"].append(f"{target.name} ({pictures})")
    yield from (f"intervals are unreliable on fewer than {least}: {listing(names)}" for least, names in few.items())


def _of_sizes(cards: Cards) -> Iterator[str]:
    arms_by_size: dict[int, list[str]] = {}
    for arm, card in cards.items():
        if card and arm.origin.has_layers:
            arms_by_size.setdefault(card.preprocessing.image_size, []).append(arm.name)
    if len(arms_by_size) > 1:
        sizes = "; ".join(f"{size} px for {listing(arms)}" for size, arms in arms_by_size.items())
        yield f"the models differ in image_size: {sizes}"
