"""
Defines ``ChangeHook``, the base of every hook through which a change sensor reads its source.

A simple hook defines only ``read()``, and the default ``scan`` compares that whole listing with the snapshot. A hook
for a large source overrides ``scan``, ``changed`` and ``recall`` instead. A worker calls ``scan`` and stores the
result, while the triggerer calls ``changed`` and stores nothing in the cursor. The functions below the class check that
entries can be stored: an entry whose key, fingerprint or data cannot go into an XCom is rejected, and the scan goes on.
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import msgspec

from airflow_provider_sensors.common.errors import ConfigurationError
from airflow_provider_sensors.common.plain import one_line, xcom_problem
from airflow_provider_sensors.common.redaction import safe_line
from airflow_provider_sensors.cursor.scan import EntryChange, Scan
from airflow_provider_sensors.runtime.source_hook import SourceHook

if TYPE_CHECKING:
    from airflow_provider_sensors.cursor.cursor import Cursor
    from airflow_provider_sensors.cursor.rules import Rules
    from airflow_provider_sensors.cursor.scan import Data, Record
    from airflow_provider_sensors.cursor.snapshot import Snapshot

#: The most JSON that one entry's data may take. An entry with more is rejected.
MAX_DATA_BYTES = 1 << 20
#: In a wait's memo and a watcher's event: what ``ChangeHook.seen`` gave in the triggerer.
SEEN = "seen"


class Entry(NamedTuple):
    """
    One thing in a source.

    .. code-block:: python

        Entry(commit, {"author": author})

    :param fingerprint: Text that differs whenever the thing should be processed again.
    :param data: JSON fields to add to its item.
    :param problem: Why it cannot be read. It is reported, and keeps its last good fingerprint.
    """

    fingerprint: str = ""
    data: Mapping[str, Any] | None = None
    problem: str | None = None


class ChangeHook(SourceHook):
    """
    A source of keyed entries for a ``ChangeSensor``.

    ``read()`` is enough. A source too large to read whole at each change overrides ``scan``, ``changed`` and
    ``recall`` instead, and tells the snapshot only what has changed.

    .. code-block:: python

        class BranchesHook(ChangeHook):
            def __init__(self, repository: str):
                self.repository = repository

            def read(self):
                return {branch.name: branch.commit for branch in client().branches(self.repository)}
    """

    #: Names the meaning of the hook's fingerprints and versions. A hook of another kind counts as another source.
    snapshot_kind: ClassVar[str] = "mapping"
    #: What a fingerprint is, such as "status", if it is worth showing to users.
    fingerprint_is: ClassVar[str] = ""
    #: Whether an entry that ``recall`` leaves out may still exist. A new ``code_version`` gets it when a scan finds it.
    recall_may_miss: ClassVar[bool] = False
    #: Whether the data of a finished item is kept for a cleared run. If not, ``recall`` reads it again.
    keeps_content: ClassVar[bool] = True
    #: True in a poll that will not be stored, which must take nothing from the source.
    previewing = False

    def read(self) -> Mapping[str, str | Entry]:
        """
        Return every entry of the source, by key: its fingerprint, or an ``Entry``.

        :raises PassingFault: If the source cannot be read completely just now.
        :raises ConfigurationError: If credentials or settings are wrong.
        """
        raise ConfigurationError(f"{type(self).__name__} must define read(), which returns {{key: fingerprint}}.")

    def version(self) -> str | None:
        """Return a cheap text, such as an ETag, that changes whenever any entry does. None: the source has none."""
        return None

    def scan(self, snapshot: Snapshot) -> Scan | None:
        """Bring ``snapshot`` up to date. Return None if nothing differs. Must not rely on an earlier call."""
        from airflow_provider_sensors.cursor.scan import Record

        # The version is fetched before the entries, so that a change during the read shows at the next poll.
        if (version := self._cheap_version()) is not None and version == snapshot.version:
            return None
        entries = self._entries()
        if (version := version or digest(entries)) == snapshot.version:
            return None
        differing, missing = snapshot.compare({key: None if e.problem else e.fingerprint for key, e in entries.items()})
        for key in missing:
            snapshot.remove(key)
        for key in filter(set(differing).__contains__, entries):  # In the source's order.
            entry, known = entries[key], snapshot.get(key)
            # The data of an unchanged entry makes no item, so it is not checked.
            unchanged = known and known.fingerprint == entry.fingerprint
            if problem := entry.problem if unchanged else problem_of(entry):
                snapshot.reject(key, problem)
            else:
                snapshot.put(key, Record(entry.fingerprint), entry.data)
        return Scan(version)

    def committed(self, version: str | None) -> None:
        """Called once the scan that gave ``version`` is stored. A hook on a queue can delete its messages here."""

    def changed(self, version: str | None) -> bool:
        """
        Say whether the source may have changed since the scan that gave ``version``. For None, say if it has entries.

        The triggerer calls this at each poll. Its copy of the hook has no ``worker_only`` arguments.
        """
        if version is None:
            return bool(self.read())
        return (self._cheap_version() or digest(self._entries())) != version

    def seen(self, snapshot: Snapshot) -> str | None:
        """Return what ``changed`` has just found, if it may be gone when a worker polls. ``snapshot`` is not stored."""
        return None

    def scan_seen(self, snapshot: Snapshot, seen: str) -> Scan | None:
        """Bring ``snapshot`` up to the moment of ``seen``. A ``scan`` follows."""
        return self.scan(snapshot)

    def recall(self, records: Mapping[str, Record]) -> Mapping[str, Data]:
        """Return the data for the items of known entries that are to be delivered again. Leave out lost entries."""
        return {key: entry.data for key, entry in self._entries().items() if key in records and not problem_of(entry)}

    def describe(self, entries: Sequence[EntryChange], data: dict[str, Any]) -> dict[str, Any]:
        """Return the fields that the source adds to an item. No I/O: a replay must give the same."""
        return data

    def clean_up(self, cursor: Cursor, rules: Rules, clock: Callable[[], float]) -> Iterator[None]:
        """
        Act on the items that have finished, as by archiving their files. Yield whenever the source has changed.

        Only built-in sources override this. Any other source drops what an earlier source of the sensor has left.

        :meta private:
        """
        cursor.change("DELETE FROM items WHERE cursor_id = :cursor AND state = 'clean_up'")
        return iter(())

    def interrupt(self) -> None:
        """Stop a read that is under way, if that is possible. Called from another thread or a signal handler."""

    def _cheap_version(self) -> str | None:
        version = self.version()
        return None if version is None else digest(str(version))

    def _entries(self) -> dict[str, Entry]:
        found = self.read()
        if not isinstance(found, Mapping):
            raise ConfigurationError(
                f"{type(self).__name__}.read() returned {type(found).__name__}, not a mapping. "
                "Return {key: fingerprint}, or {} for an empty source."
            )
        return checked_entries(found)


def checked_entries(found: Mapping[Any, Any]) -> dict[str, Entry]:
    """Return what a source gave as entries whose keys and fingerprints can be stored."""
    entries = {str(key): _entry(value) for key, value in found.items()}
    # One check of all the text is far quicker than a check of each entry, and usually finds nothing.
    if xcom_problem("".join([*entries, *(entry.fingerprint for entry in entries.values())])):
        for key, entry in list(entries.items()):
            if problem := xcom_problem([key, entry.fingerprint]):
                del entries[key]
                entries[one_line(key) if xcom_problem(key) else key] = Entry(problem=problem)
    return entries


def _entry(value: object) -> Entry:
    if not isinstance(value, Entry):
        value = Entry(value)  # type: ignore[arg-type]
    if value.problem is not None:
        return Entry(problem=safe_line(value.problem) or "it cannot be read")
    return value if isinstance(value.fingerprint, str) else value._replace(fingerprint=_as_text(value.fingerprint))


def _as_text(fingerprint: object) -> str:
    text = str(fingerprint)
    if isinstance(fingerprint, set | frozenset) or re.search(r" at 0x[0-9a-fA-F]+>", text):
        raise ConfigurationError(
            f"A {type(fingerprint).__name__} is no fingerprint: as text it differs from one process to the next, so "
            f"its entry would always seem changed. Give text, such as a version or a checksum."
        )
    return text


def problem_of(entry: Entry) -> str | None:
    """Say why an entry is rejected: for the hook's own reason, or for data that cannot be stored. None if it is not."""
    if entry.problem or not entry.data:
        return entry.problem
    if problem := xcom_problem(data := dict(entry.data)):
        return problem
    too_large = len(msgspec.json.encode(data)) > MAX_DATA_BYTES
    return f"its data is larger than {MAX_DATA_BYTES:,} bytes" if too_large else None


def digest(value: str | dict[str, Entry]) -> str:
    import xxhash

    if isinstance(value, dict):
        # The digest covers whether an entry's data is usable, so that a fix of the data is noticed.
        value = json.dumps(sorted((key, entry.fingerprint, problem_of(entry)) for key, entry in value.items()))
    return xxhash.xxh3_128_hexdigest(value.encode(errors="surrogatepass"))
