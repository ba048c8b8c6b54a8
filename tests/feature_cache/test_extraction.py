import os
import time
from pathlib import Path
from typing import get_args

import numpy as np
import pytest
import torch

import anchorprobe
from anchorprobe_core.backbones import build
from anchorprobe_core.backbones.checkpoint import References
from anchorprobe_core.errors import UserError
from anchorprobe_core.runtime.devices import CPU
from feature_cache import request as request_module
from feature_cache import store as store_module
from feature_cache.bank import Bank
from feature_cache.extractor import Extractor
from feature_cache.pooling import Readouts
from feature_cache.settings import FeatureSettings, ReferenceSettings
from tests.making import backbone_of, imported_study, manifest_of, picture, write_checkpoint, write_config, write_shapes

PROTOCOLS = get_args(ReferenceSettings.model_fields["protocol"].annotation)
RESNET = {"backbone": "resnet10t"}
every_protocol = pytest.mark.parametrize("protocol", PROTOCOLS)


def configure(root, protocol="random", **features):
    if not Path("model").exists():
        write_checkpoint("model")
    features = {"references": {"protocol": protocol, "count": 3}, **features}
    return write_config(root, models={"m": {"weights": "model"}}, features=features)


def features_of(config, *overrides, domain="day", split="train"):
    return anchorprobe.features(config, model="m", dataset="shapes", domain=domain, split=split, overrides=overrides)


def request_of(config, *overrides):
    study = imported_study(config, *overrides)
    return study.run("m", 0).request(None)


def normalised(pixels):
    scaled = torch.tensor(np.array(pixels), dtype=torch.float32) / 255
    return ((scaled - torch.tensor([0.485, 0.456, 0.406])) / torch.tensor([0.229, 0.224, 0.225])).permute(2, 0, 1)


@torch.no_grad()
def plain_loop(net, bank, images, masked=False):
    """Features [N, K, D], one image and one reference at a time."""
    result = []
    for row in range(len(images)):
        pixels = np.asarray(images.open(row))
        x, views = normalised(pixels), []
        for r in map(normalised, bank.pixels[bank.choose(pixels[None], images.hashes[[row]])[0]]):
            tokens = net.forward_features(torch.cat([0 * r if masked else r, x - r])[None])
            views.append(net.forward_head(tokens, pre_logits=True)[0].numpy())
        result.append(views)
    return np.array(result)


def assert_close(actual, expected):
    assert np.linalg.norm(actual - expected, axis=-1).max() <= 1e-5 * np.linalg.norm(expected, axis=-1).min()


@every_protocol
def test_cached_columns_equal_a_plain_loop_over_the_references(shapes, protocol):
    net = write_checkpoint("model")[1]
    config = configure(shapes, protocol, views=True)
    features, request = features_of(config), request_of(config)
    images = manifest_of("lists", root=shapes).part("day", "train")
    bank = Bank(request.references, request.settings.references, None)
    views, stored = plain_loop(net, bank, images), request.store.read(images.hashes, "views", "masked_views")
    assert_close(features.values, views.mean(1))
    assert_close(stored["views"], views)
    assert_close(stored["masked_views"], plain_loop(net, bank, images, masked=True))
    if protocol == "mean":
        assert features.spread is None
        np.testing.assert_allclose(bank.pixels[0], request.references.pixels.mean(0), rtol=1e-6)
    else:
        np.testing.assert_allclose(features.spread, np.sqrt(views.var(1, ddof=1).mean(1)), rtol=1e-4)
        assert features.spread.min() > 0.01


@pytest.mark.parametrize("case", range(15))
def test_features_do_not_depend_on_size_order_batch_shard_or_workers(case):
    rng = np.random.default_rng(case)
    size, batch, shard, count = (int(rng.integers(1, top)) for top in (30, 9, 12, 7))
    root = write_shapes(Path("data"), domains=["day"], test=1)
    config = configure(root, PROTOCOLS[case % 5], batch_size=batch, shard_size=shard, workers=int(case < 5))
    count = f"features.references.count={count}"
    whole = features_of(config, count, "output=whole", "features.batch_size=64", "features.shard_size=99")
    rows, lines = rng.integers(0, 36, size), (root / "day_train.txt").read_text().splitlines()
    (root / "day_train.txt").write_text("\n".join(lines[row] for row in rows))
    part = features_of(config, count)
    assert part.ids.tolist() == whole.ids[rows].tolist()
    assert_close(part.values, whole.values[rows])
    assert len(request_of(config, count).store.hashes()) == len(set(rows))


def test_batches_of_1_3_and_7_agree_and_leave_batch_norm_alone():
    backbone = backbone_of(RESNET)
    net = backbone.net
    before = {name: buffer.clone() for name, buffer in net.train().named_buffers()}
    pixels = torch.from_numpy(np.random.default_rng(0).integers(0, 255, (7, 16, 16, 3), np.uint8))
    one, *others = (
        Extractor(backbone, FeatureSettings(batch_size=size), None, CPU)(pixels, np.zeros(7), [1]) for size in (1, 3, 7)
    )
    for other in others:
        assert_close(other[1]["mean"].numpy(), one[1]["mean"].numpy())
    assert all(torch.equal(buffer, before[name]) for name, buffer in net.named_buffers())


@every_protocol
def test_moving_and_relabelling_cost_nothing_and_an_edit_costs_one_image(forward_rows, protocol):
    before = features_of(configure(write_shapes(Path("data")), protocol))
    passes = sum(forward_rows) // 36
    forward_rows.clear()
    root = Path("data").rename("moved")
    lines = root / "day_train.txt"
    lines.write_text(lines.read_text().replace("test_00.png 0", "test_00.png 2"))
    after = features_of(config := configure(root, protocol, batch_size=5))
    assert not forward_rows
    assert np.array_equal(after.values, before.values)
    assert (before.labels[0], after.labels[0]) == (0, 2)
    picture(np.random.default_rng(5)).save(root / before.ids[7])
    assert np.flatnonzero((features_of(config).values != before.values).any(1)).tolist() == [7]
    assert sum(forward_rows) == passes


@every_protocol
def test_everything_that_features_depend_on_changes_the_key(shapes, protocol, monkeypatch):
    config = configure(shapes, protocol)
    changes = ["features.pooling=mean", "features.precision=bf16", "features.storage=float16", "features.views=true"]
    changes += ["models.m.mean=[0.5, 0.5, 0.5]", "features.references.bank={dataset: shapes}"]
    changes += [f"features.references.protocol={other}" for other in PROTOCOLS if other != protocol]
    changes += ["features.references.count=2", "features.references.seed=1"] * (protocol != "mean")
    stores = [request_of(config).store, *(request_of(config, change).store for change in changes)]
    bank = References.read(Path("model/references.safetensors"))
    write_checkpoint("model", seed=1, bank=bank)
    stores.append(request_of(config).store)
    References(bank.pixels // 2, bank.hashes, bank.geometry).write(Path("model/references.safetensors"))
    stores.append(request_of(config).store)
    monkeypatch.setattr(request_module, "EXTRACTOR_VERSION", 0)
    stores.append(request_of(config).store)
    assert len(set(stores)) == len(stores)


@every_protocol
def test_only_damaged_and_missing_shards_are_computed_again(shapes, cli, forward_rows, protocol):
    config = configure(shapes, protocol, shard_size=6)
    clean, passes = features_of(config), sum(forward_rows) // 36
    cut, flipped, lost, *_ = request_of(config).store.shards()
    os.truncate(cut, 100)
    content = bytearray(flipped.read_bytes())
    content[len(content) // 2] ^= 1
    flipped.write_bytes(content)
    lost.unlink()
    for index in Path("out").rglob("*.faiss"):
        os.truncate(index, 50)
    assert "2 damaged file(s)" in cli("cache", "verify", config, status=2).err
    forward_rows.clear()
    assert_close(features_of(config).values, clean.values)
    assert sum(forward_rows) == 18 * passes
    assert "all 6 shards" in cli("cache", "verify", "out/cache").out


def test_no_work_is_done_twice(cli, forward_rows, decoded):
    root = write_shapes(Path("data"), domains=["day", "night", "dusk"])
    write_checkpoint("model"), write_checkpoint("plain", anchored=False)
    models = {"m": {"weights": "model", "sweep": {"features.references.count": [1, 2, 4, 8]}}}
    config = write_config(root, models=models, cache_dir="shared", features={"workers": 0})

    def cost(*overrides):
        forward_rows.clear()
        cli("extract", config, *overrides)
        return sum(rows for rows in forward_rows if rows > 1)  # One row is the trial before the work.

    assert cost("datasets.shapes.domains=[day, night]") == 8 * 108
    assert (len(decoded), len(set(decoded))) == (2 * 108, 108)  # Once for the search for copies.
    assert cost() == 8 * 54
    assert cost("models.plain={weights: plain}", "output=another") == 162
    where = {"dataset": "shapes", "domain": "dusk", "split": "test"}
    swept = anchorprobe.features(config, model="m(count=2)", **where)
    alone = features_of(configure(root), "features.references.count=2", domain="dusk", split="test")
    assert_close(swept.values, alone.values)
    np.testing.assert_allclose(swept.spread, alone.spread, rtol=1e-4)


def test_out_of_memory_halves_the_batch_and_goes_on(shapes, monkeypatch):
    clean, forward = features_of(configure(shapes), "output=clean"), Readouts.forward

    def small_device(self, x):
        return forward(self, x) if len(x) <= 5 else torch.empty(2**60, dtype=torch.uint8)

    monkeypatch.setattr(Readouts, "forward", small_device)
    assert_close(features_of(configure(shapes)).values, clean.values)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("features.references.count=13", "bank of 12 images"),
        ("features.references={protocol: nearest, count: 12}", "at most 11"),
        ("models.m.image_size=32", "another resolution"),
    ],
)
def test_an_unusable_bank_is_refused(shapes, cli, override, message):
    assert message in cli("extract", configure(shapes), override, status=2).err
    assert not list(Path("out").rglob("shard-*"))


@pytest.mark.parametrize(("scale", "storage"), [(1e6, "float16"), (np.nan, "float32")])
def test_features_that_are_not_finite_are_an_error_and_not_cached(shapes, scale, storage):
    card, net = write_checkpoint("model")
    net.norm.weight.data *= scale
    build.save_model(Path("model"), card, net.state_dict())
    with pytest.raises(UserError, match=r"test_00\.png are not finite"):
        features_of(configure(shapes, storage=storage))
    assert not list(Path("out").rglob("shard-*"))


def test_half_precision_stays_near_full_precision(shapes):
    config = configure(shapes)
    full = features_of(config).values
    for change, bound in (("features.storage=float16", 1e-3), ("features.precision=bf16", 3e-2)):
        assert 0 < np.linalg.norm(features_of(config, change).values - full) / np.linalg.norm(full) < bound


def test_a_shard_is_checksummed_once_until_it_changes(shapes, monkeypatch):
    features_of(config := configure(shapes))
    time.sleep(0.05)  # A file from the clock's current tick is not remembered.
    store, read, is_intact = request_of(config).store, [], store_module.is_intact
    monkeypatch.setattr(store_module, "is_intact", lambda shard: read.append(shard) or is_intact(shard))
    store.read(store.hashes(), "mean")
    assert (store.damaged(), read) == ([], store.shards())
    read[0].write_bytes(read[0].read_bytes()[::-1])
    assert store.damaged() == store.shards()


@pytest.mark.parametrize(("precision", "flags"), [("fp32", ("ieee", False)), ("tf32", ("tf32", True))])
def test_only_tf32_allows_a_gpu_its_rounding_and_it_has_a_store_of_its_own(shapes, monkeypatch, precision, flags):
    def now():
        return torch.backends.cuda.matmul.fp32_precision, torch.backends.cudnn.allow_tf32

    seen, before, forward = set(), now(), Readouts.forward
    other = features_of(
        config := configure(shapes), "features.precision=" + {"fp32": "tf32", "tf32": "fp32"}[precision]
    )
    monkeypatch.setattr(Readouts, "forward", lambda self, x: seen.add(now()) or forward(self, x))
    assert np.array_equal(features_of(config, f"features.precision={precision}").values, other.values)
    assert (seen, now()) == ({flags}, before)
