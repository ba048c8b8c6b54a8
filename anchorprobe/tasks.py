"""An evaluation's names, resolved to images."""

from collections.abc import Callable, Iterator, Set
from dataclasses import dataclass
from functools import cached_property

from anchorprobe.settings import EvaluationSettings
from anchorprobe_core.data.manifest import UNLABELLED, Images, Manifest
from anchorprobe_core.errors import UserError, listing, located, unknown


@dataclass(frozen=True, eq=False)
class Source:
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


@dataclass(frozen=True, eq=False)
class Target:
    name: str
    dataset: str
    domain: str
    images: Images
    severity: int | None
    restricted: bool

    def setting(self, source: Source) -> str:
        return "ID" if self.dataset == source.manifest.name and self.domain in source.domains else "OOD"


@dataclass(frozen=True, eq=False)
class Task:
    name: str
    sources: list[Source]
    targets: list[Target]
    anomalies: dict[str, Images]

    def images(self, *, fitted: bool) -> Iterator[Images]:
        """All whose features are needed; the sources' train splits only if a head is `fitted`."""
        for source in self.sources:
            if fitted:
                yield source.train
            if self.anomalies:
                yield source.test
        yield from (target.images for target in self.targets)
        yield from self.anomalies.values()


def _held_out(manifest: Manifest, domain: str) -> Images:
    """Nothing is fitted on an outside data set, so one that came without a split is used whole."""
    if domain in manifest.made_splits:
        return Images.join([images for (name, _), images in manifest.parts.items() if name == domain])
    return manifest.part(domain, "test")


def resolve_task(
    name: str, settings: EvaluationSettings, open_dataset: Callable[[str], Manifest], kinds: Set[str]
) -> Task:
    """`kinds` are the kinds of probe that the arms use here."""
    fitted = kinds != {"none"}
    manifest, place = open_dataset(settings.dataset), f"evaluations.{name}"
    with located(f"{place}.sources"):
        if "none" in kinds and settings.sources is None and len(manifest.clean_domains()) > 1:
            raise UserError("probe kind none fits nothing, so name the domains that trained the classifier")
        pools = settings.sources or [[d] for d in (manifest.domains("train") if fitted else manifest.clean_domains())]
        if settings.leave_one_out:
            if len(pools) < 2:
                raise UserError("leave_one_out needs at least two sources")
            pools = [[d for other in pools if other is not pool for d in other] for pool in pools]
        sources = [Source(manifest, pool) for pool in dict.fromkeys(tuple(dict.fromkeys(p)) for p in pools)]
        if not sources:
            raise UserError(f'dataset "{manifest.name}" has no train split')
        for source in sources:
            source.split("train" if fitted else "test")
            if settings.anomalies:
                source.split("test")

    def target(label: str, data: Manifest, domain: str, images: Images) -> Target:
        if UNLABELLED in images.classes:
            raise UserError(f'"{label}" has no labels, so it can only serve under anomalies')
        restricted = bool({label, data.name} & set(settings.restrict_classes))
        return Target(label, data.name, domain, images, data.severities.get(domain), restricted)

    with located(f"{place}.targets"):
        domains = dict.fromkeys(settings.targets or manifest.domains("test") or manifest.domains())
        targets = [target(domain, manifest, domain, manifest.part(domain, "test")) for domain in domains]
    with located(f"{place}.target_datasets"):
        for other in map(open_dataset, dict.fromkeys(settings.target_datasets)):
            for domain in other.domains():
                label = domain if domain.startswith(other.name) else f"{other.name}/{domain}"
                if other is manifest or label in (known.name for known in targets):
                    raise UserError(f'"{label}" is already a domain of this evaluation')
                targets.append(target(label, other, domain, _held_out(other, domain)))
    names = [name for known in targets for name in (known.name, known.dataset)]
    for wanted in settings.restrict_classes:
        if wanted not in names:
            raise UserError(f"{place}.restrict_classes: {unknown('target', wanted, names)}")
    with located(f"{place}.anomalies"):
        anomalies = {
            data.name: Images.join([_held_out(data, domain) for domain in data.clean_domains() or data.domains()])
            for data in map(open_dataset, settings.anomalies)
        }
    for source in sources if fitted else ():
        with located(place):
            for known in targets:
                require_shared_classes(manifest.classes_of(source.train), f'"{source.name}"', known)
    return Task(name, sources, targets, anomalies)


def require_shared_classes(classes: list[str], owner: str, target: Target) -> None:
    if set(classes).isdisjoint(target.images.classes):
        raise UserError(
            f'classes are matched by name, and "{target.name}" ({listing(sorted(set(target.images.classes)), 3)}) '
            f"shares none with {owner} ({listing(classes, 3)})"
        )
