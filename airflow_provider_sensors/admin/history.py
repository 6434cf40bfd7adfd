"""
Looks up the keys that a user names, and builds one key's history for the command line, the API and the page.

A history has the key's present states, its last 20 deliveries and the tasks that worked on it. A user may also give the
name of an entry, which stands for the entry's partition. ``selection.py`` uses ``find`` for the keys of a retry or a
dismissal.
"""

from __future__ import annotations

from collections.abc import Collection

from airflow_provider_sensors.admin.errors import Unknown
from airflow_provider_sensors.admin.keys import explain
from airflow_provider_sensors.admin.listing import keys_in
from airflow_provider_sensors.admin.models import Attempt, History
from airflow_provider_sensors.admin.overview import overview_of
from airflow_provider_sensors.admin.sensor import Sensor
from airflow_provider_sensors.admin.tasks import tasks_of
from airflow_provider_sensors.admin.view import SHOWN_AS, CursorView
from airflow_provider_sensors.admin.words import age
from airflow_provider_sensors.common.plain import xcom_problem
from airflow_provider_sensors.cursor.database import short
from airflow_provider_sensors.cursor.keys import STATES, KeyRow, locate
from airflow_provider_sensors.cursor.model import DONE, FAILED, SKIPPED, Event
from airflow_provider_sensors.delivery.chunk_record import traceback_of
from airflow_provider_sensors.runtime.poll.report import last_poll


def history_of(sensor: Sensor, view: CursorView, name: str) -> History:
    """Return the history of the key ``name``, or of the key to which the entry ``name`` belongs."""
    first, *others = explain(view, find(sensor, view, [name])[name])
    events = view.cursor.select(Event, "key = :key ORDER BY at DESC LIMIT 20", key=short(first.key))
    last, traceback = next((each for each in events if each.outcome in (FAILED, DONE, SKIPPED)), None), None
    if last and last.outcome == FAILED and first.state not in ("done", "vanished") and view.shows_errors:
        traceback = traceback_of(view.deliveries[last.delivery], last.position, view.runs)
    seen = overview_of(sensor, view)
    return History(
        **dict(first),
        sensor=f"{seen.health}: {seen.reason}",
        pending=seen.pending,
        also=others,
        deliveries=[_attempt(view, each) for each in events],
        traceback=traceback or None,
    )


def _attempt(view: CursorView, event: Event) -> Attempt:
    delivery = view.deliveries[event.delivery]
    return Attempt(
        at=delivery.at,
        dag_id=delivery.dag_id,
        run_id=delivery.run_id,
        outcome=SHOWN_AS.get(event.outcome, event.outcome),
        change=event.change,
        attempt=event.attempt,
        error=view.if_allowed(event.error),
        tasks=tasks_of(view, event),
    )


def find(sensor: Sensor, view: CursorView, names: Collection[str]) -> dict[str, list[KeyRow]]:
    """
    Return where each key or entry stands, the most urgent state first.

    :raises Unknown: For the first name that the sensor does not know.
    """
    found = locate(view.cursor, [name for name in names if not xcom_problem(name)])
    if (unknown := next((name for name in names if not found.get(name)), None)) is None:
        return found
    if (source := view.cursor.source) is None:
        raise Unknown(f"The sensor knows no key {unknown!r}: it has not read its source yet.")
    # An entry that arrived after the last poll is unknown too, so the message says when that poll was.
    when = f"Its last poll was {age(poll.at)} ago." if (poll := last_poll(sensor.store.asset)) else ""
    known = view.cursor.column("SELECT name FROM present_entries WHERE cursor_id = :cursor AND key IS NOT NULL")
    known += [key for state in STATES for key in keys_in(view, state)]
    raise Unknown(f"The sensor knows no key {unknown!r} in {source.label}.", unknown, known, when)
