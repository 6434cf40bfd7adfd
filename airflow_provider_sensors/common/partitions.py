"""
Applies the ``partition_key`` argument of ``ChecksumDiffSensor`` and ``FileSetSensor`` to the name of an entry.

The argument is a function, or a regular expression with one group, that gives the key of the entry's partition. Entries
that share a key make one item.
"""

from __future__ import annotations

import contextlib
import functools
import operator
import re
from collections.abc import Callable
from types import CodeType, FunctionType, MethodType
from typing import Any

from airflow_provider_sensors.common.plain import one_line, xcom_problem

PartitionKey = Callable[[str], str | int | None] | str | re.Pattern[str]
#: The most characters in a partition's key.
MAX_KEY = 4096


class UnusableKey(Exception):
    """``partition_key`` raised an error for a name, or returned what cannot be a key. The message says which."""


class Partitioner:
    """Checks the ``partition_key`` argument, and applies it."""

    def __init__(self, rule: PartitionKey) -> None:
        if isinstance(rule, str):
            try:
                rule = re.compile(rule)
            except re.error as error:
                raise ValueError(f"partition_key is not a valid regular expression: {error}") from None
        self._rule = rule
        if isinstance(rule, re.Pattern) and rule.groups != 1:
            raise ValueError(
                f"partition_key must have exactly one group, but {rule.pattern!r} has {rule.groups}. "
                "Put (...) around the key, and write any other group as (?:...)."
            )
        if not (isinstance(rule, re.Pattern) or callable(rule)):
            raise TypeError(f"partition_key must be a function or a regular expression, not {rule!r}.")

    def key(self, name: str) -> str | None:
        """
        Return the key of the partition to which ``name`` belongs, or None if the entry is to be ignored.

        :raises UnusableKey: If the rule raises, or gives neither a whole number nor text that XCom can carry.
        """
        try:
            key = self._rule(name) if callable(self._rule) else (match := self._rule.search(name)) and match[1]
        except Exception as error:
            raise UnusableKey(one_line(f"partition_key raised {type(error).__name__}: {error}", 200)) from error
        if key is None:
            return None
        if type(key) is int or (isinstance(key, str) and 0 < len(key) <= MAX_KEY and not xcom_problem(key)):
            return str(key)
        raise UnusableKey(f"partition_key returned {one_line(repr(key), 80)}, which cannot be a key")

    def outline(self) -> str:
        """
        Return a text that describes the rule, and that is the same in every process.

        Cursors store a digest of this text, to notice that ``partition_key`` was edited. The text covers a function's
        bytecode and the values that it reads, down to four levels, so a deeper edit goes unnoticed.
        """
        return _outline(self._rule, 4)


def _outline(value: Any, depth: int) -> str:
    """Describe code and the plain values that it reads, down to ``depth`` levels."""
    if value is None or isinstance(value, str | bytes | int | float | range | operator.itemgetter):
        return repr(value)
    if isinstance(value, re.Pattern):
        return repr((value.pattern, value.flags))
    parts = [_outline(part, depth - 1) for part in _parts(value)] if depth > 0 else []
    return f"{type(value).__name__}({','.join(sorted(parts) if isinstance(value, set | frozenset) else parts)})"


def _parts(value: Any) -> list[Any]:
    """Return the values on which the behaviour of ``value`` depends."""
    if isinstance(value, FunctionType):
        code = value.__code__
        parts = [*_parts(code), *(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values()]
        for cell in value.__closure__ or ():
            with contextlib.suppress(ValueError):  # The variable was never set.
                parts.append(cell.cell_contents)
        return [*parts, *map(value.__globals__.get, code.co_names)]
    if isinstance(value, CodeType):
        return [value.co_code, *value.co_consts, *value.co_names]
    if isinstance(value, functools.partial):
        return [value.func, *value.args, value.keywords]
    if isinstance(value, MethodType):
        return [value.__func__, *getattr(value.__self__, "__dict__", {}).values()]
    if isinstance(value, dict):
        return [*value, *value.values()]
    if isinstance(value, list | tuple | set | frozenset):
        return list(value)
    if not callable(value):
        return []
    if isinstance(value.__call__, MethodType):
        return _parts(value.__call__)
    # Any other callable is a built-in function, or a method of a built-in object such as ``table.get``.
    return [getattr(value, "__name__", None), getattr(value, "__self__", None)]
