"""
Has a change sensor's hook scan its source, queues the changes in the open cursor, and lets the hook do its clean-ups.

A poll uses ``SourceReader``, and so does the last task of a run; the caller commits. A transient error of the source
undoes that scan and is returned instead of raised, so that items which are already queued can still be delivered.
``CursorUnavailable`` and all other errors are raised.
"""

from __future__ import annotations

import functools
import math
import time
from itertools import islice
from typing import Any

import msgspec

from airflow_provider_sensors.common.errors import CursorUnavailable
from airflow_provider_sensors.common.redaction import safe_line
from airflow_provider_sensors.cursor import order, queue
from airflow_provider_sensors.cursor.cursor import Cursor
from airflow_provider_sensors.cursor.model import QUARANTINE, Item, Source, new_stamp
from airflow_provider_sensors.cursor.rules import Rules
from airflow_provider_sensors.cursor.scan import Change, EntryChange, Scan
from airflow_provider_sensors.cursor.snapshot import Snapshot
from airflow_provider_sensors.delivery import recording, reprocessing, sources
from airflow_provider_sensors.delivery.commands import listed
from airflow_provider_sensors.runtime.change_hook import ChangeHook
from airflow_provider_sensors.runtime.old_labels import is_old_label
from airflow_provider_sensors.runtime.poll.host import Host
from airflow_provider_sensors.runtime.waiting.wait import transient_errors

#: The most rejected entries, or newly quarantined items, that one poll names in the log.
NAMED_IN_LOG = 20


class SourceReader:
    def __init__(self, hook: ChangeHook, host: Host, rules: Rules, log: Any) -> None:
        self.hook, self._host, self._rules, self._log = hook, host, rules, log
        self._logged: dict[str, str] | None = None
        #: After a read: the seconds until the files that may still be uploading have settled, or None if there are
        #: none.
        self.settles_in: float | None = None

    def read_and_clean_up(
        self, cursor: Cursor, seen: str | None = None, until: float = math.inf
    ) -> tuple[str, Exception | None]:
        """
        Scan the source and do the clean-ups. Return what the last ``read`` returned.

        ``seen`` is what a trigger saw of the source, and is recorded first. The source is scanned again after each
        round of clean-ups, so that a trigger does not take the moved files for changes. No further round starts after
        ``until``, which is a value of ``time.monotonic()``.
        """
        if seen:
            self.read(cursor, seen)
        note, error = self.read(cursor)
        if not error and cursor.summary.clean_ups and self._host.moves_files:
            for _ in self.hook.clean_up(cursor, self._rules, self._host.now):
                note, error = self.read(cursor)
                if error or time.monotonic() > until:
                    break
        return note, error

    def read(self, cursor: Cursor, seen: str = "") -> tuple[str, Exception | None]:
        """Scan the source, or what a trigger has seen of it. Return a remark for the log, and any transient error."""
        hook, label, rules = self.hook, self.hook.source, self._rules
        written = None if rules.written_source == label else rules.written_source
        name = sources.name_in(rules.source_id)
        identity = sources.Identity(label, hook.snapshot_kind, name, written, functools.partial(is_old_label, hook))
        before, is_baseline = cursor.source and cursor.source.id, cursor.state.baseline
        source = sources.point_at(cursor, identity, rules.forget_after, self._host.now())
        found = self._read(cursor, source, identity, seen)
        if rules.ordered and cursor.source and (is_baseline or cursor.source.id != before):
            order.start(cursor)
        return found

    def read_again(self, cursor: Cursor) -> Exception | None:
        """Queue the entries that are to be delivered again unchanged. Return any transient error of the source."""
        source, hook, now = cursor.source, self.hook, self._host.now()
        if source is None or not cursor.summary.redeliver:
            return None
        try:
            if unmet := reprocessing.queue_asked(cursor, source, hook.recall, now):
                why = "the source no longer has it as it was delivered"
                cursor.state.unmet = f"The last retry did not deliver {listed(unmet)}: {why}."
                self._warn(cursor.state.unmet)
            reprocessing.queue_for_new_code(cursor, source, self._rules, hook.recall, hook.recall_may_miss, now)
        except CursorUnavailable:
            raise
        except transient_errors() as fault:
            return fault
        return None

    def _read(
        self, cursor: Cursor, source: Source, identity: sources.Identity, seen: str = ""
    ) -> tuple[str, Exception | None]:
        host, rules, self.settles_in = self._host, self._rules, None
        recording.expire(cursor, source, rules.forget_after, host.now())
        snapshot, undo = self._snapshot(cursor, source), cursor.savepoint()
        try:
            scan = self.hook.scan_seen(snapshot, seen) if seen else self.hook.scan(snapshot)
        except CursorUnavailable:
            raise
        except transient_errors() as fault:
            undo()
            return f"cannot read the source: {fault}", fault
        # An edit of the sensor has changed the source's label. The first entries show whether it is still the same
        # source.
        if source.edited_from is not None and snapshot.total:
            if sources.is_same(cursor, source, snapshot, rules.source_id):
                self._warn(f"After an edit, the sensor goes on with {source.label} as the same source.")
                undo()
                return self._read(cursor, sources.go_back(cursor, source, identity), identity)
            self._warn(f"After an edit, {source.label} is another source, so all of its entries are new.")
            source.edited_from = None
        self._record(cursor, source, snapshot, scan)
        remarks = [
            "recorded as the baseline" if snapshot.baseline else "",
            "" if source.confirm_at is None else "most entries have vanished, which a later poll must confirm",
            scan.note if scan else "",
        ]
        return "; ".join(filter(None, remarks)), None

    def _snapshot(self, cursor: Cursor, source: Source) -> Snapshot:
        rules, now = self._rules, self._host.now()

        @functools.cache
        def due_again() -> set[str]:
            if cursor.summary.due is None or max(cursor.summary.due, cursor.state.resume_at) > now:
                return set()
            due = "state = 'waiting' AND due > 0 AND due <= :now ORDER BY due, id LIMIT :most"
            return {
                item.key for item in cursor.select(Item, due, now=now, most=rules.capacity) if item.source == source.id
            }

        @functools.cache
        def leaving() -> set[str]:
            return {item.key for item in cursor.select(Item, "state = 'clean_up' AND due <= :now", now=now)}

        def enqueue(changes: list[Change]) -> None:
            recording.enqueue(cursor, recording.intake_of(source, changes, now), rules.changes)

        return Snapshot(cursor, source, self._host.now, due_again=due_again, leaving=leaving, enqueue=enqueue)

    def _record(self, cursor: Cursor, source: Source, snapshot: Snapshot, scan: Scan | None) -> None:
        rules, now = self._rules, self._host.now()
        has_news = recording.record(cursor, source, snapshot, scan, rules, self._host.run.run_id, now)
        if has_news or (snapshot.baseline and snapshot.total):
            cursor.state.alerts.changed_at, cursor.state.alerts.expected_at = now, None
        self.settles_in, source.fingerprint_is = scan.settles_in if scan else None, self.hook.fingerprint_is
        if scan and scan.to_quarantine:
            rejected = [_rejected_item(source, name, snapshot, data) for name, data in scan.to_quarantine.items()]
            queue.ask_clean_up(cursor, rejected, QUARANTINE, now)
        if source.rejected_count and (scan or self._logged is None):
            self._log_rejections(snapshot.rejected)

    def _warn(self, text: str) -> None:
        self._log.warning("%s", safe_line(text))

    def _log_rejections(self, rejected: dict[str, str]) -> None:
        for name, why in islice(rejected.items(), NAMED_IN_LOG if rejected != self._logged else 0):
            self._warn(f"Rejected {name!r}: {why}")
        self._logged = rejected


def _rejected_item(source: Source, name: str, snapshot: Snapshot, data: object) -> Item:
    """Return an item that is never delivered. It only carries the clean-up that sets a rejected entry aside."""
    item = Item(
        name, [EntryChange(name, None, None)], source.id, new_stamp(), 0, False, True, msgspec.json.encode(data)
    )
    item.why, item.is_final = snapshot.open[name].problem or "", True
    return item
