"""
Stores grace periods, which are short times in which a key is not delivered to another run.

A task that was marked as failed, or whose run timed out, goes on running until Airflow has stopped it. So
``outcomes.py`` starts a grace period for each unfinished key whose task may still be running. ``picking.py`` and
``delivering.py`` wait for the period to end.
"""

from __future__ import annotations

from collections.abc import Iterable

from airflow_provider_sensors.cursor.cursor import Cursor
from airflow_provider_sensors.cursor.database import short


def start(cursor: Cursor, keys: Iterable[str], ends_at: float, now: float) -> None:
    """Keep ``keys`` from other runs until ``ends_at``. A grace period that ends later is not shortened."""
    cursor.change("DELETE FROM grace_periods WHERE cursor_id = :cursor AND ends_at <= :now", now=now)
    cursor.change_each(
        """INSERT INTO grace_periods VALUES (:cursor, :key, :ends_at)
        ON CONFLICT (cursor_id, key) DO UPDATE SET ends_at = :ends_at WHERE grace_periods.ends_at < :ends_at""",
        [{"key": short(key), "ends_at": ends_at} for key in keys if ends_at > now],
    )


def current(cursor: Cursor, now: float) -> dict[str, float]:
    """Return the end of each grace period that is not over, by its key as ``short`` spells it."""
    sql = "SELECT key, ends_at FROM grace_periods WHERE cursor_id = :cursor AND ends_at > :now"
    return dict(cursor.query(sql, now=now))
