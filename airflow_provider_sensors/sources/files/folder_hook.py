"""
The base class of ``FileRequestHook`` and ``FileSetHook``, which holds the arguments that both file sensors have.

The hook passes scans and clean-ups on to an ``Inbox``, the object that lists and reads the watched folder. Each
subclass builds its own kind of inbox in ``new_inbox``. DAG files import this module, so the inbox is imported and built
only at its first use.
"""

from __future__ import annotations

import abc
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

from airflow_provider_sensors.common.errors import ConfigurationError
from airflow_provider_sensors.common.storage.client import Storage
from airflow_provider_sensors.runtime.change_hook import ChangeHook
from airflow_provider_sensors.runtime.waiting.check import FolderTree, WatchedFolder

if TYPE_CHECKING:
    from airflow_provider_sensors.cursor.cursor import Cursor
    from airflow_provider_sensors.cursor.rules import Rules
    from airflow_provider_sensors.cursor.scan import Data, EntryChange, Record, Scan
    from airflow_provider_sensors.cursor.snapshot import Snapshot
    from airflow_provider_sensors.sources.files.inbox import Inbox

#: The field of an item's stored data that holds the versions of its files, so that a clean-up moves only those
#: versions. ``Inbox.with_upload`` writes it, and ``FolderHook.describe`` hides it from tasks.
UPLOAD = "_upload"
#: Matches a local path or file URL that starts with "/" or "~/", and any URL of a remote store.
_ABSOLUTE = re.compile(r"(?:(?:file|local)://)?~?/|(?!file:|local:)[a-z][\w+.-]*://", re.IGNORECASE)


@dataclass(kw_only=True, eq=False, repr=False)
class FolderHook(ChangeHook, abc.ABC):
    """``FileRequestSensor`` describes the arguments."""

    template_fields: ClassVar[Sequence[str]] = (
        "path",
        "pattern",
        "exclude",
        "conn_id",
        "archive_to",
        "quarantine_to",
        "notifications",
    )
    tuning = ("archive_to", "quarantine_to")

    path: str
    pattern: str | Sequence[str]
    exclude: str | Sequence[str]
    conn_id: str | None
    marker: str | None
    settle_time: float
    archive_to: str | None
    delete_when_done: bool
    quarantine_to: str | None
    notifications: str | None

    @abc.abstractmethod
    def new_inbox(self) -> Inbox: ...

    @cached_property
    def inbox(self) -> Inbox:
        return self.new_inbox()

    @property
    def removes_files(self) -> bool:
        """Whether a file leaves the folder once its item is done."""
        return self.archive_to is not None or self.delete_when_done

    @property
    def source(self) -> str:
        return Storage(self.path, self.conn_id).url

    def folder(self) -> WatchedFolder | None:
        """Return the local folder in which any activity should cause a poll at once, or None for a remote store."""
        if not (storage := self.inbox.storage).is_local:
            return None
        return FolderTree(storage.path) if self.inbox.pattern.descents else storage.path

    def close(self) -> None:
        vars(self).pop("inbox", None)

    def scan(self, snapshot: Snapshot) -> Scan | None:
        # A preview lists everything, because it must not take messages from the queue.
        if self.inbox.events and not self.previewing:
            return self.inbox.events.scan(snapshot)
        return self.inbox.compare(snapshot, self.inbox.list_all(snapshot))

    def committed(self, version: str | None) -> None:
        if self.inbox.events:
            self.inbox.events.committed(version)

    def changed(self, version: str | None) -> bool:
        return self.inbox.changed(version)

    def recall(self, records: Mapping[str, Record]) -> Mapping[str, Data]:
        return self.inbox.recall(records)

    def clean_up(self, cursor: Cursor, rules: Rules, clock: Callable[[], float]) -> Iterator[None]:
        from airflow_provider_sensors.sources.files.cleanup.turns import clean_up

        return clean_up(self.inbox, cursor, rules, clock)

    def describe(self, entries: Sequence[EntryChange], data: Mapping[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in data.items() if name != UPLOAD}


def require_absolute(argument: str, location: object) -> None:
    """Refuse a destination that would depend on the worker's current folder, or that is no location at all."""
    if not (isinstance(location, str) and _ABSOLUTE.match(location)):
        raise ConfigurationError(
            f"{argument} must be an absolute path or a URL; got {location!r}. A relative local path would depend on "
            f'the worker\'s current folder. Give a URL as text, such as "s3://lake/archive", and not as a pathlib.Path.'
        )
