"""The report that is on disk: its document, and the files that the document vouches for."""

from pathlib import Path
from typing import Any

from anchorprobe_core.errors import UserError
from anchorprobe_core.storage.formats import NewerFormatError, read_document
from anchorprobe_core.storage.hashes import hash_file

RESULTS_FILE = "results.json"


def stored_report(output: Path) -> dict[str, Any]:
    """Empty if there is no document, or it is damaged or someone else's."""
    try:
        return read_document(output / RESULTS_FILE, "results")
    except NewerFormatError:
        raise
    except UserError:
        return {}


def listed_files(output: Path, document: dict[str, Any]) -> list[str]:
    """Those of the document's files that are there. A name cannot lead out of `output`."""
    names = [name for name in document.get("files", ()) if not Path(name).is_absolute() and ".." not in name]
    return [name for name in names if (output / name).is_file()]


def intact_files(output: Path, document: dict[str, Any]) -> list[str]:
    """Those that are still as they were written with the document."""
    checksums = document.get("checksums", {})
    return [name for name in listed_files(output, document) if checksums.get(name) == hash_file(str(output / name))]
