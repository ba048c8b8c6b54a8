"""The store of resized pixels saves decoding, and never changes a pixel."""

import errno
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from anchorprobe_core.data.pixels import sharing
from anchorprobe_core.data.pixels import store as store_module
from anchorprobe_core.data.pixels.preprocessing import Preprocessing
from anchorprobe_core.data.pixels.sharing import SharedAsRead, shared_pixels
from anchorprobe_core.data.pixels.store import PixelCache, PixelStore
from anchorprobe_core.runtime.terminal import begin_command
from tests.making import findings_of, floor, manifest_of, write_checkpoint, write_config

SMALL = Preprocessing(image_size=10)
ROOMY = PixelCache(Path("cache"), 10**9)


@pytest.fixture
def images(shapes, monkeypatch):
    """36 of them, in shards of 6."""
    begin_command()
    monkeypatch.setattr(sharing, "_chunks", lambda count, _: np.split(np.arange(count), range(6, count, 6)))
    return manifest_of("lists", root=shapes).part("day", "train")


@pytest.mark.parametrize("workers", [0, 2])
def test_any_rows_come_back_as_decoded_without_decoding(images, decoded, workers):
    expected, rng = SMALL.pixels(images, range(36)), np.random.default_rng(0)
    shared_pixels(ROOMY, images, SMALL, workers)
    decoded.clear()
    order = rng.permutation(36)
    pixels = shared_pixels(ROOMY, images.take(order), SMALL, 0)
    for rows in (range(36), rng.integers(0, 36, 50), [7]):
        assert np.array_equal(pixels(rows), expected[order][rows])
    assert not decoded


def test_whatever_decides_a_pixel_has_its_own_store(monkeypatch):
    changes = [{}, {"image_size": 11}, {"crop_pct": 1.0}, {"crop_mode": "squash"}, {"interpolation": "nearest"}]
    stores = [ROOMY.store(SMALL.model_copy(update=change)) for change in changes]
    assert ROOMY.store(SMALL.model_copy(update={"mean": (0, 0, 0)})) == stores[0]
    monkeypatch.setattr("PIL.__version__", "0")
    assert len({*stores, ROOMY.store(SMALL)}) == 6


def test_jobs_that_come_together_decode_each_image_once(images, decoded):
    with ThreadPoolExecutor(3) as jobs:
        readers = list(jobs.map(lambda _: shared_pixels(ROOMY, images, SMALL, 0), range(3)))
    assert len({reader(range(36)).tobytes() for reader in readers}) == 1
    assert sorted(decoded) == sorted(images.ids)


def test_pixels_that_are_stored_as_they_are_read_are_decoded_once_and_no_sooner(images, decoded):
    expected, batches = SMALL.pixels(images, range(36)), [range(start, start + 9) for start in range(0, 36, 9)]
    shared_pixels(ROOMY, images.take(slice(3, 12)), SMALL, 0)
    decoded.clear()
    readers = [SharedAsRead(ROOMY, images, SMALL, batches) for _ in range(3)]
    assert not decoded
    with ThreadPoolExecutor(3) as jobs:
        found = list(jobs.map(lambda reader: np.concatenate(list(map(reader, batches))), readers))
    assert all(np.array_equal(own, expected) for own in found)
    assert np.array_equal(shared_pixels(ROOMY, images, SMALL, 0)(range(36)), expected)
    assert len(decoded) == len(set(decoded)) == 27
    cramped = PixelCache(Path("cramped"), 5000)
    assert np.array_equal(np.concatenate(list(map(SharedAsRead(cramped, images, SMALL, batches), batches))), expected)
    assert len(cramped.store(SMALL).shards()) == 1


@pytest.mark.parametrize("limit", ["budget", "disk", "quota"])
def test_without_room_it_stores_what_fits_says_so_once_and_still_works(images, monkeypatch, capsys, limit):
    cache, fsync = PixelCache(Path("cache"), 7000 if limit == "budget" else 10**9), os.fsync

    def over_quota(descriptor):
        if len(cache.store(SMALL).shards()) >= 2:
            raise OSError(errno.EDQUOT, "Disk quota exceeded")
        fsync(descriptor)

    if limit == "disk":
        monkeypatch.setattr(store_module, "free_bytes", lambda _: 28_000 - cache.store(SMALL).size())
    if limit == "quota":
        monkeypatch.setattr(os, "fsync", over_quota)
    for _ in range(2):
        pixels = shared_pixels(cache, images, SMALL, 0)
        assert np.array_equal(pixels(range(36)), SMALL.pixels(images, range(36)))
    assert pixels.missing.sum() == (36 if limit == "quota" else 24)  # Under a quota, it leaves all room to results.
    assert cache.store(SMALL).size() <= 7000
    assert cache.room() < 3000
    assert capsys.readouterr().out.count("has no room for all pixels") == 1


def test_no_damage_to_a_shard_changes_a_pixel(images):
    images, rng = images.take(slice(6)), np.random.default_rng(0)
    expected = SMALL.pixels(images, range(6))
    shared_pixels(ROOMY, images, SMALL, 0)
    (shard,) = ROOMY.store(SMALL).shards()
    sound = shard.read_bytes()
    first, second = images.hashes[:2]
    harmed = [b"", sound[:900], sound.replace(first + second, second + first)]
    for place in rng.choice(len(sound), 300, replace=False):
        harmed.append(sound[:place] + bytes([sound[place] ^ 1 << rng.integers(7)]) + sound[place + 1 :])
    assert sound not in harmed
    for content in harmed:
        shard.write_bytes(content)
        assert np.array_equal(shared_pixels(PixelCache(Path("cache")), images, SMALL, 0)(range(6)), expected)


def test_a_damaged_or_pruned_shard_is_decoded_again_and_then_mended(images, decoded, capsys):
    pixels = shared_pixels(ROOMY, images, SMALL, 0)
    expected, (flipped, cut, pruned, *_) = pixels(range(36)), ROOMY.store(SMALL).shards()
    flipped.write_bytes(flipped.read_bytes()[:-1] + bytes([flipped.read_bytes()[-1] ^ 1]))
    os.truncate(cut, 100)
    pruned.unlink()
    assert np.array_equal(pixels(range(36)), expected)
    assert capsys.readouterr().out.count("is damaged") == 2
    pixels = shared_pixels(ROOMY, images, SMALL, 0)
    decoded.clear()
    assert np.array_equal(pixels(range(36)), expected)
    assert not decoded


def test_arms_of_one_geometry_decode_once_and_score_as_without_the_store(shapes, decoded):
    for seed in range(3):
        write_checkpoint(f"m{seed}", anchored=False, seed=seed)
    models = {f"m{seed}": {"weights": f"m{seed}"} for seed in range(3)}
    evaluations = {"e": {"dataset": "shapes", "probe": {"C": 1.0}}}
    config = write_config(shapes, models=models, evaluations=evaluations, datasets={"shapes": {"find_copies": False}})
    shared = findings_of(config)["cells"]
    assert len(decoded) == 108
    assert findings_of(config, "output=alone", "pixel_cache_gb=0")["cells"] == shared
    assert len(decoded) == 4 * 108
    assert not Path("alone/cache/pixels").exists()


def test_seeds_share_the_pixels_that_they_train_and_validate_on(shapes, cli, decoded):
    recipe = {"steps": 12, "augmentation": {"crop": "pad"}}
    cli("pretrain", write_config(shapes, seeds=[0, 1, 2], models={"m": {"pretrain": recipe}}))
    assert len(decoded) == 108 + 36 + 18  # The search for copies, and then each once.


def test_pixels_that_no_other_arm_can_use_are_not_stored(shapes):
    models = {"a": floor(4) | {"sweep": {"probe.C": [1, 2]}}, "b": floor(6)}
    findings_of(write_config(shapes, models=models))
    assert not Path("out/cache/pixels").exists()


def test_the_cache_commands_list_pixels_and_prune_those_that_no_work_needs(shapes, cli):
    config = write_config(shapes)
    cli("run", config, "--model", "standard")
    (store,) = map(PixelStore, Path("out/cache/pixels").iterdir())
    row = next(line for line in cli("cache", "list", config).out.splitlines() if store.folder.name[:12] in line)
    assert "16 px, crop 1 center, bicubic" in row
    assert row.split()[-2] == "108"
    for stage in ("pretrain", "extract"):
        assert "everything in the cache is in use" in cli("cache", "prune", config, "--yes").out
        cli(stage, config)
    assert store.folder.name[:12] in cli("cache", "prune", config).out
    assert store.shards()
    assert "deleted 1 cache folder" in cli("cache", "prune", config, "--yes").out
    assert not store.folder.exists()
    assert "extracted" not in cli("probe", config).out
