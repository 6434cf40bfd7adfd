"""
Defines ``SourceHook``, the base of both ``ChangeHook`` and ``StatusHook``.

A hook is rebuilt from its constructor's arguments when its templates are filled in, when it is copied, and in the
triggerer. So an attribute that is set from outside the constructor is lost. By default, the same arguments also give
the hook's ``source``, by which a cursor tells one source from another.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Self

from airflow.sdk import BaseHook

from airflow_provider_sensors.common.connections import get_connection
from airflow_provider_sensors.common.redaction import leaves, shown_argument
from airflow_provider_sensors.common.serializable import Serializable, is_template, parameters_of

if TYPE_CHECKING:
    from airflow.sdk import Connection

    from airflow_provider_sensors.runtime.waiting.check import WatchedFolder


class SourceHook(Serializable, BaseHook):
    """
    Owns the connection to a source. The constructor does no I/O.

    A sensor builds the hook again for each wait, from the same arguments with their templates filled in.
    """

    #: Set this to have only some of the constructor's arguments treated as templates.
    template_fields: ClassVar[Sequence[str]] = ()
    #: Arguments that do not change what a key means, so that editing one does not make a new source.
    tuning: ClassVar[Sequence[str]] = ()
    # ``Serializable`` declares ``worker_only``, which names the arguments that the triggerer's copy does not get.

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        self = super().__new__(cls, *args, **kwargs)
        BaseHook.__init__(self)  # So that a subclass need not call super().__init__().
        return self

    @property
    def source(self) -> str:
        """
        Say where the hook points, without secrets. It is shown to users.

        A change sensor keeps what it has seen per source, so this must differ exactly when the same key would mean
        another thing. By default it is the class's name and a digest of the arguments. The digest leaves out
        credentials, ``tuning``, ``worker_only`` and any argument that has its default.
        """
        return f"{type(self).__name__} {self._arguments_digest}"

    @cached_property
    def _arguments_digest(self) -> str:
        from airflow_provider_sensors.common.identity import digest_of

        return digest_of(self)

    def folder(self) -> WatchedFolder | None:
        """Return the path of a local folder whose activity should make the sensor poll at once."""
        return None

    def close(self) -> None:
        """Release any connection, when the wait ends or moves to another process. The hook may be used again."""

    @classmethod
    def get_connection(cls, conn_id: str) -> Connection:
        return get_connection(conn_id)

    def with_arguments(self, **arguments: Any) -> Self:
        """Return a hook with these arguments changed. Setting an attribute is lost when the hook is rebuilt."""
        return type(self)(**self._given() | arguments)

    def rendered(self, render: Callable[[Any], Any]) -> Self:
        """Return a hook whose templated arguments have passed through ``render``, or this hook if none changes."""
        return self.rebuilt(lambda name, value: render(value) if self.is_templated(name) else value)

    def is_templated(self, name: str) -> bool:
        # ``template_fields`` may name an attribute that the constructor computes. Any argument could go into that
        # attribute, so every argument then counts as a template.
        lists_only_arguments = self.template_fields and parameters_of(type(self)).keys() >= set(self.template_fields)
        return not lists_only_arguments or name in self.template_fields

    def serialize(self) -> dict[str, Any]:
        """Return what Airflow shows among a task's rendered templates."""
        return {"class": type(self).__name__, **self._shown()}

    def _shown(self) -> dict[str, Any]:
        return {
            name: value.serialize() if isinstance(value, SourceHook) else shown_argument(name, value)
            for name, value in self.constructor_arguments().items()
        }

    def __repr__(self) -> str:
        from airflow_provider_sensors.compat.sdk import redact

        return f"{type(self).__name__}({redact(self._shown())})"


def validate_hook(hook: SourceHook) -> None:
    """Refuse a hook with an attribute that hides a method, or with a template that would never be filled in."""
    cls = type(hook)
    for name, value in vars(hook).items():
        if callable(getattr(cls, name, None)) and not callable(value):
            raise TypeError(f"self.{name} of {cls.__name__} hides the method {name}(). Rename it.")
    if not holds_template(hook.constructor_arguments()):
        for field in hook.template_fields:
            if holds_template(getattr(hook, field, None)):
                raise ValueError(
                    f"The template in {cls.__name__}.{field} would not be filled in. "
                    f"Make it an argument of the constructor, or an argument's default."
                )


def holds_template(value: Any) -> bool:
    return any(is_template(str(leaf)) for _, leaf in leaves(value))  # As text, an XComArg is a template too.
