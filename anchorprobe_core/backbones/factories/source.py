"""A function of the user's as it is written, which is the same under every Python.

Comments, docstrings, annotations, layout and the function's place in its file do not count.
"""

import ast
import linecache
import warnings
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType, FunctionType

_IDLE = {"annotation", "returns", "type_comment", "type_params", "kind", "ctx"}
_WITH_DOCSTRING = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


def as_written(function: FunctionType) -> object | None:
    """None if its source is gone, or has been edited since it was loaded."""
    code = function.__code__
    linecache.checkcache(code.co_filename)
    nodes, codes = _parsed("".join(linecache.getlines(code.co_filename, function.__globals__)))
    if code not in codes:
        return None
    # Lambdas on one line cannot be told apart, and count together.
    return [_outline(node) for node in nodes.get((code.co_name, code.co_firstlineno), ())] or None


def with_inner(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from with_inner(constant)


@lru_cache(maxsize=64)
def _parsed(text: str) -> tuple[dict[tuple[str, int], list[ast.AST]], set[CodeType]]:
    """A file's functions, by name and first line, and what they compile to."""
    try:
        with warnings.catch_warnings(action="ignore"):  # The import has shown them.
            tree, compiled = ast.parse(text), compile(text, "", "exec", dont_inherit=True)
    except SyntaxError:
        return {}, set()
    nodes: dict[tuple[str, int], list[ast.AST]] = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.Lambda):
            nodes.setdefault(("<lambda>", node.lineno), []).append(node)
        elif isinstance(node, ast.FunctionDef):
            first_line = min([node.lineno, *(decorator.lineno for decorator in node.decorator_list)])
            nodes[node.name, first_line] = [node]
    return nodes, set(with_inner(compiled))


def _outline(node: object) -> object:
    """`ast.dump` would show the empty fields that each Python adds."""
    if isinstance(node, list):
        return list(map(_outline, node))
    if isinstance(node, ast.Constant):
        return ascii(node.value)
    if not isinstance(node, ast.AST):
        return node
    fields = {name: value for name, value in ast.iter_fields(node) if name not in _IDLE and value not in (None, [])}
    if isinstance(node, _WITH_DOCSTRING) and ast.get_docstring(node) is not None:
        fields["body"] = node.body[1:]
    if isinstance(node, ast.JoinedStr):  # Python 3.12 puts empty texts between its parts.
        fields["values"] = [part for part in node.values if getattr(part, "value", None) != ""]
    return [type(node).__name__, {name: _outline(value) for name, value in fields.items()}]
