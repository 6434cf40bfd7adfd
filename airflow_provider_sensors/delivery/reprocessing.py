"""
Queues unchanged entries again: the finished keys that a user retries, and all keys after ``code_version`` changes.

Such an entry is first marked with the reason, in its column ``redeliver``. A poll then has the hook's ``recall`` read
the entry's data again, and makes an item of it. Retried keys are all queued at once. For a new ``code_version``, a poll
queues only about as many keys as its batch has room for, so that no backlog builds up in front of fresh changes.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping

import msgspec

from airflow_provider_sensors.cursor import entries, queue
from airflow_provider_sensors.cursor.cursor import Cursor
from airflow_provider_sensors.cursor.model import ASKED, DUE_LAST, MISSED, NEW_CODE, Item, Source
from airflow_provider_sensors.cursor.rules import LEAST_ITEM_BYTES, Rules
from airflow_provider_sensors.cursor.scan import Change, Data, Record
from airflow_provider_sensors.cursor.snapshot import Snapshot
from airflow_provider_sensors.delivery import failures, recording

#: A hook's ``recall``. It returns the data of known entries by name, and leaves out the entries that it cannot find.
Recall = Callable[[Mapping[str, Record]], Mapping[str, Data]]
_MARKED = "redeliver = :reason AND state = 'steady' ORDER BY name"


def note_version(cursor: Cursor, rules: Rules, now: float) -> str:
    """
    Store the sensor's ``code_version``. Return a line for the log, or "" if the version is unset or the same.

    A change marks the entries to be delivered again, and ends all quarantines. The first version does neither.
    """
    state, before, version = cursor.state, cursor.state.code_version, rules.code_version
    if version is None or version == before:
        return ""
    state.code_version = version
    if before is None:
        return f"code_version is set for the first time, to {version!r}. Nothing is delivered again until it changes."
    state.code_changes += 1
    if set(rules.changes) != {"removed"}:  # Tasks that take only removals must not be given what exists.
        cursor.change(
            """UPDATE entries SET redeliver = 'new_code'
            WHERE cursor_id = :cursor AND fingerprint IS NOT NULL AND redeliver IS NULL"""
        )
    quarantined = cursor.select(Item, "state = 'quarantined'")
    failures.release(cursor, [item.for_code_version(state.code_changes) for item in quarantined], now)
    return f"code_version has changed from {before!r} to {version!r}. Every tracked key is delivered once more."


def note_delivered(cursor: Cursor, items: list[Item]) -> None:
    """Clear the marks of a batch's entries, because they have now been delivered to the present code."""
    for source in {item.source for item in items} if cursor.state.code_changes else ():
        names = [entry.name for item in items if item.source == source for entry in item.entries]
        entries.mark(cursor, source, names, None)


def progress(cursor: Cursor) -> str:
    """Say what is left to deliver for a new ``code_version``, for the log and the page. Return "" if nothing is."""
    if not (cursor.source and cursor.state.code_changes):
        return ""
    sql = """SELECT COUNT(*) FROM entries
        WHERE cursor_id = :cursor AND source = :source AND redeliver = 'new_code' AND state = 'open'"""
    left = "more" if NEW_CODE in cursor.summary.redeliver else ""
    if not left and cursor.source.open_digest and (count := cursor.value(sql, source=cursor.source.id)):
        left = f"{count:,} rejected or waiting"
    return left and f"{left} to deliver again for code_version {cursor.state.code_version!r}"


def queue_asked(cursor: Cursor, source: Source, recall: Recall, now: float) -> list[str]:
    """Queue the entries that users have asked for. Return the keys that the source cannot give again."""
    if ASKED not in cursor.summary.redeliver:
        return []
    records = _with_partitions(cursor, source, dict(entries.select(cursor, source.id, _MARKED, reason=ASKED)))
    intake = recording.intake_of(source, changes := _recalled(records, recall), now, due=now)
    for key in queue.queued(cursor, source.id, intake.items):  # A key that has changed meanwhile is queued already.
        del intake.items[key]
    recording.enqueue(cursor, intake, {"modified"})
    entries.mark(cursor, source.id, list(records), None)
    return sorted({record.key or name for name, record in records.items()} - set(map(_key, changes)))


def queue_for_new_code(
    cursor: Cursor, source: Source, rules: Rules, recall: Recall, may_miss: bool, now: float
) -> None:
    """
    Queue the entries that are marked for a new ``code_version``, as far as the next batch has room.

    :param may_miss: The hook's ``recall_may_miss``. If True, an entry that ``recall`` leaves out may still exist, so
        the next scan that sees the entry delivers it. If False, the entry only loses its mark.
    """
    # While the loss of most entries is not confirmed, it is not known which of them are there.
    if NEW_CODE not in cursor.summary.redeliver or source.confirm_at is not None:
        return
    if (room := _room_in_batch(cursor, rules, now)) <= 0:
        return
    marked = entries.select(cursor, source.id, f"{_MARKED} LIMIT :room", reason=NEW_CODE, room=room)
    records = _with_partitions(cursor, source, dict(marked))
    changes, too_many = _within_bytes(_recalled(records, recall), rules.max_bytes)
    recording.enqueue(cursor, recording.intake_of(source, changes, now, DUE_LAST), ("added", "modified", "removed"))
    if may_miss:
        snapshot, found = Snapshot(cursor, source), too_many.union(map(_key, changes))
        for name, record in marked:
            if (record.key or name) not in found:
                snapshot.put(name, record._replace(fingerprint=MISSED, baseline=None), deliver=False)
        snapshot.flush()
    entries.mark(cursor, source.id, [name for name, r in records.items() if (r.key or name) not in too_many], None)


def _room_in_batch(cursor: Cursor, rules: Rules, now: float) -> int:
    """Return how many items the next batch can take besides the items that are already due."""
    room = max(rules.capacity - (cursor.counts().in_flight if rules.run_dag else 0), 1)
    sql = """SELECT COUNT(*) FROM (
        SELECT 1 FROM items WHERE cursor_id = :cursor AND state = 'waiting' AND due <= :now LIMIT :room
    ) AS due"""
    return room - int(cursor.value(sql, now=now, room=room))


def _with_partitions(cursor: Cursor, source: Source, records: dict[str, Record]) -> dict[str, Record]:
    """Add the other entries of the records' partitions, because a partition is delivered again as a whole."""
    partitions = {record.key for record in records.values() if record.key}
    return (Snapshot(cursor, source).named(partitions) if partitions else {}) | records


def _recalled(records: Mapping[str, Record], recall: Recall) -> list[Change]:
    found = recall(records)
    return [
        Change(name, r.fingerprint, r.fingerprint, r.key, found[name]) for name, r in records.items() if name in found
    ]


def _within_bytes(changes: list[Change], max_bytes: int) -> tuple[list[Change], set[str]]:
    """Return the changes of as many keys as about fill one batch, and the other keys."""
    fitting = set[str]()
    for change in changes:
        if max_bytes > 0:
            fitting.add(_key(change))
        max_bytes -= LEAST_ITEM_BYTES + len(msgspec.json.encode(change.data))
    return [each for each in changes if _key(each) in fitting], set(map(_key, changes)) - fitting


def _key(change: Change) -> str:
    return change.key or change.name
