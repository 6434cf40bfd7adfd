"""
Takes the source of a user's function, so that the triggerer or a Pixi environment can rebuild it without the DAG file.

The result is the function's *definition*, which ``calling.py`` compiles. A function is refused if its body or its
defaults use a name from its module or an enclosing function, apart from the types that the caller allows. The
decorators below the sensor's own go along with the function, and they may use modules, imported names and top-level
functions of the same file.
"""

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
from typing import Any, NamedTuple

from airflow_provider_sensors.runtime.functions.calling import compiled, parse_statement

#: The most characters that a packed function and its arguments may take in a trigger. Once encrypted, they still fit
#: in the 64 KB that MySQL has for a trigger.
MAX_DEFERRED_JOB = 46_000
_IMPORT_PATH = re.compile(r"\w[\w.-]*:[^\W\d][\w.]*")
_OUR_DECORATOR = re.compile("(pixi|change)_sensor")


class _Source(NamedTuple):
    """The source of one function, and the names that it takes from outside."""

    #: The text starts with blank lines, so that a traceback shows each line's number in the original file.
    text: str
    #: The outside names that the function's body and defaults use, and then the names that only its decorators use.
    own_names: set[str]
    decorator_names: set[str]


def describe(function: Callable[..., Any] | str, where: str, types: tuple[type, ...] = ()) -> dict[str, Any]:
    """
    Return a function's ``name``, its ``file``, and the ``sources`` of the statements that define it.

    For ``"module:name"``, the result has only that ``name``.

    :param where: Where the function is to run, for messages.
    :param types: Public types of this package that the function may take from its module, such as ``Entry``.
    """
    if isinstance(function, str) and _IMPORT_PATH.fullmatch(function):
        return {"name": function}
    plain = inspect.unwrap(function)  # type: ignore[arg-type]
    if not isinstance(plain, FunctionType) or inspect.ismethod(function):
        raise ValueError(f'python_callable must be a plain function or "module:name"; got {function!r}.')
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise ValueError(f"{plain.__name__} yields, so its result would always be true. Return a value.")
    sources = _sources(plain, plain is not function, where, types)
    return {"name": plain.__code__.co_name, "file": plain.__code__.co_filename, "sources": sources}


def imported_by(definition: dict[str, Any]) -> set[str]:
    """Return the top-level modules that a described function imports."""
    blocks = _blocks(compiled(definition["sources"], definition["file"]))
    return {name.partition(".")[0] for block in blocks for name in _operands(block, "IMPORT_NAME") if name}


@functools.lru_cache(maxsize=256)  # A DAG may use one function for many tasks.
def _sources(function: FunctionType, is_wrapped: bool, where: str, types: tuple[type, ...]) -> list[str]:
    source, closure = _source_of(function, is_wrapped), function.__code__.co_freevars
    if is_wrapped and not source.decorator_names:
        raise ValueError(f"{function.__name__} is wrapped by a call. Write the wrapper as a decorator above its def.")
    for name in sorted(source.own_names):
        value = function.__globals__.get(name)
        if name in closure or not (isinstance(value, type) and value in types):
            raise ValueError(
                f"{function.__name__} uses {name!r} from {'an enclosing function' if name in closure else 'its module'}"
                f", but only its own source goes to {where}. Import or define it inside the function, or pass it in "
                f"op_kwargs."
            )
    needed = _statements_for(source.own_names | source.decorator_names, function, set())
    return [*_future_import(function), *needed, source.text]


def _future_import(function: FunctionType) -> list[str]:
    """Return the import that keeps annotations unevaluated, if the function's module has it."""
    is_lazy = function.__code__.co_flags & __future__.annotations.compiler_flag
    return ["from __future__ import annotations"] if is_lazy else []


def _source_of(function: FunctionType, with_decorators: bool) -> _Source:
    code = function.__code__
    if code.co_name == "<lambda>":
        raise ValueError(f"python_callable cannot be a lambda (line {code.co_firstlineno}). Write it with def.")
    try:
        lines, first = inspect.getsourcelines(function)
    except OSError as error:
        raise ValueError(f'Cannot find the source of {code.co_name}. Name it as "module:name".') from error
    # An indented function goes under "if 1:", because dedenting would change its multi-line strings.
    head = ("if 1:" if lines[0][0].isspace() else "") + "\n" * (first - 1)
    node = parse_statement(head + "".join(lines))
    # The sensor's decorator and those above it act on the task. Only the decorators below it wrap the function.
    ours = [at for at, each in enumerate(node.decorator_list, 1) if _OUR_DECORATOR.search(ast.unparse(each))]
    kept = node.decorator_list[max(ours, default=0) :] if with_decorators else []

    def starting_at(start: Any) -> str:
        dropped = start.lineno - first
        return head + "\n" * dropped + "".join(lines[dropped:])  # type: ignore[no-any-return]

    text = starting_at(kept[0] if kept else node)
    own_names = _outside_names(starting_at(node), function)
    return _Source(text, own_names, _outside_names(text, function) - own_names)


def _outside_names(source: str, function: FunctionType) -> set[str]:
    """Return the names that ``source`` reads, and that neither it nor Python defines."""
    code, names = function.__code__, set()
    for block in _blocks(compiled([*_future_import(function), source], code.co_filename)):
        names |= _operands(block, "LOAD_GLOBAL", "LOAD_NAME") - _operands(block, "STORE_NAME")
    unshadowed_builtins = vars(builtins).keys() - {*function.__globals__, *code.co_freevars}
    return names - {code.co_name, "__name__", "__file__", "__doc__", "__annotations__", *unshadowed_builtins}


def _blocks(code: CodeType) -> Iterator[CodeType]:
    """Yield ``code``, and the code of each function and class in it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _blocks(constant)


def _operands(code: CodeType, *opnames: str) -> set[str]:
    return {each.argval for each in dis.get_instructions(code) if each.opname in opnames}


def _statements_for(names: set[str], user: FunctionType, seen: set[str]) -> Iterator[str]:
    """Yield statements that define the names which ``user`` needs: imports, and functions of the same file."""
    for name in sorted(names - seen):
        seen.add(name)
        value: Any = user.__globals__.get(name)
        # A name of this package is imported from the top level, as a Pixi environment has a stand-in only for that.
        home = re.sub(r"^(airflow_provider_sensors)\..*", r"\1", getattr(value, "__module__", None) or "")
        if isinstance(value, ModuleType):
            yield f"import {value.__name__} as {name}"
        elif isinstance(value, FunctionType) and value.__globals__ is user.__globals__ and value.__name__ == name:
            source = _source_of(value, with_decorators=True)
            yield from _statements_for(source.own_names | source.decorator_names, value, seen)
            yield source.text
        elif home and home != user.__module__ and not home.startswith("airflow.") and hasattr(value, "__qualname__"):
            yield f"from {home} import {value.__qualname__} as {name}"
        else:
            raise ValueError(
                f"{user.__name__} needs {name!r} for a decorator, and that cannot go along with it. A decorator "
                f"below the sensor's own may use modules, imported names and top-level functions of its file."
            )
