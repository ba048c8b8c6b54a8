"""A finished study's results, read back as DataFrames."""

import os
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from anchorprobe.findings import comparisons, ranking
from anchorprobe.findings.frames import with_any_names
from anchorprobe.report.replacing import EARLIER
from anchorprobe.study.cells import Row
from anchorprobe.study.report_files import RESULTS_FILE
from anchorprobe_core.errors import UserError, require_path, run_first, unknown
from anchorprobe_core.storage.formats import read_arrays, read_document

_NAMES = ("evaluation", "model", "seed", "source", "target")


class Results:
    """Made by `anchorprobe.results` and `anchorprobe.compare`."""

    def __init__(self, output: Path) -> None:
        if not (require_path(output) / RESULTS_FILE).is_file():
            raise UserError(f'"{output}" holds no report; {run_first("run")}')
        self._document = read_document(output / RESULTS_FILE, "results")
        whole = output.resolve()
        self._base = whole.parent.parent if whole.parent.name == EARLIER and not (whole / "probes").exists() else whole
        self.output = output
        self.warnings: list[str] = [*self._document["failures"], *self._document["warnings"]]
        """The report's, after a line for each run that has failed."""

    @cached_property
    def cells(self) -> pd.DataFrame:
        """As `results.csv`: a row for each evaluation, model, seed, source and target."""
        return _frame(self._document["cells"])

    @cached_property
    def summary(self) -> pd.DataFrame:
        """As `summary.csv`: means over seeds and cells."""
        return _frame(self._document["summary"])

    @cached_property
    def comparisons(self) -> pd.DataFrame:
        """As `comparisons.csv`: each model against the baseline, and the pairs that the config names."""
        return _frame(self._document["comparisons"], comparisons.COLUMNS)

    @cached_property
    def ranking(self) -> pd.DataFrame:
        """As `ranking.csv`: the models from best to worst, first over all evaluations and then in each."""
        return _frame(self._document["ranking"], ranking.COLUMNS)[ranking.COLUMNS]

    @cached_property
    def pairs(self) -> pd.DataFrame:
        """As `pairs.csv`: each model against each that scores higher, which the ranks are from."""
        return _frame(self._document["pairs"], ["evaluation", *comparisons.JUDGED])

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
        """A row for each image of each cell, and under few shots for each draw. The arguments keep only some cells."""
        cells = self._document["cells"]
        for key, wanted in zip(_NAMES, (evaluation, model, seed, source, target), strict=True):
            known = dict.fromkeys(cell[key] for cell in cells)
            if wanted is not None and wanted not in known:
                raise UserError(unknown(key, wanted, known))
            cells = [cell for cell in cells if wanted in (None, cell[key])]
        parts = [_per_image(cell, self._base / cell["predictions"]) for cell in cells]
        return pd.DataFrame({name: np.concatenate([part[name] for part in parts]) for name in parts[0]})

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


def _per_image(cell: Row, file: Path) -> dict[str, np.ndarray]:
    if not file.is_file():
        raise UserError(f"{file} is gone; {run_first('run')}")
    arrays, header = read_arrays(file, "predictions")
    draws, count = arrays["correct"].shape
    classes = np.array([*header["classes"], None], object)
    labels = classes[arrays["label"]]
    if "unknown" in arrays:
        labels[arrays["label"] < 0] = np.array(header["unknown_classes"], object)[arrays["unknown"]]
    ids = np.array(arrays["ids"].tobytes().decode(errors="surrogateescape").split("\0"), object)

    def repeated(key: str) -> np.ndarray:
        return np.repeat(np.array([cell[key]], None if key == "seed" else object), draws * count)

    return {
        **{key: repeated(key) for key in _NAMES},
        "id": np.tile(ids, draws),
        "label": np.tile(labels, draws),
        "prediction": classes[arrays["prediction"].ravel()],
        "correct": arrays["correct"].ravel(),
        "confidence": arrays["confidence"].ravel(),
        "setting": repeated("setting"),
        "draw": np.repeat(np.arange(draws), count),
        "spread": arrays["spread"].ravel() if "spread" in arrays else np.full(draws * count, np.nan),
    }


def results(output: str | os.PathLike[str]) -> Results:
    """Open the report that a run has left in `output`. Nothing is computed, and neither data nor models are needed."""
    return Results(Path(output).expanduser())
