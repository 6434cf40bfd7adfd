"""
Compiles the source that ``definition.py`` took from a user's function, and helps to call the function.

Workers, the triggerer and Pixi environments all use this file. ``sources/pixi/scripts/runner.py`` loads it by its path,
so it may import only the standard library of Python 3.10.
"""

from __future__ import annotations

import ast
import inspect
from collections.abc import Callable, Mapping, Sequence
from types import CodeType
from typing import Any


def parse_statement(source: str) -> Any:
    """Parse one statement. A function loses the annotations of its signature, which name the DAG file's imports."""
    node = ast.parse(source).body[0]
    if isinstance(node, ast.If):  # An indented function is sent under "if 1:".
        node = node.body[0]
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
        node.returns = None
        for parameter in ast.walk(node.args):
            if isinstance(parameter, ast.arg):
                parameter.annotation = None
    return node


def compiled(sources: Sequence[str], file: str) -> CodeType:
    """Return the code that runs these statements in order. Tracebacks show them at their lines in ``file``."""
    return compile(ast.Module(list(map(parse_statement, sources)), []), file, "exec", dont_inherit=True)


def wanted(function: Callable[..., Any], args: Sequence[Any], context: Mapping[str, Any]) -> dict[str, Any]:
    """Return the part of ``context`` that ``function`` takes by name and that ``args`` does not fill."""
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except ValueError:  # Some built-in functions have no signature.
        return {}
    filled = {p.name for p in parameters[: len(args)] if p.kind is p.POSITIONAL_OR_KEYWORD}
    named = {p.name for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}
    takes_all = any(p.kind is p.VAR_KEYWORD for p in parameters)
    return {key: context[key] for key in context if key not in filled and (takes_all or key in named)}


def awaited(result: Any) -> Any:
    """Return what a call gave, after running it to its end if the function was ``async``."""
    if not inspect.isawaitable(result):
        return result
    import asyncio

    return asyncio.run(asyncio.wait_for(result, None))
