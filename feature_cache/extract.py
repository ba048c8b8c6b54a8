"""Filling the stores: shards are dealt out to the processes, and each is written as soon as it is whole."""

from collections.abc import Iterable
from itertools import islice

import numpy as np
import torch
from accelerate import Accelerator

from anchorprobe_core.backbones.build import load_model
from anchorprobe_core.data.manifest import Images
from anchorprobe_core.data.pixels.sharing import shared_pixels
from anchorprobe_core.data.pixels.store import PixelCache
from anchorprobe_core.errors import UserError
from anchorprobe_core.runtime.devices import Device, device_at
from anchorprobe_core.runtime.loading import cut, load_batches
from anchorprobe_core.runtime.pace import compiling, on_the_clock
from anchorprobe_core.runtime.processes import join, locked_together, wait_for_the_others
from anchorprobe_core.runtime.terminal import progress, say_remade
from feature_cache.bank import Bank
from feature_cache.extractor import Columns, Extractor, joined
from feature_cache.missing import Wanted, Work, missing_work
from feature_cache.request import Request

_SHARD_OF_TOKENS = 1 << 26
"""The most values in one, since a shard is held in memory until it is whole."""


def extract(family: Wanted, label: str, pixel_cache: PixelCache) -> None:
    """Compute what the stores of one family lack. Every process calls this."""
    accelerator = join()
    lead = max(family, key=lambda request: request.passes)
    with locked_together(*(request.store.folder for request in family)):
        if accelerator.is_main_process:
            for request in family:
                _clear_damage(request, label)
        wait_for_the_others()
        works = missing_work(family)
        if not accelerator.is_main_process:  # The main process settles the bank's choices for all.
            wait_for_the_others()
        extractor = make_extractor(lead, device_at(accelerator.device), family) if works else None
        if accelerator.is_main_process:  # And no one writes until everyone has seen the same stores.
            wait_for_the_others()
        for work in works:
            assert extractor is not None
            fill(work, extractor, accelerator, label, pixel_cache)


def _clear_damage(request: Request, label: str) -> None:
    for file in request.store.damaged():
        say_remade(file)
        file.unlink()
    if request.store.shards() and not request.store.has_header():
        request.store.create(request.key, label)


def make_extractor(request: Request, device: Device, family: Iterable[Request] = ()) -> Extractor:
    bank = None
    if request.references:
        bank = Bank(request.references, request.settings.references, request.cache_dir / "banks", device)
    others = [other.settings for other in family]
    return Extractor(load_model(request.checkpoint, request.factory), request.settings, bank, device, others)


def _shard_size(work: Work, extractor: Extractor) -> int:
    size = extractor.settings.shard_size
    if not any(request.settings.has_tokens for request in work.requests):
        return size
    values = sum(one.numel() for one in extractor.backbone.tried(extractor.readouts, 1))
    return min(size, max(1, _SHARD_OF_TOKENS // values))


def fill(work: Work, extractor: Extractor, accelerator: Accelerator, label: str, pixel_cache: PixelCache) -> None:
    settings, images, processes = extractor.settings, work.images, accelerator.num_processes
    size = min(_shard_size(work, extractor), -(-len(images) // processes))
    shards = cut(range(len(images)), size)[accelerator.process_index :: processes]
    keys = [rows for shard in shards for rows in cut(shard, settings.batch_size)]
    counts = {request.passes for request in work.requests}
    wanted = {request: (extractor.way_of(request.settings), request.passes) for request in work.requests}
    make = shared_pixels(pixel_cache, images, work.requests[0].card.preprocessing, settings.workers)
    # On a CPU, a worker would only add a copy to what is read from the store.
    needs_no_workers = not extractor.device.is_gpu and not make.missing.any()
    workers = 0 if needs_no_workers else settings.workers
    provenance = {"device": extractor.device.place.type, "batch_size": settings.batch_size, "torch": torch.__version__}
    with (
        on_the_clock(),
        load_batches(make, keys, extractor.device, workers, "features.workers") as batches,
        progress(f"extract {label}", sum(map(len, shards))) as advance,
    ):
        for shard in shards:
            parts, cuts = [], cut(shard, settings.batch_size)
            for rows, pixels in zip(cuts, islice(batches, len(cuts)), strict=True):
                hashes = images.hashes[rows.start : rows.stop]
                with compiling(settings.compile and rows == keys[0]):
                    found = extractor.every_way(pixels, hashes, counts, work.views)
                parts.append({request: found[key] for request, key in wanted.items()})
                advance(len(rows))
            done = images.take(slice(shard.start, shard.stop))
            arrays = {r: _stored(r, joined([part[r] for part in parts]), done) for r in work.requests}
            for request, columns in arrays.items():
                if shard is shards[0]:
                    request.store.create(request.key, label)
                request.store.add(done.hashes, columns, provenance)


def _stored(request: Request, columns: Columns, images: Images) -> dict[str, np.ndarray]:
    settings, arrays = request.settings, {}
    for name, values in columns.items():
        if name.endswith("views") and not request.views:
            continue
        values = values if name == "spread" else values.to(getattr(torch, settings.storage))
        finite = values.isfinite().reshape(len(values), -1).all(1).cpu().numpy()
        if not finite.all():
            raise UserError(
                f"the features of {images.where(int(finite.argmin()))} are not finite with precision "
                f"{settings.precision} and storage {settings.storage}, so its shard was not cached"
            )
        arrays[name] = values.cpu().numpy()
    return arrays
