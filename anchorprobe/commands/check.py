"""`anchorprobe check`: what the data holds, what is wrong with it, and the plan. It does none of the plan."""

import numpy as np

from anchorprobe.report.tables import Table
from anchorprobe.report.terminal import print_table
from anchorprobe.stages.costs import Cost, cost_of
from anchorprobe.stages.division import divide
from anchorprobe.stages.dry_run import Previews, dry_run
from anchorprobe.stages.hardware import announce, computes
from anchorprobe.stages.team import Team
from anchorprobe.study.choices import choices_made
from anchorprobe.study.leaks import Leaks
from anchorprobe.study.plan import Unit, make_plan
from anchorprobe.study.study import Study
from anchorprobe.study.warnings import data_warnings
from anchorprobe_core.data.load import unreadable_rows
from anchorprobe_core.data.manifest import SYNTHETIC, Manifest
from anchorprobe_core.errors import UserError, listing
from anchorprobe_core.runtime.terminal import say
from anchorprobe_core.storage.atomic import free_bytes


def check(study: Study, *, decode: bool, by_class: bool, near_duplicates: bool) -> None:
    manifests = [*study.manifests, *(study.manifest(name) for name in study.experiment.datasets)]
    manifests = list({manifest.name: manifest for manifest in manifests}.values())
    for manifest in manifests:
        print_table(_counts(manifest))
        if by_class or len(manifest.class_ids) <= 12:
            print_table(_class_counts(manifest))
    if decode:
        _decode_all(manifests)
    runs = study.runs()
    plan = make_plan(study, runs)
    previews = dry_run(study, runs, plan, lambda _: 1)
    say("")
    leaks = Leaks(study, previews.cards)
    for choice in choices_made(study, leaks):
        say(f"chosen: {choice}")
    for warning in data_warnings(study, leaks):
        say(f"warning: {warning}")
    if near_duplicates:
        _list_near_duplicates(study, manifests)
    if plan:
        if computes(plan):
            announce("here, it would run", plan, Team(study, None, debug=False).size())
        if division := divide(study, runs, plan, previews, "auto"):
            say(str(division))
        print_table(_work_left(study, plan, previews))
    else:
        say("Nothing is left to do.")
    if not study.evaluations:
        say("The config has no `evaluations`, so nothing will be extracted, probed or reported.")


def _counts(manifest: Manifest) -> Table:
    rows = []
    for (domain, split), images in manifest.parts.items():
        sizes = [len(members) for members in images.rows_by_class().values()]
        figures = (len(images), len(sizes), min(sizes), max(sizes), len(images) - len(np.unique(images.hashes)))
        rows.append([domain, split, *(f"{figure:,}" for figure in figures)])
    header = ["domain", "split", "images", "classes", "smallest", "largest", "duplicates"]
    return Table("counts", f'dataset "{manifest.name}"', header, rows, 2)


def _class_counts(manifest: Manifest) -> Table:
    clean = manifest.clean_domains() or manifest.domains()[:1]
    parts = {" ".join(key): images.rows_by_class() for key, images in manifest.parts.items() if key[0] in clean}
    rows = [
        [name, str(label), *(f"{len(part.get(name, ())):,}" for part in parts.values())]
        for name, label in sorted(manifest.class_ids.items(), key=lambda item: item[1])
    ]
    return Table("classes", f'classes of "{manifest.name}"', ["class", "id", *parts], rows, 1)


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


def _list_near_duplicates(study: Study, manifests: list[Manifest]) -> None:
    from anchorprobe.stages.near_leaks import near_leaks

    leaks, count = near_leaks(study, manifests)
    say(f"{len(leaks):,} of {count:,} scored images look like resized or re-saved training images")
    for scored, trained, similarity in leaks:
        say(f"near duplicate ({similarity:.3f}): {scored} is like {trained}")
    if leaks:
        say("Look at the pairs, and remove one of each that is a copy: the report does not mark these.")


def _work_left(study: Study, plan: list[Unit], previews: Previews) -> Table:
    numbers = {unit: str(number) for number, unit in enumerate(plan, 1)}
    costs = {unit: cost_of(study, unit, previews) for unit in plan}
    rows = [
        [numbers[unit], unit.stage, unit.subject, _worded(costs[unit]), listing(map(numbers.get, unit.after), 4)]
        for unit in plan
    ]
    disk, free = sum(cost.disk for cost in costs.values()), free_bytes(study.experiment.cache_dir)
    notes = [f"Disk still needed: about {disk / 1e6:,.0f} MB, of {free / 1e6:,.0f} MB free."]
    budget = study.experiment.settings.pixel_cache_gb
    if budget and len(study.runs()) > 1 and any(unit.stage in ("pretrain", "extract") for unit in plan):
        notes.append(f"Pixels that models share may take up to {budget:g} GB more (pixel_cache_gb), if there is room.")
    if any(unit.stage in ("import", "pretrain") for unit in plan):
        notes.append("Stored work of weights that are not here yet cannot be looked up, and is skipped if found.")
    if untried := [arm.name for arm, card in previews.cards.items() if card is None and not arm.precomputed]:
        notes.append(
            f"Not tried or counted, since the weights need a download: {listing(untried)}. "
            "`anchorprobe import` fetches them."
        )
    return Table("work", "Work left", ["unit", "stage", "of", "work", "after"], rows, 5, " ".join(notes))


def _worded(cost: Cost) -> str:
    return ", ".join(f"{name}: {count:,}" for name, count in cost.counts.items())
