"""Linear probes on arrays. Only the names in `__all__` are public; every submodule is private."""

from anchorprobe_core.lazy import lazy_exports

__all__ = ["LinearProbe", "logistic_path"]
__getattr__ = lazy_exports(__name__, LinearProbe="linear", logistic_path="linear")
