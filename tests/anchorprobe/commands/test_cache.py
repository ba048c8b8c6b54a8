import json
import time
from pathlib import Path

import numpy as np
import pytest

from anchorprobe_core.data.sources.unpacked import copies_in, copies_opened
from tests import layouts
from tests.feature_cache.test_extraction import configure, features_of, request_of
from tests.making import floor, study_of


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


def test_export_replaces_an_earlier_export_and_nothing_else(shapes, cli):
    export = ["cache", "export", configure(shapes), "--model=m", "--dataset=shapes", "--domain=day", "--to=f.npz"]
    np.savez("f.npz", values=[1])
    assert "is not an earlier export" in cli(*export, "--split=test", status=2).err
    assert np.load("f.npz")["values"].tolist() == [1]
    Path("f.npz").unlink()
    for split, rows in (("train", 36), ("test", 18)):
        cli(*export, f"--split={split}")
        assert len(np.load("f.npz")["values"]) == rows


def test_prune_spares_the_stores_of_weights_that_an_experiment_has_yet_to_import(shapes, cli):
    config = configure(shapes)
    config.write_text(json.dumps(json.loads(config.read_text()) | {"cache_dir": "shared"}))
    features_of(config, "output=elsewhere")
    assert "not imported yet, which --yes imports first: model for m" in cli("cache", "prune", config).out
    assert "everything in the cache is in use" in cli("cache", "prune", config, "--yes").out
    assert request_of(config).store.shards()


@pytest.mark.parametrize("write", [layouts.packed_shards, layouts.parquet, layouts.cifar100])
def test_prune_deletes_the_unpacked_copies_of_earlier_data_alone(cli, write):
    config, seen = Path("study.yaml"), []
    for each in (5, 6):
        study = {"output": "out", "datasets": {"d": write(layouts.samples(each=each))}, "models": {"m": floor(2)}}
        config.write_text(json.dumps(study | {"evaluations": {"e": {"dataset": "d"}}}))
        time.sleep(0.03)  # A file from the clock's current tick is not remembered.
        with copies_opened() as opened:
            study_of(config).data.open()
        seen.append(opened)
    old, new = seen[0] - seen[1], seen[1]
    shown = cli("cache", "prune", config).out
    assert old and {one for one in old | new if one.name[:12] in shown} == old
    assert set(copies_in(Path("out/cache"))) == old | new
    cli("cache", "prune", config, "--yes")
    assert set(copies_in(Path("out/cache"))) == new
