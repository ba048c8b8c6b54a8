"""What was decided for the user, for each dataset, model and evaluation."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import product

import numpy as np

from anchorprobe.config.experiment import dataset_mentions
from anchorprobe.study.data.evaluations import Evaluation
from anchorprobe.study.leaks import Leaks
from anchorprobe.study.models.run import Run
from anchorprobe.study.probes import FEW_TRAINING_IMAGES, classifier_classes
from anchorprobe.study.study import Study
from anchorprobe_core.backbones.checkpoint import ModelCard
from anchorprobe_core.data.manifest import Images, Manifest
from anchorprobe_core.data.names import as_matches, respellings
from anchorprobe_core.errors import counted, listing

_SIDES = ("train", "test")
_MADE_SPLITS = {
    "class": "it depends only on the images, and keeps the classes balanced",
    "content": "each image's content decides its side",
    "order": "adding files draws it afresh, which split_by: class would not",
}


def choices_made(study: Study, leaks: Leaks) -> list[str]:
    """For the arms of `leaks`. Models of which the same is true share a line."""
    found = [*study.experiment.kept, *study.experiment.choices]
    found += [f'dataset "{data.name}": {text}' for data in study.data.manifests for text in _of_dataset(study, data)]
    models: dict[str, dict[str, None]] = defaultdict(dict)
    for arm, card in leaks.cards.items():
        run = leaks.run_of(arm)
        for text in [*run.choices(card), *(_of_heads(run, card) if card else ())]:
            models[text][arm.name] = None
    found += [f"{_named(study, list(arms))}: {text}" for text, arms in models.items()]
    for name, evaluation in study.data.evaluations.items():
        found += [f'evaluation "{name}": {text}' for text in _of_evaluation(evaluation, leaks)]
    return list(dict.fromkeys(found))


def main_choices(study: Study) -> list[str]:
    """Those of `choices_made` that could change the answer: how the data was read, and how it is scored."""
    manifests = study.data.manifests
    own = [f'dataset "{data.name}": {text}' for data in manifests for text in (*data.choices, *_of_split(study, data))]
    for name, one in study.data.evaluations.items():
        heads = [arm.probes[name] for arm in study.experiment.arms.values() if arm.probes[name].needs_text]
        prompts = dict.fromkeys(text for head in heads for text in head.described(one.classes))
        own += [f'evaluation "{name}": {text}' for text in (*one.choices, *prompts)]
    return [*study.experiment.choices, *own]


def _named(study: Study, arms: list[str]) -> str:
    """A sweep goes by its model's name if all of its arms are there."""
    every = study.experiment.arms
    partial = {arm.model for arm in every.values() if arm.name not in arms}
    return ", ".join(dict.fromkeys(name if every[name].model in partial else every[name].model for name in arms))


def _of_dataset(study: Study, manifest: Manifest) -> Iterator[str]:
    yield from manifest.choices
    yield from _of_groups(manifest)
    if variants := _respelt_domains(study, manifest):
        yield f"the config's domains are matched by spelling: {as_matches(variants)}"
    yield from _of_split(study, manifest)


def _of_split(study: Study, manifest: Manifest) -> Iterator[str]:
    settings, evaluations = manifest.settings, study.data.evaluations.values()
    crossed = {f"evaluations.{one.name}.dataset" for one in evaluations if not one.heeds_splits}
    places = {place for place, name in dataset_mentions(study.experiment) if name == manifest.name} - crossed
    uses = {place.rpartition(".")[2] for place in places}
    if made := [domain for domain in manifest.domains() if domain in manifest.made_splits]:
        if "dataset" in uses:
            share = f"{100 * settings.held_out_share:g}% of the images, with seed {settings.seed}"
            yield f"a test split is made for {listing(made)}, of {share}; {_MADE_SPLITS[settings.split_by]}"
        if outside := sorted(uses & {"target_datasets", "anomalies"}):
            yield f"{listing(made)} came without a test split, so under {listing(outside)} every image is scored"
    elif "dataset" in uses:
        yield from _of_given_split(manifest)


def _of_given_split(manifest: Manifest) -> Iterator[str]:
    """For data with subjects, whose user needs to hear that they are apart, and not just to miss a warning."""
    clean = manifest.clean_domains()
    sides = [[manifest.parts[key] for key in product(clean, [split]) if key in manifest.parts] for split in _SIDES]
    if not all(sides):
        return
    train, test = map(Images.join, sides)
    if any(len(side.distinct_groups) < len(np.unique(side.origins)) for side in (train, test)):
        shared = len(np.intersect1d(train.distinct_groups, test.distinct_groups))
        yield (
            f"its own split is used, with {len(train):,} training images in {len(train.distinct_groups):,} groups and "
            f"{len(test):,} test images in {len(test.distinct_groups):,}; groups on both sides: {shared or 'none'}"
        )


def _of_groups(manifest: Manifest) -> Iterator[str]:
    """Corrupted domains are copies by design."""
    parts = [images for (domain, _), images in manifest.parts.items() if domain not in manifest.severities]
    if not parts:
        return
    images = Images.join(parts)
    files, pictures, groups = len(images.pictures), len(np.unique(images.origins)), len(images.distinct_groups)
    if pictures < files:
        yield (
            f"{files - pictures:,} images are taken for altered copies of others; `check --near-duplicates` lists "
            "them, and find_copies: false turns this off"
        )
    if groups < files:
        yield f"its {len(images):,} images are in {counted(groups, 'group')}, which our splits and folds keep whole"


def _respelt_domains(study: Study, manifest: Manifest) -> dict[str, str]:
    experiment = study.experiment
    named = list(experiment.datasets[manifest.name].domains or ())
    for evaluation in experiment.settings.evaluations.values():
        if evaluation.dataset == manifest.name:
            named += [*(name for pool in evaluation.sources or () for name in pool), *(evaluation.targets or ())]
    for arm in experiment.arms.values():
        for feeder in arm.feeders:
            if feeder.dataset == manifest.name:
                named += feeder.domains or ()
    return {name: main for name in named for main in respellings([name], manifest.domains()).values()}


def _of_heads(run: Run, card: ModelCard) -> Iterator[str]:
    arm = run.arm
    if any(arm.features[name].precision == "auto" for name in arm.probes) and run.study.precision != "fp32":
        yield (
            f"features are computed in {run.study.precision} on any machine, as on the GPU that began them; "
            "features.precision: fp32 would make them again without its rounding"
        )
    if any(one.pooling == "model" and isinstance(one.layer, int) for one in arm.features.values()):
        yield "a layer is pooled by any class token if the model's own feature is one, and else by its mean"
    if arm.classes_from and any(probe.is_classifier for probe in arm.probes.values()):
        classes = classifier_classes(run, card)
        order = (
            "its own order"
            if classes == card.classes and not card.has_imagenet_names
            else f'the order of the ids in "{arm.classes_from}"'
        )
        yield f"the classifier's outputs are named in {order}: {listing(classes, 4)}"
    for probe in () if card.anchored else arm.probes.values():
        if (plain := probe.without_views()) is not probe:
            yield f"with no references, the {probe.kind} probe is a {plain.kind} one"


def _of_evaluation(evaluation: Evaluation, leaks: Leaks) -> Iterator[str]:
    probes = {arm.name: arm.probes[evaluation.name] for arm in leaks.cards}
    is_fitted = any(probe.is_fitted for probe in probes.values())
    yield from evaluation.choices
    for probe in (probe for probe in probes.values() if probe.needs_text):
        yield from probe.described(evaluation.classes)
    yield from _of_scored_images(evaluation, is_fitted)
    if others := [f'"{name}"' for name, own in evaluation.ranges.items() if own != evaluation.pixel_range]:
        yield f"the images of {listing(others)} are read with the heads' pixel_range, {evaluation.pixel_range}"
    sources: dict[str, dict[str, None]] = defaultdict(dict)
    for probe in probes.values():
        for source in evaluation.sources if probe.is_fitted else ():
            size = source.size(probe.shots)
            for text in probe.choices(size, len(source.classes)):
                sources[text][f"{source.name} ({size:,})"] = None
    yield from (f"{text} on {listing(sources[text])}" for text in sorted(sources))
    refits = leaks.study.experiment.settings.verdict.refits if is_fitted else 0
    few = [source.name for source in evaluation.sources if refits and source.size(None) < FEW_TRAINING_IMAGES]
    if few and (len(evaluation.targets) > 1 or not evaluation.settings.folds):
        yield f"the training set of {listing(few)} is small, so intervals also cover {refits} refits on resamples of it"
    fitted = [name for name, probe in probes.items() if not probe.is_classifier]
    if fitted and evaluation.settings.landscape:
        yield f"there is no landscape of {listing(fitted)}, since a fitted head is no part of a model's weights"

    def groups(name: str) -> np.ndarray:
        return evaluation.grouping.group(Images.join(evaluation.data.manifest(name).grouped).groups)

    for name in evaluation.settings.target_datasets:
        if shared := len(np.intersect1d(groups(name), groups(evaluation.settings.dataset))):
            yield f'"{name}" holds copies of {shared:,} images of "{evaluation.settings.dataset}", which share groups'


def _of_scored_images(evaluation: Evaluation, is_fitted: bool) -> Iterator[str]:
    manifest, folds = evaluation.sources[0].manifest, evaluation.sources[0].folds
    wholes = [f"{target.name} ({len(target.images):,})" for target in evaluation.targets if target.is_whole]
    if folds and is_fitted:
        yield (
            f"every image is scored once, by one of {folds} heads that each leave out a fold, drawn with seed "
            f"{manifest.settings.seed}; for the folds' overlap, intervals on a source's own images are "
            f"{evaluation.task.metric.overlap**0.5:.2f} times as wide"
        )
        fitted_on = dict.fromkeys(domain for source in evaluation.sources for domain in source.domains)
        if own := [
            name for name in fitted_on if len(manifest.splits_of(name)) > 1 and name not in manifest.made_splits
        ]:
            yield f"the folds pool the splits that {listing(own)} came with"
    elif wholes:
        which = "where they are OOD, these" if evaluation.heeds_splits else "these"
        yield f"{which} are scored on all their images: {listing(wholes)}"
