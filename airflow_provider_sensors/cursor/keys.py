"""
Looks up the state of given keys, for the page, the commands and the test harness.

It reads the view ``keys``, whose columns ``views.sql`` explains. A key can be in several states at once, as when one
change is in flight and a newer change is waiting. So each key has a list of rows, which is empty for an unknown key.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple

from airflow_provider_sensors.cursor.cursor import Cursor
from airflow_provider_sensors.cursor.database import short


class KeyRow(NamedTuple):
    key: str
    state: str
    why: str
    since: float | None
    delivery: int | None
    outcome: str | None
    attempts: int
    change: str | None
    error: str | None = None
    item: int | None = None
    fingerprint: str | None = None


#: The states of a key, the most urgent first.
STATES = ("quarantined", "rejected", "in_flight", "waiting", "settling", "done", "vanished")


def rows_of(cursor: Cursor, keys: Collection[str]) -> dict[str, list[KeyRow]]:
    """Return a row for each state that each key is in, the most urgent first."""
    sql = f"SELECT {', '.join(KeyRow._fields)} FROM keys WHERE cursor_id = :cursor AND short_key IN :keys"
    rows = map(KeyRow._make, cursor.query(sql, keys=list(map(short, keys))) if keys else ())
    found = defaultdict(list)
    for row in sorted(rows, key=lambda row: STATES.index(row.state)):
        found[short(row.key)].append(row)
    return {key: found[short(key)] for key in keys}


def locate(cursor: Cursor, names: Collection[str]) -> dict[str, list[KeyRow]]:
    """
    Return the rows for each of ``names``, which may be keys or the names of entries.

    An entry that has no rows of its own gets those of its partition. A key that is no longer in the view gets one row
    from its latest delivery, if it had any.
    """
    sql = """SELECT COALESCE(long_name, name), COALESCE(long_key, key) FROM present_entries
        WHERE cursor_id = :cursor AND state IN ('steady', 'open', 'vanished') AND name IN :names AND key IS NOT NULL"""
    partitions = dict(cursor.query(sql, names=list(map(short, names))))
    found = rows_of(cursor, {*names, *partitions.values()})
    return {name: found[name] or found[partitions.get(name, name)] or _former(cursor, name) for name in names}


def _former(cursor: Cursor, key: str) -> list[KeyRow]:
    """Return a "vanished" row that describes a key's latest delivery, or no row if none is on record."""
    sql = """SELECT CASE WHEN source = :source THEN 'gone from the source' ELSE 'only in an earlier source' END,
            since, delivery, outcome, attempt, change
        FROM events WHERE cursor_id = :cursor AND key = :key ORDER BY at DESC LIMIT 1"""
    return [KeyRow(key, "vanished", *row) for row in cursor.query(sql, source=cursor.state.source, key=short(key))]
