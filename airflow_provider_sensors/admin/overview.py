"""
Works out a sensor's health, counts, incidents and latest deliveries, for the command line, the API and the page.

The facts come from the cursor, from the record of the last poll and from Airflow's database, and the source is never
read. If several things are wrong, the first that ``_problems`` yields decides the health and the reason. An argument
named ``deliveries`` is the most deliveries to include.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from functools import partial

from airflow_provider_sensors.admin.errors import EXPLAINED
from airflow_provider_sensors.admin.listing import counts_of
from airflow_provider_sensors.admin.models import WORST_FIRST, Batch, Details, Health, Incident, Pending
from airflow_provider_sensors.admin.sensor import Sensor
from airflow_provider_sensors.admin.view import SHOWN_AS, CursorView
from airflow_provider_sensors.alerts.incidents import present
from airflow_provider_sensors.common.errors import CursorUnavailable
from airflow_provider_sensors.cursor.cursor import Cursor
from airflow_provider_sensors.cursor.homes import name_of
from airflow_provider_sensors.cursor.model import ASKED, Delivery, with_error
from airflow_provider_sensors.delivery import reprocessing
from airflow_provider_sensors.delivery.commands import listed, pending_retries
from airflow_provider_sensors.delivery.item_runs import ACTIVE
from airflow_provider_sensors.runtime.poll.report import LastPoll, in_words, lacking, last_poll, size_advice, trouble


def overview(sensor: Sensor, deliveries: int = 0) -> Details:
    return overviews([sensor], deliveries)[0]


def overviews(sensors: Iterable[Sensor], deliveries: int = 0) -> list[Details]:
    """
    Return an overview of each sensor. A sensor whose cursor cannot be read is shown as broken.

    Once a cursor's database has failed to answer, the other sensors with that connection do not wait for it again.
    """
    found, unreachable = [], dict[str | None, Exception]()
    for sensor in sensors:
        try:
            if unreachable and (earlier := unreachable.get(sensor.store.sensor.conn_id)):
                raise earlier
            found.append(sensor.read(partial(overview_of, sensor, deliveries=deliveries)))
        except EXPLAINED as error:
            found.append(unreadable(sensor, error))
            if isinstance(error, CursorUnavailable) and (conn_id := sensor.store.sensor.conn_id):
                unreachable[conn_id] = error
    return found


def unreadable(sensor: Sensor, error: Exception) -> Details:
    return Details(dag_id=sensor.dag_id, task_id=sensor.task_id, health="broken", reason=str(error))


def overview_of(sensor: Sensor, view: CursorView, deliveries: int = 0) -> Details:
    cursor, store, poll = view.cursor, sensor.store, last_poll(sensor.store.asset)
    counts, source, retried = cursor.counts(), cursor.source, pending_retries(cursor)
    if ASKED in cursor.summary.redeliver:  # A finished key that has been retried is waiting, but has no item yet.
        counts = counts._replace(**counts_of(view, ["waiting"]))
    incidents = []
    for each in present(cursor, view.now):
        shown = each._replace(error=view.if_allowed(each.error) or "").with_error()
        incidents.append(Incident.model_validate(shown, from_attributes=True))
    # The line is built afresh, because the line that the last poll logged has the counts of that time.
    line = "; ".join(filter(None, [in_words(counts), lacking(source), reprocessing.progress(cursor)]))
    is_busy = counts.waiting or counts.in_flight or cursor.state.has_command or lacking(source)
    calm: Health = "attention" if incidents else "waiting" if is_busy else "healthy" if poll else "new"
    problems = _problems(sensor, view, poll, incidents)
    health, reason = next(problems, (calm, line if source or poll else "it has not read its source yet"))
    return Details(
        dag_id=sensor.dag_id,
        task_id=sensor.task_id,
        health=health,
        reason=reason or line,
        source=source.label if source else "",
        last_look=poll.at if poll else None,
        last_line=poll.reason if poll else None,
        cursor_in=name_of(store.cursors.home_of(store.tag.cursor)) if store.tag else None,
        **counts._asdict(),
        oldest_waiting=counts.oldest,
        incidents=incidents,
        pending=[Pending(command=f"retry {listed(retried)}")] if retried else [],
        unmet=cursor.state.unmet or None,
        advice=size_advice(cursor) or None,
        deliveries=list(_batches(view, deliveries)),
    )


def _problems(
    sensor: Sensor, view: CursorView, poll: LastPoll | None, incidents: list[Incident]
) -> Iterator[tuple[Health, str]]:
    """Yield a health and a reason for each problem, the most pressing first. For "", the caller shows the counts."""
    cursor = view.cursor
    if sensor.removed:
        yield "removed", "its DAG is no longer in any DAG file"
    if sensor.obstacle:
        yield "broken", sensor.obstacle
    if sensor.paused:
        yield "paused", poll.reason if poll and poll.health == "error" else ""
    if poll and poll.health != "ok":
        yield "broken", f"cannot read the source: {poll.reason}" if poll.health == "fault" else poll.reason
    if problem := _delivery_problem(sensor, view):
        yield "broken", problem
    # A failed task keeps the sensor broken until a later poll finds no work for the task. A later poll that finds work
    # proves nothing, because a watcher goes on polling while the task fails. A reset, an import or an adoption deletes
    # the record of the last poll, and also counts as a recovery.
    recovered = poll.idle and poll.at > sensor.ended_at if poll else cursor.state.has_command
    if sensor.task_state == "failed" and not recovered:
        yield "broken", f"its task failed in run {sensor.run_id}"
    if incidents and incidents[0].kind in ("stuck", "overdue"):
        yield "broken" if incidents[0].cause == "source" else "attention", incidents[0].message


def _delivery_problem(sensor: Sensor, view: CursorView) -> str:
    """Say what keeps the sensor from finishing items or sending alerts, or return "" if nothing does."""
    cursor, alerts = view.cursor, view.cursor.state.alerts
    for delivery in abandoned(sensor, cursor):
        return (
            f"run {delivery.run_id} has items in flight and will never end, as its DAG {delivery.dag_id} has been "
            f"removed. To end it, run `airflow sensors adopt {sensor.dag_id} {sensor.task_id} {cursor.id}`."
        )
    if (failing := cursor.summary.failing) and not (cursor.state.obstacle or cursor.summary.blocker):
        return with_error(trouble(cursor), view.if_allowed(failing.error) or "")
    is_unsent = alerts.unsent and alerts.problem
    return trouble(cursor) or (f"an alert was not sent, and will be tried again: {alerts.problem}" if is_unsent else "")


def abandoned(sensor: Sensor, cursor: Cursor) -> list[Delivery]:
    """Return the deliveries to unfinished runs of removed DAGs. Airflow never ends such a run."""
    of_removed = (each for each in cursor.open_deliveries if each.dag_id in sensor.removed_dags)
    return [each for each in of_removed if sensor.runs.run_state(each.dag_id, each.run_id) in ACTIVE]


def _batches(view: CursorView, most: int) -> Iterator[Batch]:
    """Yield the latest deliveries, the newest first."""
    tallies = {each: Counter[str]() for each in list(view.deliveries)[:most]} if most else {}
    sql = """SELECT delivery, outcome, COUNT(*) FROM events
        WHERE cursor_id = :cursor AND delivery IN :ids GROUP BY delivery, outcome"""
    for delivery, outcome, count in view.cursor.query(sql, ids=list(tallies)):
        tallies[delivery][SHOWN_AS.get(outcome, outcome)] += count
    for number, tally in tallies.items():
        if tally:
            delivery, worst = view.deliveries[number], min(tally, key=WORST_FIRST.index)
            yield Batch(at=delivery.at, dag_id=delivery.dag_id, run_id=delivery.run_id, outcome=worst, **tally)
