"""
Finds the task instances and runs that worked on one item of one delivery.

The page links to them, and so to their logs, in a key's history. They are read from Airflow at each request, so a run
that has been deleted gives no links.
"""

from __future__ import annotations

from typing import NamedTuple

from airflow_provider_sensors.admin.view import CursorView
from airflow_provider_sensors.cursor import batches
from airflow_provider_sensors.cursor.model import Event
from airflow_provider_sensors.delivery.item_runs import run_id_of
from airflow_provider_sensors.delivery.runs import NOT_MAPPED
from airflow_provider_sensors.delivery.tracing import RunTrace
from airflow_provider_sensors.delivery.verdict import read_tasks

_MOST_INSTANCES = 12
_RUN_STATES = ("failed", "success", "running", "queued")


class TaskLink(NamedTuple):
    """An instance of a task or, with no ``task_id``, a whole run that was started for the key."""

    dag_id: str
    run_id: str
    task_id: str | None
    map_index: int
    state: str | None


def tasks_of(view: CursorView, event: Event) -> list[TaskLink]:
    """Return up to ``_MOST_INSTANCES`` task instances and runs for one delivered item. Failures come first."""
    delivery, runs, found = view.deliveries[event.delivery], view.runs, list[TaskLink]()
    if delivery.run_dag:
        run_id = run_id_of(delivery, batches.items_of(view.cursor, delivery)[event.position])
        states = (each for each in _RUN_STATES if runs.runs_in(delivery.run_dag, [run_id], [each]))
        found += [TaskLink(delivery.run_dag, run_id, None, NOT_MAPPED, state) for state in states]
    elif delivery.partitions_to:
        started = runs.partition_runs(delivery).get(event.key, [])
        found += [TaskLink(run.dag_id, run.run_id, None, NOT_MAPPED, run.state) for run in started]
    tasks = read_tasks(delivery, runs) if delivery.work else {}
    follower = RunTrace(delivery, runs, tasks)
    index, _ = delivery.locate(event.position)
    for step in (step for step in delivery.work if not step.outside):
        own = ((instance, tasks[step.task_id][instance]) for instance in follower.instances(step, index))
        found += [TaskLink(delivery.dag_id, delivery.run_id, step.task_id, *each) for each in own]
    return sorted(found, key=lambda link: link.state != "failed")[:_MOST_INSTANCES]
