"""Which of an arm's precomputed files serve which images."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

from anchorprobe.config.settings import ANY_DATA
from anchorprobe.study.data.evaluations import Evaluation
from anchorprobe_core.data.manifest import SYNTHETIC, Images, Manifest
from anchorprobe_core.errors import UserError, located
from feature_cache.precomputed import FeatureFiles, Precomputed

Name = TypeVar("Name")
PathsByData = Mapping[str, list[Path]]


class Use(NamedTuple):
    dataset: str
    domain: str | None
    images: Images


def uses_in(evaluation: Evaluation) -> Iterator[Use]:
    for source in evaluation.sources:
        splits = [source.parts(split) for split in (("train", "test") if evaluation.anomalies else ("train",))]
        yield from (Use(source.manifest.name, domain, parts[domain]) for domain in source.domains for parts in splits)
    yield from (Use(target.dataset, target.domain, target.images) for target in evaluation.targets)
    yield from (Use(name, None, images) for name, images in evaluation.anomalies.items())


def joined(
    files: PathsByData, uses: Mapping[Name, Sequence[Use]], manifests: Iterable[Manifest], memory: Path
) -> dict[Name, Precomputed]:
    """For each group of `uses`. A table is told of all that it serves, to see an id with two meanings."""
    by_name = {manifest.name: manifest for manifest in manifests}
    files = {_respelt(key, by_name): paths for key, paths in files.items()}
    wanted, served = defaultdict(list), defaultdict(list)
    for use in (use for group in uses.values() for use in group):
        wanted[_required(files, use)].append(use.images)
    for manifest in by_name.values():
        for (domain, _), images in manifest.parts.items():
            served[_paths(files, manifest.name, domain)].append(images)
    tables = {
        paths: FeatureFiles(paths, list(dict.fromkeys(images)), served[paths], memory)
        for paths, images in wanted.items()
    }
    return {
        name: Precomputed([(tables[_required(files, use)], use.images) for use in group])
        for name, group in uses.items()
    }


def _respelt(key: str, manifests: Mapping[str, Manifest]) -> str:
    dataset, _, domain = key.rpartition("/")
    with located("precomputed"):
        return f"{dataset}/{manifests[dataset].domain(domain)}" if dataset in manifests else key


def _is_corrupted(domain: str | None) -> bool:
    return SYNTHETIC in (domain or "")


def _paths(files: PathsByData, dataset: str, domain: str | None) -> tuple[Path, ...]:
    keys = [f"{dataset}/{domain}", *(() if _is_corrupted(domain) else (dataset, ANY_DATA))]
    return next((tuple(files[key]) for key in keys if key in files), ())


def _required(files: PathsByData, use: Use) -> tuple[Path, ...]:
    if paths := _paths(files, use.dataset, use.domain):
        return paths
    own = f"{use.dataset}/{use.domain}" if use.domain else use.dataset
    if _is_corrupted(use.domain):
        raise UserError(
            f"the corrupted images of {use.domain} have the ids of the clean ones, so they need a file of their own, "
            f'as in precomputed: {{{use.dataset}: a.npz, "{own}": b.npz}}'
        )
    raise UserError(f'precomputed names no file for "{own}"')
