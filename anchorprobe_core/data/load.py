"""From a dataset's settings to its finished manifest."""

from collections import Counter
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

from anchorprobe_core.data import settings
from anchorprobe_core.data.groups.linking import group_within
from anchorprobe_core.data.label_names import name_labels
from anchorprobe_core.data.labels import settle_labels
from anchorprobe_core.data.made_splits import make_splits
from anchorprobe_core.data.manifest import SYNTHETIC, UNSPLIT, ChangedError, Images, Manifest
from anchorprobe_core.data.pixels.corruptions import corrupted
from anchorprobe_core.data.ranging import settle_range
from anchorprobe_core.data.sampling import per_class
from anchorprobe_core.data.sources import cifar_c, domainnet, folders, idx, lists, of_torchvision, shards
from anchorprobe_core.data.sources.subjects import subjects_from_paths
from anchorprobe_core.data.spelling import settle_classes, settle_domains
from anchorprobe_core.data.strata import settle_targets
from anchorprobe_core.errors import UserError, listing, located
from anchorprobe_core.runtime.terminal import progress
from anchorprobe_core.storage.hashes import read_memory, short_hashes, write_memory


def load_manifest(
    name: str,
    source: settings.DatasetSettings,
    memory: Path,
    sibling: Callable[[str], Manifest],
    same_name_is_copy: bool | None = None,
    traits: Collection[str] = (),
) -> Manifest:
    """Read, check, group, split, limit and corrupt.

    Hashes are kept in `memory`, `sibling` opens another dataset, and `traits` are the columns that make subgroups.
    """
    manifest = _read(name, source, memory, sibling, traits)
    manifest.settings, manifest.choices = source, list(dict.fromkeys(manifest.choices))
    if manifest.task == "classes":
        settle_labels(manifest)
    if source.label_names:
        with located("label_names"):
            name_labels(manifest, source.label_names)
    if manifest.task != "classes":
        settle_targets(manifest)
    if source.on_unreadable == "skip":
        _drop_unreadable(manifest, memory)
    absent = [part.where(row) for part in manifest.parts.values() for row in np.flatnonzero(part.hashes == b"")]
    if absent:
        raise UserError(f"{len(absent):,} images are missing, empty or closed to you: {listing(absent, 1000)}")
    if not manifest.parts:
        raise UserError("; ".join(["it holds no usable images", *manifest.notes, *manifest.choices]))
    settle_domains(manifest)
    settle_classes(manifest)
    subjects_from_paths(manifest)
    manifest.pictures = {domain: _pictures(manifest, domain) for domain in manifest.domains()}
    _promote_val(manifest)
    unsplit = _unsplit(manifest)
    _finish(manifest, [key for key in manifest.parts if key not in unsplit])  # So that a trial searches few images.
    group_within(manifest, same_name_is_copy, memory)
    if unsplit:
        make_splits(manifest, unsplit)
        _finish(manifest, [key for key in manifest.parts if key[0] in manifest.made_splits])
    tested = manifest.domains("test")
    if tested and (untested := [domain for domain in manifest.domains() if domain not in tested]):
        manifest.notes.append(
            f"there is no test split of {listing(untested)}, so only `whole_targets` and `folds` score it"
        )
    if limit := source.limit_per_class:
        manifest.notes.append(f"limit_per_class keeps at most {limit} images of a class in each split")
    settle_range(manifest, memory)
    if source.corruptions:
        _add_corruptions(manifest, source.corruptions, source.seed)
    return manifest


def _read(
    name: str,
    source: settings.DatasetSettings,
    memory: Path,
    sibling: Callable[[str], Manifest],
    traits: Collection[str],
) -> Manifest:
    match source:
        case settings.ListsSettings():
            return lists.read_lists(name, source, memory)
        case settings.DomainNetSettings():
            return domainnet.read_domainnet(name, source, memory)
        case settings.FoldersSettings():
            return folders.read_folders(name, source, memory)
        case settings.IdxSettings():
            return idx.read_idx(name, source, memory)
        case settings.CifarCSettings():
            return cifar_c.read_cifar_c(name, source, memory, sibling(source.classes_from))
        case settings.TorchvisionSettings():
            return of_torchvision.read_torchvision(name, source, memory)
        case settings.TableSettings():
            from anchorprobe_core.data.sources.table import read_table

            return read_table(name, source, memory, traits)
    assert isinstance(source, settings.HubSettings)
    if files := shards.local_shards(source):
        return shards.read_shards(name, files, source, memory, traits)
    from anchorprobe_core.data.sources.hub import read_hub

    return read_hub(name, source, memory, traits)


def _fails(images: Images, row: int) -> bool:
    try:
        images.open(row)
    except ChangedError:
        raise
    except UserError:
        return True
    return False


def unreadable_rows(images: Images, label: str) -> np.ndarray:
    """Flags [N] of the rows that do not decode in full."""
    failed = np.zeros(len(images), bool)
    with ThreadPoolExecutor() as pool, progress(f"decode {label}", len(images)) as advance:
        for start in range(0, len(images), 1024):
            rows = range(start, min(start + 1024, len(images)))
            failed[rows] = list(pool.map(partial(_fails, images), rows))
            advance(len(rows))
    return failed


def _drop_unreadable(manifest: Manifest, memory: Path) -> None:
    readable = read_memory(memory / "readable")
    for key, images in list(manifest.parts.items()):
        failed = ~np.isin(images.hashes, readable)
        untried = np.flatnonzero(failed)
        failed[untried] = unreadable_rows(images.take(untried), key[0])
        if not failed[untried].all():
            readable = np.union1d(readable, images.hashes[~failed])
            write_memory(memory / "readable", readable)
        manifest.skipped += [images.where(row) for row in np.flatnonzero(failed)]
        manifest.parts[key] = images.take(~failed)
        if failed.all():
            raise UserError(f'none of the {len(images):,} images of "{" ".join(key).strip()}" is readable')


def _promote_val(manifest: Manifest) -> None:
    if promoted := [domain for domain in manifest.domains("val") if (domain, "test") not in manifest.parts]:
        manifest.parts |= {(domain, "test"): manifest.parts.pop((domain, "val")) for domain in promoted}
        manifest.choices.append(f"the val split serves as the test split of {listing(promoted)}")


def _unsplit(manifest: Manifest) -> list[tuple[str, str]]:
    """The parts that need a test split made."""
    splits = (UNSPLIT, "train") if manifest.settings.test_fraction else (UNSPLIT,)
    counts = Counter(domain for domain, _ in manifest.parts)
    return [(domain, split) for domain, split in manifest.parts if split in splits and counts[domain] == 1]


def _finish(manifest: Manifest, keys: list[tuple[str, str]]) -> None:
    """Record the test images of these parts, and then apply `limit_per_class`."""
    tests = [manifest.parts[key].hashes for key in keys if key[1] == "test"]
    manifest.test_hashes, source = np.concatenate([manifest.test_hashes, *tests]), manifest.settings
    for key in keys if source.limit_per_class else ():
        images = manifest.parts[key]
        order = images.content_order() if source.draw_by == "content" else np.arange(len(images))
        kept = per_class(images.take(order), source.limit_per_class or 0, source.seed, 1)
        manifest.parts[key] = images.take(np.sort(order[kept]))


def _pictures(manifest: Manifest, domain: str) -> np.ndarray:
    hashes = [images.hashes for images in manifest.splits_of(domain).values()]
    return np.unique(short_hashes(np.concatenate(hashes)))


def _add_corruptions(manifest: Manifest, wanted: settings.CorruptionSettings, seed: int) -> None:
    for domain in manifest.domains("test"):
        for name in wanted.names:
            for severity in wanted.severities:
                shifted = f"{domain}{SYNTHETIC}{name}_{severity}"
                corrupt = partial(corrupted, name=name, severity=severity, seed=seed)
                manifest.parts[shifted, "test"] = corrupt(manifest.parts[domain, "test"])
                manifest.synthetic[shifted] = domain, corrupt
                manifest.severities[shifted] = severity
