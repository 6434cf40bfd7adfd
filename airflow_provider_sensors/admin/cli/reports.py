"""
Assembles the data that ``airflow sensors list`` and ``airflow sensors show`` print.

``glance`` serves ``list``, and ``show`` serves ``show`` without a key. ``output.py`` does the printing.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from airflow_provider_sensors.admin.listing import counts_of, page_of
from airflow_provider_sensors.admin.models import Details, Filter, Summary
from airflow_provider_sensors.admin.overview import overview_of
from airflow_provider_sensors.admin.sensor import Sensor
from airflow_provider_sensors.admin.view import CursorView
from airflow_provider_sensors.admin.words import age
from airflow_provider_sensors.cursor.keys import STATES


def glance(overviews: list[Details], output: str) -> Any:
    """
    Return a summary row for each sensor.

    A terminal is narrow, so the format "table" gets three tables: the sensors, the reasons of the broken sensors, and
    the incidents.
    """
    rows = [seen.model_dump(mode="json", include={*Summary.model_fields}) for seen in overviews]
    if output != "table" or not rows:
        return rows
    broken, incidents = [], []
    for row, seen in zip(rows, overviews, strict=True):
        row["last_look"] = seen.last_look and f"{age(seen.last_look)} ago"
        ids, reason = {"dag_id": seen.dag_id, "task_id": seen.task_id}, row.pop("reason")
        broken += [ids | {"reason": reason}] if seen.health == "broken" else []
        # An incident's keys are too wide for a table, which leaves out a column that is empty.
        incidents += [ids | each | {"keys": None} for each in row.pop("incidents")]
    return {"sensors": rows, "broken": broken, "incidents": incidents}


def show(sensor: Sensor, states: Collection[str] | None, wanted: Filter, limit: int) -> dict[str, Any]:
    """
    Return a sensor's overview, with up to ``limit`` keys of each selected state.

    With no states and no filter, it lists the latest deliveries, and the keys that are quarantined, rejected, settling
    or waiting for another attempt.
    """
    is_filtered = states or wanted.search or wanted.error

    def read(view: CursorView) -> dict[str, Any]:
        counts = counts_of(view, states or (STATES if is_filtered else ("quarantined", "rejected", "settling")), wanted)
        # Count only the waiting keys that a run has left unfinished. ``page_of`` lists them before the others.
        if not is_filtered:
            sql = """SELECT COUNT(*) FROM items
                WHERE cursor_id = :cursor AND why <> '' AND state IN ('waiting', 'following')"""
            counts["waiting"] = view.cursor.value(sql)
        # The limit is for each state, so that many keys in one state do not hide the keys in another.
        cut = ", ".join(state for state in counts if counts[state] > limit)
        return {
            **overview_of(sensor, view, 0 if is_filtered else limit).model_dump(mode="json"),
            "note": f"Only the first {limit:,} keys are listed of: {cut}. Raise --limit." if cut else None,
            "keys": [key for state in counts for key in page_of(view, {state: counts[state]}, wanted, 0, limit).keys],
        }

    return sensor.read(read)
