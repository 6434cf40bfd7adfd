"""Lets a cluster policy give a sensor's attribute any value that the argument of the same name takes."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Generic, TypeVar

T = TypeVar("T")


class Converted(Generic[T]):
    """An attribute whose every value passes through ``convert(value, name)``."""

    def __init__(self, convert: Callable[[Any, str], T]) -> None:
        self._convert = convert

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __set__(self, sensor: object, value: Any) -> None:
        vars(sensor)[self._name] = self._convert(value, self._name)

    # Only type checkers see ``__get__``. At run time, Python then reads the value straight from the instance.
    if TYPE_CHECKING:

        def __get__(self, sensor: object, owner: type | None = None) -> T: ...
