"""
Defines ``Serializable``, the base of hooks and checks, whose instances can be rebuilt from their arguments.

A sensor rebuilds its hook to fill in templates, and the triggerer builds its own copy of a check through ``pack`` and
``unpack``. A copy gets only the constructor's arguments, so an attribute that was set later is lost.
"""

from __future__ import annotations

import functools
import inspect
import os
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, ClassVar, Self, TypeVar

T = TypeVar("T")
_signature = functools.lru_cache(maxsize=256)(inspect.signature)


class Serializable:
    """Remembers the arguments that it was built with, so that a subclass needs no serialization code."""

    #: Arguments that only the worker needs, such as functions. The triggerer's copy gets their defaults, and
    #: ``identity.py`` leaves them out of a source's digest.
    worker_only: ClassVar[tuple[str, ...]] = ()
    _built_with: tuple[tuple[Any, ...], dict[str, Any]]

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        self = super().__new__(cls)
        self._built_with = (args, kwargs)
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        """Copy by rebuilding. Airflow copies operators, and a connection or a lock held here could not be copied."""
        return _build, (type(self), self.constructor_arguments(), self.path_arguments())

    def _given(self) -> dict[str, Any]:
        """Return the arguments by name as they were given, together with each default that is a template."""
        args, kwargs = self._built_with
        parameters = parameters_of(type(self)).values()
        names = [p.name for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD]
        if len(args) > len(names):
            raise TypeError(f"Give the arguments of {type(self).__name__} by name.")
        # A default that is a template, such as day="{{ ds }}", counts as given, so that it is filled in.
        templates = {p.name: p.default for p in parameters if is_template(p.default)}
        return templates | dict(zip(names, args, strict=False)) | kwargs

    def constructor_arguments(self) -> dict[str, Any]:
        """Return the arguments that were given, by name, with local paths as text."""
        return {name: os.fspath(v) if isinstance(v, os.PathLike) else v for name, v in self._given().items()}

    def path_arguments(self) -> list[str]:
        """Name the arguments that were given as a ``Path``, and must be a ``Path`` in a copy too."""
        return [name for name, value in self._given().items() if isinstance(value, Path)]

    def rebuilt(self, change: Callable[[str, Any], Any]) -> Self:
        """Return a copy with each argument passed through ``change(name, value)``, or ``self`` if none changes."""
        arguments = self.constructor_arguments()
        changed = {name: change(name, value) for name, value in arguments.items()}
        return self if changed == arguments else _build(type(self), changed, self.path_arguments())


def parameters_of(cls: type) -> Mapping[str, inspect.Parameter]:
    """Return the parameters of a class's constructor, without ``self``."""
    return dict(list(_signature(cls.__init__).parameters.items())[1:])  # type: ignore[misc]


def is_template(value: object) -> bool:
    return isinstance(value, str) and ("{{" in value or "{%" in value)


def _build(cls: Callable[..., T], arguments: Mapping[str, Any], paths: Collection[str]) -> T:
    return cls(**{name: Path(value) if name in paths else value for name, value in arguments.items()})


def pack(value: Serializable) -> dict[str, Any]:
    """Describe ``value`` by its class and its arguments other than ``worker_only``, for the triggerer's copy."""
    cls = type(value)
    arguments = {k: v for k, v in value.constructor_arguments().items() if k not in cls.worker_only}
    return {
        "class": f"{cls.__module__}:{cls.__qualname__}",
        "arguments": {k: v for k, v in arguments.items() if not isinstance(v, Serializable)},
        "paths": value.path_arguments(),
        "nested": {k: pack(v) for k, v in arguments.items() if isinstance(v, Serializable)},
    }


def unpack(packed: Mapping[str, Any]) -> Any:
    """Build what ``pack`` described."""
    nested = {name: unpack(inner) for name, inner in packed["nested"].items()}
    return _build(resolve_name(packed["class"]), packed["arguments"] | nested, packed["paths"])
