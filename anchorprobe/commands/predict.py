"""`anchorprobe predict`: an exported model's answer for each image, as CSV."""

import sys
from collections.abc import Iterator
from contextlib import redirect_stdout
from pathlib import Path

from anchorprobe.predictor import Prediction, load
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

        rows = {one.path: _row(one.path or "", one) for one in predictor._predictions(readable())}
    sys.stdout.write(as_csv([rows.get(file) or _row(file, None) for file in files]))
    if failed := set(files) - rows.keys():
        raise UserError(f"{counted(len(failed), 'image')} of {len(files):,} could not be read, and got no label")


def _row(path: str, found: Prediction | None) -> dict[str, str]:
    numbers = {name: getattr(found, name, None) for name in ("confidence", "entropy", "spread")}
    names = {"path": printable(path), "label": printable(found.label) if found else ""}
    return names | {name: "" if value is None else f"{value:.6g}" for name, value in numbers.items()}
