"""
Names, finds and judges the DAG runs that are started for single items, for ``verdict.py``.

With ``run_dag``, the sensor starts a run for each item, and the item is judged by that run's state and tasks. With
``partitions_to``, Airflow starts the runs of the DAGs that consume the item's partition, and their states alone decide.
In both cases the item stays in flight while any of its runs is queued or running.
"""

from __future__ import annotations

import re
from collections.abc import Mapping

import msgspec

from airflow_provider_sensors.common.items import ITEM_RUN_PREFIX
from airflow_provider_sensors.cursor.model import (
    DONE,
    FAILED,
    FINISHED,
    HANDED_OVER,
    NO_RUN,
    RUNNING,
    SKIPPED,
    UNFINISHED,
    Delivery,
    DownstreamTask,
    Item,
)
from airflow_provider_sensors.delivery.evidence import Evidence
from airflow_provider_sensors.delivery.item_outcome import Outcome
from airflow_provider_sensors.delivery.runs import SKIPPED_ITSELF, WORK, DagRun, Instances, Runs, Task, without_removed

ACTIVE = ("queued", "running")


def run_id_of(delivery: Delivery, item: Item) -> str:
    """
    Return the id of an item's ``run_dag`` run.

    Airflow refuses a second run with the same id, so it is safe to start the run twice. The id is not stored, so a
    change to its form would lose track of the runs that are in flight.
    """
    key = re.sub(r"[^A-Za-z0-9_-]+", "_", item.key)[-100:]
    return f"{ITEM_RUN_PREFIX}{key}__{item.run_key[:12]}__{delivery.id:x}"


def find(delivery: Delivery, items: list[Item], runs: Runs) -> Mapping[str, list[DagRun]]:
    """Return the runs of each key. With ``partitions_to``, a key that has no asset event is left out."""
    if not delivery.run_dag:
        return runs.partition_runs(delivery)
    keys = {run_id_of(delivery, item): item.key for item in items}
    found: dict[str, list[DagRun]] = {item.key: [] for item in items}
    for states in ACTIVE, ("success",), ("failed",):
        for run_id in runs.runs_in(delivery.run_dag, list(keys), states):
            found[keys.pop(run_id)].append(DagRun(delivery.run_dag, run_id, states[0]))
    return found


def judge(delivery: Delivery, started: list[DagRun] | None, known: str, runs: Runs, now: float) -> Outcome:
    """
    Return the outcome of an item from its runs.

    :param started: The runs that ``find`` has found for the item's key, or None if ``find`` left the key out.
    :param known: The outcome that the cursor has. While the run's state agrees with it, no tasks are read again.
    """
    if started is None:
        return Outcome(HANDED_OVER, "Airflow has no event of its partition any more")
    if any(run.state in ACTIVE for run in started):
        return Outcome(RUNNING)
    if failed := next((run for run in started if run.state != "success"), None):
        return Outcome(FAILED) if known == FAILED else _of_failed_run(failed, runs)
    if started and delivery.run_dag:
        return Outcome(known) if known in FINISHED else _of_successful_run(started[0], runs, delivery.clears_done)
    if started:
        return Outcome(DONE)
    if delivery.run_dag:
        return Outcome(UNFINISHED, f"its run of {delivery.run_dag} was not started, or was deleted")
    # Airflow drops a partition whose consumer is paused. That looks the same as a run that has yet to start.
    why = "handed over, but no run has started for its partition; is the consumer paused?"
    return Outcome(RUNNING if now < delivery.retry_at else NO_RUN, why)


def _of_failed_run(run: DagRun, runs: Runs) -> Outcome:
    """Return the failure of an item whose run has failed. The run's tasks are read only for their exception."""
    tasks = runs.ended_tasks(run.dag_id, run.run_id)
    failed = {task_id: instances for task_id, instances in tasks.items() if "failed" in instances.values()}
    outcome = _of_tasks(run, runs, failed, work=[], needs_proof=False)
    return outcome._replace(kind=FAILED, why=f"run {run.run_id} of {run.dag_id} failed")


def _of_successful_run(run: DagRun, runs: Runs, needs_proof: bool) -> Outcome:
    """
    Judge a successful run by its tasks, because Airflow calls a run successful as long as no leaf task has failed.

    :param needs_proof: The item counts as skipped unless a task has processed it, as ``evidence.py`` describes.
    """
    tasks = {task_id: without_removed(each) for task_id, each in runs.ended_tasks(run.dag_id, run.run_id).items()}
    if not needs_proof and all(set(instances.values()) <= {"success"} for instances in tasks.values()):
        return Outcome(DONE)
    # The sensor cannot see this DAG, so each task that starts notes the DAG's shape.
    notes = (note for task_id in tasks for note in runs.xcoms(Task(run.dag_id, run.run_id, task_id), WORK))
    work = [step for step in msgspec.convert(next(notes, []), list[DownstreamTask]) if tasks.get(step.task_id)]
    outcome, where = _of_tasks(run, runs, tasks, work, needs_proof), f"in run {run.run_id} of {run.dag_id}"
    if outcome.kind in (*FINISHED, FAILED):
        return outcome._replace(why=f"{outcome.why} {where}")
    for step in work:
        task, is_skipped = Task(run.dag_id, run.run_id, step.task_id), "skipped" in tasks[step.task_id].values()
        # The task started and was then skipped, but not by its own choice, as when a sensor times out.
        if is_skipped and runs.xcoms(task, WORK) and not runs.xcoms(task, SKIPPED_ITSELF):
            return Outcome(UNFINISHED, f"task {step.task_id} did not finish {where}")
    # Any other skip, as of a task with nothing to expand over, would happen again in a new run. So it finishes the
    # item.
    return Outcome(SKIPPED, f"a task was skipped {where}")


def _of_tasks(
    run: DagRun, runs: Runs, tasks: Mapping[str, Instances], work: list[DownstreamTask], needs_proof: bool
) -> Outcome:
    """Judge the run as a batch of one item, on which every instance works. With no ``work``, every task counts."""
    steps = []
    for step in work or [DownstreamTask(task_id, mapped=True, processes=False) for task_id in tasks]:
        over = "product", ("batch",), ("values", len(tasks[step.task_id]))
        # This run has no sensor, on which a task in a loop could have left its notes.
        steps.append(msgspec.structs.replace(step, mapped=True, over=over, in_loop=False))
    one_item = Delivery(run.dag_id, "", run.run_id, 0, steps, count=1, clears_done=needs_proof)
    [outcome] = Evidence(one_item, runs, tasks).outcomes()
    return outcome._replace(group=None)
