"""`anchorprobe check`: what the data holds, what is wrong with it, and the plan. It does none of the plan."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from itertools import product

import numpy as np

from anchorprobe.config.experiment import dataset_mentions
from anchorprobe.report.tables import Table, to_four_digits
from anchorprobe.report.terminal import print_table
from anchorprobe.running.division import divide
from anchorprobe.running.estimate import in_words, seconds_of
from anchorprobe.running.hardware import announce, refuse_long_work_without_gpu
from anchorprobe.running.team import Team
from anchorprobe.steps.importing import Importing
from anchorprobe.steps.plan import Plan, computes, dry_run, make_plan, redone
from anchorprobe.steps.pretraining import Pretraining
from anchorprobe.steps.previews import Previews
from anchorprobe.steps.seeds import seeds_called_for
from anchorprobe.steps.step import Cost
from anchorprobe.study.choices import choices_made
from anchorprobe.study.leaks import Leaks
from anchorprobe.study.models.run import Run
from anchorprobe.study.study import Study
from anchorprobe.study.warnings import data_warnings
from anchorprobe_core.data.load import unreadable_rows
from anchorprobe_core.data.manifest import SYNTHETIC, Images, Manifest
from anchorprobe_core.errors import UserError, counted, listing
from anchorprobe_core.runtime.terminal import say
from anchorprobe_core.storage.atomic import free_bytes

Parts = dict[tuple[str, str], Images]
"""By domain and split."""


def check(study: Study, *, decode: bool, by_class: bool, near_duplicates: bool) -> None:
    manifests = [*study.data.manifests, *map(study.data.manifest, study.experiment.datasets)]
    manifests = list({manifest.name: manifest for manifest in manifests}.values())
    for manifest in manifests:
        parts = _parts(study, manifest)
        print_table(_counts(manifest, parts))
        if manifest.task == "regression":
            print_table(_quantities(manifest, parts))
        elif by_class or len(manifest.class_ids) <= 12:
            print_table(_class_counts(manifest, parts))
    if decode:
        _decode_all(manifests)
    study.data.open()
    study.seed_counts = seeds_called_for(study)
    runs = study.runs()
    plan = make_plan(study, runs)
    previews = dry_run(runs, plan, lambda _: 1)
    say("")
    leaks = Leaks(study, previews.cards)
    for choice in choices_made(study, leaks):
        say(f"chosen: {choice}")
    for warning in data_warnings(study, leaks):
        say(f"warning: {warning}")
    for line in redone(plan):
        say(f"redone: {line}")
    if near_duplicates:
        _list_copies(study, manifests)
    if plan:
        _show_plan(study, runs, plan, previews)
    else:
        say("Nothing is left to do.")
    if not study.data.evaluations:
        say("The config has no `evaluations`, so nothing will be extracted, probed or reported.")


def _show_plan(study: Study, runs: list[Run], plan: Plan, previews: Previews) -> None:
    untried = [arm.name for arm in previews.cards if not previews.knows(arm)]
    previews.guess(runs)
    notes = []
    if computes(plan):
        announce("here, it would run", plan, processes := Team(None, debug=False).size())
        if division := divide(runs, plan, previews, "auto"):
            say(str(division))
        seconds = seconds_of(plan, previews, division, processes)
        try:
            refuse_long_work_without_gpu(lambda: seconds)
        except UserError as refusal:
            say(f"warning: here, `run` would stop: {refusal}")
        if any(map(previews.knows, previews.cards)):
            notes.append(f"Here it would take about {in_words(seconds)}{', besides downloads' * bool(untried)}.")
    if untried:
        notes.append(
            f"Not tried, since the weights need a download: {listing(untried)}. `anchorprobe import` fetches them."
        )
    if uncounted := [arm.name for arm in previews.cards if not previews.knows(arm)]:
        notes.append(f"Until then, the time and the features of {listing(uncounted)} are not counted.")
    print_table(_work_left(study, plan, previews, notes))


def _parts(study: Study, manifest: Manifest) -> Parts:
    """As the study divides it. Folds pool a domain's splits, which are then shown only if something else uses them."""
    evaluations = study.experiment.settings.evaluations
    folds = {name: one.folds for name, one in evaluations.items() if one.dataset == manifest.name and one.folds}
    uses = {place for place, name in dataset_mentions(study.experiment) if name == manifest.name}
    parts = manifest.parts if not folds or uses - {f"evaluations.{name}.dataset" for name in folds} else {}
    pooled = product(manifest.domains(), dict.fromkeys(folds.values()))
    return parts | {(domain, f"{count} folds"): manifest.whole(domain) for domain, count in pooled}


def _sizes(images: Images) -> Mapping[str, int]:
    """The images of each class, or with each label."""
    positives = {name: int((values == 1).sum()) for name, values in images.targets.items()}
    return +Counter(positives) if positives else Counter(images.classes)


def _counts(manifest: Manifest, parts: Parts) -> Table:
    word, rows = {"classes": "classes", "multilabel": "labels"}.get(manifest.task), []
    for (domain, split), images in parts.items():
        sizes = list(_sizes(images).values())
        of_classes = (len(sizes), min(sizes, default=0), max(sizes, default=0)) if word else ()
        figures = (len(images), *of_classes, len(images) - len(np.unique(images.hashes)))
        rows.append([domain, split, *(f"{figure:,}" for figure in figures)])
    header = ["domain", "split", "images", *((word, "smallest", "largest") if word else ()), "duplicates"]
    return Table("counts", f'dataset "{manifest.name}"', header, rows, 2)


def _clean(manifest: Manifest, parts: Parts) -> dict[str, Images]:
    clean = manifest.clean_domains() or manifest.domains()[:1]
    return {" ".join(key): images for key, images in parts.items() if key[0] in clean}


def _class_counts(manifest: Manifest, divided: Parts) -> Table:
    parts = {name: _sizes(images) for name, images in _clean(manifest, divided).items()}
    rows = [
        [name, str(label), *(f"{part.get(name, 0):,}" for part in parts.values())]
        for name, label in sorted(manifest.class_ids.items(), key=lambda item: item[1])
    ]
    one, many = ("class", "classes") if manifest.task == "classes" else ("label", "labels")
    return Table("classes", f'{many} of "{manifest.name}"', [one, "id", *parts], rows, 1)


def _quantities(manifest: Manifest, parts: Parts) -> Table:
    rows = []
    for name, (place, images) in product(manifest.class_ids, _clean(manifest, parts).items()):
        known = images.targets[name][~np.isnan(images.targets[name])]
        figures = np.quantile(known, [0, 0.5, 1]).tolist() if len(known) else [None] * 3
        rows.append([name, place, f"{len(known):,}", *map(to_four_digits, figures)])
    header = ["quantity", "in", "known", "lowest", "median", "highest"]
    return Table("quantities", f'quantities of "{manifest.name}"', header, rows, 2)


def _decode_all(manifests: list[Manifest]) -> None:
    broken = [
        images.where(row)
        for manifest in manifests
        for (domain, _), images in manifest.parts.items()
        if SYNTHETIC not in domain
        for row in np.flatnonzero(unreadable_rows(images, domain))
    ]
    if broken:
        raise UserError(f"{len(broken):,} images do not decode: {listing(broken, 1000)}")


def _list_copies(study: Study, manifests: list[Manifest]) -> None:
    """A line for each picture that is there more than once. Corrupted domains are copies by design."""
    parts = [part for one in manifests for (name, _), part in one.parts.items() if name not in one.severities]
    pictures: dict[int, dict[str, None]] = defaultdict(dict)
    for images in map(study.data.grouping(one.name for one in manifests).applied, parts):
        for row, picture in enumerate(images.origins.tolist()):
            pictures[picture][images.where(row)] = None
    copied = [files for files in pictures.values() if len(files) > 1]
    say(f"{len(copied):,} of {len(pictures):,} pictures are there more than once")
    for files in copied:
        say(f"copies: {listing(files, 1000)}")


def _work_left(study: Study, plan: Plan, previews: Previews, last_notes: list[str]) -> Table:
    numbers = {step: str(number) for number, step in enumerate(plan, 1)}
    costs = {step: step.cost(previews) for step in plan}
    rows = [
        [numbers[step], step.stage, step.subject, _worded(costs[step]), listing(map(numbers.get, step.after), 4)]
        for step in plan
    ]
    disk, free = sum(cost.disk for cost in costs.values()), free_bytes(study.experiment.cache_dir)
    notes = [f"Disk still needed: about {disk / 1e6:,.0f} MB, of {free / 1e6:,.0f} MB free."]
    if download := sum(cost.download for cost in costs.values()):
        notes.append(f"Downloads take {download / 1e6:,.0f} MB of that.")
    if tokens := sum(cost.tokens for cost in costs.values()):
        notes.append(f"Patch tokens take {tokens / 1e6:,.0f} MB of that; features.grid would pool them.")
    if (pixels := study.pixels(len(study.runs()) > 1)).budget and any(step.passes for step in plan):
        from anchorprobe_core.runtime.devices import chosen_device

        limit = pixels.feeding(gpu=chosen_device().is_gpu).size_in_words
        notes.append(f"Pixels that models share may take up to {limit} more (pixel_cache_gb), if there is room.")
    if more := len(study.possible_runs()) - len(study.runs()):
        notes.append(f"If comparisons stay undecided, seeds: auto adds up to {counted(more, 'run')}.")
    if any(isinstance(step, Importing | Pretraining) for step in plan):
        notes.append("Stored work of weights that are not here yet cannot be looked up, and is skipped if found.")
    return Table("work", "Work left", ["unit", "stage", "of", "work", "after"], rows, 5, " ".join(notes + last_notes))


def _worded(cost: Cost) -> str:
    return ", ".join(f"{name}: {count:,}" for name, count in cost.counts.items())
