"""
Answers, from inside a task, the questions about DAGs and earlier runs that decide which cursor a sensor gets.

``TaskDags`` implements the ``Dags`` protocol of ``claim.py``, which explains each answer. It asks the execution API,
and may parse the task's own DAG file again. It never imports another DAG file, so it cannot tell whether a sensor in
another file still exists.
"""

from __future__ import annotations

import os
from functools import cached_property
from http import HTTPStatus
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from airflow_provider_sensors.compat.dags import parse_file
from airflow_provider_sensors.delivery.runs import NOT_MAPPED, RESULT, Task
from airflow_provider_sensors.runtime.airflow_api import AirflowRuns, overlooking
from airflow_provider_sensors.runtime.ownership.claim import Place

#: Airflow sets this environment variable in a task. A file that makes many DAGs may then make only the task's own.
_PARSED_DAG = "_AIRFLOW_PARSING_CONTEXT_DAG_ID"


class TaskDags:
    def __init__(self, ti: Any) -> None:
        self._ti = ti

    def place_of(self, dag_id: str, task_id: str) -> Place:
        # Airflow does not tell a task whether a DAG is stale, only which file it was last seen in.
        if (other := self._stored(dag_id)) is None:
            return "nowhere"
        if other.bundle_name != self._own.bundle_name or not other.relative_fileloc:
            return "elsewhere"
        if other.relative_fileloc != self._own.relative_fileloc:
            file = Path(self._bundle_path, other.relative_fileloc)
            # A parent that is a file is a zip archive of DAGs.
            return "elsewhere" if any(each.is_file() for each in (file, *file.parents)) else "nowhere"
        dag = self._dags_of_own_file.get(dag_id)
        return "this file" if dag and dag.has_task(task_id) else "left this file"

    def has_run(self, dag_id: str, task_id: str) -> bool:
        return bool(AirflowRuns().count_tasks(dag_id, [task_id], ["success", "skipped"]))

    def has_delivered(self, dag_id: str, task_id: str) -> bool:
        runs = AirflowRuns()
        if not runs.count_tasks(dag_id, [task_id], ["success"]):
            return False
        by_run = runs.states_by_run(dag_id, [task_id])
        # A run's id is its type and then its time. One result is read for each type: that of its last successful run.
        succeeded = sorted(run_id for run_id, states in by_run.items() if "success" in states.values())
        latest = {run_id.partition("__")[0]: run_id for run_id in succeeded}
        return any(_is_batch(runs.xcom(Task(dag_id, each, task_id), RESULT, NOT_MAPPED)) for each in latest.values())

    def is_outdated(self) -> bool:
        version = getattr(getattr(self._ti, "bundle_instance", None), "version", None)
        latest = self._stored(self._ti.dag_id) if version else None
        return latest is not None and latest.bundle_version not in (None, version)

    @cached_property
    def _own(self) -> Any:
        return self._stored(self._ti.dag_id)

    @property
    def _bundle_path(self) -> Path:
        return Path(os.path.abspath(self._ti.task.dag.fileloc).removesuffix(self._own.relative_fileloc or ""))

    @cached_property
    def _dags_of_own_file(self) -> Any:
        """The task's runner keeps only the task's own DAG, so the file is parsed again."""
        parsed_dag = os.environ.pop(_PARSED_DAG, None)
        try:
            bundle = SimpleNamespace(name=self._own.bundle_name, path=self._bundle_path)
            return parse_file(bundle, self._own.relative_fileloc).dags
        finally:
            if parsed_dag is not None:
                os.environ[_PARSED_DAG] = parsed_dag

    def _stored(self, dag_id: str) -> Any:
        """Return Airflow's record of a DAG, or None if it has none."""
        with overlooking(HTTPStatus.NOT_FOUND):
            return self._ti.get_dag(dag_id)
        return None


def _is_batch(result: object) -> bool:
    """A batch is a list of items, or the text that an XCom backend has left in its place."""
    return isinstance(result, str) or (isinstance(result, list) and "run_key" in str(result[:1]))
