"""`anchorprobe predict`: an exported model's answer for each image, as CSV."""

import sys
from collections.abc import Iterator
from contextlib import redirect_stdout
from pathlib import Path

from anchorprobe.predictor import Prediction, Predictor, load
from anchorprobe.report.formats import as_csv
from anchorprobe_core.data.sources.loose import Picture, one_by_one
from anchorprobe_core.errors import UserError, counted
from anchorprobe_core.runtime.terminal import printable, progress, say


def predict(exported: Path, given: list[Path], factory: str | None) -> None:
    """Only the table goes to standard output. A file that cannot be read has an empty row, and fails the command."""
    with redirect_stdout(sys.stderr):
        files, predictor = list(map(str, one_by_one(given))), load(exported, factory=factory)

        def readable() -> Iterator[Picture]:
            with progress("predict", len(files)) as advance:
                for file in files:
                    try:
                        yield predictor._opened(file)
                    except UserError as error:
                        say(str(error))
                    advance(1)

        rows = {one.path: _row(predictor, one.path or "", one) for one in predictor._predictions(readable())}
    sys.stdout.write(as_csv([rows.get(file) or _row(predictor, file, None) for file in files]))
    if failed := set(files) - rows.keys():
        raise UserError(f"{counted(len(failed), 'image')} of {len(files):,} could not be read, and got no label")


def _row(predictor: Predictor, path: str, found: Prediction | None) -> dict[str, str]:
    """A prefix keeps a user's name for a column apart from ours, and from being a formula."""
    names = {"path": printable(path)}
    if predictor.task != "regression":
        names["label"] = printable(found.label) if found else ""
    if predictor.task == "classes":
        numbers = {name: getattr(found, name, None) for name in ("confidence", "entropy")}
    else:
        prefix = "predicted" if predictor.task == "regression" else "p"
        own = found.values or found.probabilities if found else {}
        numbers = {f"{prefix}_{printable(name)}": own[name] if own else None for name in predictor.classes}
    numbers["spread"] = found.spread if found else None
    digits = 9 if predictor.task == "regression" else 6
    return names | {name: "" if value is None else f"{value:.{digits}g}" for name, value in numbers.items()}
