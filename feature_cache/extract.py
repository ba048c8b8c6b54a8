"""Filling the stores: shards are dealt out to the processes, and each is written as soon as it is whole."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from itertools import islice
from operator import call

import numpy as np
import torch
from accelerate import Accelerator

from anchorprobe_core.backbones.build import load_model
from anchorprobe_core.backbones.effort import effort_of
from anchorprobe_core.data.manifest import Images
from anchorprobe_core.data.pixels.sharing import SharedAsRead, shard_rows, shared_pixels
from anchorprobe_core.data.pixels.store import PixelCache, StoredPixels
from anchorprobe_core.errors import UserError
from anchorprobe_core.runtime.allocator import keeping_freed_memory
from anchorprobe_core.runtime.devices import Device, device_at
from anchorprobe_core.runtime.loading import MOST_WORKERS, cut, load_batches
from anchorprobe_core.runtime.pace import compiling, on_the_clock
from anchorprobe_core.runtime.processes import join, locked_together, wait_for_the_others
from anchorprobe_core.runtime.ranks import own_cores
from anchorprobe_core.runtime.terminal import progress, say_remade
from feature_cache.bank import Bank
from feature_cache.extractor import Columns, Extractor, joined
from feature_cache.missing import Wanted, Work, missing_work
from feature_cache.request import Request

_SHARD_OF_TOKENS = 1 << 26
"""The most values in one, since a shard is held in memory until it is whole."""
_WORTH_FREEZING = 5e11
"""Operations. They take a core about five seconds, and freezing takes one."""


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
        if extractor is None:
            return
        with keeping_freed_memory():
            for work in works:
                extractor.read_out([request.settings for request in work.requests])
                if _is_long(work, family, extractor):
                    extractor.freeze()
                fill(work, extractor, accelerator, label, pixel_cache)


def _is_long(work: Work, family: Wanted, extractor: Extractor) -> bool:
    """It goes by all that is wanted, and not by what is left or by a clock, so resumed work takes the same path."""
    passes = work.passes * min(sum(map(len, set(family[request]))) for request in work.requests)
    return passes * effort_of(extractor.backbone, extractor.backbone.features).operations > _WORTH_FREEZING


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
    make, batch = _feed(work, extractor, shards, pixel_cache.feeding(gpu=extractor.device.is_gpu))
    keys = [rows for shard in shards for rows in cut(shard, batch)]
    counts = {request.passes for request in work.requests}
    wanted = {request: (extractor.way_of(request.settings), request.passes) for request in work.requests}
    workers = _workers(extractor, decodes=bool(make.missing.any()))
    provenance = {"device": extractor.device.place.type, "batch_size": settings.batch_size, "torch": torch.__version__}

    def write(shard: range, arrays: dict[Request, dict[str, np.ndarray]]) -> None:
        for request, columns in arrays.items():
            if shard is shards[0]:
                request.store.create(request.key, label)
            request.store.add(images.hashes[shard.start : shard.stop], columns, provenance)

    with (
        on_the_clock(),
        load_batches(make, keys, extractor.device, workers, "features.workers") as batches,
        progress(f"extract {label}", sum(map(len, shards))) as advance,
        _beside_the_passes(extractor.device) as submit,
    ):
        for shard in shards:
            parts, cuts = [], cut(shard, batch)
            for rows, pixels in zip(cuts, islice(batches, len(cuts)), strict=True):
                hashes = images.hashes[rows.start : rows.stop]
                with compiling(settings.compile and rows == keys[0]):
                    found = extractor.every_way(pixels, hashes, counts, work.views)
                parts.append({request: found[key] for request, key in wanted.items()})
                advance(len(rows))
            done = images.take(slice(shard.start, shard.stop))
            arrays = {r: _stored(r, joined([part[r] for part in parts]), done) for r in work.requests}
            submit(partial(write, shard, arrays))


def _feed(
    work: Work, extractor: Extractor, shards: list[range], cache: PixelCache
) -> tuple[StoredPixels | SharedAsRead, int]:
    """What makes the loader's batches, and their size. A GPU has its passes while the cores decode; a CPU, after."""
    settings, preprocessing = extractor.settings, work.requests[0].card.preprocessing
    is_overlapped = extractor.device.is_gpu and cache.budget > 0
    batch = shard_rows(preprocessing) if is_overlapped else settings.batch_size
    batch = extractor.rows * max(1, batch // extractor.rows)
    if not is_overlapped:
        return shared_pixels(cache, work.images, preprocessing, settings.workers), batch
    keys = [rows for shard in shards for rows in cut(shard, batch)]
    return SharedAsRead(cache, work.images, preprocessing, keys), batch


def _workers(extractor: Extractor, *, decodes: bool) -> int | None:
    """None for the loader's default."""
    if not (decodes or extractor.device.is_gpu):
        return 0  # One would only add a copy to what is read from the store.
    if extractor.is_frozen and extractor.settings.workers is None:
        return min(MOST_WORKERS, own_cores() // 2)  # A light model's pass then takes no longer than decoding.
    return extractor.settings.workers


@contextmanager
def _beside_the_passes(device: Device) -> Iterator[Callable[[Callable[[], None]], None]]:
    """Yields what does a job: on a CPU at once, and beside a GPU's passes once the job before it is done."""
    if not device.is_gpu:
        yield call
        return
    with ThreadPoolExecutor(1) as writer:
        last = writer.submit(lambda: None)

        def submit(job: Callable[[], None]) -> None:
            nonlocal last
            last.result()
            last = writer.submit(job)

        yield submit
        last.result()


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
                + ("; try features.precision: fp32" if settings.precision in ("bf16", "fp16") else "")
            )
        arrays[name] = values.cpu().numpy()
    return arrays
