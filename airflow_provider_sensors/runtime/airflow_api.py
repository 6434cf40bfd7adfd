"""
Reads and writes Airflow's runs, task states and XComs for a task or a trigger.

Tasks and triggers cannot use Airflow's database, so every call goes through the execution API. A refused request raises
``CursorUnavailable``, a transient error, except in ``set_value`` and where a function expects the refusal. A *note* is
a small XCom that goes straight to Airflow's database, and a *value* is an XCom that goes through the XCom backend.
"""

from __future__ import annotations

import contextlib
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from http import HTTPStatus
from typing import Any

from airflow.sdk.exceptions import AirflowRuntimeError

from airflow_provider_sensors.compat.execution import (
    RuntimeTaskInstance,
    ServerResponseError,
    XCom,
    comms,
    task_runner,
)
from airflow_provider_sensors.cursor.model import Delivery
from airflow_provider_sensors.delivery.runs import (
    NOT_MAPPED,
    RESULT,
    UNSUCCESSFUL,
    DagRun,
    Instances,
    Runs,
    Task,
    obstacle_of,
)
from airflow_provider_sensors.runtime.airflow_stores import api_faults

_INDEXED = re.compile(r"(.+)_(\d+)")
#: The most run ids or task ids in one request. They travel in a URL, whose length is limited.
_IDS_PER_CALL = 50


@contextlib.contextmanager
def overlooking(status: int) -> Iterator[None]:
    """Leave the block quietly if the API server answers with the HTTP ``status``. Any other refusal is raised."""
    with api_faults():
        try:
            yield
        except (AirflowRuntimeError, ServerResponseError) as error:  # The latter is raised under dag.test().
            detail = error.error.detail if isinstance(error, AirflowRuntimeError) else vars(error.response)
            if (detail or {}).get("status_code") != status:
                raise


def _ask_xcom(question: Any, task: Task, key: str, **options: Any) -> Any:
    """Send a request for XComs. Return None if Airflow will never serve it, as for a loop's XComs in another run."""
    with overlooking(HTTPStatus.BAD_REQUEST):
        return task_runner.SUPERVISOR_COMMS.send(question(key=key, **task._asdict(), **options))
    return None


def _send(message: Any) -> Any:
    with api_faults():
        return task_runner.SUPERVISOR_COMMS.send(message)


def _in_calls(ids: Sequence[str]) -> list[list[str]]:
    return [list(ids[n : n + _IDS_PER_CALL]) for n in range(0, len(ids), _IDS_PER_CALL)]


def is_running_here(ti: Any) -> bool:
    """Say whether ``ti`` runs in this process. The scheduler and the API server give listeners a database row."""
    return isinstance(ti, RuntimeTaskInstance)


def push(ti: Any, key: str, value: Any) -> None:
    """Store a note of the running task."""
    set_note(Task(ti.dag_id, ti.run_id, ti.task_id), key, value, ti.map_index)


def set_note(task: Task, key: str, value: Any, index: int = NOT_MAPPED) -> None:
    """Store an XCom in the database, whatever the XCom backend."""
    _send(comms.SetXCom(key=key, value=value, map_index=index, **task._asdict()))


def set_value(task: Task, key: str, value: Any) -> None:
    """Store an XCom of another task, which is not mapped, through the XCom backend."""
    XCom.set(key=key, value=value, **task._asdict())


def start_run(dag_id: str, run_id: str, conf: dict[str, Any]) -> None:
    """Start a run, unless it exists."""
    _send(comms.TriggerDagRun(dag_id=dag_id, run_id=run_id, conf=conf))


class AirflowRuns(Runs):
    """
    Answers the questions of ``Runs`` through the execution API.

    A task can call every method. A trigger can call only the methods that ask for states and counts.
    """

    def count_runs(self, dag_id: str, states: Sequence[str], *run_ids: str) -> int:
        """Count the DAG's runs that are in one of ``states``. With no ``run_ids``, all of its runs are considered."""
        with api_faults():
            return RuntimeTaskInstance.get_dr_count(dag_id, run_ids=list(run_ids) or None, states=list(states))

    def count_tasks(self, dag_id: str, task_ids: list[str] | None, states: Sequence[str], *run_ids: str) -> int:
        """Count the task instances in ``states``. None stands for all tasks, and no ``run_ids`` for all runs."""
        with api_faults():
            runs = list(run_ids) or None
            return RuntimeTaskInstance.get_ti_count(dag_id, task_ids=task_ids, run_ids=runs, states=list(states))

    def count_unsuccessful(self, dag_id: str, run_ids: Sequence[str]) -> int:
        return sum(self.count_tasks(dag_id, None, UNSUCCESSFUL, *some) for some in _in_calls(run_ids))

    def runs_in(self, dag_id: str, run_ids: Sequence[str], states: Sequence[str]) -> set[str]:
        # Asking for the state of each run would take a call for each, and fail for a deleted run. So this counts the
        # matching runs, and splits the list in two unless all or none of them match.
        if 0 < len(run_ids) <= _IDS_PER_CALL:
            count = self.count_runs(dag_id, states, *run_ids)
            if count in (0, len(run_ids)):
                return set(run_ids) if count else set()
        halves = (run_ids[: len(run_ids) // 2], run_ids[len(run_ids) // 2 :])
        return {run_id for half in halves if half for run_id in self.runs_in(dag_id, half, states)}

    def xcom(self, task: Task, key: str, index: int) -> Any:
        return getattr(_ask_xcom(comms.GetXCom, task, key, map_index=index), "value", None)

    def xcoms(self, task: Task, key: str) -> list[Any]:
        return getattr(_ask_xcom(comms.GetXComSequenceSlice, task, key, start=None, stop=None, step=None), "root", [])

    def count_results(self, task: Task) -> int:
        return int(_send(comms.GetXComCount(key=RESULT, **task._asdict())).len)

    def value(self, task: Task, key: str, index: int) -> Any:
        with overlooking(HTTPStatus.BAD_REQUEST):
            return XCom.get_one(key=key, map_index=index, **task._asdict())
        return None

    def partition_runs(self, delivery: Delivery) -> Mapping[str, list[DagRun]]:
        # Only the asset events from around the delivery or its replay are read. The margins allow for clocks that
        # differ.
        after = datetime.fromtimestamp(delivery.at - 600, UTC)
        before = datetime.fromtimestamp(max(delivery.at, delivery.replayed_at) + 3_600, UTC)
        found: dict[str, list[DagRun]] = {}
        asked = comms.GetAssetEventByAsset(name=delivery.partitions_to, uri=None, after=after, before=before)
        for event in _send(asked).asset_events:
            if Task(event.source_dag_id, event.source_run_id, event.source_task_id) == Task.of(delivery):
                runs = (DagRun(run.dag_id, run.run_id, run.state) for run in event.created_dagruns)
                found.setdefault(event.partition_key, []).extend(runs)
        return found

    def obstacle(self, dag_id: str) -> str:
        with overlooking(HTTPStatus.NOT_FOUND):
            return obstacle_of(dag_id, RuntimeTaskInstance.get_dag(dag_id).is_paused)
        return obstacle_of(dag_id, None)

    def states_by_run(self, dag_id: str, task_ids: list[str], run_id: str | None = None) -> dict[str, Any]:
        with api_faults():
            return RuntimeTaskInstance.get_task_states(dag_id, task_ids=task_ids, run_ids=[run_id] if run_id else None)

    def run_state(self, dag_id: str, run_id: str) -> str:
        # Asking for the state of a deleted run is an error, so this counts runs instead. The states are tried in the
        # order in which a run passes them, so a run that moves on between two calls is not missed.
        states = ("queued", "running", "success")
        return next((state for state in states if self.count_runs(dag_id, [state], run_id)), "failed")

    def ended_at(self, delivery: Delivery) -> float:
        dag_id, run_id = delivery.dag_id, delivery.run_id
        if delivery.has_item_runs or not self.count_runs(dag_id, ["success", "failed"], run_id):
            return time.time()
        run = _send(comms.GetDagRun(dag_id=dag_id, run_id=run_id))
        return run.end_date.timestamp() if run.end_date else time.time()

    def ended_tasks(self, dag_id: str, run_id: str) -> Mapping[str, Instances]:
        found: dict[str, dict[int, str | None]] = {}
        with api_faults():
            for each in RuntimeTaskInstance.get_task_breadcrumbs(dag_id, run_id):
                found.setdefault(each["task_id"], {})[each["map_index"]] = each["state"]
        return found

    def task_states(self, dag_id: str, run_id: str, task_ids: Sequence[str]) -> Mapping[str, Instances]:
        # Airflow's answer names instance 1 of the task "a" as "a_1". If another task has the id "a_1", the two could
        # not be told apart, so that task gets a request of its own.
        alone = [each for each in task_ids if (match := _INDEXED.fullmatch(each)) and match[1] in task_ids]
        others = [each for each in task_ids if each not in alone]
        found: dict[str, dict[int, str | None]] = {}
        for asked in _in_calls(others) + [[each] for each in alone]:
            for name, state in self.states_by_run(dag_id, asked, run_id).get(run_id, {}).items():
                task_id, _, index = (name, "", NOT_MAPPED) if name in asked else name.rpartition("_")
                found.setdefault(task_id, {})[int(index)] = state
        return found
