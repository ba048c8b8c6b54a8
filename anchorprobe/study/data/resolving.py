"""An evaluation's names, resolved to images."""

from collections.abc import Collection, Iterable
from dataclasses import replace
from itertools import chain, product
from typing import TYPE_CHECKING

from anchorprobe.config.settings import EvaluationSettings
from anchorprobe.study.data.evaluations import Evaluation, Target
from anchorprobe.study.data.sources import Source
from anchorprobe.study.data.subgroups import require_subgroups
from anchorprobe.task.choosing import task_of
from anchorprobe_core.data.manifest import UNLABELLED, Images, Manifest
from anchorprobe_core.data.names import respelt
from anchorprobe_core.errors import UserError, located, unknown
from probe.method import Method

if TYPE_CHECKING:
    from anchorprobe.study.data.data import Data


def _held_out(manifest: Manifest, domain: str) -> Images:
    """Nothing is fitted on an outside dataset, so one that came without a split is used whole."""
    if domain in manifest.made_splits:
        return Images.join(list(manifest.splits_of(domain).values()))
    return manifest.part(domain, "test")


def resolve_evaluation(
    name: str, settings: EvaluationSettings, data: "Data", methods: Collection[Method]
) -> Evaluation:
    """`methods` are those that the arms use here."""
    manifest, place = data.manifest(settings.dataset), f"evaluations.{name}"
    takes_all = settings.whole_targets or settings.folds is not None
    with located(f"{place}.sources"):
        if settings.sources is None and all(method.needs_text for method in methods):
            sources = [_nominal_source(manifest, settings)]
        else:
            sources = [Source(manifest, pool, settings.folds) for pool in _pools(manifest, settings, methods)]
    with located(place):
        task, choices = task_of(manifest.task, settings, *_training_labels(sources))
    for method in methods:
        with located(f"{place}.probe"):
            method.require_task(task.kind, task.metrics)
    takes_all |= sources[0].is_nominal and not (manifest.came_with_test_split or manifest.settings.test_fraction)
    with located(f"{place}.targets"):
        domains = manifest.domains_meant(settings.targets or (manifest.domains() if takes_all else ()), "test")
        options = {domain: _options(domain, manifest, domain, takes_all) for domain in domains}
    with located(f"{place}.target_datasets"):
        for other in map(data.manifest, dict.fromkeys(settings.target_datasets)):
            if other.task != manifest.task:
                raise UserError(f'the task of "{other.name}" is {other.task}, and that of the source {manifest.task}')
            for domain in other.domains():
                label = domain if domain.startswith(other.name) else f"{other.name}/{domain}"
                if other is manifest or label in options:
                    raise UserError(f'"{label}" is already a domain of this evaluation')
                options[label] = _options(label, other, domain, takes_all, is_outside=True)
    with located(f"{place}.restrict_classes"):
        options = _restricted(options, settings.restrict_classes)
    with located(f"{place}.anomalies"):
        anomalies = {
            one.name: Images.join([_held_out(one, domain) for domain in one.clean_domains() or one.domains()])
            for one in map(data.manifest, settings.anomalies)
        }
    with located(place):
        targets = {source: _targets_of(source, options.values()) for source in sources}
        for source in sources if any(method.is_fitted for method in methods) else ():
            for target in targets[source]:
                task.require_comparable(source.classes, f'"{source.name}"', target)
        for method in (method for method in methods if method.needs_text):
            for target in targets[sources[0]]:
                task.require_comparable(manifest.every_class, f'"{manifest.name}"', target)
            method.texts(manifest.every_class)
    with located(f"{place}.subgroups"):
        require_subgroups(settings.subgroups, manifest, [own[-1] for own in options.values()], data)
    held_out = [target.images for own in options.values() for target in own if not target.is_whole]
    # A source's own test split needs no entry: every test split is kept out.
    return Evaluation(
        name, settings, data, task, choices, sources, targets, anomalies, [*held_out, *anomalies.values()]
    )


def _nominal_source(manifest: Manifest, settings: EvaluationSettings) -> Source:
    """Its test images are those that anomalies are told from."""
    domains = manifest.clean_domains() or manifest.domains()
    lacks_tests = any((domain, "test") not in manifest.parts for domain in domains)
    return Source(manifest, tuple(domains), settings.folds, is_nominal=True, is_whole=lacks_tests)


def _training_labels(sources: list[Source]) -> tuple[Images, bool]:
    """The training images of all sources, each once, and True. A model's own classifier may have only test images."""
    manifest, domains = sources[0].manifest, sorted({domain for source in sources for domain in source.domains})
    parts = [manifest.parts[domain, "train"] for domain in domains if (domain, "train") in manifest.parts]
    if parts and not sources[0].folds:
        return Images.pool(parts), True
    return Images.pool(list(map(manifest.whole, domains))), bool(sources[0].folds)


def _options(name: str, data: Manifest, domain: str, takes_all: bool, is_outside: bool = False) -> list[Target]:
    """The domain's test images, if it has any; and then all of its images, if that is asked for and they are more."""
    found = []
    if (domain, "test") in data.parts or not takes_all:
        found.append(_target(name, data, domain, _held_out(data, domain) if is_outside else data.part(domain, "test")))
    if takes_all and (not found or len(found[0].images.pictures) < len(data.whole(domain).pictures)):
        found.append(replace(_target(name, data, domain, data.whole(domain)), is_whole=True))
    return found


def _targets_of(source: Source, options: Iterable[list[Target]]) -> list[Target]:
    """Without folds, the source's own domains and their corruptions are scored only on their test splits."""
    found = []
    for own in options:
        clean, _ = source.manifest.synthetic.get(own[0].domain, (own[0].domain, None))
        if source.folds or source.is_nominal or own[0].dataset != source.manifest.name or clean not in source.domains:
            found.append(own[-1])
        elif not own[0].is_whole:
            found.append(own[0])
    if not found:
        raise UserError(f'"{source.name}" has no test split, and no other target; cross-validate, as with `folds: 5`')
    return found


def _pools(manifest: Manifest, settings: EvaluationSettings, methods: Collection[Method]) -> list[tuple[str, ...]]:
    """The domains of each source."""
    fitted, own = [one.is_fitted for one in methods], [one.kind for one in methods if one.is_classifier]
    if own and settings.sources is None and len(manifest.clean_domains()) > 1:
        raise UserError(f"probe kind {own[0]} fits nothing, so name the domains that trained the classifier")
    every = manifest.domains("train") if any(fitted) and not settings.folds else manifest.clean_domains()
    every = every or (manifest.domains() if settings.folds else [])
    pools = [list(map(manifest.domain, pool)) for pool in settings.sources or [[domain] for domain in every]]
    if settings.leave_one_out:
        if len(pools) < 2:
            raise UserError("leave_one_out needs at least two sources")
        pools = [[domain for other in pools if other is not pool for domain in other] for pool in pools]
    if not pools:
        raise UserError(f'dataset "{manifest.name}" has no train split; cross-validate, as with `folds: 5`')
    splits = ["train" if any(fitted) else "test", *(["test"] if settings.anomalies else [])]
    for domain, split in product(chain(*pools), () if settings.folds else splits):
        manifest.require(domain, split)
    return list(dict.fromkeys(tuple(dict.fromkeys(pool)) for pool in pools))


def _target(name: str, data: Manifest, domain: str, images: Images) -> Target:
    if UNLABELLED in images.class_names:
        raise UserError(f'"{name}" has no labels, so it can only serve under anomalies')
    return Target(name, data.name, domain, images, data.severities.get(domain))


def _restricted(options: dict[str, list[Target]], wanted: list[str]) -> dict[str, list[Target]]:
    names = [name for target, *_ in options.values() for name in (target.name, target.dataset)]
    meant = [respelt(name, names) for name in wanted]
    for name in meant:
        if name not in names:
            raise UserError(unknown("target", name, names))
    return {
        name: [replace(target, restricted=name in meant or target.dataset in meant) for target in own]
        for name, own in options.items()
    }
