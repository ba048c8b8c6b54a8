"""Does this backbone transfer better than that one, in and out of distribution, and is the difference real?

Only the names in `__all__` are public; every submodule is private.
"""

from importlib.util import find_spec as _find_spec

for _name in ("anchoring", "pretrain", "feature_cache", "probe"):
    # Python puts a script's folder first on the path, and researchers often keep a `probe.py` there.
    if (_spec := _find_spec(_name)) and _spec.submodule_search_locations is None:
        raise ImportError(f"{_spec.origin} hides anchorprobe's package {_name}; rename it, or use `python -P`")

from anchorprobe_core.lazy import lazy_exports  # noqa: E402

__all__ = ["UserError", "features", "load", "run"]
__getattr__ = lazy_exports(__name__, UserError="api", features="api", run="api", load="predictor")
