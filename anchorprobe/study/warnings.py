"""What a reader should know about the data, and how the models see it, before trusting a number."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from anchorprobe.study.data.evaluations import Evaluation, Target
from anchorprobe.study.leaks import Cards, Leaks
from anchorprobe.study.probes import classifier_classes
from anchorprobe.study.repeats import repeated_evaluations
from anchorprobe.study.sizes import missed_size
from anchorprobe.study.study import Study
from anchorprobe.study.taking_part import absent_from
from anchorprobe.task.matching import classifier_warnings
from anchorprobe_core.data.manifest import Images, Manifest
from anchorprobe_core.data.ranging import is_faint_in
from anchorprobe_core.errors import listing
from pretrain.settings import MaskingSettings

_FEW_IMAGES = 100
"""Below this, two models disagree on too few test images for the normal approximation."""
_FEW_GROUPS = 20
_LARGE_GROUP = 0.25
"""Of a target's images. An interval with such a group is as wide as one on a handful."""


def data_warnings(study: Study, leaks: Leaks) -> list[str]:
    """For the arms of `leaks`."""
    found = [f'dataset "{data.name}": {text}' for data in study.data.manifests for text in _of_manifest(data)]
    for arm, card in leaks.cards.items():
        found += leaks.of_arm(arm)
        found += [text for run in study.runs_of(arm) for text in run.warnings(card)]
    own = {name: list(_of_evaluation(evaluation, leaks)) for name, evaluation in study.data.evaluations.items()}
    said = {name: own[first] for name, first in repeated_evaluations(study.data.evaluations.values()).items()}
    found += [f'evaluation "{name}": {text}' for name in own for text in own[name] if text not in said.get(name, ())]
    return list(dict.fromkeys([*found, *_of_sizes(leaks.cards), *_of_controls(study)]))


def _of_controls(study: Study) -> Iterator[str]:
    recipes = {name: recipe for name, arm in study.experiment.arms.items() for recipe in arm.origin.recipes}
    keys = set(MaskingSettings.model_fields)
    anchorings = [recipe.anchoring for recipe in recipes.values() if recipe.anchoring]
    masked = [anchoring.model_dump(include=keys) for anchoring in anchorings if anchoring.mask_probability]
    for name, recipe in recipes.items():
        if masked and recipe.augmentation.subtract and (own := recipe.augmentation.subtract.model_dump()) not in masked:
            nearest = min(([key for key in own if own[key] != other[key]] for other in masked), key=len)
            yield f"{name} is the control of no masked model, since its subtract differs in {listing(nearest)}"


def _of_manifest(manifest: Manifest) -> Iterator[str]:
    yield from manifest.notes
    if manifest.skipped:
        yield f"{len(manifest.skipped):,} unreadable images were skipped: {listing(manifest.skipped, 5)}"
    present = {
        key: {manifest.spellings.get(name, name) for name in images.class_names}
        for key, images in manifest.parts.items()
        if key[0] not in manifest.severities and manifest.task == "classes"
    }
    anywhere = set().union(*present.values())
    for (domain, split), classes in present.items():
        if missing := sorted(anywhere - classes):
            yield f"{domain} {split} has no image of {len(missing)} class(es): {listing(missing)}"


def _of_evaluation(evaluation: Evaluation, leaks: Leaks) -> Iterator[str]:
    absent = absent_from(evaluation.name, leaks.cards)
    for reason in dict.fromkeys(absent.values()):
        names = [name for name, own in absent.items() if own == reason]
        yield f"{listing(names)} {'are' if names[1:] else 'is'} left out, since {reason}"
    yield from _of_sample_sizes(evaluation, leaks)
    for name, range_ in evaluation.ranges.items():
        if (used := evaluation.pixel_range) and is_faint_in(range_, used):
            yield f'the values of "{name}" are from {range_}, and its heads take {used} for black to white'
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
            yield from classifier_warnings(f"the classifier of {arm.model}", classes, evaluation.targets)
    yield from leaks.of_evaluation(evaluation)


def _of_sample_sizes(evaluation: Evaluation, leaks: Leaks) -> Iterator[str]:
    few: dict[str, list[str]] = defaultdict(list)
    for target in evaluation.targets:
        images = evaluation.grouped(target.images)
        if lack := _lack(images):
            few[lack[0]].append(f"{target.name} ({lack[1]})")
            continue
        groups, sizes = np.unique(images.groups, return_counts=True)
        if sizes.max() > _LARGE_GROUP * len(images):
            yield (
                f"one group holds {sizes.max():,} of the {len(images):,} images of {target.name}, so its intervals are "
                f"wide: {listing(images.ids[images.groups == groups[sizes.argmax()]], 3)}. An image that several "
                "subjects share, such as a blank one, joins them; `check --near-duplicates` lists those"
            )
        unseen = _least_unseen(evaluation, target, leaks)
        if not unseen.all() and (lack := _lack(images.take(unseen))):
            few[lack[0]].append(f"{target.name} ({lack[1]} unseen)")
    yield from (f"intervals are unreliable on fewer than {least}: {listing(names)}" for least, names in few.items())


def _lack(images: Images) -> tuple[str, int] | None:
    """What an interval needs more of, and how many of those there are."""
    pictures, groups = len(np.unique(images.origins)), len(images.distinct_groups)
    if groups < min(pictures, _FEW_GROUPS):
        return f"{_FEW_GROUPS} subjects", groups
    return (f"{_FEW_IMAGES} test images", pictures) if pictures < _FEW_IMAGES else None


def _least_unseen(evaluation: Evaluation, target: Target, leaks: Leaks) -> np.ndarray:
    """Flags [N] of the fewest images that an interval on this target rests on."""
    found = [np.ones(len(target.images), bool)]
    for source in evaluation.sources:
        if target in evaluation.targets_for[source]:
            seen = [leaks.images_seen(arm, evaluation, source, target.images) for arm in leaks.cards]
            found += filter(np.any, (~(own | seen[0]) for own in seen))
    return min(found, key=np.count_nonzero)


def _of_sizes(cards: Cards) -> Iterator[str]:
    for arm, card in cards.items():
        if card and (own := missed_size(card)):
            yield (
                f"{arm.model} runs at {card.preprocessing.image_size} px, and was made for {own} px. Leave image_size "
                "unset to judge it fairly"
            )
