"""A few-shot probe extracts the images that it draws, and no others until they are asked for."""

import pytest

from tests.making import findings_on, write_checkpoint


@pytest.mark.parametrize(("evaluation", "scored"), [({}, 36), ({"folds": 2, "targets": ["night"]}, 54)])
def test_only_drawn_and_scored_images_are_extracted_and_the_results_are_those_of_a_full_cache(
    shapes, forward_rows, evaluation, scored
):
    write_checkpoint("model", anchored=False)

    def run(output, **probe):
        forward_rows.clear()
        found = findings_on(shapes, evaluation | {"probe": {"C": 1.0, **probe}}, output=output, verdict={"refits": 2})
        return [cell["nll"] for cell in found["cells"]], sum(rows for rows in forward_rows if rows > 1)

    few, passes = run("few", shots=2, draws=1)
    assert scored + 6 <= passes <= scored + 6 * evaluation.get("folds", 1)
    everything = run("all")[1]
    assert passes + run("few")[1] == everything > passes
    assert run("all", shots=2, draws=1) == (pytest.approx(few, abs=1e-4), 0)
