from pathlib import Path

import numpy as np
import pytest

from anchorprobe_core.backbones.checkpoint import References
from anchorprobe_core.runtime.devices import CPU
from anchorprobe_core.storage.hashes import HASH
from feature_cache.bank import Bank, thumbnails
from feature_cache.index import ExactIndex
from feature_cache.settings import ReferenceSettings
from tests.making import picture


def brute_force_keys(pixels):
    return pixels.reshape(len(pixels), 8, 2, 8, 2, 3).mean((2, 4)).reshape(len(pixels), -1) / 255


@pytest.mark.parametrize("protocol", ["nearest", "transductive"])
@pytest.mark.parametrize("batch", [1, 7, 64])
def test_searches_agree_with_brute_force(protocol, batch):
    rng = np.random.default_rng(0)
    pixels = rng.integers(200, 256, (120, 16, 16, 3), np.uint8)  # Far from the origin, where float32 blurs.
    pixels[10:30] = pixels[10]  # More exact ties than FAISS is asked for.
    hashes = np.array([f"{row:032d}" for row in range(120)], HASH)
    bank = Bank(References(pixels[:80], hashes[:80], {}), ReferenceSettings(protocol=protocol, count=5), Path("banks"))
    chosen = np.concatenate(
        [bank.choose(pixels[at : at + batch], hashes[at : at + batch]) for at in range(0, 120, batch)]
    )
    keys = brute_force_keys(pixels)
    first, second = bank.residual_pairs().T
    assert len(first) < 80 * 79 / 2
    for row, key in enumerate(keys):
        if protocol == "nearest":
            candidates = np.delete(np.arange(80), row) if row < 80 else np.arange(80)
            distances = np.square(keys[candidates] - key).sum(1)
        else:
            candidates = np.array([r for r in np.random.default_rng(0).permutation(80) if r != row][:50])
            residuals = keys[first] - keys[second]
            distances = np.array([np.square(residuals - (key - keys[r])).sum(1).min() for r in candidates])
        assert chosen[row].tolist() == candidates[np.argsort(distances.round(12), kind="stable")[:5]].tolist()
    assert list(Path("banks").rglob("*.faiss"))


def test_near_ties_below_float32_are_broken_exactly():
    keys = np.array([[100 + 1e-7 * row, 0.0] for row in range(40)])
    assert ExactIndex(keys, None, CPU).search(np.array([[200.0, 0]]), 3)[1].tolist() == [[39, 38, 37]]


def test_thumbnails_are_linear_at_any_size():
    x, r = np.random.default_rng(0).integers(0, 128, (2, 3, 21, 21, 3), np.uint8)
    np.testing.assert_allclose(thumbnails(x + r), thumbnails(x) + thumbnails(r))


def test_diverse_takes_one_image_from_each_cluster():
    rng = np.random.default_rng(0)
    pixels = np.stack([picture(rng, row % 2) for row in range(20)])
    references = References(pixels, np.arange(20).astype(HASH), {})
    assert sorted(Bank(references, ReferenceSettings(protocol="diverse", count=2), None).shared % 2) == [0, 1]
    assert len(set(Bank(references, ReferenceSettings(protocol="diverse", count=20), None).shared)) == 20
