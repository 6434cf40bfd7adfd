"""
Defines ``StatusHook``, the base of the built-in status hooks and of those that users write.

A subclass writes ``get_status()``, but the sensors do not call that method directly. They first call ``journal()``,
which a source that keeps its history, such as a log, overrides. If it returns None, they call ``read()``, which encodes
the result of ``get_status()`` as a table of the present statuses.
"""

from __future__ import annotations

import inspect
from collections.abc import Iterator, Mapping
from typing import Any, Protocol

from airflow_provider_sensors.common.errors import ConfigurationError
from airflow_provider_sensors.runtime.source_hook import SourceHook, validate_hook
from airflow_provider_sensors.sources.statuses.table import NOT_YET, PENDING, StatusTable


class Journal(Protocol):
    """One pass over the statuses that a source, such as a log, has recorded since a position."""

    #: Whether the source has one status, and no keys.
    single: bool
    #: JSON to give to ``StatusHook.journal`` for the next pass. Read it only after the iteration has ended.
    position: Any
    #: What the poll's log line should say about the source. It is set once the pass has ended.
    note: str

    def __iter__(self) -> Iterator[tuple[str, str]]:
        """Yield each key and encoded status, oldest first."""


class StatusHook(SourceHook):
    """
    A source of statuses for ``StatusSensor`` and ``StatusChangeSensor``.

    A sensor builds the hook again from its constructor's arguments, with their templates filled in: once for each wait
    in each process. So the constructor must do no I/O, and ``self`` keeps a client from one poll to the next.

    .. code-block:: python

        class JobHook(StatusHook):
            def __init__(self, job: str):
                self.job = job

            def get_status(self):
                return client().job(self.job).state
    """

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

    def may_hide_keys(self) -> bool:
        """
        Say whether the source may have keys although ``get_status`` gives ``NOT_YET``. A baseline then has to wait.

        :meta private:
        """
        return False

    def has_journal(self) -> bool:
        """
        Say whether ``journal`` gives one, without reading the source.

        :meta private:
        """
        return type(self).journal is not StatusHook.journal

    def read(self) -> StatusTable:
        """Return what ``get_status`` gives, as the sensors need it."""
        found = self.get_status()
        if found is NOT_YET:
            return PENDING
        if isinstance(found, Mapping):
            return StatusTable.of(list(found), list(found.values()))
        if isinstance(found, list | tuple | set) or inspect.isawaitable(found) or inspect.isgenerator(found):
            raise ConfigurationError(
                f"{type(self).__name__}.get_status() returned a {type(found).__name__}. "
                f"It must return one status, or a mapping of key to status."
            )
        return StatusTable.of_one(found)


def require_status_hook(hook: object) -> StatusHook:
    """Return ``hook`` if it is a usable ``StatusHook``. Otherwise raise an error that says what is wrong."""
    if not isinstance(hook, StatusHook):
        given = f"the class {hook.__name__}" if isinstance(hook, type) else f"a {type(hook).__name__}"
        raise TypeError(f"hook must be an instance of a StatusHook subclass, not {given}.")
    name = type(hook).__name__
    if type(hook).get_status is StatusHook.get_status or inspect.iscoroutinefunction(hook.get_status):
        raise TypeError(f"{name} must define get_status(), as a plain method and not an async one.")
    validate_hook(hook)
    return hook
