"""
Implements ``Runs`` with queries of Airflow's database, for the API server and the command line.

``delivery/runs.py`` describes each method. Tasks and triggers use ``runtime/airflow_api.py`` instead. The two must give
the same answers, because a user's command records outcomes just as a poll does.
"""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from airflow.models.asset import AssetEvent
from airflow.models.dag import DagModel
from airflow.models.dagrun import DagRun
from airflow.models.taskinstance import TaskInstance
from airflow.models.xcom import XComModel
from sqlalchemy import func, select
from sqlalchemy.orm import selectinload

from airflow_provider_sensors.compat.cli import through_xcom_backend
from airflow_provider_sensors.cursor.model import Delivery
from airflow_provider_sensors.delivery.runs import ENDED, RESULT, UNSUCCESSFUL, Instances, Runs, Task, obstacle_of
from airflow_provider_sensors.delivery.runs import DagRun as Started

if TYPE_CHECKING:
    from sqlalchemy.orm import Session


class DatabaseRuns(Runs):
    def __init__(self, session: Session) -> None:
        self._session = session

    def run_state(self, dag_id: str, run_id: str) -> str:
        state = self._session.scalar(select(DagRun.state).where(DagRun.dag_id == dag_id, DagRun.run_id == run_id))
        return str(state or "failed")

    def ended_at(self, delivery: Delivery) -> float:
        query = select(DagRun.end_date).filter_by(dag_id=delivery.dag_id, run_id=delivery.run_id)
        ended = None if delivery.has_item_runs else self._session.scalar(query)
        return ended.timestamp() if ended else time.time()

    def task_states(self, dag_id: str, run_id: str, task_ids: Sequence[str]) -> Mapping[str, Instances]:
        return self._instances(dag_id, run_id, TaskInstance.task_id.in_(task_ids))

    def ended_tasks(self, dag_id: str, run_id: str) -> Mapping[str, Instances]:
        return self._instances(dag_id, run_id, TaskInstance.state.in_(ENDED))

    def _instances(self, dag_id: str, run_id: str, condition: Any) -> Mapping[str, Instances]:
        query = select(TaskInstance.task_id, TaskInstance.map_index, TaskInstance.state).where(
            TaskInstance.dag_id == dag_id, TaskInstance.run_id == run_id, condition
        )
        found: dict[str, dict[int, str | None]] = {}
        for task_id, index, state in self._session.execute(query.order_by(TaskInstance.id)):
            found.setdefault(task_id, {})[index] = state
        return found

    def count_unsuccessful(self, dag_id: str, run_ids: Sequence[str]) -> int:
        of_runs = TaskInstance.dag_id == dag_id, TaskInstance.run_id.in_(run_ids), TaskInstance.state.in_(UNSUCCESSFUL)
        return self._session.scalar(select(func.count()).select_from(TaskInstance).where(*of_runs)) or 0

    def xcom(self, task: Task, key: str, index: int) -> Any:
        return next(iter(self.xcoms(task, key, index)), None)

    def value(self, task: Task, key: str, index: int) -> Any:
        stored = self.xcom(task, key, index)
        return None if stored is None else through_xcom_backend(stored)

    def xcoms(self, task: Task, key: str, index: int | None = None) -> list[Any]:
        return [XComModel.deserialize_value(row) for row in self._session.scalars(_xcoms(task, key, index))]

    def count_results(self, task: Task) -> int:
        return self._session.scalar(select(func.count()).select_from(_xcoms(task, RESULT).subquery())) or 0

    def runs_in(self, dag_id: str, run_ids: Sequence[str], states: Sequence[str]) -> set[str]:
        wanted = DagRun.dag_id == dag_id, DagRun.run_id.in_(run_ids), DagRun.state.in_(states)
        return set(self._session.scalars(select(DagRun.run_id).where(*wanted)))

    def partition_runs(self, delivery: Delivery) -> Mapping[str, list[Started]]:
        query = select(AssetEvent).options(selectinload(AssetEvent.created_dagruns))
        query = query.filter_by(
            source_dag_id=delivery.dag_id, source_run_id=delivery.run_id, source_task_id=delivery.task_id
        )
        found: dict[str, list[Started]] = {}
        for event in self._session.scalars(query):
            runs = (Started(run.dag_id, run.run_id, str(run.state)) for run in event.created_dagruns)
            found.setdefault(str(event.partition_key), []).extend(runs)
        return found

    def obstacle(self, dag_id: str) -> str:
        return obstacle_of(dag_id, self._session.scalar(select(DagModel.is_paused).where(DagModel.dag_id == dag_id)))


def _xcoms(task: Task, key: str, index: int | None = None) -> Any:
    return XComModel.get_many(
        run_id=task.run_id, key=key, task_ids=task.task_id, dag_ids=task.dag_id, map_indexes=index
    )
