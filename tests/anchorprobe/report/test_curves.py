"""What the figures draw, against the summary."""

import numpy as np
import pytest
from matplotlib.container import ErrorbarContainer

from anchorprobe.report import canvas, curves, figures
from anchorprobe.task.classes import Classes


def lines_of(panel):
    """x, y and the bars' half-lengths."""
    found = [one for one in panel.containers if isinstance(one, ErrorbarContainer)]
    bars = [[np.ptp(ends[:, 1]) / 2 for ends in one[2][-1].get_segments()] for one in found]
    return [(list(one[0].get_xdata()), list(one[0].get_ydata()), own) for one, own in zip(found, bars, strict=True)]


def scores(study, *places):
    summary = study.results.summary.query("scope != 'cell'").set_index(["evaluation", "model", "scope"])
    summary = summary.assign(bar=(summary["high"] - summary["low"]) / 2)
    return [pytest.approx(list(100 * summary.loc[list(places), name])) for name in ("accuracy", "bar")]


def texts(artists):
    return [one.get_text() for one in artists]


def test_accuracy_against_shots_runs_from_the_fewest_to_all(study):
    figure = study.figure("pairs.shots")
    assert texts(figure.axes[0].get_xticklabels()) == ["1", "3", "all"]
    assert texts(figure.legends[0].get_texts())[:2] == ["base", "masked"]
    for panel, scope in zip(figure.axes, ("mean OOD", "mean ID"), strict=True):
        places = [(f"pairs(shots={shots})", "masked", scope) for shots in (1, 3, "all")]
        assert list(lines_of(panel)[1]) == [[0, 1, 2], *scores(study, *places)]


def test_accuracy_against_severity(study):
    places = [("shifted", "base", f"severity {level}") for level in (1, 3, 5)]
    assert list(lines_of(study.figure("shifted.severity").axes[0])[0]) == [[1, 3, 5], *scores(study, *places)]


def test_a_numeric_sweep_is_to_scale_with_the_other_models_as_levels(study):
    panel = study.figure("held.sweep.small").axes[0]
    places = [("held", f"small(image_size={size})", "mean OOD") for size in (1, 2, 4)]
    assert list(*lines_of(panel)) == [[1, 2, 4], *scores(study, *places)]
    levels = [line.get_ydata()[0] for line in panel.lines if line.get_linestyle() == "--"]
    assert levels == scores(study, ("held", "base", "mean OOD"), ("held", "masked", "mean OOD"))[0]


def test_id_is_across_and_ood_is_up(study):
    (x, y, _) = lines_of(study.figure("held.id-ood").axes[0])[1]
    assert [x, y] == [scores(study, ("held", "masked", scope))[0] for scope in ("mean ID", "mean OOD")]


@pytest.mark.parametrize(
    ("key", "values", "places", "scale"),
    [
        ("layer", [3, 7, -2, -1], [0, 1, 2, 3], "linear"),
        ("layer", [-1, -4], [-4, -1], "linear"),
        ("C", [0.01, 1, 100], [0.01, 1, 100], "log"),
        ("snapshot", [0, 0.1, 1.0], [0, 0.1, 1], "linear"),
        ("kind", ["knn", "linear", None, [1]], [0, 1, 2, 3], "linear"),
    ],
)
def test_the_axis_suits_the_values(key, values, places, scale):
    rest = Classes().names | {"score": 0.5, "low": 0.4, "high": 0.6, "line": "m", "panel": ""}
    rest |= dict.fromkeys(["target_seen", "images_seen", "classes_unmatched", "off_size"], False)
    (panel,) = curves.curves(key, [rest | {"x": value} for value in values], [], []).axes
    assert (lines_of(panel)[0][0], panel.get_xscale()) == (places, scale)


def test_the_heat_map_of_thirty_arms_by_ninety_five_targets_fits_a_page():
    cells = [
        {"scope": "cell", "model": f"arm {arm}", "source": "s", "target": f"t{target}", "score": arm * target / 3000}
        for arm in range(30)
        for target in range(95)
    ]
    figure = figures.heat_maps(Classes().names | {"summary": cells, "comparisons": []})
    assert max(figure.get_size_inches()) < 13
    np.testing.assert_allclose(figure.axes[0].images[0].get_array(), np.outer(range(95), range(30)) / 30)


@pytest.mark.parametrize("name", ["pairs.shots", "shifted.severity", "shifted.heat-maps", "held.heat-maps"])
def test_a_figure_has_room_for_its_labels(study, name, recwarn):
    assert canvas.render(lambda: study.figure(name))["pdf"].startswith(b"%PDF")
    assert not recwarn.list


def test_anomaly_rejection_is_a_mean_with_the_range_of_its_seeds():
    found = {("a", "energy"): (0.6, 0.8), ("b", "energy"): (0.9, 1.0), ("b", "spread"): (0.5, 0.5)}
    rows = [
        {"anomalies": "digits", "model": model, "score": score, "auroc": value}
        for (model, score), values in found.items()
        for value in values
    ]
    figure = figures.anomalies(rows)
    (panel,) = figure.axes
    assert [(line.get_xdata()[0], round(line.get_ydata()[0])) for line in panel.lines] == [(70, 0), (95, 1), (50, 1)]
    assert [list(bar.get_segments()[0][:, 0]) for bar in panel.collections] == [[60, 80], [90, 100], [50, 50]]
    assert (texts(panel.get_yticklabels()), texts(figure.legends[0].get_texts())) == (["a", "b"], ["energy", "spread"])
