import os
from pathlib import Path

import numpy as np
import pytest
import torch

import anchorprobe
from anchorprobe_core.backbones import build
from anchorprobe_core.backbones.checkpoint import References
from anchorprobe_core.data.manifest import Images
from anchorprobe_core.errors import UserError
from anchorprobe_core.storage.hashes import HASH
from feature_cache import request as request_module
from feature_cache.bank import Bank, thumbnails
from feature_cache.extractor import Extractor
from feature_cache.index import ExactIndex
from feature_cache.pooling import Pooled
from feature_cache.settings import FeatureSettings, ReferenceSettings
from tests.making import SWIN, VIT, manifest_of, picture, study_of, write_checkpoint, write_config, write_shapes

PROTOCOLS = ["random", "diverse", "mean", "nearest", "transductive"]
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
    study = study_of(config, *overrides)
    return study.request(study.run("m", 0), None)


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
    card, net = write_checkpoint("model", anchored=False, architecture=RESNET)
    before = {name: buffer.clone() for name, buffer in net.train().named_buffers()}
    pixels = torch.from_numpy(np.random.default_rng(0).integers(0, 255, (7, 16, 16, 3), np.uint8))
    one, *others = (
        Extractor(card, net, FeatureSettings(batch_size=size), None, torch.device("cpu"))(pixels, np.zeros(7), [1])
        for size in (1, 3, 7)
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
    assert "2 damaged shard(s)" in cli("cache", "verify", config, status=2).err
    forward_rows.clear()
    assert_close(features_of(config).values, clean.values)
    assert sum(forward_rows) == 18 * passes
    assert "all 6 shards" in cli("cache", "verify", "out/cache").out


def test_no_work_is_done_twice(cli, forward_rows, monkeypatch):
    root = write_shapes(Path("data"), domains=["day", "night", "dusk"])
    write_checkpoint("model"), write_checkpoint("plain", anchored=False)
    decoded, open_image = [], Images.open
    monkeypatch.setattr(Images, "open", lambda self, row: decoded.append(self.ids[row]) or open_image(self, row))
    models = {"m": {"weights": "model", "sweep": {"features.references.count": [1, 2, 4, 8]}}}
    config = write_config(root, models=models, cache_dir="shared", features={"workers": 0})

    def cost(*overrides):
        forward_rows.clear()
        cli("extract", config, *overrides)
        return sum(rows for rows in forward_rows if rows > 1)  # One row is the trial before the work.

    assert cost("datasets.shapes.domains=[day, night]") == 8 * 108
    assert len(decoded) == len(set(decoded)) == 108
    assert cost() == 8 * 54
    assert cost("models.plain={weights: plain}", "output=another") == 162
    where = {"dataset": "shapes", "domain": "dusk", "split": "test"}
    swept = anchorprobe.features(config, model="m(count=2)", **where)
    alone = features_of(configure(root), "features.references.count=2", domain="dusk", split="test")
    assert_close(swept.values, alone.values)
    np.testing.assert_allclose(swept.spread, alone.spread, rtol=1e-4)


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
    assert ExactIndex(keys, None, None).search(np.array([[200.0, 0]]), 3)[1].tolist() == [[39, 38, 37]]


def test_thumbnails_are_linear_at_any_size():
    x, r = np.random.default_rng(0).integers(0, 128, (2, 3, 21, 21, 3), np.uint8)
    np.testing.assert_allclose(thumbnails(x + r), thumbnails(x) + thumbnails(r))


def test_diverse_takes_one_image_from_each_cluster():
    rng = np.random.default_rng(0)
    pixels = np.stack([picture(rng, row % 2) for row in range(20)])
    references = References(pixels, np.arange(20).astype(HASH), {})
    assert sorted(Bank(references, ReferenceSettings(protocol="diverse", count=2), None).shared % 2) == [0, 1]
    assert len(set(Bank(references, ReferenceSettings(protocol="diverse", count=20), None).shared)) == 20


@pytest.mark.parametrize("pooling", ["cls", "mean", "cls+mean"])
@pytest.mark.parametrize("blocks", [1, 2])
@torch.no_grad()
def test_pooling_matches_the_blocks_own_outputs(pooling, blocks):
    net, outputs, x = write_checkpoint("model", anchored=False)[1], [], torch.randn(2, 3, 16, 16)
    for block in net.blocks:
        block.register_forward_hook(lambda _, __, tokens: outputs.append(net.norm(tokens)))
    pooled = Pooled(net, FeatureSettings(pooling=pooling, last_blocks=blocks))(x)
    parts = [{"cls": t[:, 0], "mean": t[:, 1:].mean(1)}[part] for t in outputs[-blocks:] for part in pooling.split("+")]
    torch.testing.assert_close(pooled, torch.cat(parts, 1))


@pytest.mark.parametrize("architecture", [SWIN, RESNET])
@torch.no_grad()
def test_mean_pooling_finds_the_channel_axis(architecture):
    net, x = write_checkpoint("model", False, architecture=architecture)[1], torch.randn(2, 3, 16, 16)
    torch.testing.assert_close(Pooled(net, FeatureSettings(pooling="mean"))(x), Pooled(net, FeatureSettings())(x))


@torch.no_grad()
def test_the_last_blocks_of_a_vit_without_a_class_token_are_pooled():
    args = VIT["backbone_args"] | {"class_token": False, "global_pool": "avg"}
    net, x = write_checkpoint("model", False, architecture=VIT | {"backbone_args": args})[1], torch.randn(2, 3, 16, 16)
    pooled = Pooled(net, FeatureSettings(pooling="mean", last_blocks=2))(x)
    torch.testing.assert_close(pooled[:, 16:], net.forward_features(x).mean(1))


def test_out_of_memory_halves_the_batch_and_goes_on(shapes, monkeypatch):
    clean, forward = features_of(configure(shapes), "output=clean"), Pooled.forward

    def small_device(self, x):
        return forward(self, x) if len(x) <= 5 else torch.empty(2**60, dtype=torch.uint8)

    monkeypatch.setattr(Pooled, "forward", small_device)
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
    build.save_model(Path("model"), card, net)
    with pytest.raises(UserError, match=r"test_00\.png are not finite"):
        features_of(configure(shapes, storage=storage))
    assert not list(Path("out").rglob("shard-*"))


def test_half_precision_stays_near_full_precision(shapes):
    config = configure(shapes)
    full = features_of(config).values
    for change, bound in (("features.storage=float16", 1e-3), ("features.precision=bf16", 3e-2)):
        assert 0 < np.linalg.norm(features_of(config, change).values - full) / np.linalg.norm(full) < bound


def test_prune_shows_first_and_export_writes_what_is_cached(shapes, cli):
    config = configure(shapes)
    used, unused = features_of(config), request_of(config, "features.pooling=mean").store
    features_of(config, "features.pooling=mean")
    assert unused.folder.name[:12] in cli("cache", "prune", config).out
    assert unused.shards()
    cli("cache", "prune", config, "--yes")
    assert not unused.folder.exists()
    assert request_of(config).store.shards()
    cli("cache", "export", config, "--model=m", "--dataset=shapes", "--domain=day", "--split=train", "--to=f.npz")
    with np.load("f.npz") as saved:
        assert np.array_equal(saved["values"], used.values)
        assert saved["ids"].tolist() == used.ids.tolist()
