"""Does this backbone transfer better than that one, in and out of distribution, and is the difference real?

Only the names in `__all__` are public; every submodule is private.
"""

from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from anchorprobe_core.lazy import lazy_exports

__all__ = ["UserError", "compare", "features", "load", "results", "run"]

if TYPE_CHECKING:
    from anchorprobe.api import compare, features, run
    from anchorprobe.predictor import load
    from anchorprobe.report.reading import results
    from anchorprobe_core.errors import UserError
else:
    __getattr__, __dir__ = lazy_exports(
        UserError="anchorprobe_core.errors",
        compare="anchorprobe.api",
        features="anchorprobe.api",
        load="anchorprobe.predictor",
        results="anchorprobe.report.reading",
        run="anchorprobe.api",
    )


def _refuse_hidden_packages() -> None:
    """Python puts a script's folder first on the path, and researchers often keep a `probe.py` or `probe/` there."""
    for name in ("anchoring", "pretrain", "feature_cache", "probe"):
        spec = find_spec(name)
        place = spec and next(iter(spec.submodule_search_locations or ()), spec.origin)
        if place and not _is_ours(Path(place)):
            raise ImportError(f"{place} hides anchorprobe's package {name}; rename it, or use `python -P`")


def _is_ours(package: Path) -> bool:
    marker = package / "py.typed"
    return marker.is_file() and b"anchorprobe" in marker.read_bytes()


_refuse_hidden_packages()
