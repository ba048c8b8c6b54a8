"""Seeded loss curves. If one moves, finished runs no longer match their recipes: see `Training.spec`."""

import pytest

from pretrain.log import read_log
from pretrain.loop import train
from tests.pretrain.test_training import FULL, training_of

MASKED = {"mask_probability": 0.4}
CURVES = {
    "standard": ({}, [1.11315, 1.1528, 1.10989, 1.07431, 0.96143, 0.98755, 0.89412, 0.83941, 0.77637, 0.82512]),
    "anchored": (
        {"anchoring": MASKED},
        [1.11223, 1.10458, 1.09908, 1.10129, 1.09945, 1.09875, 1.09237, 1.11089, 1.10055, 1.05254],
    ),
    "every option": (
        FULL | {"anchoring": MASKED | {"reference_set_size": 6, "mask_per": "sample"}},
        [1.0982, 1.09585, 1.13591, 1.19395, 1.12492, 1.07203, 1.12944, 1.15337, 1.10949, 1.00769],
    ),
}


@pytest.mark.parametrize(("recipe", "losses"), CURVES.values(), ids=CURVES)
def test_a_seeded_run_has_the_released_losses(shapes, recipe, losses):
    """Ten steps span three epochs. The tolerance is for other processors' rounding."""
    recipe = {"steps": 10, "log_every": 1, "learning_rate": 0.01, "validate_every": 0, **recipe}
    train(training := training_of(shapes, draw_by="order", **recipe), "m")
    summed = [
        sum(record.get(f"loss_{kind}", 0) * record.get(f"samples_{kind}", 0) for kind in ("masked", "unmasked"))
        for record in read_log(training.folder)
    ]
    assert [total / 8 for total in summed] == pytest.approx(losses, abs=1e-4)
