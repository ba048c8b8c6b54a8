"""`anchorprobe check`: what the data holds, what is wrong with it, and what work is left."""

import shutil

import numpy as np

from anchorprobe.audit import data_warnings
from anchorprobe.cells import probes_of
from anchorprobe.preflight import preflight
from anchorprobe.report.formats import print_table
from anchorprobe.report.tables import Table
from anchorprobe.study import Run, Study
from anchorprobe_core.backbones.checkpoint import ModelCard
from anchorprobe_core.data.load import unreadable_rows
from anchorprobe_core.data.manifest import Images, Manifest
from anchorprobe_core.errors import UserError, listing
from anchorprobe_core.runtime.terminal import say
from feature_cache.settings import FeatureSettings
from feature_cache.work import families, missing_work


def check(study: Study, *, decode: bool, by_class: bool) -> None:
    manifests = [*study.manifests, *(study.manifest(name) for name in study.experiment.datasets)]
    manifests = list({manifest.name: manifest for manifest in manifests}.values())
    for manifest in manifests:
        print_table(_counts(manifest))
        if by_class or len(manifest.class_ids) <= 12:
            print_table(_class_counts(manifest))
    if decode:
        _decode_all(manifests)
    runs = study.runs()
    preflight(study, runs, lambda: 1)
    say("")
    for warning in data_warnings(study, runs):
        say(f"warning: {warning}")
    _work_left(study, runs)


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
        if "+synthetic_" not in domain
        for row in np.flatnonzero(unreadable_rows(images, domain))
    ]
    if broken:
        raise UserError(f"{len(broken):,} images do not decode: {listing(broken, 1000)}")


def _sizes(card: ModelCard, settings: FeatureSettings) -> tuple[int, int]:
    """The bytes of the model's weights, and of one feature vector on disk."""
    import torch

    from anchorprobe_core.backbones.build import create

    with torch.device("meta"):
        net = create(card.model_copy(update={"anchored": False}))
    width = net.head_hidden_size if settings.pooling == "model" else net.num_features
    width *= settings.last_blocks * len(settings.pooling.split("+"))
    return 4 * sum(p.numel() for p in net.parameters()), width * np.dtype(settings.storage).itemsize


def _work_left(study: Study, runs: list[Run]) -> None:
    rows, disk, counted = [], 0, set[object]()
    for run in runs:
        training = study.training(run) if run.arm.recipe else None
        card, steps, images, passes = study.card(run), 0, 0, 0
        needs: list[tuple[FeatureSettings, int]] = []
        if training and not training.finished:
            from pretrain.state import saved_step

            heads = sum(len(task.sources) for task in study.tasks.values())
            if training.folder not in counted:
                steps = training.steps - saved_step(training.folder)
                disk += _sizes(card, FeatureSettings())[0]
            counted.add(training.folder)
            grouped: dict[str, tuple[FeatureSettings, list[Images]]] = {}
            for name in study.tasks:
                settings = run.arm.features[name]
                grouped.setdefault(settings.model_dump_json(), (settings, []))[1].extend(study.needed_images(run, name))
            needs = [(settings, len(Images.join(parts).distinct())) for settings, parts in grouped.values()]
        else:
            heads = sum(not probe.is_done() for probe in probes_of(study, run))
            for work in (work for family in families(study.wanted(run)) for work in missing_work(family)):
                needs += [(request.settings, len(work.images)) for request in work.requests]
        for settings, count in needs:
            references = settings.references.passes if card.anchored else 1
            views = references * (settings.views and card.anchored)
            images, passes = images + count, passes + count * (references + views)
            disk += count * _sizes(card, settings)[1] * (1 + 2 * views)
        if steps or images or heads:
            rows.append([str(run), *(f"{figure:,}" for figure in (steps, images, passes, heads))])
    if not rows:
        return say("Nothing is left to do.")
    near = next(path for path in (study.experiment.cache_dir, *study.experiment.cache_dir.parents) if path.exists())
    caption = (
        f"Disk still needed: about {disk / 1e6:,.0f} MB, of {shutil.disk_usage(near).free / 1e6:,.0f} MB free. "
        "Arms that share features do that work once."
    )
    header = ["run", "training steps", "images to extract", "forward passes", "heads"]
    return print_table(Table("work", "Work left", header, rows, 1, caption))
