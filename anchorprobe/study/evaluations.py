"""An evaluation's names, resolved to images."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Set
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, product
from math import ceil

import numpy as np

from anchorprobe.config.settings import EvaluationSettings
from anchorprobe_core.backbones.seen import Feed
from anchorprobe_core.data.manifest import UNLABELLED, Images, Manifest
from anchorprobe_core.data.names import is_number, respellings, respelt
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
    folds: int | None = None
    """With folds, `train` and `test` are both all of its images."""

    @property
    def name(self) -> str:
        return " + ".join(self.domains)

    def parts(self, split: str) -> dict[str, Images]:
        """By domain."""
        manifest = self.manifest
        return {name: manifest.whole(name) if self.folds else manifest.part(name, split) for name in self.domains}

    def pooled(self) -> dict[Images, dict[str, Images]]:
        """The splits of each of its domains that it takes whole."""
        return {self.manifest.whole(name): self.manifest.splits_of(name) for name in self.domains if self.folds}

    @cached_property
    def train(self) -> Images:
        return Images.pool(list(self.parts("train").values()))

    @cached_property
    def test(self) -> Images:
        return self.train if self.folds else Images.pool(list(self.parts("test").values()))

    @cached_property
    def classes(self) -> list[str]:
        """Those that a head fitted here can tell apart."""
        return self.manifest.classes_of(self.train)

    @cached_property
    def class_sizes(self) -> Counter[str]:
        return Counter(self.train.classes)

    @cached_property
    def fitted_class_sizes(self) -> dict[str, int]:
        """The fewest images of each class that a head may be left with."""
        return {name: size - ceil(size / self.folds) if self.folds else size for name, size in self.class_sizes.items()}

    def drawn(self, settings: ProbeSettings, draw: int, rows: np.ndarray | None = None) -> np.ndarray | slice:
        """The rows of `train` that a head is fitted on, if it may have `rows` or else all."""
        if not settings.shots:
            return slice(None) if rows is None else rows
        chosen = per_class(
            self.train if rows is None else self.train.take(rows), settings.shots, settings.seed, draw, 4
        )
        return chosen if rows is None else rows[chosen]

    def size(self, shots: int | None) -> int:
        """How many distinct images a head is fitted on, at most."""
        distinct, sizes = self.less_a_fold(len(self.train.pictures)), map(self.less_a_fold, self.class_sizes.values())
        return min(distinct, sum(min(shots, size) for size in sizes)) if shots else distinct

    def less_a_fold(self, count: int) -> int:
        return count - count // self.folds if self.folds else count

    def feeds(self) -> tuple[Feed, ...]:
        parts = self.parts("train")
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
    is_whole: bool = False
    """Whether `whole_targets` or `folds` has given it more than it would otherwise have."""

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
    targets_for: dict[Source, list[Target]]
    """They differ only under `whole_targets`, where a domain has fewer images when it is ID."""
    anomalies: dict[str, Images]
    same_name_is_copy: bool | None
    held_out: list[Images]
    """What is kept out of pretraining and banks: what would be scored without `whole_targets` and `folds`."""

    @cached_property
    def targets(self) -> list[Target]:
        """Of any source. A name may come twice."""
        return list(dict.fromkeys(chain(*self.targets_for.values())))

    @cached_property
    def anomalies_for(self) -> dict[Source, dict[str, Images]]:
        """Without each source's own images, which are no anomalies to it. A set with no others is left out."""
        found: dict[Source, dict[str, Images]] = {source: {} for source in self.sources}
        for source, (name, images) in product(self.sources, self.anomalies.items()):
            if len(others := images.take(~source.owns(images))):
                found[source][name] = others
        return found


def _held_out(manifest: Manifest, domain: str) -> Images:
    """Nothing is fitted on an outside data set, so one that came without a split is used whole."""
    if domain in manifest.made_splits:
        return Images.join(list(manifest.splits_of(domain).values()))
    return manifest.part(domain, "test")


def resolve_evaluation(
    name: str, settings: EvaluationSettings, open_dataset: Callable[[str], Manifest], kinds: Set[Kind]
) -> Evaluation:
    """`kinds` are the kinds of probe that the arms use here."""
    manifest, place = open_dataset(settings.dataset), f"evaluations.{name}"
    takes_all = settings.whole_targets or settings.folds is not None
    with located(f"{place}.sources"):
        sources = _sources(manifest, settings, kinds)
    with located(f"{place}.targets"):
        domains = manifest.domains_meant(settings.targets or (manifest.domains() if takes_all else ()), "test")
        options = {domain: _options(domain, manifest, domain, takes_all) for domain in domains}
    with located(f"{place}.target_datasets"):
        for other in map(open_dataset, dict.fromkeys(settings.target_datasets)):
            for domain in other.domains():
                label = domain if domain.startswith(other.name) else f"{other.name}/{domain}"
                if other is manifest or label in options:
                    raise UserError(f'"{label}" is already a domain of this evaluation')
                options[label] = _options(label, other, domain, takes_all, is_outside=True)
    with located(f"{place}.restrict_classes"):
        options = _restricted(options, settings.restrict_classes)
    with located(f"{place}.anomalies"):
        anomalies = {
            data.name: Images.join([_held_out(data, domain) for domain in data.clean_domains() or data.domains()])
            for data in map(open_dataset, settings.anomalies)
        }
    with located(place):
        targets = {source: _targets_of(source, options.values()) for source in sources}
        for source in sources if any(kind.fitted for kind in kinds) else ():
            for target in targets[source]:
                require_shared_classes(source.classes, f'"{source.name}"', target)
    held_out = [target.images for own in options.values() for target in own if not target.is_whole]
    # A source's own test split needs no entry: every test split is kept out.
    return Evaluation(name, sources, targets, anomalies, settings.same_name_is_copy, [*held_out, *anomalies.values()])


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
        if source.folds or own[0].dataset != source.manifest.name or clean not in source.domains:
            found.append(own[-1])
        elif not own[0].is_whole:
            found.append(own[0])
    if not found:
        raise UserError(f'"{source.name}" has no test split, and no other target; cross-validate, as with `folds: 5`')
    return found


def _sources(manifest: Manifest, settings: EvaluationSettings, kinds: Set[Kind]) -> list[Source]:
    fitted = [kind.fitted for kind in kinds]
    if not all(fitted) and settings.sources is None and len(manifest.clean_domains()) > 1:
        raise UserError("probe kind none fits nothing, so name the domains that trained the classifier")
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
    distinct = dict.fromkeys(tuple(dict.fromkeys(pool)) for pool in pools)
    return [Source(manifest, pool, settings.folds) for pool in distinct]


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


def require_shared_classes(classes: list[str], owner: str, target: Target) -> None:
    with located(f'the classes of "{target.name}" and {owner}'):
        variants = respellings(target.images.class_names, classes)
    if not variants and target.images.class_names.isdisjoint(classes):
        raise UserError(
            f'classes are matched by name, and "{target.name}" ({listing(sorted(target.images.class_names), 3)}) '
            f"shares none with {owner} ({listing(classes, 3)}){_naming_advice(classes, target)}"
        )


def _naming_advice(classes: list[str], target: Target) -> str:
    """For where one side has numbers, and the other names."""
    sides = [classes, sorted(target.images.class_names)]
    named = [names for names in sides if not all(map(is_number, names))]
    if len(named) != 1:
        return ""
    is_wordnet = all(re.fullmatch(r"n\d{8}", name) for name in named[0])
    how = "`label_names: imagenet`" if is_wordnet else "label_names, a file with a name on each line"
    return f"; a data set's numbers get their names from {how}"
