"""Putting one report in the place of another, so that the folder never mixes two and no number is lost."""

import itertools
from collections.abc import Collection, Mapping
from contextlib import AbstractContextManager
from datetime import datetime
from pathlib import Path

from anchorprobe.study.cells import Row
from anchorprobe.study.report_files import RESULTS_FILE, intact_files, listed_files, stored_report
from anchorprobe_core.runtime.locks import locked
from anchorprobe_core.runtime.terminal import say
from anchorprobe_core.storage.atomic import write_file
from anchorprobe_core.storage.formats import write_document
from anchorprobe_core.storage.hashes import hash_bytes

EARLIER = "earlier"
_NUMBERS = ("cells", "comparisons", "anomalies", "landscapes", "inference", "subgroups")


def retire_report(output: Path) -> None:
    """Move away a report that work is about to outdate, so that it cannot pass for that work's result."""
    if (output / RESULTS_FILE).exists():
        with _alone(output):
            if old := stored_report(output):
                _keep_report(output, old)


def replace_report(output: Path, results: Row, files: Mapping[str, bytes]) -> None:
    """The old report goes first, and the new document comes last, since it vouches for the other files."""
    with _alone(output):
        old = stored_report(output)
        if old and any(old[name] != results[name] for name in _NUMBERS):
            _keep_report(output, old)
        elif old:
            for name in [*intact_files(output, old), RESULTS_FILE]:
                (output / name).unlink()
        in_the_way = {*listed_files(output, old), *files, RESULTS_FILE}
        strays = [n for n in sorted(in_the_way) if (output / n).is_file() and (output / n).read_bytes() != files.get(n)]
        if strays:
            _keep(output, strays, f"{len(strays)} edited or unknown file(s)")
        for name, content in files.items():
            write_file(output / name, content)
        checksums = {name: hash_bytes(content) for name, content in files.items()}
        write_document(output / RESULTS_FILE, "results", results | {"files": sorted(files), "checksums": checksums})


def last_report(output: Path) -> Row:
    """The one in `output`, or else the last to have been moved from there. Empty if there is none."""
    moved = sorted(output.glob(f"{EARLIER}/*/{RESULTS_FILE}"), key=lambda file: file.stat().st_mtime_ns)
    return stored_report(output) or (stored_report(moved[-1].parent) if moved else {})


def replace_config(file: Path, content: bytes) -> None:
    """In the output folder. Another of that name may be the user's work, and is kept together with its report."""
    output = file.parent
    with _alone(output):
        if file.is_file() and file.read_bytes() != content:
            old = stored_report(output)
            report = _report_files(output, old) if old else []
            _keep(output, [file.name, *report], f"the earlier {file.name}" + (" and its report" if old else ""))
        write_file(file, content)


def reports_with_thumbnails(output: Path) -> list[Path]:
    return [page for page in sorted(output.glob(f"{EARLIER}/*/*.html")) if b"data:image/webp" in page.read_bytes()]


def _alone(output: Path) -> AbstractContextManager[None]:
    return locked(output / "report")


def _keep_report(output: Path, document: Row) -> None:
    _keep(output, _report_files(output, document), "the earlier report")


def _report_files(output: Path, document: Row) -> list[str]:
    return [*listed_files(output, document), RESULTS_FILE]


def _keep(output: Path, names: Collection[str], what: str) -> None:
    """Move `names` to a new folder, which is named after the time when the last of them was written."""
    written = datetime.fromtimestamp(max((output / name).stat().st_mtime for name in names))
    suffixes = itertools.chain([""], (f"-{number}" for number in itertools.count(2)))
    folders = (output / EARLIER / f"{written:%Y-%m-%d-%H%M%S}{suffix}" for suffix in suffixes)
    folder = next(folder for folder in folders if not folder.exists())
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (output / name).rename(folder / name)
    say(f"moved {what} to {folder}")
