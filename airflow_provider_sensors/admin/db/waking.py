"""
Wakes a sensor after a user's command, so that the sensor delivers what the command has made due.

A deferred task gets an event for its trigger, and a rescheduled task gets an earlier time. If no task is waiting and
the DAG is not paused, the sensor's watcher gets the event, which starts a run. A sensor that has neither a waiting task
nor a watcher polls only when its task next starts. ``actions.py`` also uses this module to end a removed DAG's run when
its cursor is adopted.
"""

from __future__ import annotations

from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING

from airflow.models.dagrun import DagRun
from airflow.models.taskinstance import TaskInstance
from airflow.models.taskreschedule import TaskReschedule
from airflow.models.trigger import Trigger
from airflow.triggers.base import TriggerEvent
from airflow.utils.sqlalchemy import with_row_locks
from sqlalchemy import select, update

from airflow_provider_sensors.admin.db.catalog import LIVE
from airflow_provider_sensors.admin.sensor import Sensor
from airflow_provider_sensors.cursor.model import Delivery
from airflow_provider_sensors.runtime.check_sensor import SHORTEST_RESCHEDULE

if TYPE_CHECKING:
    from sqlalchemy.orm import Session


def wake(sensor: Sensor, session: Session) -> str:
    """Wake the sensor wherever it waits. Return words for the user that say when it will poll."""
    event = TriggerEvent({"reason": "a user's command is waiting"})
    states = _wake_tasks(sensor, event, session)
    if "running" in states:
        return "The sensor is running. It polls within seconds, and at the latest after one poke interval."
    # A paused DAG's task has been woken too, so that the task polls as soon as the DAG is unpaused.
    if sensor.paused:
        return "The sensor polls after the DAG is unpaused."
    if not states and sensor.watcher is not None:
        Trigger.submit_event(sensor.watcher, event, session=session)
    if sensor.removed or sensor.obstacle not in ("", "no triggerer is running"):  # A woken task needs no triggerer.
        return f"The sensor cannot poll yet, as {sensor.obstacle or 'its DAG has been removed'}."
    if states:
        return "The sensor has been woken, and polls within seconds."
    if sensor.watcher is None:
        return "The sensor is not waiting in any run. It polls when its task next starts."
    return "The DAG has been woken, and the sensor polls in the run that follows."


def end_run(delivery: Delivery, session: Session) -> None:
    """Mark a delivery's run as failed. Its tasks keep their states, which show the items that they have finished."""
    run = update(DagRun).filter_by(dag_id=delivery.dag_id, run_id=delivery.run_id)
    session.execute(run.values(state="failed", end_date=datetime.now(UTC)))


def _wake_tasks(sensor: Sensor, event: TriggerEvent, session: Session) -> set[str]:
    """Wake the sensor's deferred and rescheduled tasks. Return the states of all its tasks that are going to poll."""
    ti = TaskInstance
    query = select(ti.id, ti.state, ti.trigger_id)
    query = query.where(ti.dag_id == sensor.dag_id, ti.task_id == sensor.task_id, ti.state.in_(LIVE))
    # The rows are locked, because a task's trigger may fire at this moment.
    waiting = session.execute(with_row_locks(query, session, of=ti)).all()
    for row in waiting:
        if row.state == "deferred" and row.trigger_id is not None:
            Trigger.submit_event(row.trigger_id, event, session=session)
        elif row.state == "up_for_reschedule":
            latest = select(TaskReschedule).where(TaskReschedule.ti_id == row.id).order_by(TaskReschedule.id.desc())
            if reschedule := session.scalar(latest.limit(1)):
                soonest = reschedule.end_date + timedelta(seconds=SHORTEST_RESCHEDULE)
                reschedule.reschedule_date = min(reschedule.reschedule_date, soonest)
    return {row.state for row in waiting}
