"""
Puts statuses into the snapshot for ``StatusChangeHook``, and works out which changes become items.

The snapshot gets the status of every key, but a key is delivered only if it has "entered the target": its status has
changed to match ``target_status``, and has come from a ``from_status`` if the sensor has that argument. Without a
``target_status``, every status is in the target. One scan gives a key at most one item, except that with ``each_line``
every line in the target is an item.
"""

from __future__ import annotations

from collections.abc import Iterable
from itertools import chain, islice
from typing import TYPE_CHECKING

import msgspec

from airflow_provider_sensors.common.plain import one_line
from airflow_provider_sensors.common.values import as_json, shown
from airflow_provider_sensors.cursor.scan import Change, Record
from airflow_provider_sensors.sources.statuses.condition import Condition
from airflow_provider_sensors.sources.statuses.table import StatusTable, require_few

if TYPE_CHECKING:
    from airflow_provider_sensors.cursor.snapshot import Snapshot

_KEYS_AT_ONCE = 10_000


def differences(snapshot: Snapshot, table: StatusTable) -> dict[str, str | None]:
    """Return the keys that have gone, with None, and then the keys whose status differs, in the source's order."""
    differing, missing = snapshot.compare(table.statuses)
    keys = chain(missing, filter(set(differing).__contains__, table.statuses))
    return {key: status for key in keys if (status := table.statuses.get(key)) != _stored(snapshot, key)}


def _stored(snapshot: Snapshot, key: str) -> str | None:
    """Return the status that the source last gave for ``key``, even if it was rejected."""
    record = snapshot.get(key) or Record()
    return record.fingerprint if record.note is None else record.note.decode()


class Tracker:
    """
    One scan's work on the snapshot.

    A key's fingerprint is its last good status. A status that cannot be judged rejects the key, and goes in its note.
    The condition is saved with the snapshot, so that a later scan can tell what an edit of the condition has added.

    :param lines_before: With ``each_line``, how many lines earlier scans have made into items. Otherwise it is None.
    """

    def __init__(self, condition: Condition, snapshot: Snapshot, lines_before: int | None = None) -> None:
        self._condition, self._snapshot, self._lines_before = condition, snapshot, lines_before
        self._changes: dict[str, Change] = {}
        #: The previous status of each key that reached the target from outside ``from_status``.
        self._passed_over: dict[str, str] = {}
        #: With ``each_line``, these changes are delivered in place of the keys.
        self.lines: list[Change] = []
        #: The last status of each key that this scan has taken in. The newest comes last.
        self.latest: dict[str, str | None] = {}

    def take(self, statuses: Iterable[tuple[str, str | None]]) -> None:
        """Take in keys and their statuses, oldest first. None says that a key has gone."""
        snapshot, rest = self._snapshot, iter(statuses)
        while some := list(islice(rest, _KEYS_AT_ONCE)):
            snapshot.prefetch(key for key, _ in some)
            for key, status in some:
                if self._lines_before is not None and status is not None:
                    self._take_line(key, status, self._lines_before + len(self.lines) + 1)
                if _stored(snapshot, key) != status:
                    self._put(key, status)
                self.latest.pop(key, None)
                self.latest[key] = status
            require_few(snapshot.total + sum(record.fingerprint is None for record in snapshot.open.values()))

    def finish(self, is_edited: bool) -> None:
        """Hand the changes to the snapshot, with the keys that an edit of the condition has made a target."""
        snapshot = self._snapshot
        if is_edited:
            if saved := snapshot.load("condition"):
                self._take_edit(Condition(msgspec.msgpack.decode(saved)))
            snapshot.save("condition", msgspec.msgpack.encode(self._condition.listed))
        keys = [change for change in self._changes.values() if change.before != change.after]
        snapshot.changes += keys if self._lines_before is None else self.lines

    def note(self) -> str:
        """Say what ``from_status`` has kept from being delivered, or return the empty text."""
        if not self._passed_over:
            return ""
        key, before = next(iter(self._passed_over.items()))
        return (
            f"{len(self._passed_over):,} reached the target from outside from_status, "
            f"such as {one_line(key, 80)!r} from {shown(before)}"
        )

    def _take_line(self, key: str, status: str, number: int) -> None:
        condition, before = self._condition, self._snapshot.last_fingerprint(key)
        is_wanted = condition.entered(before if condition.needs_origin else None, status)
        if is_wanted and not condition.judge(status).problem and not self._snapshot.baseline:
            self.lines.append(Change(f"{key}#{number}", None, status, data={"key": key, "previous": as_json(before)}))

    def _take_edit(self, earlier: Condition) -> None:
        """
        Judge the rejected keys again, and deliver the keys whose status the edit has made a target.

        With ``from_status`` no such key is delivered, because the snapshot does not show where a key came from.
        """
        snapshot, condition = self._snapshot, self._condition
        for key in list(snapshot.open):
            self._put(key, _stored(snapshot, key))
        for key, status in () if condition.needs_origin else snapshot.column("fingerprint"):
            verdict = condition.judge(status)
            if verdict.target and not (earlier.judge(status).target or verdict.problem):
                self._changes.setdefault(key, Change(key, None, status))

    def _put(self, key: str, status: str | None) -> None:
        snapshot, judge = self._snapshot, self._condition.judge
        before = snapshot.last_fingerprint(key)
        if status is None:
            # A key that has gone counts as a removal only if it was in the target.
            snapshot.remove(key, deliver=before is not None and judge(before).target)
        elif problem := judge(status).problem:
            snapshot.put(key, Record(note=status.encode(), problem=problem))
        else:
            snapshot.put(key, Record(status), deliver=False)
            self._move(key, before, status)

    def _move(self, key: str, before: str | None, status: str) -> None:
        """Note a change if a key has entered the target. In the first scan, only a key's latest status counts."""
        condition, is_first_scan = self._condition, self._snapshot.version is None
        earlier = self._changes.pop(key, None) if is_first_scan else self._changes.get(key)
        if not condition.entered(before, status):
            if before is not None and condition.judge(status).target and not condition.judge(before).target:
                self._passed_over[key] = before
            return
        if earlier and not condition.listed:  # With no condition, the item spans all the key's changes in this scan.
            before = earlier.before
        elif is_first_scan and not condition.needs_origin:
            before = None
        self._changes[key] = Change(key, before, status)
