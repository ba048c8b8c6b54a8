"""`anchorprobe check`: what the data holds, what is wrong with it, and the plan. It does none of the plan."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from itertools import product

import numpy as np

from anchorprobe.commands.check_plan import show_plan
from anchorprobe.config.experiment import dataset_mentions
from anchorprobe.report.tables import Table, to_four_digits
from anchorprobe.report.terminal import print_table
from anchorprobe.steps.plan import dry_run, make_plan, redone
from anchorprobe.steps.seeds import seeds_called_for
from anchorprobe.study.choices import choices_made
from anchorprobe.study.leaks import Leaks
from anchorprobe.study.study import Study
from anchorprobe.study.warnings import data_warnings
from anchorprobe_core.data.load import unreadable_rows
from anchorprobe_core.data.manifest import SYNTHETIC, Images, Manifest
from anchorprobe_core.errors import UserError, listing
from anchorprobe_core.runtime.terminal import say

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
        show_plan(study, runs, plan, previews)
    else:
        say("Nothing is left to do.")
    if not study.data.evaluations:
        say("The config has no `evaluations`, so nothing will be extracted, probed or reported.")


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
    say(f"{len(copied):,} of {len(pictures):,} images are there more than once")
    for files in copied:
        say(f"copies: {listing(files, 1000)}")
