"""`anchorprobe cache`: listing, verifying, pruning and exporting the stores of features and of resized pixels."""

import io
import shutil
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from anchorprobe.api import Features
from anchorprobe.config.experiment import load_experiment
from anchorprobe.report.tables import Table
from anchorprobe.report.terminal import print_table
from anchorprobe.steps.importing import import_missing, plan_imports
from anchorprobe.steps.plan import make_plan
from anchorprobe.study.models.run import Run
from anchorprobe.study.precision import stored_precision
from anchorprobe.study.study import Study
from anchorprobe_core.backbones.checkpoint import read_card
from anchorprobe_core.data.pixels.store import PixelCache, PixelStore
from anchorprobe_core.data.sources.unpacked import copies_in, copies_opened
from anchorprobe_core.errors import UserError, listing, require_path
from anchorprobe_core.runtime.locks import locked
from anchorprobe_core.runtime.terminal import say
from anchorprobe_core.storage.atomic import write_file
from feature_cache.npz_files import HASHES
from feature_cache.request import Request
from feature_cache.store import Store, stores_in


def _cache_dir(config_or_folder: Path) -> Path:
    return require_path(load_experiment(config_or_folder).cache_dir if config_or_folder.is_file() else config_or_folder)


def _table(title: str, stores: list[Store]) -> Table:
    rows = []
    for store in stores:
        size = sum(shard.stat().st_size for shard in store.shards())
        rows.append([store.folder.name[:12], *_described(store), f"{len(store.hashes()):,}", f"{size / 1e6:,.1f}"])
    return Table("stores", title, ["folder", "model", "references", "pooling", "precision", "images", "MB"], rows, 5)


def _described(store: Store) -> list[str]:
    if not store.has_header():
        return ["(damaged header)", "", "", ""]
    header = store.header()
    key = header["key"]
    references = f"{key['protocol']} x{key['count']}{' +views' * key['views']}" if "bank" in key else "none"
    pooling = key["pooling"] + (f" at {key['layer']}" if "layer" in key else "")
    pooling += f", grid {key['grid']}" if "grid" in key else ""
    return [header["model"], references, pooling, key["precision"]]


def _pixels_table(title: str, stores: list[PixelStore]) -> Table:
    rows = []
    for store in stores:
        header, images = store.header(), sum(map(len, store.hashes().values()))
        geometry = "{image_size} px, crop {crop_pct:g} {crop_mode}, {interpolation}"
        described = [geometry.format(**header["geometry"]), header["pillow"]] if header else ["(no shard opens)", ""]
        rows.append([store.folder.name[:12], *described, f"{images:,}", f"{store.size() / 1e6:,.1f}"])
    return Table("pixels", title, ["folder", "geometry", "Pillow", "images", "MB"], rows, 3)


def _copies_table(title: str, folders: list[Path]) -> Table:
    sizes = (sum(file.stat().st_size for file in folder.rglob("*") if file.is_file()) for folder in folders)
    rows = [
        [f"{one.parent.name}/{one.name[:12]}", f"{size / 1e6:,.1f}"] for one, size in zip(folders, sizes, strict=True)
    ]
    return Table("copies", title, ["folder", "MB"], rows, 1)


def list_stores(config_or_folder: Path) -> None:
    folder = _cache_dir(config_or_folder)
    print_table(_table("Cached features", stores_in(folder)))
    if pixels := PixelCache(folder).stores():
        print_table(_pixels_table("Resized pixels, which only save time", pixels))


def verify(config_or_folder: Path) -> None:
    stores = stores_in(_cache_dir(config_or_folder))
    if damaged := [file for store in stores for file in store.damaged()]:
        raise UserError(f"{len(damaged)} damaged file(s), which `anchorprobe extract` replaces: {listing(damaged)}")
    say(f"all {sum(len(store.shards()) for store in stores):,} shards of {len(stores)} cache folder(s) are intact")


def prune(configs: list[Path], *, delete: bool) -> None:
    """What none of `configs` uses. Other experiments may share the cache, so it only shows that unless told."""
    with copies_opened() as read:
        studies = [Study(load_experiment(config)) for config in configs]
        for study in studies:
            study.data.open()
    # A store is named by its weights, so those that an experiment has yet to import may stand behind any store.
    for study in studies if delete else ():
        import_missing(study.possible_runs())
    waiting = [step.subject for study in studies for step in plan_imports(study.possible_runs())]
    used = {
        request.store.folder.name
        for study in studies
        for run in study.possible_runs()
        if run.has_checkpoint
        for evaluation in study.data.evaluations or [None]
        for request in _perhaps_used(run, evaluation)
    }
    folders = dict.fromkeys(study.experiment.cache_dir.resolve() for study in studies)
    unused = [store for folder in folders for store in stores_in(folder) if store.folder.name not in used]
    pixels = [store for folder in folders for store in _idle_pixels(folder, studies)]
    copies = [copy for folder in folders for copy in copies_in(folder) if copy not in read]
    if not unused and not pixels and not copies:
        return say("everything in the cache is in use")
    if copies:
        print_table(_copies_table("Unpacked copies of data that these configs do not read", copies))
    if pixels:
        print_table(_pixels_table("Resized pixels that these configs have finished with", pixels))
    if unused:
        print_table(_table("Cached features that these configs do not use", unused))
    if unused and waiting:
        say(f"some may belong to weights that are not imported yet, which --yes imports first: {listing(waiting)}")
    for folder in [*(store.folder for store in unused), *copies] if delete else ():
        with locked(folder):
            shutil.rmtree(folder)
    for idle in pixels if delete else ():
        shutil.rmtree(idle.folder)  # With no lock: a job that reads it goes on from the images themselves.
    count = len(unused) + len(pixels) + len(copies)
    return say(f"deleted {count} cache folder(s)" if delete else "nothing was deleted; add --yes to delete these")


def _perhaps_used(run: Run, evaluation: str | None) -> list[Request]:
    """Without a record of the study's precision, this machine's guess at it is no reason to delete anything."""
    request = run.request(evaluation)
    if run.arm.features[evaluation].precision != "auto" or stored_precision(run.study.experiment):
        return [request]
    return [
        replace(request, settings=request.settings.model_copy(update={"precision": one})) for one in ("fp32", "bf16")
    ]


def _idle_pixels(cache_dir: Path, studies: list[Study]) -> list[PixelStore]:
    """Those that no unit left will read. One whose weights are still to come might read any."""
    cache, needed = PixelCache(cache_dir), set()
    for study in studies if cache.stores() else ():
        shares = study.experiment.cache_dir.resolve() == cache_dir and study.experiment.settings.pixel_cache_gb
        plan = make_plan(study, study.runs()) if shares else []
        for run in (run for step in plan if step.passes for run in step.runs):
            if not run.has_checkpoint:
                return []
            needed.add(cache.store(read_card(run.checkpoint()).preprocessing))
    return [store for store in cache.stores() if store not in needed]


def write_npz(features: Features, file: Path) -> None:
    arrays = {"values": features.values, "labels": features.labels, "ids": features.ids}
    arrays[HASHES] = features.content_hashes
    arrays |= {"class_ids": np.array(list(features.classes)), "class_names": np.array(list(features.classes.values()))}
    if features.spread is not None:
        arrays["spread"] = features.spread
    if file.exists() and not _is_export(file):
        raise UserError(f'"{file}" exists, and is not an earlier export; choose another name')
    np.savez(buffer := io.BytesIO(), allow_pickle=False, **arrays)
    write_file(file, buffer.getbuffer())
    say(f"wrote {file}")


def _is_export(file: Path) -> bool:
    if not zipfile.is_zipfile(file):
        return False
    with np.load(file) as arrays:
        return set(arrays) - {"spread", HASHES} == {"values", "labels", "ids", "class_ids", "class_names"}
