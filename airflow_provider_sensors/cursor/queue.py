"""
Adds, finds and deletes the rows of ``items``, which are a cursor's unfinished changes and its clean-ups.

A clean-up is a copy of an item, which asks the source to move or delete the item's files. ``state.item_count`` counts
the rows that are not clean-ups, and the summary relies on that count. So add and delete such rows only through this
module, which keeps the count right. ``delivery/`` decides when an item changes its state.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import msgspec

from airflow_provider_sensors.cursor.cursor import Cursor
from airflow_provider_sensors.cursor.database import short
from airflow_provider_sensors.cursor.model import CLEAN_UP, Item
from airflow_provider_sensors.cursor.order import rank_of

#: A key of a source has at most one item in these states.
QUEUED = "state IN ('waiting', 'following', 'quarantined')"


def add(cursor: Cursor, items: Sequence[Item]) -> None:
    """Store new items. This gives each item an id and, with ``ordered=True``, a rank."""
    state = cursor.state
    for item in items:
        item.id = state.last_item = state.last_item + 1
        state.item_count += item.state != CLEAN_UP
        if state.rules.ordered:
            item.rank = rank_of(state, item.key)
    cursor.insert(items)


def delete(cursor: Cursor, items: Sequence[Item]) -> None:
    if items:
        cursor.change("DELETE FROM items WHERE cursor_id = :cursor AND id IN :ids", ids=[item.id for item in items])
        cursor.state.item_count -= sum(item.state != CLEAN_UP for item in items)


def delete_where(cursor: Cursor, condition: str, **values: object) -> None:
    """Delete the items that meet ``condition``, which must leave out the clean-ups."""
    deleted = cursor.change(f"DELETE FROM items WHERE cursor_id = :cursor AND {condition}", **values)
    cursor.state.item_count -= deleted


def queued(cursor: Cursor, source: int, keys: Iterable[str]) -> dict[str, Item]:
    """Return the items for some keys of a source that are waiting, following or quarantined."""
    if not cursor.state.item_count:
        return {}
    found = cursor.select(Item, f"source = :source AND key IN :keys AND {QUEUED}", source=source, keys=_short(keys))
    return {item.key: item for item in found}


def in_flight(cursor: Cursor, keys: Iterable[str]) -> dict[str, Item]:
    """Return the items in flight for these keys. A key has at most one, whichever source it is from."""
    if not cursor.open_deliveries:
        return {}
    return {item.key: item for item in cursor.select(Item, "key IN :keys AND state = 'in_flight'", keys=_short(keys))}


def ask_clean_up(cursor: Cursor, items: Iterable[Item], kind: str, now: float) -> None:
    """Queue a clean-up for each item, due at once. ``kind`` is ``ARCHIVE``, ``QUARANTINE`` or ``RETURN``."""
    add(cursor, [msgspec.structs.replace(item, state=CLEAN_UP, clean_up=kind, since=now, due=now) for item in items])


def _short(keys: Iterable[str]) -> list[str]:
    """Return the keys as the column holds them, which cuts a long key. ``Item.key`` is always the whole key."""
    return list(map(short, keys))
