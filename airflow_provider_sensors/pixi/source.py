"""Describes a callable so that the environment can build it, and refuses one that needs the DAG file."""

from __future__ import annotations
import __future__

import ast
import builtins
import dis
import functools
import inspect
import re
from collections.abc import Callable, Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

from airflow_provider_sensors.pixi.scripts.runner import parse_definition

_IMPORT_PATH = re.compile(r"\w[\w.-]*:[^\W\d][\w.]*")
_LAZY_ANNOTATIONS = __future__.annotations.compiler_flag


def describe(function: Callable[..., Any] | str) -> dict[str, Any]:
    """Return the callable's name and, for a function, the sources that define it, each with its file."""
    if isinstance(function, str):
        if not _IMPORT_PATH.fullmatch(function):
            raise ValueError(f'python_callable must be a function or "module:name"; got {function!r}.')
        return {"name": function}
    plain = inspect.unwrap(function)
    if not isinstance(plain, FunctionType) or inspect.ismethod(function):
        raise ValueError(f'python_callable must be a plain function or "module:name"; got {function!r}.')
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise ValueError(f"{plain.__name__} yields, so its result would always be true. Return a value.")
    return {
        "name": plain.__code__.co_name,
        "sources": _sources(plain, wrapped=plain is not function),
        "lazy_annotations": bool(plain.__code__.co_flags & _LAZY_ANNOTATIONS),
    }


@functools.lru_cache(maxsize=256)  # A DAG may use one function for many tasks.
def _sources(function: FunctionType, wrapped: bool) -> list[list[str]]:
    source, outer_names, inner_names = _definition(function, wrapped)
    decorators = _decorator_names(source) if wrapped else set()
    if wrapped and not decorators:
        raise ValueError(f"{function.__name__} is wrapped by a call. Write the wrapper as a decorator above its def.")
    if needed := sorted(inner_names | (outer_names - decorators)):
        where = "an enclosing function" if needed[0] in function.__code__.co_freevars else "its module"
        raise ValueError(
            f"{function.__name__} uses {', '.join(map(repr, needed))} from {where}, but only its own source goes to "
            f"the Pixi environment. Import or define that inside the function, or pass it in op_kwargs."
        )
    seen: set[str] = set()
    helpers = [piece for name in sorted(outer_names) for piece in _for_decorator(name, function, seen)]
    return [*helpers, [source, function.__code__.co_filename]]


def _definition(function: FunctionType, decorated: bool) -> tuple[str, set[str], set[str]]:
    """Return the source, at its line in the file, and the outside names that its head and its body use."""
    code = function.__code__
    if code.co_name == "<lambda>":
        raise ValueError(f"python_callable cannot be a lambda (line {code.co_firstlineno}). Write it with def.")
    try:
        lines, first = inspect.getsourcelines(function)
    except OSError as error:
        raise ValueError(f'Cannot find the source of {code.co_name}. Name it as "module:name".') from error
    # Dedenting would change strings of several lines.
    head = "\n" * (first - 1) if not lines[0][0].isspace() else "if 1:" + "\n" * (first - 1)
    node: Any = parse_definition(head + "".join(lines), code.co_filename).body[0]
    # Airflow's decorator, and those above it, act on the task. Only those below it can have wrapped the function.
    ours = [at for at, each in enumerate(node.decorator_list, 1) if "pixi_sensor" in ast.unparse(each)]
    kept = node.decorator_list[max(ours, default=0) :] if decorated else []
    dropped = (kept[0] if kept else node).lineno - first
    source = head + "\n" * dropped + "".join(lines[dropped:])
    flags = code.co_flags & _LAZY_ANNOTATIONS
    module = compile(parse_definition(source, code.co_filename), code.co_filename, "exec", flags, dont_inherit=True)
    outer, *inner = _outside_names(module)
    defined = {*function.__globals__, *code.co_freevars}
    given = {code.co_name, "__name__", "__file__", "__doc__", "__annotations__", *(vars(builtins).keys() - defined)}
    return source, outer - given, set().union(*inner) - given


def _outside_names(code: CodeType) -> Iterator[set[str]]:
    """Yield the global names that ``code`` reads, then those of each function and class in it."""
    instructions = list(dis.get_instructions(code))
    stored = {each.argval for each in instructions if each.opname == "STORE_NAME"}
    yield {each.argval for each in instructions if each.opname in ("LOAD_GLOBAL", "LOAD_NAME")} - stored
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _outside_names(constant)


def _decorator_names(source: str) -> set[str]:
    node: Any = parse_definition(source, "").body[0]
    return {inner.id for each in node.decorator_list for inner in ast.walk(each) if isinstance(inner, ast.Name)}


def _for_decorator(name: str, user: FunctionType, seen: set[str]) -> Iterator[list[str]]:
    """Yield sources that define ``name``, which a decorator needs: an import, or a function of the same file."""
    if name in seen:
        return
    seen.add(name)
    value, file = user.__globals__.get(name), user.__code__.co_filename
    home = getattr(value, "__module__", None)
    if isinstance(value, ModuleType):
        yield [f"import {value.__name__} as {name}", file]
    elif isinstance(value, FunctionType) and value.__globals__ is user.__globals__ and value.__name__ == name:
        source, outer_names, inner_names = _definition(value, decorated=True)
        for needed in sorted(outer_names | inner_names):
            yield from _for_decorator(needed, value, seen)
        yield [source, file]
    elif home and home != user.__module__ and not home.startswith("airflow.") and hasattr(value, "__qualname__"):
        yield [f"from {home} import {getattr(value, '__qualname__', name)} as {name}", file]
    else:
        raise ValueError(
            f"{user.__name__} needs {name!r} for a decorator, and that cannot go to the Pixi environment. A decorator "
            f"below @task.pixi_sensor may use modules, imported names and top-level functions of its file."
        )
