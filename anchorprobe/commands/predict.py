"""`anchorprobe predict`: an exported model's answer for each image, as CSV."""

import sys
from contextlib import redirect_stdout
from pathlib import Path

from anchorprobe.predictor import load
from anchorprobe.report.formats import as_csv
from anchorprobe_core.data.sources.loose import one_by_one
from anchorprobe_core.runtime.terminal import printable, progress


def predict(exported: Path, given: list[Path], factory: str | None) -> None:
    """Only the table goes to standard output, and only once it is whole."""
    rows = []
    with redirect_stdout(sys.stderr):
        files, predictor = list(one_by_one(given)), load(exported, factory=factory)
        with progress("predict", len(files)) as advance:
            for one in predictor._predictions(files):
                names = {"path": printable(one.path or ""), "label": printable(one.label)}
                numbers = {"confidence": one.confidence, "entropy": one.entropy, "spread": one.spread}
                rows.append(names | {name: "" if x is None else f"{x:.6g}" for name, x in numbers.items()})
                advance(1)
    sys.stdout.write(as_csv(rows))
