"""An evaluation's names, resolved to images."""

from collections import Counter
from collections.abc import Callable, Set
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, product

import numpy as np

from anchorprobe.config.settings import EvaluationSettings
from anchorprobe_core.backbones.seen import Feed
from anchorprobe_core.data.manifest import UNLABELLED, Images, Manifest
from anchorprobe_core.data.names import respellings, respelt
from anchorprobe_core.data.sampling import per_class
from anchorprobe_core.errors import UserError, listing, located, unknown
from anchorprobe_core.storage.hashes import among, hash_json, short_hashes
from probe.kinds import Kind
from probe.settings import ProbeSettings


@dataclass(frozen=True, eq=False)
class Source:
    """The domain, or pool of domains, that a head is fitted on."""

    manifest: Manifest
    domains: tuple[str, ...]

    @property
    def name(self) -> str:
        return " + ".join(self.domains)

    def split(self, split: str) -> Images:
        return Images.pool([self.manifest.part(domain, split) for domain in self.domains])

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

    @cached_property
    def class_sizes(self) -> Counter[str]:
        return Counter(self.train.classes)

    def drawn(self, settings: ProbeSettings, draw: int) -> np.ndarray | slice:
        """The rows of `train` that a head is fitted on."""
        return per_class(self.train, settings.shots, settings.seed, draw, 4) if settings.shots else slice(None)

    def size(self, shots: int | None) -> int:
        """How many distinct images a head is fitted on, at most."""
        distinct = len(self.train.pictures)
        return min(distinct, sum(min(shots, size) for size in self.class_sizes.values())) if shots else distinct

    def feeds(self) -> tuple[Feed, ...]:
        parts = {domain: self.manifest.part(domain, "train") for domain in self.domains}
        return tuple(Feed(f'{domain} of "{self.manifest.name}"', part.pictures) for domain, part in parts.items())

    def trains_on(self, images: Images) -> np.ndarray:
        """Flags [N] of those that are byte-identical to one of `train`."""
        return among(self.train.pictures, short_hashes(images.hashes))

    def owns(self, images: Images) -> np.ndarray:
        """Flags [N] of those that are in any split of its domains."""
        hashes, own = short_hashes(images.hashes), np.zeros(len(images), bool)
        for domain in self.manifest.pictures.keys() & self.domains:
            own |= among(self.manifest.pictures[domain], hashes)
        return own


@dataclass(frozen=True, eq=False)
class Target:
    """The images of one domain that heads are scored on."""

    name: str
    dataset: str
    domain: str
    images: Images
    severity: int | None
    restricted: bool = False

    def key(self, classes: list[str]) -> str:
        """Names the predictions on it of a head with `classes`."""
        variants = respellings(self.images.class_names, classes)
        return hash_json([self._key, variants]) if variants else self._key

    @cached_property
    def _key(self) -> str:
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
    same_name_is_copy: bool | None

    @cached_property
    def anomalies_for(self) -> dict[Source, dict[str, Images]]:
        """Without each source's own images, which are no anomalies to it. A set with no others is left out."""
        found: dict[Source, dict[str, Images]] = {source: {} for source in self.sources}
        for source, (name, images) in product(self.sources, self.anomalies.items()):
            if len(others := images.take(~source.owns(images))):
                found[source][name] = others
        return found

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
        domains = manifest.domains_meant(settings.targets or (), "test")
        targets = [_target(domain, manifest, domain, manifest.part(domain, "test")) for domain in domains]
    with located(f"{place}.target_datasets"):
        for other in map(open_dataset, dict.fromkeys(settings.target_datasets)):
            for domain in other.domains():
                label = domain if domain.startswith(other.name) else f"{other.name}/{domain}"
                if other is manifest or label in (known.name for known in targets):
                    raise UserError(f'"{label}" is already a domain of this evaluation')
                targets.append(_target(label, other, domain, _held_out(other, domain)))
    with located(f"{place}.restrict_classes"):
        targets = _restricted(targets, settings.restrict_classes)
    with located(f"{place}.anomalies"):
        anomalies = {
            data.name: Images.join([_held_out(data, domain) for domain in data.clean_domains() or data.domains()])
            for data in map(open_dataset, settings.anomalies)
        }
    if any(kind.fitted for kind in kinds):
        with located(place):
            for source, target in product(sources, targets):
                require_shared_classes(source.classes, f'"{source.name}"', target)
    return Evaluation(name, sources, targets, anomalies, settings.same_name_is_copy)


def _sources(manifest: Manifest, settings: EvaluationSettings, kinds: Set[Kind]) -> list[Source]:
    fitted = [kind.fitted for kind in kinds]
    if not all(fitted) and settings.sources is None and len(manifest.clean_domains()) > 1:
        raise UserError("probe kind none fits nothing, so name the domains that trained the classifier")
    every = manifest.domains("train") if any(fitted) else manifest.clean_domains()
    pools = [list(map(manifest.domain, pool)) for pool in settings.sources or [[domain] for domain in every]]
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


def _target(name: str, data: Manifest, domain: str, images: Images) -> Target:
    if UNLABELLED in images.class_names:
        raise UserError(f'"{name}" has no labels, so it can only serve under anomalies')
    return Target(name, data.name, domain, images, data.severities.get(domain))


def _restricted(targets: list[Target], wanted: list[str]) -> list[Target]:
    names = [name for target in targets for name in (target.name, target.dataset)]
    meant = [respelt(name, names) for name in wanted]
    for name in meant:
        if name not in names:
            raise UserError(unknown("target", name, names))
    return [replace(target, restricted=target.name in meant or target.dataset in meant) for target in targets]


def require_shared_classes(classes: list[str], owner: str, target: Target) -> None:
    with located(f'the classes of "{target.name}" and {owner}'):
        variants = respellings(target.images.class_names, classes)
    if not variants and target.images.class_names.isdisjoint(classes):
        raise UserError(
            f'classes are matched by name, and "{target.name}" ({listing(sorted(target.images.class_names), 3)}) '
            f"shares none with {owner} ({listing(classes, 3)})"
        )
