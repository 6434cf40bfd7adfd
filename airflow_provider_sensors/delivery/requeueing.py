"""
Brings the queue up to date when ``outcomes.py`` records the outcomes of a delivery.

The queue is the items that are waiting, following or quarantined, and it has at most one item for each key of a source.
So an unfinished item is merged with any change to its key that was found while the item was in flight. A follower is an
item in the state ``following``, which waits for a run to finish with its key, or for its entry to be complete.
"""

from __future__ import annotations

from collections.abc import Iterator

from airflow_provider_sensors.cursor import batches, entries, queue
from airflow_provider_sensors.cursor.cursor import Cursor
from airflow_provider_sensors.cursor.database import short
from airflow_provider_sensors.cursor.model import ASKED, FINISHED, QUARANTINED, WAITING, Delivery, Item
from airflow_provider_sensors.cursor.snapshot import Snapshot
from airflow_provider_sensors.delivery.failures import note_replaced
from airflow_provider_sensors.delivery.intake import merged


def put_back(cursor: Cursor, unfinished: list[Item]) -> list[Item]:
    """Store unfinished items, each merged with any later change to its key. Return the items that are quarantined."""
    kept, dropped = [], []
    for item, later in _with_queued(cursor, unfinished):
        both = merged(item, later) if later else item
        if later:
            dropped.append(later)
            note_replaced(cursor.state, item)
        if both and _is_wanted(cursor, both):
            kept.append(both)
        else:
            dropped.append(item)
    queue.delete(cursor, dropped)
    cursor.update(kept, "id = :id AND state = 'in_flight' AND delivery = :delivery")
    return [item for item in kept if item.state == QUARANTINED]


def withdraw(cursor: Cursor, finished: list[Item]) -> None:
    """Delete the queued copies of items that had failed, and that a cleared task has now finished."""
    pairs = _with_queued(cursor, finished)
    queue.delete(cursor, [queued for item, queued in pairs if queued and queued.stamp == item.stamp])


def release_followers(cursor: Cursor) -> None:
    """Move the followers that have nothing left to wait for to ``waiting``. Delete those that are no longer wanted."""
    if not (followers := cursor.select(Item, "state = 'following'")):
        return
    taken, incomplete = batches.all_keys_taken(cursor), Snapshot.of(cursor).incomplete_keys
    if free := [item for item in followers if item.key not in taken and (item.source, item.key) not in incomplete]:
        queue.delete(cursor, [item for item in free if not _is_wanted(cursor, item)])
        sql = "UPDATE items SET state = 'waiting' WHERE cursor_id = :cursor AND id IN :ids AND state = 'following'"
        cursor.change(sql, ids=[item.id for item in free])


def restore_newer(cursor: Cursor, delivery: Delivery, redone: list[Item], now: float) -> None:
    """
    Queue again the newer versions of a replay's keys, because the cleared run may have overwritten their results.

    :param redone: The items of ``delivery`` on which the cleared run has worked again.
    """
    taken = batches.all_keys_taken(cursor)
    old = {(item.source, item.key): item for item in redone if item.key not in taken}
    newer: dict[tuple[int, str], Item] = {}
    for item in _finished_later(cursor, delivery, [key for _, key in old]):
        if (key := (item.source, item.key)) in old:
            item.state, item.due, item.why, item.quarantined_at = WAITING, now, "", None
            newer[key] = (key in newer and merged(newer[key], item)) or item
    overwritten = [item for key, item in newer.items() if not _versions(item) <= _versions(old[key])]
    for item, queued in _with_queued(cursor, overwritten):
        if queued:
            queue.delete(cursor, [queued])
            queue.add(cursor, [both] if (both := merged(item, queued)) else [])
        elif item.data == batches.NOT_KEPT:
            entries.mark(cursor, item.source, [entry.name for entry in item.entries], ASKED)
        else:
            queue.add(cursor, [item])


def _finished_later(cursor: Cursor, delivery: Delivery, keys: list[str]) -> Iterator[Item]:
    """Yield the finished items of the later deliveries that have any of ``keys``, oldest first."""
    condition = """state = 'closed' AND id IN (
        SELECT delivery FROM events WHERE cursor_id = :cursor AND key IN :keys AND at > :at
    ) ORDER BY at"""
    for later in cursor.select(Delivery, condition, keys=list(map(short, keys)), at=delivery.at):
        for item, outcome in zip(batches.items_of(cursor, later), batches.outcomes_of(cursor, later), strict=True):
            if outcome in FINISHED:
                item.delivery = later.id
                yield item.with_new_attempts()


def _with_queued(cursor: Cursor, items: list[Item]) -> list[tuple[Item, Item | None]]:
    """Pair each item with the item that is queued for its key, if there is one."""
    keys = [item.key for item in items]
    by_source = {source: queue.queued(cursor, source, keys) for source in {item.source for item in items}}
    return [(item, by_source[item.source].get(item.key)) for item in items]


def _is_wanted(cursor: Cursor, item: Item) -> bool:
    """
    Say whether an item is still to be delivered.

    A change of a kind that is not in the sensor's ``changes`` is queued only to replace an item in flight that fails.
    An item that has a due time, as after a failure or a user's retry, is wanted whatever its kind.
    """
    return item.change in cursor.state.rules.changes or bool(item.due)


def _versions(item: Item) -> set[tuple[str, str | None]]:
    return {(entry.name, entry.after) for entry in item.entries}
