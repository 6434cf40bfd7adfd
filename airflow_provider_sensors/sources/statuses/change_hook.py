"""
Adapts a ``StatusHook`` to the ``ChangeHook`` that ``StatusChangeSensor`` needs, with statuses as fingerprints.

The status hook gives either a "table", which has each key's present status, or a "journal", which has the statuses that
a source such as a log has recorded since a position. The "condition" is ``target_status`` and ``from_status`` together,
and a key is "in the target" while its status matches ``target_status``. This module finds out whether anything has
changed, on a worker or in the triggerer, and ``tracker.py`` decides which changes become items.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import TYPE_CHECKING, Any

import msgspec

from airflow_provider_sensors.common.errors import ConfigurationError, PassingFault
from airflow_provider_sensors.common.values import SINGLE, as_json
from airflow_provider_sensors.cursor.scan import EntryChange, Scan
from airflow_provider_sensors.runtime.change_hook import ChangeHook
from airflow_provider_sensors.runtime.waiting.check import WatchedFolder
from airflow_provider_sensors.sources.statuses.condition import Condition
from airflow_provider_sensors.sources.statuses.hook import Journal, StatusHook
from airflow_provider_sensors.sources.statuses.table import PENDING, StatusTable
from airflow_provider_sensors.sources.statuses.tracker import Tracker, differences

if TYPE_CHECKING:
    from airflow_provider_sensors.cursor.scan import Data, Record
    from airflow_provider_sensors.cursor.snapshot import Snapshot

#: How many keys ``_Version.latest`` holds.
_LATEST = 16
#: The most changed keys, and the most bytes of them, that a trigger's event carries.
_SEEN_KEYS, _SEEN_BYTES = 1_000, 64_000
#: How many statuses a scan samples, for ``_Version.only_targets`` and for the note that no status is a target.
_SAMPLE = 1_000


class _Version(msgspec.Struct, omit_defaults=True):
    """
    The version of a scan, by which a poll can tell without the snapshot whether anything has changed.

    Cursors store it as JSON, so the names and defaults of its fields are part of the stored format.
    """

    #: A digest of the condition with which the last scan was made.
    condition: str = ""
    #: The checksum of the last table. It is None after ``scan_seen``, so that the next scan compares the whole table.
    checksum: int | None = 0
    #: Whether every status so far was in the target, as with ``WHERE state = 'paid'``. A key that vanishes has then
    #: probably left the target, so it is new when it returns (see ``Scan.absence_counts``).
    only_targets: bool = True
    #: Whether a table has had keys, and not just a single status.
    has_keys: bool = False
    #: How many scans have stored a table. The count gives a new version to a table that changes and then changes back.
    reads: int = 0
    #: Where the last pass over a journal ended.
    position: Any = None
    #: Maps a digest of each of a journal's latest keys to a digest of its status. The triggerer wakes no worker for a
    #: line that only repeats such a status, unless the sensor has ``each_line``.
    latest: dict[str, str] = {}
    #: With ``each_line``, how many lines have become items. The numbers in the items' keys go on from this count.
    lines: int = 0

    @classmethod
    def of(cls, text: str | None) -> _Version:
        return msgspec.json.decode(text or "{}", type=cls)


@dataclass(kw_only=True, eq=False, repr=False)
class StatusChangeHook(ChangeHook):
    """
    Reports each key that enters the target, or every change of status if there is no target.

    A key that leaves the target changes only the snapshot, which has every key's status.
    """

    snapshot_kind = "statuses"
    fingerprint_is = "status"

    hook: StatusHook
    target_status: Any
    from_status: Any
    each_line: bool = False

    def __post_init__(self) -> None:
        #: Maps the cursor's version to the position up to which the triggerer has read the journal and found nothing
        #: new. The triggerer cannot write the cursor, and would otherwise read the same lines at each poll.
        self._quiet_until: dict[str | None, Any] = {}
        #: In the triggerer, ``changed`` leaves here the table in which it found a change, for ``seen`` to use.
        self._changed_table: StatusTable | None = None

    @property
    def source(self) -> str:
        return self.hook.source

    def folder(self) -> WatchedFolder | None:
        return self.hook.folder()

    def close(self) -> None:
        self.hook.close()

    def scan(self, snapshot: Snapshot) -> Scan | None:
        version = _Version.of(snapshot.version)
        if (journal := self.hook.journal(version.position)) is not None:
            return self._scan_journal(snapshot, journal, version)
        table = self._read(version)
        if table is PENDING and snapshot.baseline and self.hook.may_hide_keys():
            raise PassingFault("the source is still working out its list, which the baseline needs")
        if table is PENDING or ((checksum := _checksum(table)) == version.checksum and not self._is_edited(version)):
            return None
        return self._scan_table(snapshot, differences(snapshot, table), checksum, table.statuses.values())

    def changed(self, version: str | None) -> bool:
        last = _Version.of(version)
        if self._is_edited(last):
            return True
        if (journal := self.hook.journal(self._quiet_until.get(version, last.position))) is not None:
            if any(self.each_line or last.latest.get(_digest(key)) != _digest(status) for key, status in journal):
                return True
            self._quiet_until = {version: journal.position}
            return False
        table = self._read(last)
        differs = table is not PENDING and _checksum(table) != last.checksum
        self._changed_table = table if differs else None
        return differs

    def seen(self, snapshot: Snapshot) -> str | None:
        """
        Return the changes that the trigger has just read in a table, for its event to carry to the worker.

        Return None if they are too many or too large, and for a journal, which the worker can read again.
        """
        table, self._changed_table = self._changed_table, None
        changed = differences(snapshot, table) if table else {}
        seen = msgspec.json.encode((snapshot.version, changed))
        return seen.decode() if 0 < len(changed) <= _SEEN_KEYS and len(seen) <= _SEEN_BYTES else None

    def scan_seen(self, snapshot: Snapshot, seen: str) -> Scan | None:
        """Take in the changes that the trigger saw, as the source may no longer show them."""
        since, changed = msgspec.json.decode(seen)
        if since != snapshot.version or self._is_edited(_Version.of(since)):
            return self.scan(snapshot)  # A worker has polled since, or the sensor was edited.
        return self._scan_table(snapshot, changed, None, ())

    def recall(self, records: Mapping[str, Record]) -> Mapping[str, Data]:
        """
        Return the keys that a user's retry or a new ``code_version`` may deliver again, each with None as its data.

        A key qualifies if its recorded status is in the target. With ``each_line``, no key qualifies.
        """
        judge = self._condition().judge
        records = {} if self.each_line else records  # Lines that are done are not kept.
        return {key: None for key, record in records.items() if judge(record.fingerprint or "").target}

    def describe(self, entries: Sequence[EntryChange], data: dict[str, Any]) -> dict[str, Any]:
        (entry,) = entries
        return {"status": as_json(entry.after), "previous": as_json(entry.before), **data}

    def _read(self, version: _Version) -> StatusTable:
        """Read the table. From a source that has had keys, a single null says that it has no keys now."""
        table = self.hook.read()
        return StatusTable({}) if version.has_keys and table == StatusTable.of_one(None) else table

    def _scan_table(
        self, snapshot: Snapshot, changed: dict[str, str | None], checksum: int | None, statuses: Iterable[str]
    ) -> Scan:
        """
        Put the changes of a table into the snapshot.

        :param changed: The new status of each key that has changed, or None for a key that has gone.
        :param checksum: The checksum of the whole table, or None if only a trigger's changes are known.
        :param statuses: The statuses of the whole table. They are empty if only a trigger's changes are known.
        """
        condition, version = self._condition(), _Version.of(snapshot.version)
        tracker, sample = Tracker(condition, snapshot), set(islice(statuses, _SAMPLE))
        tracker.take(changed.items())
        given = chain(sample, (status for status in changed.values() if status is not None))
        # One status outside the target turns this off, until the condition is edited.
        has_had_no_other_status = version.only_targets or self._is_edited(version)
        version.only_targets = has_had_no_other_status and condition.may_be_filtered_on_target(given)
        version.has_keys |= any(key != SINGLE for key in changed)
        version.checksum = checksum
        version.reads += 1
        return self._finish(tracker, version, sample)

    def _scan_journal(self, snapshot: Snapshot, journal: Journal, version: _Version) -> Scan | None:
        tracker = Tracker(self._condition(), snapshot, version.lines if self.each_line else None)
        tracker.take(journal)
        if journal.position == version.position and not (tracker.latest or journal.note or self._is_edited(version)):
            return None
        newest = list(islice(reversed(tracker.latest.items()), _SAMPLE))
        latest = {_digest(key): _digest(status) for key, status in newest[:_LATEST]}
        latest |= {key: status for key, status in version.latest.items() if key not in latest}
        version.latest = dict(islice(latest.items(), _LATEST))
        version.position = journal.position
        version.lines += len(tracker.lines)
        return self._finish(tracker, version, {status for _, status in newest if status}, journal.note)

    def _finish(self, tracker: Tracker, version: _Version, sample: set[str], note: str = "") -> Scan:
        condition = self._condition()
        tracker.finish(self._is_edited(version))
        version.condition = _digest(condition.listed)
        note = "; ".join(filter(None, [note, tracker.note(), condition.missed(sample)]))
        return Scan(msgspec.json.encode(version).decode(), note=note, absence_counts=version.only_targets)

    def _is_edited(self, version: _Version) -> bool:
        """Say whether the condition was edited after the scan that gave ``version``. It is True before any scan."""
        return version.condition != _digest(self._condition().listed)

    def _condition(self) -> Condition:
        try:
            return Condition.of(target_status=self.target_status, from_status=self.from_status)
        except ValueError as error:
            raise ConfigurationError(str(error)) from None


def _checksum(table: StatusTable) -> int:
    """Return a checksum of a table's keys and statuses that does not depend on their order."""
    import xxhash

    entries = map(str.encode, map("\0".join, table.statuses.items()))
    return sum(map(xxhash.xxh3_64_intdigest, entries)) % 2**64


def _digest(value: object) -> str:
    import xxhash

    return xxhash.xxh3_64_hexdigest(msgspec.msgpack.encode(value))
