"""An evaluation's names, resolved to images."""

from collections.abc import Callable, Set
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, product

from anchorprobe.config.settings import EvaluationSettings
from anchorprobe_core.data.manifest import UNLABELLED, Images, Manifest
from anchorprobe_core.errors import UserError, listing, located, unknown
from anchorprobe_core.storage.hashes import hash_json
from probe.kinds import Kind


@dataclass(frozen=True, eq=False)
class Source:
    """The domain, or pool of domains, that a head is fitted on."""

    manifest: Manifest
    domains: tuple[str, ...]

    @property
    def name(self) -> str:
        return " + ".join(self.domains)

    def split(self, split: str) -> Images:
        return Images.join([self.manifest.part(domain, split) for domain in self.domains])

    @cached_property
    def train(self) -> Images:
        return self.split("train")

    @cached_property
    def test(self) -> Images:
        return self.split("test")

    @cached_property
    def classes(self) -> list[str]:
        """Those that a head fitted here can tell apart."""
        return self.manifest.classes_of(self.train)


@dataclass(frozen=True, eq=False)
class Target:
    """The images of one domain that heads are scored on."""

    name: str
    dataset: str
    domain: str
    images: Images
    severity: int | None
    restricted: bool

    @cached_property
    def key(self) -> str:
        """Names a head's predictions on it."""
        return hash_json([self.images.fingerprint, hash_json(self.images.ids.tolist()), self.restricted])

    def setting(self, source: Source) -> str:
        return "ID" if self.dataset == source.manifest.name and self.domain in source.domains else "OOD"


@dataclass(frozen=True, eq=False)
class Evaluation:
    """An entry under `evaluations`, joined to its data."""

    name: str
    sources: list[Source]
    targets: list[Target]
    anomalies: dict[str, Images]

    def scored_images(self) -> list[Images]:
        normal = [source.test for source in self.sources] if self.anomalies else []
        return [*(target.images for target in self.targets), *normal, *self.anomalies.values()]


def _held_out(manifest: Manifest, domain: str) -> Images:
    """Nothing is fitted on an outside data set, so one that came without a split is used whole."""
    if domain in manifest.made_splits:
        return Images.join([images for (name, _), images in manifest.parts.items() if name == domain])
    return manifest.part(domain, "test")


def resolve_evaluation(
    name: str, settings: EvaluationSettings, open_dataset: Callable[[str], Manifest], kinds: Set[Kind]
) -> Evaluation:
    """`kinds` are the kinds of probe that the arms use here."""
    manifest, place = open_dataset(settings.dataset), f"evaluations.{name}"
    with located(f"{place}.sources"):
        sources = _sources(manifest, settings, kinds)
    with located(f"{place}.targets"):
        domains = dict.fromkeys(settings.targets or manifest.domains("test") or manifest.domains())
        targets = [_target(domain, manifest, domain, manifest.part(domain, "test"), settings) for domain in domains]
    with located(f"{place}.target_datasets"):
        for other in map(open_dataset, dict.fromkeys(settings.target_datasets)):
            for domain in other.domains():
                label = domain if domain.startswith(other.name) else f"{other.name}/{domain}"
                if other is manifest or label in (known.name for known in targets):
                    raise UserError(f'"{label}" is already a domain of this evaluation')
                targets.append(_target(label, other, domain, _held_out(other, domain), settings))
    names = [name for known in targets for name in (known.name, known.dataset)]
    for wanted in settings.restrict_classes:
        if wanted not in names:
            raise UserError(f"{place}.restrict_classes: {unknown('target', wanted, names)}")
    with located(f"{place}.anomalies"):
        anomalies = {
            data.name: Images.join([_held_out(data, domain) for domain in data.clean_domains() or data.domains()])
            for data in map(open_dataset, settings.anomalies)
        }
    if any(kind.fitted for kind in kinds):
        with located(place):
            for source, target in product(sources, targets):
                require_shared_classes(source.classes, f'"{source.name}"', target)
    return Evaluation(name, sources, targets, anomalies)


def _sources(manifest: Manifest, settings: EvaluationSettings, kinds: Set[Kind]) -> list[Source]:
    fitted = [kind.fitted for kind in kinds]
    if not all(fitted) and settings.sources is None and len(manifest.clean_domains()) > 1:
        raise UserError("probe kind none fits nothing, so name the domains that trained the classifier")
    every = manifest.domains("train") if any(fitted) else manifest.clean_domains()
    pools = settings.sources or [[domain] for domain in every]
    if settings.leave_one_out:
        if len(pools) < 2:
            raise UserError("leave_one_out needs at least two sources")
        pools = [[domain for other in pools if other is not pool for domain in other] for pool in pools]
    if not pools:
        raise UserError(f'dataset "{manifest.name}" has no train split')
    splits = ["train" if any(fitted) else "test", *(["test"] if settings.anomalies else [])]
    for domain, split in product(chain(*pools), splits):
        manifest.require(domain, split)
    return [Source(manifest, pool) for pool in dict.fromkeys(tuple(dict.fromkeys(pool)) for pool in pools)]


def _target(name: str, data: Manifest, domain: str, images: Images, settings: EvaluationSettings) -> Target:
    if UNLABELLED in images.classes:
        raise UserError(f'"{name}" has no labels, so it can only serve under anomalies')
    restricted = name in settings.restrict_classes or data.name in settings.restrict_classes
    return Target(name, data.name, domain, images, data.severities.get(domain), restricted)


def require_shared_classes(classes: list[str], owner: str, target: Target) -> None:
    if set(classes).isdisjoint(target.images.classes):
        raise UserError(
            f'classes are matched by name, and "{target.name}" ({listing(sorted(set(target.images.classes)), 3)}) '
            f"shares none with {owner} ({listing(classes, 3)})"
        )
