"""
Applies the retries and dismissals that release 0.1 or 0.2 had stored for its next poll.

Only a cursor that was converted from one of those releases has such commands, because this release applies a command at
once. ``outcomes.py`` applies them the first time that it records the outcomes of a converted cursor.
"""

from __future__ import annotations

from fnmatch import fnmatchcase

from airflow_provider_sensors.cursor import queue
from airflow_provider_sensors.cursor.cursor import Cursor
from airflow_provider_sensors.cursor.model import QUARANTINED
from airflow_provider_sensors.cursor.snapshot import Snapshot
from airflow_provider_sensors.delivery import commands


def apply(cursor: Cursor, now: float) -> None:
    """Apply and delete the commands. Record the outcomes first, as a command may name an item that has just failed."""
    state, had_command = cursor.state, cursor.state.has_command
    for command in state.old_commands:
        queued = dict(
            cursor.query(
                f"SELECT COALESCE(long_key, key), state FROM items WHERE cursor_id = :cursor AND {queue.QUEUED}"
            )
        )
        keys = {*command.keys, *queued.keys() & command.queued}
        if command.quarantined:
            keys.update(key for key in queued if queued[key] == QUARANTINED)
        if command.pattern:
            tracked = (record.key or name for name, record in Snapshot.of(cursor).records())
            keys.update(key for key in (*queued, *tracked) if fnmatchcase(key, command.pattern))
        (commands.retry if command.action == "retry" else commands.dismiss)(cursor, keys, now)
    state.old_commands, state.has_command = [], had_command
