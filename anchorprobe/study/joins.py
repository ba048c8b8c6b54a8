"""Which of an arm's precomputed files serve which images."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

from anchorprobe.config.settings import ANY_DATA
from anchorprobe.study.evaluations import Evaluation
from anchorprobe_core.data.manifest import Images
from anchorprobe_core.errors import UserError
from feature_cache.precomputed import FeatureFiles, Precomputed

Name = TypeVar("Name")


class Use(NamedTuple):
    dataset: str
    domain: str | None
    images: Images


def uses_in(evaluation: Evaluation) -> Iterator[Use]:
    for source in evaluation.sources:
        for domain in source.domains:
            for split in ("train", "test") if evaluation.anomalies else ("train",):
                yield Use(source.manifest.name, domain, source.manifest.part(domain, split))
    yield from (Use(target.dataset, target.domain, target.images) for target in evaluation.targets)
    yield from (Use(name, None, images) for name, images in evaluation.anomalies.items())


def joined(
    files: Mapping[str, list[Path]], uses: Mapping[Name, Sequence[Use]], memory: Path
) -> dict[Name, Precomputed]:
    """For each group of `uses`. A table is told of them all, so that it sees an id with two meanings."""
    wanted = defaultdict(list)
    for use in (use for group in uses.values() for use in group):
        wanted[_paths(files, use)].append(use.images)
    tables = {paths: FeatureFiles(paths, list(dict.fromkeys(images)), memory) for paths, images in wanted.items()}
    return {
        name: Precomputed([(tables[_paths(files, use)], use.images) for use in group]) for name, group in uses.items()
    }


def _paths(files: Mapping[str, list[Path]], use: Use) -> tuple[Path, ...]:
    own = f"{use.dataset}/{use.domain}"
    if "+synthetic_" in (use.domain or "") and own not in files:
        raise UserError(
            f"the corrupted images of {use.domain} have the ids of the clean ones, so they need a file of their own, "
            f'as in precomputed: {{{use.dataset}: a.npz, "{own}": b.npz}}'
        )
    for key in (own, use.dataset, ANY_DATA):
        if key in files:
            return tuple(files[key])
    raise UserError(f'precomputed names no file for "{own if use.domain else use.dataset}"')
