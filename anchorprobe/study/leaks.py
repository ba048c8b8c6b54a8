"""Leaks: test images and OOD domains that pretraining, a bank or a head has already seen."""

from collections.abc import Iterator, Mapping

import numpy as np

from anchorprobe.config.arms import Arm
from anchorprobe.study.evaluations import Evaluation, Target
from anchorprobe.study.study import Study
from anchorprobe_core.backbones.checkpoint import ModelCard
from anchorprobe_core.data.manifest import Images
from anchorprobe_core.errors import listing
from anchorprobe_core.storage.hashes import find_rows

Cards = Mapping[Arm, ModelCard | None]
"""What each arm's model is; None while that needs a download."""
Domains = frozenset[tuple[str, str]]
"""As (data set, domain)."""


def domains_seen(study: Study, arm: Arm, card: ModelCard | None, evaluation: Evaluation) -> Domains:
    """Those that fed the arm's pretraining or its bank."""
    anchored = arm.recipe.anchoring is not None if arm.recipe else card is not None and card.anchored
    bank = arm.features[evaluation.name].references.bank if anchored else None
    return frozenset(
        (feeder.dataset, domain)
        for feeder in (arm.recipe, bank)
        if feeder
        for domain in feeder.domains or study.manifest(feeder.dataset).domains("train")
    )


def was_seen(study: Study, target: Target, seen: Domains) -> bool:
    """By name, or by most of its training images where one folder is entered under two names."""
    if (target.dataset, target.domain) in seen:
        return True
    train = study.manifest(target.dataset).parts.get((target.domain, "train"))
    return train is not None and any(
        _shared(study.manifest(dataset).part(domain, "train"), train).mean() > 0.5 for dataset, domain in seen
    )


def copies_left_out(study: Study, arm: Arm) -> Iterator[str]:
    """A warning if the arm's pretraining data held test images."""
    if recipe := arm.recipe:
        feed = recipe.dataset, tuple(recipe.domains or ())
        if dropped := len(study.split_of(*feed, "train")) - len(study.training_images(*feed)):
            yield f'pretraining on "{recipe.dataset}" leaves out {dropped:,} copies of test images'


def copies_in_sources(evaluation: Evaluation) -> Iterator[str]:
    """A warning for each target with images that a head is fitted on."""
    for source in evaluation.sources:
        for target in evaluation.targets:
            leaked = _shared(source.train, target.images)
            if leaked.any():
                yield (
                    f"leak: {leaked.sum():,} test images of {target.name} are byte-identical to training images "
                    f"of {source.name}: {listing(target.images.ids[leaked], 3)}"
                )


def seen_targets(study: Study, evaluation: Evaluation, cards: Cards) -> Iterator[str]:
    """A warning for each OOD target that is not new to some arms."""
    arms_by_feed: dict[Domains, list[str]] = {}
    for arm, card in cards.items():
        arms_by_feed.setdefault(domains_seen(study, arm, card, evaluation), []).append(arm.name)
    for seen, arms in arms_by_feed.items():
        for target in evaluation.targets:
            is_ood = any(target.setting(source) == "OOD" for source in evaluation.sources)
            if is_ood and was_seen(study, target, seen):
                yield f"the OOD target {target.name} fed the pretraining or the bank of {listing(arms)}"


def _shared(known: Images, images: Images) -> np.ndarray:
    return find_rows(known.hashes, images.hashes) >= 0
