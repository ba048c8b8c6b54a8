"""A function of the user's as it is written, which is the same under every Python.

Comments, docstrings, annotations, layout and the function's place in its file do not count.
"""

import ast
import linecache
import warnings
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType, FunctionType

_IDLE = {"annotation", "returns", "type_comment", "type_params", "kind", "ctx"}
_WITH_DOCSTRING = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


def as_written(function: FunctionType) -> object | None:
    """None if its source is gone, or has been edited since it was loaded."""
    code = function.__code__
    linecache.checkcache(code.co_filename)
    functions = _functions_in("".join(linecache.getlines(code.co_filename, function.__globals__)))
    node = functions.get(_wherever(code))
    return _outline(node) if node else None


def with_inner(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from with_inner(constant)


def _wherever(code: CodeType) -> tuple[str, CodeType]:
    """Equal for a function that has only moved in its file."""
    constants = tuple(_wherever(one)[1] if isinstance(one, CodeType) else one for one in code.co_consts)
    return code.co_qualname, code.replace(co_firstlineno=1, co_linetable=b"", co_consts=constants)


@lru_cache(maxsize=64)
def _functions_in(text: str) -> dict[tuple[str, CodeType], ast.AST]:
    """By what they compile to."""
    try:
        with warnings.catch_warnings(action="ignore"):  # The import has shown them.
            tree, compiled = ast.parse(text), compile(text, "", "exec", dont_inherit=True)
    except SyntaxError:
        return {}
    nodes: dict[tuple[str, int], list[ast.Lambda | ast.FunctionDef]] = defaultdict(list)
    for node in ast.walk(tree):
        if isinstance(node, ast.Lambda):
            nodes["<lambda>", node.lineno].append(node)
        elif isinstance(node, ast.FunctionDef):
            first_line = min([node.lineno, *(decorator.lineno for decorator in node.decorator_list)])
            nodes[node.name, first_line].append(node)
    # Of lambdas within each other, the walk gives the innermost last, and so that one stays.
    return {
        _wherever(code): node
        for code in with_inner(compiled)
        for node in nodes[code.co_name, code.co_firstlineno]
        if isinstance(node, ast.FunctionDef) or _begins_within(code, node.body)
    }


def _begins_within(code: CodeType, body: ast.expr) -> bool:
    """Whether any of its instructions does. Several lambdas may share a line."""
    start, end = (body.lineno, body.col_offset), (body.end_lineno or 0, body.end_col_offset or 0)
    return any(start <= (line or 0, column or 0) < end for line, _, column, _ in code.co_positions())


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
