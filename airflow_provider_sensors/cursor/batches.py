"""
Reads and writes the stored record of a delivery, which is the handing of a batch to a run.

A delivery has a row in ``deliveries``, a compressed copy of its items in ``batches``, and a row in ``events`` with the
outcome of each item. The items and the events are in the same order. The copy lets a cleared run get its batch again,
after the finished items have been deleted from ``items``. "Content" means the ``data`` of the items, which can be
dropped from the copy while the rest stays.
"""

from __future__ import annotations

import msgspec

from airflow_provider_sensors.common.errors import DamagedCursor
from airflow_provider_sensors.cursor.cursor import Cursor
from airflow_provider_sensors.cursor.database import packed, unpacked
from airflow_provider_sensors.cursor.model import DISMISSED, REPLAY, RUNNING, RUNNING_AGAIN, Delivery, Event, Item

#: Replaces the ``data`` of an item whose content has been dropped. An item that never had any data has ``b""``.
NOT_KEPT = b"null"
_MOST_UNPACKED = 512 << 20


def add(cursor: Cursor, delivery: Delivery, items: list[Item], outcomes: list[str], keep_content: bool = True) -> None:
    """Store a delivery with its items and their outcomes. The caller updates ``items`` and ``open_deliveries``."""
    delivery.count, delivery.open_count = len(items), sum(map(is_running, outcomes))
    store_items(cursor, delivery, items if keep_content else without_content(items))
    cursor.insert([delivery])
    cursor.insert([_event(delivery, n, item, outcomes[n]) for n, item in enumerate(items)])


def _event(delivery: Delivery, position: int, item: Item, outcome: str) -> Event:
    # A partition has no single fingerprint, and a dismissal is no attempt.
    fingerprint = item.entries[0].after if item.entries[0].name == item.key else None
    attempt = item.failures if outcome == DISMISSED else item.failures + 1
    about_item = item.source, item.key, item.shown_change, attempt, item.since, fingerprint
    return Event(delivery.id, position, delivery.at, *about_item, outcome)


def store_items(cursor: Cursor, delivery: Delivery, items: list[Item]) -> None:
    """Store or replace the copy of a delivery's items. This edits ``delivery``, which the caller must then store."""
    content = packed(msgspec.msgpack.encode(items))
    delivery.size, delivery.has_content = len(content), any(item.data and item.remains for item in items)
    cursor.change("DELETE FROM batches WHERE cursor_id = :cursor AND delivery = :id", id=delivery.id)
    cursor.insert_rows("batches", ("delivery", "items"), [(delivery.id, content)])


def without_content(items: list[Item]) -> list[Item]:
    """Return the items with ``NOT_KEPT`` for their data. A removal keeps its data, which cannot be read again."""
    return [msgspec.structs.replace(item, data=NOT_KEPT) if item.data and item.remains else item for item in items]


def items_of(cursor: Cursor, delivery: Delivery) -> list[Item]:
    """Return the items as they were handed over."""
    content = cursor.value("SELECT items FROM batches WHERE cursor_id = :cursor AND delivery = :id", id=delivery.id)
    try:
        return msgspec.msgpack.decode(unpacked(content, _MOST_UNPACKED), type=list[Item])
    except msgspec.DecodeError as error:
        raise DamagedCursor.because(f"the items of a delivery cannot be read: {error}") from error


def outcomes_of(cursor: Cursor, delivery: Delivery) -> list[str]:
    """Return the outcome of each item, in the order of ``items_of``."""
    sql = "SELECT outcome FROM events WHERE cursor_id = :cursor AND delivery = :id ORDER BY position"
    return cursor.column(sql, id=delivery.id)


def is_running(outcome: str) -> bool:
    return outcome in (RUNNING, RUNNING_AGAIN)


def keys_taken(cursor: Cursor, delivery: Delivery) -> list[str]:
    """
    Return the keys that no other run may get while this delivery is open.

    A replay keeps all its keys. Any other delivery keeps only the keys whose items have no outcome yet.
    """
    condition = "" if delivery.state == REPLAY else "AND outcome IN ('running', 'running_again')"
    sql = f"SELECT COALESCE(long_key, key) FROM events WHERE cursor_id = :cursor AND delivery = :id {condition}"
    return cursor.column(sql, id=delivery.id)


def all_keys_taken(cursor: Cursor) -> set[str]:
    return {key for delivery in cursor.open_deliveries for key in keys_taken(cursor, delivery)}


def delete(cursor: Cursor, ids: list[int]) -> None:
    for table, column in (("deliveries", "id"), ("batches", "delivery"), ("events", "delivery")) if ids else ():
        cursor.change(f"DELETE FROM {table} WHERE cursor_id = :cursor AND {column} IN :ids", ids=ids)
