"""A K that is added later makes only the passes that no store has, and gives what a fresh extraction gives."""

from pathlib import Path

import numpy as np
import pytest

from tests.feature_cache.test_extraction import assert_close, configure, features_of, request_of
from tests.making import manifest_of, write_shapes


def asking(count, *more):
    return [f"features.references.count={count}", *(f"features.{one}" for one in more)]


@pytest.mark.parametrize("protocol", ["random", "nearest", "transductive"])
@pytest.mark.parametrize(
    ("first", "later", "passes"),
    [
        ([asking(1)], asking(4), 3),
        ([asking(2), asking(3)], asking(5), 2),
        ([asking(4, "views=true")], asking(2), 0),
        ([asking(2, "views=true")], asking(5, "views=true"), 6),
        ([asking(4)], asking(2), 2),
        ([asking(2)], asking(3, "views=true"), 6),
        ([asking(2, "storage=float16")], asking(3), 3),
        ([asking(2, "references.seed=1"), asking(2, "pooling=mean")], asking(3), 3),
    ],
)
def test_a_later_k_reuses_what_it_can(shapes, forward_rows, protocol, first, later, passes):
    config = configure(shapes, protocol, batch_size=7)
    for earlier in first:
        features_of(config, *earlier)
    forward_rows.clear()
    features_of(config, *later)
    assert sum(forward_rows) == 36 * passes
    features_of(config, *later, "output=fresh")
    hashes, names = manifest_of("lists", root=shapes).part("day", "train").hashes, ("mean", "views", "masked_views")
    reused, fresh = (request_of(config, *later, f"output={output}").store for output in ("out", "fresh"))
    assert reused.read(hashes, *names).keys() == fresh.read(hashes, *names).keys()
    for name, values in fresh.read(hashes, *names).items():
        assert_close(reused.read(hashes, name)[name], values)
    np.testing.assert_allclose(reused.read(hashes, "spread")["spread"], fresh.read(hashes, "spread")["spread"], 1e-5)


def test_diverse_references_are_no_prefix_and_so_are_not_reused(shapes, forward_rows):
    features_of(config := configure(shapes, "diverse"), *asking(2))
    forward_rows.clear()
    features_of(config, *asking(3))
    assert sum(forward_rows) == 36 * 3


def test_images_that_the_earlier_store_lacks_take_every_pass_and_check_counts_so(cli, forward_rows):
    config = configure(write_shapes(Path("data")), shard_size=6)
    features_of(config, *asking(3))
    damaged = request_of(config, *asking(3)).store.shards()[0]
    damaged.write_bytes(damaged.read_bytes()[:-1] + b"x")
    assert f"forward passes: {30 + 4 * 78}" in cli("check", config, *asking(4)).out
    forward_rows.clear()
    values = features_of(config, *asking(4)).values
    assert sum(forward_rows) == 30 + 4 * 6
    assert_close(values, features_of(config, *asking(4), "output=fresh").values)
