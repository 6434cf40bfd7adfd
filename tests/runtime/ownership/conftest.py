"""A deployment in memory whose DAGs a test edits between runs."""

import os
from types import SimpleNamespace

import pytest
from airflow.sdk import DAG
from airflow.sdk.exceptions import AirflowSensorTimeout

from airflow_provider_sensors import ChangeSensor
from airflow_provider_sensors.admin.owners import Owners
from airflow_provider_sensors.admin.sensor import Sensor
from airflow_provider_sensors.common.connections import get_connection
from airflow_provider_sensors.cursor.directory import Directory
from airflow_provider_sensors.cursor.sensor_store import homes_of
from airflow_provider_sensors.runtime import airflow_api
from airflow_provider_sensors.runtime.ownership.dags import TaskDags
from airflow_provider_sensors.runtime.ownership.owner import open_store
from tests.support.modes import Api, Driver, Work
from tests.support.sources import DictHook


class Edited(Driver):
    """``dags`` has, by DAG and task id, the arguments of each sensor. A "_twin" DAG shares the others' file."""

    def __init__(self, mode, first_run):
        super().__init__(mode)
        self.first_run, self.dags, self.bundle_version = first_run, {}, "latest"
        self.api.get_ti_count, self._dag_of = self._count_tasks, {}

    def _count_tasks(self, dag_id, task_ids, run_ids, states):
        of_dag = [run_id for run_id in run_ids or self.api.tasks if self._dag_of.get(run_id, dag_id) == dag_id]
        return Api.get_ti_count(self.api, dag_id, task_ids, of_dag, states) if of_dag else 0

    def _build(self, make_sensor):
        return make_sensor()

    def _context(self, sensor, extra):
        context = super()._context(sensor, extra)
        self._dag_of[self.run_id] = self.dag_id
        context["ti"].bundle_instance = SimpleNamespace(version=self.bundle_version)
        context["ti"].get_dag = lambda dag_id: SimpleNamespace(bundle_version="latest")
        return context

    def place_of(self, dag_id, task_id):
        is_in_own_file = self.dag_id.endswith("_twin")
        if task_id not in self.dags.get(dag_id, {}):
            return "left this file" if is_in_own_file else "nowhere"
        return "this file" if is_in_own_file else "elsewhere"

    def sensor(self, task_id, dag_id="dag", **more):
        mode = {"reschedule": {"mode": "reschedule"}, "deferred": {"deferrable": True}}.get(self.mode, {})
        common = {"first_run": self.first_run, "poke_interval": 0.01, "timeout": 0.05, "redelivery_delay": 0, **mode}
        with DAG(dag_id) as dag:
            for name, arguments in self.dags[dag_id].items():
                ChangeSensor(task_id=name, **common | arguments | more)
            Work.partial(task_id="work").expand(item=dag.get_task(task_id).output)
        return dag.get_task(task_id)

    def look(self, task_id, dag_id="dag", failed=(), finish=True, clear=None, **more):
        """Run a sensor and its work. Return its items by key."""
        self.dag_id = dag_id
        try:
            items = self.run(lambda: self.sensor(task_id, dag_id, **more), clear=clear)
        except AirflowSensorTimeout:
            return {}
        if finish:
            self.finish(failed, self.run_id)
        return {item["partition_key"]: item for item in items}

    def start(self, task_id="s", dag_id="dag", **arguments):
        """Add a sensor that has "old" done, "bad" quarantined and "waiting" queued. Return its source and arguments."""
        source = {"old": "1"}
        arguments = {"hook": DictHook.of(source), "max_attempts": 1, **arguments}
        self.dags.setdefault(dag_id, {})[task_id] = arguments
        self.look(task_id, dag_id)
        source.update(bad="1", old="changed", waiting=task_id)  # A success beside it makes a quarantine final.
        assert list(self.look(task_id, dag_id, failed=["bad"], max_items=2)) == ["old", "bad"]
        return source, arguments

    def seen(self, task_id, dag_id="dag"):
        store = open_store(self.sensor(task_id, dag_id))
        return Sensor(dag_id=dag_id, task_id=task_id, store=store, runs=airflow_api.AirflowRuns())

    def owners(self):
        sensors = [self.seen(task_id, dag_id) for dag_id, tasks in self.dags.items() for task_id in tasks]
        conn_id = os.environ.get("AIRFLOW__CHANGE_SENSORS__CURSOR_CONN_ID")
        return Owners(Directory(homes_of(conn_id, self.stores.variables, get_connection)), sensors)


@pytest.fixture(params=["process", "baseline"])
def first_run(request):
    return request.param


@pytest.fixture
def mode():
    return "poke"


@pytest.fixture
def airflow(mode, first_run, monkeypatch):
    edited = Edited(mode, first_run)
    monkeypatch.setattr(TaskDags, "place_of", lambda _, dag_id, task_id: edited.place_of(dag_id, task_id))
    with edited.airflow():
        yield edited
