"""The user's code and settings that a module can reach, as they are in memory.

A traced pass does not show a branch that other images or other draws take. Paths, functions that the module
cannot reach, and what Python itself adds to a class do not count.
"""

import inspect
import sys
from collections.abc import Iterator
from dataclasses import MISSING
from enum import Enum, EnumType
from functools import partial
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np
from torch import Tensor, nn

from anchorprobe_core.backbones.factories.factory import is_users, is_users_module
from anchorprobe_core.backbones.factories.source import as_written, with_inner
from anchorprobe_core.backbones.factories.trace import tensor_hash
from anchorprobe_core.storage.hashes import hash_json

_PLAIN = (bool, int, float, complex, str, bytes, type(None), np.generic, Enum)
_METHODS: tuple[type[Any], ...] = (FunctionType, staticmethod, classmethod)
_HOOKS = ("_forward_pre_hooks", "_forward_hooks")
_PLUMBING = set(vars(nn.Module()))


def code_hash(module: nn.Module) -> str:
    return hash_json(_Reader(module).described(module))


class _Reader:
    def __init__(self, module: nn.Module) -> None:
        weights = module.state_dict(keep_vars=True).values()
        self._seen: dict[int, tuple[object, object]] = {id(tensor): ("weights", tensor) for tensor in weights}
        """By id: what stands for a thing that comes again, and the thing, so that its id is not reused."""

    def described(self, thing: Any) -> object:
        if isinstance(thing, _PLAIN):
            return repr(thing)
        if isinstance(thing, tuple):  # Python shares equal ones or not, as it likes.
            return [self.described(inner) for inner in thing]
        if id(thing) in self._seen:
            return self._seen[id(thing)][0]
        self._seen[id(thing)] = len(self._seen), thing
        if isinstance(thing, Tensor):
            return tensor_hash(thing)
        name = getattr(thing, "__name__", "") if inspect.isroutine(thing) or inspect.isclass(thing) else ""
        return [type(thing).__name__, name, [self.described(part) for part in _parts(thing)]]


def _parts(thing: Any) -> list[Any]:
    """What decides its behaviour. A library's objects count by their names alone."""
    match thing:
        case list():
            return thing
        case set() | frozenset():
            return sorted(repr(inner) for inner in thing if isinstance(inner, _PLAIN))
        case dict():
            return list(thing.items())
        case np.ndarray():
            return thing.ravel().tolist()
        case CodeType():  # Only for want of its source, since each Python compiles it otherwise.
            return [thing.co_code, thing.co_names, thing.co_consts]
        case FunctionType():
            return list(_of_function(thing))
        case MethodType() | staticmethod() | classmethod():
            return [thing.__func__, getattr(thing, "__self__", None)]
        case property():
            return [thing.fget]
        case partial():
            return [thing.func, thing.args, thing.keywords]
        case type():
            return [member for kind in thing.__mro__ if _is_users_class(kind) for member in _members(kind)]
        case nn.Module():
            return list(_of_module(thing))
    is_open = isinstance(thing, SimpleNamespace) or type(thing).__name__ == "Namespace" or _is_users_class(type(thing))
    return [type(thing), *_members(thing)] if is_open else []


def _members(thing: Any) -> Iterator[tuple[str, Any]]:
    """Without what torch, an enum or a dataclass has put there."""
    if isinstance(thing, EnumType):  # Each Python keeps its values in another way.
        yield from thing.__members__.items()
    for name, value in getattr(thing, "__dict__", {}).items():
        if name == "__dataclass_fields__":
            yield from ((key, one.default_factory) for key, one in value.items() if one.default_factory is not MISSING)
        elif (name.startswith("__") and name.endswith("__")) or isinstance(thing, EnumType):
            if _is_written_by_user(value.fget if isinstance(value, property) else value):
                yield name, value
        elif name not in _PLUMBING:
            yield name, value


def _users_code(method: Any) -> CodeType | None:
    function = inspect.unwrap(method) if isinstance(method, _METHODS) else None
    return function.__code__ if isinstance(function, FunctionType) and is_users(function.__code__.co_filename) else None


def _is_written_by_user(method: Any) -> bool:
    """Dataclasses and named tuples compile special methods of their own, and Python 3.14 one for annotations."""
    code = _users_code(method)
    if code is None or code.co_name == "__annotate__":
        return False
    return "__create_fn__" not in code.co_qualname and "_tuple_new" not in code.co_names


def _is_users_class(kind: type) -> bool:
    """By its home if it has one, since anything in the process may have patched a method into a library's class."""
    home = sys.modules.get(kind.__module__)
    if kind.__module__ == "__main__":
        return True
    if home and getattr(home, "__file__", None):
        return is_users_module(home)
    return any(map(_users_code, vars(kind).values()))


def _of_module(module: nn.Module) -> Iterator[Any]:
    yield type(module)
    is_own = any(map(_is_users_class, type(module).__mro__))
    for name, value in _members(module):
        if is_own or (not name.startswith("_") and (isinstance(value, int | float) or callable(value))):
            yield name, value
    yield from module.named_children()
    yield from module.named_buffers(recurse=False)
    yield from (hook for kind in _HOOKS for hook in getattr(module, kind).values())


def _of_function(function: FunctionType) -> Iterator[Any]:
    if hasattr(function, "__wrapped__"):
        yield function.__wrapped__
    if not is_users(function.__code__.co_filename):
        return
    written = as_written(function)
    yield from (hash_json(written) if written else function.__code__, function.__defaults__, function.__kwdefaults__)
    for cell in function.__closure__ or ():
        try:
            yield cell.cell_contents
        except ValueError:  # It is not assigned yet.
            continue
    names = {name for code in with_inner(function.__code__) for name in code.co_names}
    yield from _named(function.__globals__, sorted(names), set())


def _named(scope: dict[str, Any], names: list[str], entered: set[str]) -> Iterator[Any]:
    """The values of `names` in `scope`, and in those of the user's modules that they lead to."""
    for value in (scope[name] for name in names if name in scope and not name.startswith("__")):
        if not isinstance(value, ModuleType):
            yield value
        elif value.__name__ not in entered and is_users(vars(value).get("__file__") or "<frozen"):
            entered.add(value.__name__)
            yield from _named(vars(value), names, entered)
