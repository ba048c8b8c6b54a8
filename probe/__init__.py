"""Linear probes on arrays. Only the names in `__all__` are public; every submodule is private."""

from typing import TYPE_CHECKING

from anchorprobe_core.lazy import lazy_exports

__all__ = ["LinearProbe", "logistic_path"]

if TYPE_CHECKING:
    from probe.linear import LinearProbe, logistic_path
else:
    __getattr__, __dir__ = lazy_exports(LinearProbe="probe.linear", logistic_path="probe.linear")
