"""Package faces that import torch only when a name that needs it is used."""

from collections.abc import Callable
from importlib import import_module
from typing import Any


def lazy_exports(**modules: str) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """A module's `__getattr__` and `__dir__`, for names that each live in the given module.

    Editors and type checkers run neither, so the package also imports the names under `TYPE_CHECKING`.
    """

    def get(name: str) -> Any:
        if name not in modules:
            raise AttributeError(f"no public name {name!r}; there are {', '.join(modules)}")
        return getattr(import_module(modules[name]), name)

    return get, lambda: list(modules)
