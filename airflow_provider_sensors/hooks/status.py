"""The way to wait on a system of your own: subclass ``StatusHook`` and write ``get_status()``."""

from __future__ import annotations

import inspect
import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar, Protocol

from airflow_provider_sensors.errors import ConfigurationError
from airflow_provider_sensors.hooks.base import SourceHook
from airflow_provider_sensors.statuses.table import Table
from airflow_provider_sensors.waiting.deferrable import is_secret_name, without_secret_fields


class Journal(Protocol):
    """One pass over what a source, such as a log, has recorded since a position."""

    #: Whether the source has one status, and no keys.
    single: bool
    #: JSON from which the next pass goes on. It is final once the pass has ended.
    position: Any

    def __iter__(self) -> Iterator[tuple[str, str]]:
        """Yield each key and encoded status, oldest first."""


class StatusHook(SourceHook):
    """
    A source of statuses for ``StatusSensor`` and ``StatusChangeSensor``.

    A sensor builds the hook again from its constructor's arguments, with their templates filled in: once for each wait
    in each process. So the constructor must do no I/O, and ``self`` keeps a client from one look to the next.
    """

    #: Set this to have only some of the constructor's arguments treated as templates.
    template_fields: ClassVar[Sequence[str]] = ()
    #: Arguments that do not change what a key means, so that editing one does not make a new source.
    tuning: ClassVar[Sequence[str]] = ()

    @property
    def source(self) -> str:
        import xxhash

        arguments = _without_secrets(self._shown(without=[*self.tuning, *self.worker_only]))
        return f"{type(self).__name__} {xxhash.xxh3_64_hexdigest(json.dumps(arguments, sort_keys=True).encode())[:12]}"

    def get_status(self) -> Any:
        """
        Return one status, or a mapping of key to status. An empty mapping means that there is none yet.

        A status is text, a number, a boolean, a date or None.

        :raises PassingFault: If the source cannot be read just now.
        :raises ConfigurationError: If credentials or settings are wrong.
        """
        raise ConfigurationError(f"{type(self).__name__} must define get_status().")

    def journal(self, position: Any) -> Journal | None:
        """Return what was recorded after ``position``, or None for a source that only knows the present."""
        return None

    def read(self) -> Table:
        """Return what ``get_status`` gives, as the sensors need it."""
        found = self.get_status()
        if isinstance(found, Mapping):
            return Table.of(list(found), list(found.values()))
        if isinstance(found, list | tuple | set) or inspect.isawaitable(found) or inspect.isgenerator(found):
            raise ConfigurationError(
                f"{type(self).__name__}.get_status() returned a {type(found).__name__}. "
                f"It must return one status, or a mapping of key to status."
            )
        return Table.of_one(found)

    def constructor_arguments(self) -> dict[str, Any]:
        """Count a default that is a template, such as ``day="{{ ds }}"``, as given, so that it is filled in."""
        parameters = inspect.signature(type(self).__init__).parameters.values()
        return {p.name: p.default for p in parameters if is_template(p.default)} | super().constructor_arguments()

    def is_templated(self, name: str) -> bool:
        parameters = inspect.signature(type(self).__init__).parameters
        # A field that is not an argument is made from arguments, and there is no telling from which.
        if self.template_fields and all(field in parameters for field in self.template_fields):
            return name in self.template_fields
        return super().is_templated(name)


def _without_secrets(value: Any) -> Any:
    """Leave secrets out of what names a source, so that a new token does not deliver everything again."""
    if isinstance(value, dict):
        return {name: _without_secrets(inner) for name, inner in value.items() if not is_secret_name(name)}
    return without_secret_fields(value) if isinstance(value, str) else value


def is_template(value: object) -> bool:
    return isinstance(value, str) and ("{{" in value or "{%" in value)


def require_status_hook(hook: object) -> StatusHook:
    """Return ``hook``, or say what is wrong with it while the DAG is parsed."""
    if not isinstance(hook, StatusHook):
        given = f"the class {hook.__name__}" if isinstance(hook, type) else f"a {type(hook).__name__}"
        raise TypeError(f"hook must be an instance of a StatusHook subclass, not {given}.")
    name = type(hook).__name__
    if type(hook).get_status is StatusHook.get_status or inspect.iscoroutinefunction(hook.get_status):
        raise TypeError(f"{name} must define get_status(), as a plain method and not an async one.")
    if not is_template(repr(hook.constructor_arguments())):
        for field in hook.template_fields:
            if is_template(getattr(hook, field, None)):
                raise ValueError(
                    f"The template in {name}.{field} would not be filled in. "
                    f"Make it an argument of the constructor, or an argument's default."
                )
    return hook
