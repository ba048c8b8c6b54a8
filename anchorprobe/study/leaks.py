"""Leaks: scored images and OOD domains that pretraining, a bank or a head has already seen.

An image is seen if any of its group is. Groups go by content, so it does not matter under which name, or in which
experiment, the pictures came in.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import cache

import numpy as np

from anchorprobe.config.arms import Arm
from anchorprobe.study.data.evaluations import Evaluation, Target
from anchorprobe.study.data.sources import Source
from anchorprobe.study.models.run import Run
from anchorprobe.study.study import Study
from anchorprobe.study.taking_part import why_left_out
from anchorprobe_core.backbones.checkpoint import ModelCard
from anchorprobe_core.backbones.seen import Feed, Seen
from anchorprobe_core.data.groups.linking import Grouping
from anchorprobe_core.data.manifest import Images, Manifest
from anchorprobe_core.errors import UserError, listing
from anchorprobe_core.storage.hashes import among

Cards = Mapping[Arm, ModelCard | None]
"""What each arm's model is; None while that needs a download, and for precomputed features."""
_STRAY = 0.05
"""Fewer shared pictures than this share, of a domain and of a feed alike, are stray copies and not that domain."""


class Leaks:
    """Of the arms in `cards`."""

    def __init__(self, study: Study, cards: Cards) -> None:
        self.study, self.data, self.cards = study, study.data, cards
        self.seen = cache(self._seen)
        self._shared = cache(self._count_shared)
        self._fed = cache(self._images_in_feed)
        self._groups_fed = cache(self._groups_in_feed)
        self._fitted = cache(self._images_in_source)

    def _seen(self, arm: Arm, evaluation: Evaluation) -> Seen:
        return self.run_of(arm).seen_in(evaluation.name, self.cards[arm])

    def run_of(self, arm: Arm) -> Run:
        """For what is the same at every seed."""
        return self.study.runs_of(arm)[0]

    # Domains

    def has_seen_domain(self, seen: Seen, target: Target) -> bool:
        manifest = self.data.manifest(target.dataset)
        return any(self._is_from(feed, manifest.name, target.domain) for feed in seen.feeds) or any(
            _names_domain(dataset, domains, manifest, target.domain) for dataset, domains in seen.unrecorded
        )

    def _count_shared(self, feed: Feed, dataset: str, domain: str) -> int:
        pictures = self.data.manifest(dataset).pictures.get(domain)
        return 0 if pictures is None else int(among(feed.pictures, pictures).sum())

    def _is_from(self, feed: Feed, dataset: str, domain: str) -> bool:
        shared = self._shared(feed, dataset, domain)
        return shared > 0 and shared >= _STRAY * min(
            len(feed.pictures), len(self.data.manifest(dataset).pictures[domain])
        )

    # Images

    def images_seen(self, arm: Arm, evaluation: Evaluation, source: Source, images: Images) -> np.ndarray:
        """Flags [N] of the scored `images` whose group the arm or its head has been given any of."""
        flags = self._in_feeds(self.seen(arm, evaluation), evaluation, images)
        if arm.probes[evaluation.name].is_fitted:
            flags |= self._fitted(evaluation, source, images)
        return flags

    def _in_feeds(self, seen: Seen, evaluation: Evaluation, images: Images) -> np.ndarray:
        return np.any([np.zeros(len(images), bool), *(self._fed(feed, evaluation, images) for feed in seen.feeds)], 0)

    def _images_in_feed(self, feed: Feed, evaluation: Evaluation, images: Images) -> np.ndarray:
        names = (manifest.name for manifest in self.data.manifests)
        grouping = self.data.grouping(names, evaluation.settings.same_name_is_copy)
        return among(self._groups_fed(feed, grouping), grouping.group(images.groups))

    def _groups_in_feed(self, feed: Feed, grouping: Grouping) -> np.ndarray:
        return np.unique(grouping.group(feed.pictures))

    def _images_in_source(self, evaluation: Evaluation, source: Source, images: Images) -> np.ndarray:
        groups, trained = evaluation.grouped(images).groups, evaluation.grouped(source.train)
        flags = among(trained.distinct_groups, groups)
        if source.folds and flags.any():
            own, scored = source.division.of_rows, evaluation.folds_of(source, images)
            for fold in range(source.folds):
                flags[scored == fold] = np.isin(groups[scored == fold], trained.groups[own != fold])
        return flags

    # A classifier that is scored as it is

    def require_taught(self, arm: Arm, evaluation: Evaluation) -> None:
        """Refuse a source that did not train the classifier, if another domain of its dataset did."""
        manifest = evaluation.sources[0].manifest
        taught = self._taught_by(arm, manifest)
        for source in evaluation.sources if taught else ():
            untaught = set(source.domains) - set(taught)
            is_named = any(recipe.dataset == manifest.name and recipe.domains for recipe in arm.origin.recipes)
            if untaught if is_named else untaught.intersection(manifest.domains("train")):
                raise UserError(
                    f'its classifier is not trained on the source "{source.name}", so that is not ID; '
                    f"it is trained on {listing(taught)}"
                )

    def _taught_by(self, arm: Arm, manifest: Manifest) -> list[str]:
        feeds = [feed for feed in self.run_of(arm).seen().feeds if feed.taught_classifier]
        return [name for name in manifest.domains() if any(self._is_from(feed, manifest.name, name) for feed in feeds)]

    # Warnings

    def of_arm(self, arm: Arm) -> Iterator[str]:
        for recipe in arm.origin.recipes:
            if dropped := len(self.data.train_split(recipe)) - len(self.data.training_images(recipe)):
                yield f'pretraining on "{recipe.dataset}" leaves out {dropped:,} images in the groups of test images'
        for dataset, _ in self.run_of(arm).seen().unrecorded:
            yield (
                f'{arm.name} comes from a pretraining on "{dataset}" with no record of its images, so leaks are '
                "found only by the names of domains and by its references, and there may be others"
            )

    def of_evaluation(self, evaluation: Evaluation) -> Iterator[str]:
        arms_by_seen = defaultdict(list)
        for arm in (arm for arm, card in self.cards.items() if not why_left_out(arm, evaluation.name, card)):
            arms_by_seen[self.seen(arm, evaluation)].append(arm.name)
            if arm.probes[evaluation.name].is_classifier:
                yield from self._of_classifier(arm, evaluation)
        if any(arm.probes[evaluation.name].is_fitted for arm in self.cards):
            for source in evaluation.sources:
                yield from self._of_source(evaluation, source)
        for seen, arms in arms_by_seen.items():
            for text in self._of_feeds(seen, evaluation):
                yield f"{text} went into the pretraining or the reference bank of {listing(arms)}"
        yield from _of_anomalies(evaluation)

    def _of_classifier(self, arm: Arm, evaluation: Evaluation) -> Iterator[str]:
        teachers = [feed.name for feed in self.run_of(arm).seen().feeds if feed.taught_classifier]
        taught = self._taught_by(arm, evaluation.sources[0].manifest)
        for source in evaluation.sources:
            if teachers and not set(source.domains) <= set(taught):
                yield (
                    f"{source.name} counts as ID only because the config says so: none of its images trained the "
                    f"classifier of {arm.name}, which is from {listing(teachers)}"
                )

    def _of_source(self, evaluation: Evaluation, source: Source) -> Iterator[str]:
        for target in filter(self._is_own_data, evaluation.targets_for[source]):
            if not (fitted := self._fitted(evaluation, source, target.images)).any():
                continue
            identical = np.zeros_like(fitted) if source.folds else source.trains_on(target.images)
            copied = np.isin(evaluation.grouped(target.images).origins, evaluation.grouped(source.train).origins)
            relations = {
                "byte-identical to": identical,
                "altered copies of": fitted & copied & ~identical,
                "of the same subjects as": fitted & ~copied,
            }
            for relation, leaked in relations.items():
                if leaked.any():
                    yield (
                        f"leak: {leaked.sum():,} test images of {target.name} are {relation} training images "
                        f"of {source.name}: {listing(target.images.ids[leaked], 3)}"
                    )

    def _of_feeds(self, seen: Seen, evaluation: Evaluation) -> Iterator[str]:
        """The subjects of "fed the pretraining or the bank"."""
        for target in filter(self._is_own_data, evaluation.targets):
            if leaked := self._in_feeds(seen, evaluation, target.images).sum():
                which = "scored" if target.is_whole else "test"
                yield f"leak: {leaked:,} of the {len(target.images):,} {which} images of {target.name}"
            if any(target.setting(source) == "OOD" for source in evaluation.sources):
                if self.has_seen_domain(seen, target):
                    yield f"the OOD target {target.name}"
                elif stray := max(
                    (self._shared(feed, target.dataset, target.domain) for feed in seen.feeds), default=0
                ):
                    yield f"{stray:,} stray image(s) of the OOD target {target.name}"
        for name, images in evaluation.anomalies.items():
            if leaked := self._in_feeds(seen, evaluation, images).sum():
                yield f'leak: {leaked:,} of the {len(images):,} anomalies of "{name}"'

    def _is_own_data(self, target: Target) -> bool:
        """A synthetic corruption would only repeat the warnings of its clean domain."""
        manifest = self.data.manifest(target.dataset)
        return target.domain in manifest.pictures


def _names_domain(dataset: str, domains: tuple[str, ...], manifest: Manifest, domain: str) -> bool:
    return domain in domains if domains else dataset == manifest.name and domain in manifest.domains("train")


def _of_anomalies(evaluation: Evaluation) -> Iterator[str]:
    for source, kept in evaluation.anomalies_for.items():
        for name, images in evaluation.anomalies.items():
            if own := len(images) - len(kept.get(name, ())):
                yield (
                    f'{own:,} of the {len(images):,} anomalies of "{name}" are images of {source.name} itself, '
                    "and are left out of its scores"
                )
