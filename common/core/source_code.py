"""What a function's source says, apart from its comments and its layout."""

import ast
import functools
import linecache
from types import CodeType

_CHANGING = {"append", "appendleft", "extend", "insert", "add", "update", "setdefault", "fill"}
_CHANGING |= {"pop", "popleft", "remove", "discard", "clear"}


def text_of(code: CodeType) -> str:
    """Without a source, as at Python's prompt, its bytecode stands in."""
    nodes = _nodes_of(code)
    if len(nodes) == 1:
        return ast.unparse(nodes[0])
    constants = [text_of(x) if isinstance(x, CodeType) else x for x in code.co_consts]
    return repr([code.co_code, code.co_names, constants])


def names_read(code: CodeType) -> set[str]:
    inner = [names_read(x) for x in code.co_consts if isinstance(x, CodeType)]
    return set(code.co_names).union(*inner)


def names_changed(code: CodeType) -> set[str]:
    """The variables that it assigns, fills or empties, and such attributes as `.name`."""
    changed: list[ast.AST] = []
    for node in (inner for own in _nodes_of(code) for inner in ast.walk(own)):
        if isinstance(getattr(node, "ctx", None), ast.Store | ast.Del):
            changed.append(node)
        elif isinstance(node, ast.Attribute) and node.attr in _CHANGING:
            changed.append(node.value)
    return {name for node in changed if (name := _name_of(node))}


def _name_of(node: ast.AST) -> str | None:
    while isinstance(node, ast.Subscript):
        node = node.value
    return f".{node.attr}" if isinstance(node, ast.Attribute) else getattr(node, "id", None)


def _nodes_of(code: CodeType) -> list[ast.AST]:
    """Several lambdas may share a line."""
    functions = _functions_in("".join(linecache.getlines(code.co_filename)))
    return functions.get((code.co_name, code.co_firstlineno), [])


@functools.lru_cache(maxsize=64)
def _functions_in(source: str) -> dict[tuple[str, int], list[ast.AST]]:
    """By name and first line."""
    found: dict[tuple[str, int], list[ast.AST]] = {}
    try:
        tree = ast.parse(source)
    except SyntaxError:
        return found
    for node in ast.walk(tree):
        if isinstance(node, ast.Lambda):
            found.setdefault(("<lambda>", node.lineno), []).append(node)
        elif isinstance(node, ast.FunctionDef):
            first_line = min([node.lineno, *(x.lineno for x in node.decorator_list)])
            found[node.name, first_line] = [node]
    return found
