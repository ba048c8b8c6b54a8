"""A finished study's results, read back as DataFrames."""

import os
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

from anchorprobe.findings import comparisons, ranking, safety
from anchorprobe.findings.frames import with_any_names
from anchorprobe.report.replacing import EARLIER
from anchorprobe.study.cells import Row
from anchorprobe.study.report_files import RESULTS_FILE
from anchorprobe.task.classes import FEW_CLASSES, log_probabilities
from anchorprobe.task.task import Stored
from anchorprobe_core.errors import UserError, require_path, run_first, unknown
from anchorprobe_core.storage.formats import read_arrays, read_document

_NAMES = ("evaluation", "model", "seed", "source", "target")


class Results:
    """An experiment's results as DataFrames. `anchorprobe.results` and `anchorprobe.compare` return this."""

    def __init__(self, output: Path) -> None:
        if not (require_path(output) / RESULTS_FILE).is_file():
            raise UserError(f'"{output}" holds no report; {run_first("run")}')
        self._document = read_document(output / RESULTS_FILE, "results")
        whole = output.resolve()
        self._base = whole.parent.parent if whole.parent.name == EARLIER and not (whole / "probes").exists() else whole
        self.output = output
        """The output folder."""
        self.warnings: list[str] = [*self._document["failures"], *self._document["warnings"]]
        """A line for each run that failed, and then the report's warnings."""

    @cached_property
    def cells(self) -> pd.DataFrame:
        """As `results.csv`: a row for each evaluation, model, seed, source and target."""
        return _frame(self._document["cells"])

    @cached_property
    def summary(self) -> pd.DataFrame:
        """As `summary.csv`: means over seeds, sources and targets, with their intervals."""
        return _frame(self._document["summary"])

    @cached_property
    def comparisons(self) -> pd.DataFrame:
        """As `comparisons.csv`: each model against the baseline, and the pairs that the config names."""
        return _frame(self._document["comparisons"], comparisons.COLUMNS)

    @cached_property
    def ranking(self) -> pd.DataFrame:
        """As `ranking.csv`: the models from best to worst, first over all evaluations and then in each."""
        return _frame(self._document["ranking"], ranking.COLUMNS).reindex(columns=ranking.COLUMNS)

    @cached_property
    def pairs(self) -> pd.DataFrame:
        """As `pairs.csv`: each model against each that scores higher, which the ranks are from."""
        return _frame(self._document["pairs"], ["evaluation", *comparisons.JUDGED])

    @cached_property
    def subgroups(self) -> pd.DataFrame:
        """As `subgroups.csv`: each model's score in each subgroup, and in the worst one."""
        return _frame(self._document["subgroups"])

    @cached_property
    def per_label(self) -> pd.DataFrame:
        """As `per_label.csv`: the metrics of each label or quantity."""
        return _frame(self._document["per_label"])

    @cached_property
    def safety(self) -> pd.DataFrame:
        """As `safety.csv`: the verdicts on calibration and on anomaly rejection."""
        return _frame(self._document["safety"], safety.COLUMNS)

    @with_any_names
    def predictions(
        self,
        *,
        evaluation: str | None = None,
        model: str | None = None,
        seed: int | None = None,
        source: str | None = None,
        target: str | None = None,
    ) -> pd.DataFrame:
        """Get the prediction for every scored image.

        Parameters
        ----------
        evaluation, model, source, target
            Keep only the rows with this name.
        seed
            Keep only the rows of this seed.

        Returns
        -------
        DataFrame
            A row for each image and few-shot draw. It has those five columns, and `id`, `label`, `prediction`,
            `correct`, `confidence`, `setting`, `draw`, `spread` and `fold`. With several labels or quantities it has a
            row for each `label` too, with its `truth` and the predicted probability or `value`. In results of the first
            release, a `label` that the head lacks is missing.
        """
        parts = [_per_image(*one) for one in self._stored(evaluation, model, seed, source, target)]
        return pd.concat(map(pd.DataFrame, parts), ignore_index=True)

    @with_any_names
    def probabilities(
        self,
        *,
        evaluation: str | None = None,
        model: str | None = None,
        seed: int | None = None,
        source: str | None = None,
        target: str | None = None,
    ) -> pd.DataFrame:
        """Get every class's or label's probability for every scored image.

        With more than 32 classes, they are kept only if the metric needs them or the evaluation has
        `probabilities: true`. That takes 4 bytes for each image and class, and refits no head.

        Parameters
        ----------
        evaluation, model, source, target
            Keep only the rows with this name.
        seed
            Keep only the rows of this seed.

        Returns
        -------
        DataFrame
            A column for each class or label, indexed by those five, the `draw` and the image's `id`.
        """
        return pd.concat(_probabilities(*one) for one in self._stored(evaluation, model, seed, source, target))

    def _stored(self, *names: object) -> Iterator[tuple[Row, Stored]]:
        cells = self._document["cells"]
        for key, wanted in zip(_NAMES, names, strict=True):
            known = dict.fromkeys(cell[key] for cell in cells)
            if wanted is not None and wanted not in known:
                raise UserError(unknown(key, wanted, known))
            cells = [cell for cell in cells if wanted in (None, cell[key])]
        for cell in cells:
            if not (file := self._base / cell["predictions"]).is_file():
                raise UserError(f"{file} is gone; {run_first('run')}")
            yield cell, read_arrays(file, "predictions")

    def __repr__(self) -> str:
        return "\n".join([f"Results in {self.output}", *self._document["answers"], *self._document["caveats"]])

    def _repr_html_(self) -> str | None:
        """For Jupyter, which falls back on `repr` for a report that has no ranking."""
        from anchorprobe.report.page import render_for_notebook

        return render_for_notebook(self._document, self.warnings) if self._document["ranking"] else None


@with_any_names
def _frame(rows: list[Row], columns_of_none: list[str] | None = None) -> pd.DataFrame:
    filled = [{key: np.nan if value is None else value for key, value in row.items()} for row in rows]
    return pd.DataFrame(filled, columns=None if rows else columns_of_none)


def _index(cell: Row, stored: Stored, each: int = 1) -> dict[str, np.ndarray]:
    """The names of the rows, with `each` for an image of a draw."""
    ids = np.array(stored[0]["ids"].tobytes().decode(errors="surrogateescape").split("\0"), object)
    draws, count = len(stored[1]["fits"]), len(ids) * each
    names = {key: np.repeat(np.array([cell[key]], None if key == "seed" else object), draws * count) for key in _NAMES}
    return names | {"draw": np.repeat(np.arange(draws), count), "id": np.tile(np.repeat(ids, each), draws)}


def _per_image(cell: Row, stored: Stored) -> dict[str, np.ndarray]:
    arrays, header = stored
    is_one = header["task"] == "classes"
    each = 1 if is_one else len(header["classes"])
    index = _index(cell, stored, each)
    draw = index.pop("draw")
    return {
        **index,
        **(_of_classes(stored) if is_one else _of_columns(stored)),
        "setting": np.full(len(draw), cell["setting"], object),
        "draw": draw,
        "spread": np.repeat(arrays["spread"], each) if "spread" in arrays else np.full(len(draw), np.nan),
        "fold": np.resize(np.repeat(arrays.get("fold", np.nan), each), len(draw)),
    }


def _of_classes(stored: Stored) -> dict[str, np.ndarray]:
    arrays, header = stored
    classes = np.array([*header["classes"], None], object)
    labels = classes[arrays["label"]]
    if "unknown" in arrays:
        labels[arrays["label"] < 0] = np.array(header["unknown_classes"], object)[arrays["unknown"]]
    found = {"label": np.tile(labels, len(arrays["correct"])), "prediction": classes[arrays["prediction"].ravel()]}
    return found | {name: arrays[name].ravel() for name in ("correct", "confidence")}


def _of_columns(stored: Stored) -> dict[str, np.ndarray]:
    arrays, header = stored
    outputs = arrays["outputs"].astype(float)
    given = np.array(header["classes"], object), arrays["truth"]
    names, truth = (np.broadcast_to(own, outputs.shape).ravel() for own in given)
    answers = outputs.ravel() if header["task"] == "regression" else expit(outputs.ravel())
    return {"label": names, "truth": truth.astype(float), "value": answers}


def _probabilities(cell: Row, stored: Stored) -> pd.DataFrame:
    arrays, header = stored
    if header["task"] == "regression":
        raise UserError(f'"{cell["evaluation"]}" is a regression, which has `predictions` and no probabilities')
    if "outputs" not in arrays and len(header["classes"]) > 2:
        raise UserError(
            f'"{cell["evaluation"]}" has kept only each image\'s highest probability, as it does for more than '
            f"{FEW_CLASSES} classes and as release 0.1 did. Give it `probabilities: true` and run it again; no head is "
            "fitted again"
        )
    is_one = header["task"] == "classes"
    values = np.exp(log_probabilities(stored), dtype=float) if is_one else expit(arrays["outputs"].astype(float))
    index = pd.MultiIndex.from_frame(pd.DataFrame(_index(cell, stored)))
    return pd.DataFrame(values.reshape(len(index), -1), index, header["classes"])


def results(output: str | os.PathLike[str]) -> Results:
    """Open the results of a finished experiment. This computes nothing, and needs neither the data nor the models.

    Parameters
    ----------
    output
        The output folder, or a folder in its `earlier/`. A copy of `results.json` and `probes/` is enough.

    Returns
    -------
    Results
        Those of release 0.1 keep their own verdicts, and have no ranking until `run` writes them again.

    Examples
    --------
    ```python
    import anchorprobe

    results = anchorprobe.results("runs/demo")
    print(results.comparisons.query("scope == 'mean OOD'")[["model", "difference", "verdict"]])
    print(results.predictions(target="printed").groupby(["model", "label"])["correct"].mean().unstack())
    ```
    """
    return Results(Path(output).expanduser())
