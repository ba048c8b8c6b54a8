"""A factory: code that the config or the caller names, and that makes a module."""

import importlib
import importlib.util
import os
import pkgutil
import site
import sys
import sysconfig
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, cached_property, reduce
from pathlib import Path
from types import ModuleType
from typing import Any

from anchorprobe_core.backbones.settings import is_live
from anchorprobe_core.errors import UserError, first_line, require_path, unknown
from anchorprobe_core.versions import FRAMEWORKS

_SPECS = map(importlib.util.find_spec, FRAMEWORKS)
_FRAMEWORKS = [os.path.dirname(spec.origin) + os.sep for spec in _SPECS if spec and spec.origin]
"""Libraries even where they run from a clone: their registries and caches change as a process goes on."""
_left_behind: set[str] = set()
"""What the latest factory has put in `sys.modules`."""


class Factory:
    """`name` is `file.py:function` or `package.module:function`, unless a `live` function or module is given.

    Its code is read once, so that a study sees one version of it, and the next study reads it afresh.
    """

    def __init__(self, name: str, live: Callable[..., Any] | None = None) -> None:
        self.name, self.live = name, live
        self.builds_anew: dict[str, bool] = {}
        self.fingerprints: dict[str, Any] = {}
        self.traces: dict[str, str] = {}
        """These three are found once for each choice of arguments."""
        self.known_as: dict[str, str] = {}
        """From a hash of what it computes to the one that stored work has, where the user says that they are one."""
        self._modules: dict[str, ModuleType] = {}

    @classmethod
    def of(cls, given: str | Callable[..., Any]) -> "Factory":
        return cls(given) if isinstance(given, str) else cls(live_name(given), given)

    @cached_property
    def maker(self) -> Any:
        """What the name stands for. Ask within `at_work`."""
        if self.live is not None:
            return self.live
        if is_live(self.name):
            raise UserError(f'{self.name} was a Python object; put a factory such as "mynet.py:build" in its place')
        source, _, attribute = self.name.rpartition(":")
        module = _import_file(self._file) if self._file else importlib.import_module(source)
        try:
            return reduce(getattr, attribute.split("."), module)
        except AttributeError:
            names = [name for name, value in vars(module).items() if callable(value) and not name.startswith("_")]
            raise UserError(unknown("function", attribute, names, source)) from None

    @cached_property
    def _file(self) -> Path | None:
        source = self.name.rpartition(":")[0]
        return require_path(Path(source).expanduser(), "file").resolve() if source.endswith(".py") else None

    @contextmanager
    def at_work(self) -> Iterator[None]:
        """Around its code, which may import its neighbours, and whose errors are the user's to mend."""
        try:
            if self.live is None:
                with self._own_imports():
                    yield
            else:
                yield
        except UserError:
            raise
        except (Exception, SystemExit) as error:
            raise UserError(f"{self.name} fails{_place(error)}: {type(error).__name__}: {first_line(error)}") from error

    @contextmanager
    def _own_imports(self) -> Iterator[None]:
        """As when its file is run as a script. Two projects may each have a `models.py`, or one a `datasets.py`."""
        folders = [*((_root_of(self._file), self._file.parent) if self._file else ()), Path.cwd()]
        provided = {found.name for found in pkgutil.iter_modules(map(str, folders))} - sys.stdlib_module_names
        for name in _left_behind:
            sys.modules.pop(name, None)
        own = self.name.partition(".")[0].partition(":")[0]
        hidden = {
            name: sys.modules.pop(name)
            for name, module in list(sys.modules.items())
            if name != "__main__" and (name.partition(".")[0] in provided or _is_near(name, module, folders, own))
        }
        before, path, skipped = set(sys.modules), sys.path[:], sys.dont_write_bytecode
        sys.modules.update(self._modules)
        # A .pyc passes for current after an edit that keeps the size, within the same second.
        sys.path[:0], sys.dont_write_bytecode = map(str, folders), True
        importlib.invalidate_caches()
        try:
            yield
        finally:
            sys.path[:], sys.dont_write_bytecode = path, skipped
            new = [name for name in sys.modules.keys() - before if is_users_module(sys.modules[name])]
            self._modules = {name: sys.modules.pop(name) for name in new}
            sys.modules.update(hidden)
            _leave_behind(self._modules)


def _leave_behind(modules: dict[str, ModuleType]) -> None:
    """For imports inside `forward`, and for torch.compile; but none that would stand in another's place."""
    tops = {name.partition(".")[0] for name in modules}
    free = {top for top in tops if top not in sys.modules and _finds_only(top, modules.get(top))}
    _left_behind.clear()
    _left_behind.update(name for name in modules if name.partition(".")[0] in free)
    sys.modules.update({name: modules[name] for name in _left_behind})


def _finds_only(name: str, module: ModuleType | None) -> bool:
    found = importlib.util.find_spec(name)
    return found is None or found.origin == getattr(module, "__file__", None)


def _source_of(module: ModuleType) -> str:
    """Its file, or its folder if it is a package without one. `vars`, since lazy modules answer any attribute."""
    known = getattr(module, "__dict__", {})
    if isinstance(file := known.get("__file__"), str):
        return file if file.endswith(".py") else ""
    return next(iter(getattr(known.get("__spec__"), "submodule_search_locations", None) or ()), "")


def is_users_module(module: ModuleType) -> bool:
    source = _source_of(module)
    return os.path.isabs(source) and is_users(source)  # Asked of thousands of modules, where `Path` is too slow.


def _is_near(name: str, module: ModuleType, folders: list[Path], package: str) -> bool:
    """Whether the user's program has imported it from the factory's own project, perhaps before an edit."""
    if not is_users_module(module):
        return False
    top = name.partition(".")[0]
    return top == package or any(_lies_in(_source_of(module), folder, top) for folder in folders)


@cache
def _lies_in(source: str, folder: Path, package: str) -> bool:
    return Path(source).is_relative_to(folder / package)


@cache
def is_users(file: str) -> bool:
    """Whether code is from outside Python and its installed packages."""
    libraries = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages(), "<frozen")
    return not file.startswith((*libraries, *_FRAMEWORKS)) and "site-packages" not in Path(file).parts


def _root_of(file: Path) -> Path:
    """The folder above its outermost package."""
    return next(folder for folder in file.parents if not (folder / "__init__.py").exists())


def _import_file(file: Path) -> ModuleType:
    if (root := _root_of(file)) != file.parent:
        return importlib.import_module(".".join(file.relative_to(root).with_suffix("").parts))
    name = file.stem.replace(".", "_") + "_" * (file.stem in sys.modules)
    spec = importlib.util.spec_from_file_location(name, file)
    assert spec is not None and spec.loader is not None
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _place(error: BaseException) -> str:
    ours = str(Path(__file__).parents[2])
    frames = traceback.extract_tb(error.__traceback__)
    theirs = [frame for frame in frames if is_users(frame.filename) and not frame.filename.startswith(ours)]
    return f" at {theirs[-1].filename}, line {theirs[-1].lineno}" if theirs else ""


def live_name(given: Callable[..., Any], number: int = 1) -> str:
    """How a live function or module is written in a config."""
    name = getattr(given, "__name__", type(given).__name__).strip("<>")
    return f"<live {name}{f' {number}' if number > 1 else ''}>"
