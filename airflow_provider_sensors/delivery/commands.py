"""
Applies a user's retry, dismissal, reset or import to an open cursor.

These functions only edit the cursor. ``admin/commands.py`` checks the request and records the outcomes of ended runs
first, and commits afterwards. No command stops a running task, and a retry or a dismissal leaves the items in flight
alone.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence

from airflow_provider_sensors.common.plain import one_line
from airflow_provider_sensors.cursor import batches, copying, entries, queue
from airflow_provider_sensors.cursor.cursor import Cursor
from airflow_provider_sensors.cursor.database import short
from airflow_provider_sensors.cursor.model import ASKED, CLOSED, DISMISSED, QUARANTINED, Delivery, Item
from airflow_provider_sensors.cursor.snapshot import Snapshot
from airflow_provider_sensors.delivery import failures, history, retention, sources


def listed(keys: Sequence[str]) -> str:
    """Name the first few keys, for a message."""
    more = [f"{len(keys) - 3:,} more"] if len(keys) > 3 else []
    return ", ".join([*(repr(one_line(key, 80)) for key in keys[:3]), *more])


def retry(cursor: Cursor, keys: Collection[str], now: float) -> None:
    """
    Retry these keys.

    A quarantined item starts again at its first attempt, and a delayed item is due now. The entries of a key that has
    no queued item are marked, so that the next poll reads them again and delivers them.
    """
    items, window_ends = _queued(cursor, keys), cursor.summary.new_due
    failures.release(cursor, [item.with_new_attempts() for item in items if item.state == QUARANTINED], now)
    # A new item has no due time of its own, but may be waiting for batch_window.
    delayed = [item for item in items if item.state != QUARANTINED and (item.due or window_ends) > now]
    for item in delayed:
        item.due = now
    cursor.update(delayed)
    _mark(cursor, set(keys).difference(item.key for item in items), ASKED)
    note_command(cursor)


def pending_retries(cursor: Cursor) -> list[str]:
    """Return the retried keys that wait for the next poll. Of the queued items, only the last command's are found."""
    state, keys = cursor.state, set[str]()
    if state.has_command:
        # ``retry`` has set ``due`` to the time of its command, which ``admin/commands.py`` adds to ``command_times``.
        for at in state.command_times:
            keys.update(item.key for item in cursor.select(Item, "state = 'waiting' AND due = :at", at=at))
    if cursor.source and ASKED in cursor.summary.redeliver:
        asked = entries.select(cursor, cursor.source.id, "redeliver = :reason", reason=ASKED)
        keys.update(record.key or name for name, record in asked)
    return sorted(keys)


def to_dismiss(cursor: Cursor, keys: Collection[str], waiting: Collection[str] = ()) -> list[Item]:
    """
    Return the items that a dismissal of ``keys`` gives up: a key's quarantined items, or else its oldest waiting item.

    A key has several items if it is in several sources, as in a folder for each date.

    :param waiting: The keys that were selected as waiting. Their quarantined items are left alone.
    """
    queued = _queued(cursor, keys)
    quarantined = [item for item in queued if item.state == QUARANTINED and item.key not in waiting]
    oldest = {item.key: item for item in reversed(queued) if item.state != QUARANTINED}
    for item in quarantined:
        oldest.pop(item.key, None)
    return sorted([*quarantined, *oldest.values()], key=lambda item: item.id)


def dismiss(cursor: Cursor, keys: Collection[str], now: float, waiting: Collection[str] = ()) -> None:
    """Give up the items that ``to_dismiss`` names. They are kept as a delivery to no run, to show how they ended."""
    # With ``ordered=True``, move the order past a blocking key. The key may be a rejected entry, which has no item.
    if (blocker := cursor.summary.blocker) and blocker.key in keys:
        cursor.begin_writing()
        cursor.state.last_rank = max(cursor.state.last_rank, blocker.rank)
    if items := to_dismiss(cursor, keys, waiting):
        queue.delete(cursor, items)
        delivery = Delivery("", "", "", now, [], state=CLOSED, closed_at=now)
        batches.add(cursor, delivery, items, [DISMISSED] * len(items), keep_content=False)
        retention.prune(cursor, now)
    _mark(cursor, keys, None)
    note_command(cursor)


def reset(cursor: Cursor, baseline: bool) -> None:
    """Forget all that the sensor has seen and queued. The next poll takes a baseline, or delivers everything."""
    queue.delete_where(cursor, "state <> 'clean_up'")
    # A clean-up that has begun stays, so that the source can complete it.
    cursor.change("DELETE FROM items WHERE cursor_id = :cursor AND NOT begun")
    sources.drop(cursor, cursor.column("SELECT id FROM sources WHERE cursor_id = :cursor"))
    cursor.source, cursor.state.baseline = None, baseline
    # A replay keeps its keys from other runs until its run ends, and does not queue its failed items again.
    for delivery in cursor.open_deliveries:
        history.as_replay(cursor, delivery)
    note_command(cursor)


def restore(cursor: Cursor, backup: Cursor) -> None:
    """
    Replace the cursor's content with a backup, but keep its DAG and task id, its grace periods and its alerts.

    An open delivery that the backup does not have is kept as a replay, so that no other run gets its keys meanwhile.
    """
    state, known = cursor.state, set(backup.column("SELECT id FROM deliveries WHERE cursor_id = :cursor"))
    running = [
        (delivery, batches.items_of(cursor, delivery), batches.outcomes_of(cursor, delivery))
        for delivery in cursor.open_deliveries
        if delivery.id not in known
    ]
    copying.copy(backup, cursor, but=("grace_periods", "alerts"))
    cursor.state.dag_id, cursor.state.task_id, cursor.state.alerts = state.dag_id, state.task_id, state.alerts
    for delivery, items, outcomes in running:
        for item in items:  # With ``ordered=True``, the end of this run must not make the backup's earlier keys late.
            item.rank = None
        batches.add(cursor, delivery, items, outcomes)
        cursor.open_deliveries.append(delivery)
        history.as_replay(cursor, delivery)
    note_command(cursor)


def _queued(cursor: Cursor, keys: Collection[str]) -> list[Item]:
    return cursor.select(Item, f"key IN :keys AND {queue.QUEUED} ORDER BY id", keys=list(map(short, keys)))


def _mark(cursor: Cursor, keys: Collection[str], redeliver: str | None) -> None:
    if cursor.source and keys:
        entries.mark(cursor, cursor.source.id, list(Snapshot(cursor, cursor.source).named(keys)), redeliver)


def note_command(cursor: Cursor) -> None:
    """
    Mark the cursor as changed by a user, so that a waiting sensor polls now.

    The cursor also stops counting as new. So the sensor does not stop to report it as lost, and the sensor's own choice
    of a baseline does not override a reset's.
    """
    state = cursor.state
    state.has_command, state.is_new, state.unmet = True, False, ""
    state.alerts.replaced = None  # The user may have dealt with those failures, so they are counted afresh.
