from anchorprobe.steps.plan import dry_run, make_plan
from tests.making import imported_study, write_checkpoint, write_config


def test_only_arms_that_differ_in_weights_alone_share_their_sizes(shapes):
    write_checkpoint("one", anchored=False), write_checkpoint("two", anchored=False, seed=1)
    models = {
        "one": {"weights": "one"},
        "two": {"weights": "two"},
        "larger": {"weights": "one", "image_size": 32},
        "wider": {"weights": "one", "features": {"pooling": "cls+mean"}},
    }
    study = imported_study(write_config(shapes, models=models))
    previews = dry_run(study.runs(), make_plan(study, study.runs()), lambda _: 1)
    one, two, larger, wider = (previews.sizes(run.arm) for run in study.runs())
    assert two is one
    assert larger.activation_bytes > 2 * one.activation_bytes
    assert list(wider.widths.values()) == [2 * width for width in one.widths.values()]
