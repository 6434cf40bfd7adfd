"""
Limits what a cursor keeps of its closed deliveries, which serve as the keys' history and for replays.

``prune`` deletes the oldest deliveries whole, each time that a delivery is closed. ``sweep`` runs in a poll, so it also
serves a sensor that has gone quiet. It deletes the deliveries that are older than ``forget_after``, and drops the
content of those whose run has been deleted. Content is the data that the source added to the items, such as a request.
Open deliveries are never touched.
"""

from __future__ import annotations

from airflow_provider_sensors.cursor import batches
from airflow_provider_sensors.cursor.cursor import Cursor
from airflow_provider_sensors.cursor.model import Delivery
from airflow_provider_sensors.delivery.runs import RUN_STATES, Runs

#: Closed deliveries are kept up to these limits and ``forget_after``. The bytes are those of the compressed items.
MOST_DELIVERIES = 500
MOST_BYTES = 75_000_000
#: The most seconds between two checks of whether Airflow still has the runs whose content is kept.
SWEEP_INTERVAL = 3_600


def prune(cursor: Cursor, now: float) -> None:
    """Delete the oldest closed deliveries that are past a limit. The newest closed delivery always stays."""
    sql = "SELECT id, at, size FROM deliveries WHERE cursor_id = :cursor AND state = 'closed' ORDER BY at DESC"
    closed, size = cursor.query(sql), 0
    for number, (_, at, own_size) in enumerate(closed):
        size += own_size
        if number and (number >= MOST_DELIVERIES or size > MOST_BYTES or now - at > cursor.state.rules.forget_after):
            batches.delete(cursor, [row[0] for row in closed[number:]])
            return


def expired(cursor: Cursor, runs: Runs, now: float) -> list[Delivery]:
    """Return the closed deliveries whose content is to be dropped. Return none before the next sweep is due."""
    if now < cursor.state.sweep_at or not cursor.summary.has_content:
        return []
    kept = cursor.select(Delivery, "state = 'closed' AND has_content")
    recent = [each for each in kept if now - each.at <= cursor.state.rules.forget_after]
    needed = {
        (dag_id, run_id)
        for dag_id in {each.dag_id for each in recent}
        for run_id in runs.runs_in(dag_id, [each.run_id for each in recent if each.dag_id == dag_id], RUN_STATES)
    }
    return [each for each in kept if (each.dag_id, each.run_id) not in needed]


def sweep(cursor: Cursor, runs: Runs, now: float) -> None:
    """Delete the deliveries that are too old. Drop the content of deleted runs, whose keys keep their history."""
    since, limit = cursor.summary.history_since, now - cursor.state.rules.forget_after
    if since is not None and since < limit:
        sql = "SELECT id FROM deliveries WHERE cursor_id = :cursor AND state = 'closed' AND at < :limit"
        batches.delete(cursor, cursor.column(sql, limit=limit))
    for delivery in expired(cursor, runs, now):
        batches.store_items(cursor, delivery, batches.without_content(batches.items_of(cursor, delivery)))
        cursor.update([delivery])
    if now >= cursor.state.sweep_at and cursor.summary.has_content:
        cursor.state.sweep_at = now + min(SWEEP_INTERVAL, cursor.state.rules.forget_after / 10)
