"""
Asks Airflow whether a delivery's tasks have ended and, if so, how each item ended. The answer is a verdict.

``evidence.py`` judges the tasks of the sensor's own run, and ``item_runs.py`` judges the runs that ``run_dag`` or
``partitions_to`` starts for single items. This module combines the two and stores nothing: ``outcomes.py`` records the
verdict. The trigger uses ``goes_on`` and ``is_stalled`` to decide when to wake a worker.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from airflow_provider_sensors.cursor import batches
from airflow_provider_sensors.cursor.cursor import Cursor
from airflow_provider_sensors.cursor.model import BLOCKED, FINISHED, RUNNING, UNFINISHED, Delivery
from airflow_provider_sensors.delivery import item_runs
from airflow_provider_sensors.delivery.evidence import Evidence
from airflow_provider_sensors.delivery.item_outcome import Outcome, worst
from airflow_provider_sensors.delivery.runs import ENDED, NOT_MAPPED, Instances, Runs, without_removed


class Verdict(NamedTuple):
    #: The outcome of each item, in the order of the batch. It is empty while tasks of the sensor's own run go on.
    outcomes: Sequence[Outcome] = ()
    #: The delivery's run has been cleared and waits to start again. It may need the sensor that asks to give way.
    stalled: bool = False
    #: The DAG and run id of the runs, other than the sensor's own, that left their item unfinished.
    failed_runs: Sequence[tuple[str, str]] = ()


def judge(delivery: Delivery, cursor: Cursor, runs: Runs, now: float) -> Verdict:
    """Judge a delivery by the sensor's own run, and by the runs that ``run_dag`` or ``partitions_to`` has led to."""
    verdict = _of_own_run(delivery, runs)
    if not verdict.outcomes or not delivery.has_item_runs:
        return verdict
    items, stored = batches.items_of(cursor, delivery), batches.outcomes_of(cursor, delivery)
    started = item_runs.find(delivery, items, runs)
    outcomes, failed_runs = [], list[tuple[str, str]]()
    for item, in_own_run, known in zip(items, verdict.outcomes, stored, strict=True):
        outcome = item_runs.judge(delivery, started.get(item.key), known, runs, now)
        if outcome.kind not in (*FINISHED, RUNNING):
            failed_runs += [(run.dag_id, run.run_id) for run in started[item.key]]
        # If the run of ``run_dag`` is all that an item needs, it counts even if the sensor crashed after starting it.
        outcomes.append(worst([in_own_run, outcome]) if delivery.work or delivery.partitions_to else outcome)
    return Verdict(outcomes, failed_runs=failed_runs)


def read_tasks(delivery: Delivery, runs: Runs) -> Mapping[str, Instances]:
    """Return the instances of the sensor and of its downstream tasks. A task that no longer exists has none."""
    task_ids = [delivery.task_id, *(step.task_id for step in delivery.work)]
    found = runs.task_states(delivery.dag_id, delivery.run_id, task_ids)
    return {task_id: without_removed(found.get(task_id, {})) for task_id in task_ids}


def goes_on(run_state: str, tasks: Mapping[str, Instances]) -> bool:
    """
    Say whether any of ``tasks`` may still run.

    A task that has no instances may have been renamed, so it counts as unfinished for as long as the run is running.
    """
    states = {state for instances in tasks.values() for state in instances.values()}
    if run_state == "queued" or "running" in states:
        return True
    return run_state == "running" and not (states <= ENDED and all(tasks.values()))


def is_stalled(delivery: Delivery, run_state: str, tasks: Mapping[str, Instances]) -> bool:
    """Say whether a delivery's run, or the sensor in it, has been cleared and waits for its turn."""
    sensor = tasks[delivery.task_id].get(NOT_MAPPED, "removed")
    return run_state == "queued" or (run_state == "running" and sensor not in {*ENDED, "running"})


def _of_own_run(delivery: Delivery, runs: Runs) -> Verdict:
    # The run's state is read first. If the run has ended by then, the states of its tasks are final.
    run_state, tasks = runs.run_state(delivery.dag_id, delivery.run_id), read_tasks(delivery, runs)
    if goes_on(run_state, tasks):
        return Verdict(stalled=is_stalled(delivery, run_state, tasks))
    if any(tasks.values()):
        return of_tasks(delivery, runs, tasks)
    gone = Outcome(UNFINISHED, "its run's tasks were deleted before their outcome was recorded")
    recorded = delivery.recorded or [UNFINISHED] * delivery.count
    return Verdict([Outcome(kind) if kind in FINISHED else gone for kind in recorded])


def of_tasks(delivery: Delivery, runs: Runs, tasks: Mapping[str, Instances]) -> Verdict:
    """Judge a delivery by the given states of its own run's tasks, as if they were final. Items' runs do not count."""
    if tasks[delivery.task_id].get(NOT_MAPPED, "success") != "success":
        return Verdict([Outcome(UNFINISHED, "the sensor did not hand it over")] * delivery.count)
    proving = {step.task_id: tasks[step.task_id] for step in delivery.work if step.task_id not in delivery.leftover}
    outcomes = list(Evidence(delivery, runs, proving).outcomes())
    if any(each.is_failure and not each.is_batch_level for each in outcomes):
        outcomes = list(map(_beside_a_failed_item, outcomes))
    if all(each.kind == BLOCKED for each in outcomes):
        # No item of this batch is at fault, so the cause is elsewhere, such as another sensor's item. A blocked item is
        # due at once, but an unfinished item pauses first, in case the cause remains.
        outcomes = [each._replace(kind=UNFINISHED) for each in outcomes]
    return Verdict(outcomes)


def _beside_a_failed_item(outcome: Outcome) -> Outcome:
    """Turn a batch-level failure into a block, because the task may only have lacked a failed item's result."""
    if outcome.is_failure and outcome.is_batch_level:
        return Outcome(BLOCKED, f"{outcome.why}, as did another item")
    return outcome
