"""
Defines ``Runs``, the interface through which the provider reads Airflow's runs, task states and XComs.

``runtime/airflow_api.py`` implements it for tasks and triggers, and ``admin/db/runs.py`` for the API server and the
command line. The test harness and the preview have stand-ins. The module also names the XCom keys of the notes, in
which a downstream task records what its state in Airflow does not show. ``runtime/task_notes.py`` writes the notes.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from airflow_provider_sensors.cursor.model import Delivery

#: Every state that a run can have.
RUN_STATES = ("queued", "running", "success", "failed")
#: The map index of the only instance of a task that is not mapped, or is not expanded yet.
NOT_MAPPED = -1
#: The state of each instance of a task, by map index.
Instances = Mapping[int, str | None]

ENDED = frozenset({"success", "failed", "skipped", "upstream_failed", "removed"})
UNSUCCESSFUL = ("failed", "upstream_failed", "skipped")
#: The XCom keys under which a task notes that it has started, and that it has skipped itself. Each note is
#: ``[map index, inputs]``. In a ``STARTED`` note, ``inputs`` counts the results of the mapped tasks that the task is
#: expanded over. In a ``SKIPPED_ITSELF`` note it is 0.
STARTED, SKIPPED_ITSELF = "sensor_work_started", "sensor_work_skipped"
#: The XCom key under which a task notes its exception, as ``[index, type and message, is AirflowFailException]``.
RAISED = "sensor_work_raised"
#: The XCom key under which each task of a ``run_dag`` run describes its DAG's tasks, which the sensor cannot see.
WORK = "sensor_work"
#: Airflow's XCom keys for a task's result, and for what a branch or a short-circuit decided.
RESULT, DECISION = "return_value", "skipmixin_key"


class Task(NamedTuple):
    """One task in one run, which is the address of that task's XComs."""

    dag_id: str
    run_id: str
    task_id: str

    @classmethod
    def of(cls, delivery: Delivery) -> Task:
        """Return the sensor's task in the run that was given ``delivery``."""
        return cls(delivery.dag_id, delivery.run_id, delivery.task_id)


class DagRun(NamedTuple):
    dag_id: str
    run_id: str
    state: str


def loop_key(task_id: str, index: int) -> str:
    """
    Return the XCom key under which an instance in a ``task_group.loop()`` keeps its latest note.

    Airflow does not show a loop's XComs to other runs, so the note is copied to the sensor's task. The value is the
    note's own XCom key, followed by the note.
    """
    return f"sensor_work:{task_id}:{index}"


def without_removed(instances: Instances) -> Instances:
    """Leave out the instances that Airflow keeps of a task that has left the DAG, or of a list that has shrunk."""
    return {index: state for index, state in instances.items() if state != "removed"}


def obstacle_of(dag_id: str, paused: bool | None) -> str:
    """Say why a DAG cannot run, or return "" if it can. ``paused`` is None for a DAG that does not exist."""
    return f"there is no DAG {dag_id}" if paused is None else f"the DAG {dag_id} is paused" if paused else ""


class Runs:
    """
    Read-only questions about Airflow's runs and tasks.

    A subclass must define ``run_state`` and ``task_states``. The other defaults suit a stand-in that has no XComs, no
    partitions and no paused DAGs.
    """

    def run_state(self, dag_id: str, run_id: str) -> str:
        """Return "queued", "running", "success" or "failed". A run that no longer exists counts as failed."""
        raise NotImplementedError

    def task_states(self, dag_id: str, run_id: str, task_ids: Sequence[str]) -> Mapping[str, Instances]:
        """Return the instances of each task. A task or run that does not exist has none."""
        raise NotImplementedError

    def ended_at(self, delivery: Delivery) -> float | None:
        """
        Return the latest time at which Airflow can have ended a delivery's tasks. Grace periods count from this time.

        None means that no task can outlive its run, as in the test harness, so no grace period is needed.
        """
        return None

    def ended_tasks(self, dag_id: str, run_id: str) -> Mapping[str, Instances]:
        """Return the instances of all the tasks of a run that has ended."""
        return {}

    def count_unsuccessful(self, dag_id: str, run_ids: Sequence[str]) -> int:
        """Count the task instances of these runs that are ``UNSUCCESSFUL``."""
        return 0

    def xcom(self, task: Task, key: str, index: int) -> Any:
        """Return one instance's XCom as the database has it, or None."""
        return None

    def value(self, task: Task, key: str, index: int) -> Any:
        """Return one instance's XCom, read through the XCom backend."""
        return self.xcom(task, key, index)

    def xcoms(self, task: Task, key: str) -> list[Any]:
        """Return the XCom ``key`` of each instance of ``task`` that has such an XCom."""
        return []

    def count_results(self, task: Task) -> int:
        """Count the instances that have returned something."""
        return 0

    def runs_in(self, dag_id: str, run_ids: Sequence[str], states: Sequence[str]) -> set[str]:
        """Return those of ``run_ids`` that exist and have one of ``states``."""
        return {run_id for run_id in run_ids if self.run_state(dag_id, run_id) in states}

    def partition_runs(self, delivery: Delivery) -> Mapping[str, list[DagRun]]:
        """Return the runs of a delivery's partitions, by key. A key that has no asset event is left out."""
        return {}

    def obstacle(self, dag_id: str) -> str:
        """Say why a run of this DAG would not start, or return "" if it would."""
        return ""
