"""
Lets the tasks downstream of a change sensor note how they ran, and lets the last of them record the batch's outcomes.

``listener.py`` calls ``note`` in each task's own process. A *note* is an XCom for what Airflow's state of a task does
not show: that the task started, that it skipped itself, or what it raised. The last task to end stores the outcomes in
the cursor, where they outlast the run, and does the clean-ups if it can; the next poll does whatever is left. In a run
that a sensor has started for its ``run_dag``, each task also notes the tasks of its DAG, which the sensor cannot see.
"""

from __future__ import annotations

import contextlib
import time
from collections.abc import Mapping
from typing import Any

import msgspec
from airflow.sdk import BaseSensorOperator
from airflow.sdk.exceptions import AirflowFailException

from airflow_provider_sensors.common.errors import CursorConflict
from airflow_provider_sensors.common.items import ITEM_RUN_PREFIX
from airflow_provider_sensors.common.redaction import error_line
from airflow_provider_sensors.cursor.model import Delivery, DownstreamTask
from airflow_provider_sensors.delivery import verdict
from airflow_provider_sensors.delivery.delivering import Run, upgrade_open
from airflow_provider_sensors.delivery.outcomes import Recorder
from airflow_provider_sensors.delivery.runs import (
    NOT_MAPPED,
    RAISED,
    SKIPPED_ITSELF,
    STARTED,
    WORK,
    Instances,
    Runs,
    Task,
    loop_key,
)
from airflow_provider_sensors.delivery.tracing import mapped_sources
from airflow_provider_sensors.runtime import airflow_api
from airflow_provider_sensors.runtime.change_sensor import ChangeSensor
from airflow_provider_sensors.runtime.ownership.owner import open_store
from airflow_provider_sensors.runtime.poll.after_run import commit_and_clean_up
from airflow_provider_sensors.runtime.poll.host import Host
from airflow_provider_sensors.runtime.work import work_of, work_of_item_run

#: How often a task tries to record the outcomes while others write the cursor, and the seconds between two tries.
_TRIES, _PAUSE = 8, 0.5
#: If more task instances than this are under way, a task assumes that it is not the last, and does not read their
#: notes.
_ENDING_AT_ONCE = 16
_UNDER_WAY = ["scheduled", "queued", "running", "deferred", "up_for_retry", "up_for_reschedule"]


def note(ti: Any, state: str, error: BaseException | str | None = None) -> None:
    """
    Leave the notes of ``ti``, and record the batch's outcomes if ``ti`` is the last task to end.

    ``state`` is "running", "success", "skipped" or "failed".
    """
    sensors = (each for each in ti.task.dag.tasks if isinstance(each, ChangeSensor))
    works = {sensor.task_id: work_of(sensor, sensor.done_when) for sensor in sensors}
    steps = {each: step for each, work in works.items() for step in work if step.task_id == ti.task_id}
    index, runs = NOT_MAPPED if ti.map_index is None else ti.map_index, airflow_api.AirflowRuns()
    is_item_run = ti.run_id.startswith(ITEM_RUN_PREFIX)

    def leave(key: str, *note: Any) -> None:
        airflow_api.push(ti, key, [index, *note])
        # Airflow hides a loop's XComs from other runs, so the note is also stored on the sensor's task.
        for sensor_id in (each for each, step in steps.items() if step.in_loop):
            sensor = Task(ti.dag_id, ti.run_id, sensor_id)
            airflow_api.set_note(sensor, loop_key(ti.task_id, index), [key, index, *note])

    if is_item_run and state == "running" and index <= 0:
        airflow_api.push(ti, WORK, msgspec.json.decode(msgspec.json.encode(work_of_item_run(ti.task.dag))))
    # A downstream sensor leaves no note of a start or a skip, as its waiting or giving up says nothing about the item.
    if (steps or is_item_run) and state in ("running", "skipped") and not isinstance(ti.task, BaseSensorOperator):
        # The note counts the results that the task is expanded over. A later poll can tell from that count whether a
        # clear has changed them.
        sources = max(map(mapped_sources, steps.values()), key=len, default=[]) if state == "running" else []
        inputs = sum(runs.count_results(Task(ti.dag_id, ti.run_id, source)) for source in sources)
        leave(STARTED if state == "running" else SKIPPED_ITSELF, inputs)
    if (steps or is_item_run) and isinstance(error, BaseException):
        leave(RAISED, error_line(error), isinstance(error, AirflowFailException))
    for sensor_id, work in works.items() if state != "running" else ():
        # The sensor itself is the last task if no worker will run any of its downstream tasks.
        has_delivered = sensor_id == ti.task_id and state == "success"
        if sensor_id in steps or (has_delivered and _all_empty_tasks(ti.task.dag, work)):
            _record_if_last(ti, index, state, Run(ti.dag_id, sensor_id, ti.run_id, work), runs)


def _all_empty_tasks(dag: Any, work: list[DownstreamTask]) -> bool:
    """Say whether every task in ``work`` is an empty task, which no worker runs. That is true if there are none."""
    return all(dag.get_task(step.task_id).inherits_from_empty_operator for step in work)


def _record_if_last(ti: Any, index: int, state: str, run: Run, runs: airflow_api.AirflowRuns) -> None:
    """If no other task of ``run.work`` is still to end, record the outcomes of the run's open delivery."""
    dag, task_ids = ti.task.dag, [step.task_id for step in run.work]
    under_way = runs.count_tasks(run.dag_id, task_ids, _UNDER_WAY, run.run_id) if task_ids else 0
    # Airflow hears of a success before this is called, and of any other end afterwards.
    ending = {} if state == "success" else {(ti.task_id, index): state}
    if len(ending) < under_way <= _ENDING_AT_ONCE:
        states = runs.task_states(run.dag_id, run.run_id, task_ids)
        ending |= _ending(run, states, runs)
        # Another task may have ended since the count, and left the recording to this one. So count these states again.
        under_way = sum(each in _UNDER_WAY for instances in states.values() for each in instances.values())
    if under_way > len(ending):
        return
    sensor = dag.get_task(run.task_id)
    with contextlib.closing(open_store(sensor)) as store:
        for _ in range(_TRIES):
            with contextlib.suppress(CursorConflict), store.open() as cursor:
                if (delivery := next(filter(run.was_given, cursor.open_deliveries), None)) is None:
                    return
                upgrade_open(cursor, run)
                tasks = _tasks_once_ended(dag, ending | {(ti.task_id, index): state}, delivery, runs)
                if _may_yet_run(dag, delivery, tasks):
                    return
                # While another task has the lease for the clean-ups, a commit here would make that task's commit
                # conflict.
                if cursor.state.clean_up_lease <= time.time():
                    Recorder(cursor, runs, time.time()).record_early(delivery, verdict.of_tasks(delivery, runs, tasks))
                    commit_and_clean_up(sensor, ti, cursor, Host(store, runs, run))
                    return
            time.sleep(_PAUSE)


def _may_yet_run(dag: Any, delivery: Delivery, tasks: dict[str, Instances]) -> bool:
    """Say whether a task has yet to start that, by its trigger rule, can run after a skip or a failure."""
    tolerant = (step for step in delivery.work if not step.needs_all and dag.has_task(step.task_id))
    return any(None in tasks[step.task_id].values() and not _all_empty_tasks(dag, [step]) for step in tolerant)


def _ending(run: Run, states: Mapping[str, Instances], runs: Runs) -> dict[tuple[str, int], str]:
    """Return the state of each instance that has noted its failure or skip, and that Airflow still shows as running."""
    return {
        (task_id, note[0]): state
        for task_id, instances in states.items()
        if "running" in instances.values()
        for key, state in ((RAISED, "failed"), (SKIPPED_ITSELF, "skipped"))
        for note in runs.xcoms(Task(run.dag_id, run.run_id, task_id), key)
        if instances.get(note[0]) == "running"
    }


def _tasks_once_ended(
    dag: Any, ending: dict[tuple[str, int], str], delivery: Delivery, runs: Runs
) -> dict[str, Instances]:
    """Return the states of the run's tasks as they will be once Airflow has heard of all that have ended."""
    tasks = {task_id: dict(instances) for task_id, instances in verdict.read_tasks(delivery, runs).items()}
    for (task_id, index), state in ending.items():
        tasks.setdefault(task_id, {})[index] = state
    for step in delivery.work:  # The scheduler has yet to mark an EmptyOperator whose turn has come.
        ready = all(set(tasks[each].values()) == {"success"} for each in step.upstream if each in tasks)
        is_empty_task = dag.has_task(step.task_id) and _all_empty_tasks(dag, [step])
        if is_empty_task and ready and set(step.upstream) <= tasks.keys():
            tasks[step.task_id] = {n: each or "success" for n, each in tasks[step.task_id].items()}
    return dict(tasks)
