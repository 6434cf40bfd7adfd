"""
Defines the ``Host`` of a poll that a change sensor's own task makes on a worker.

``TaskHost`` reaches Airflow through the execution API, and opens the cursor through ``Ownership``, which checks that
the cursor is this sensor's. It also works out from the task's context what kind of run this is, and whether the sensor
may wait in it.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from airflow.sdk import conf

from airflow_provider_sensors.alerts.policy import TRIGGER_SAYS
from airflow_provider_sensors.delivery.delivering import Run
from airflow_provider_sensors.runtime import airflow_api, schedule
from airflow_provider_sensors.runtime.giving_way import GivingWay
from airflow_provider_sensors.runtime.ownership.dags import TaskDags
from airflow_provider_sensors.runtime.ownership.owner import Ownership, open_store
from airflow_provider_sensors.runtime.poll.host import Host
from airflow_provider_sensors.runtime.watching import watcher_says
from airflow_provider_sensors.runtime.work import work_of

if TYPE_CHECKING:
    from airflow.sdk import Context

    from airflow_provider_sensors.cursor.cursor import Cursor
    from airflow_provider_sensors.runtime.change_sensor import ChangeSensor


class TaskHost(Host):
    """:param sensor: The sensor, with its templates filled in."""

    def __init__(self, sensor: ChangeSensor, context: Context) -> None:
        self._dags = TaskDags(context["ti"])
        self._ownership = Ownership(sensor, open_store(sensor), self._dags)
        self._giving_way = GivingWay.of(sensor, context)
        super().__init__(self._ownership.store, airflow_api.AirflowRuns(), _run_of(sensor, context))
        self.notifiers, self.context = sensor.on_alert, context
        self.waits = _may_wait(sensor, context.get("dag_run"))

    def start_run(self, dag_id: str, run_id: str, conf: dict[str, Any]) -> None:
        airflow_api.start_run(dag_id, run_id, conf)

    def gives_way_to(self) -> str:
        return self._giving_way.to_whom() if self._giving_way else ""

    def is_outdated(self) -> bool:
        return self._dags.is_outdated()

    def open_cursor(self) -> Cursor:
        return self._ownership.open()

    def committed(self, cursor: Cursor) -> None:
        self._ownership.committed(cursor)


def _run_of(sensor: ChangeSensor, context: Context) -> Run:
    ti, dag_run = context["ti"], context.get("dag_run")
    is_past = schedule.is_past(sensor, dag_run)
    return Run(
        ti.dag_id,
        ti.task_id,
        ti.run_id,
        work_of(sensor, sensor.done_when),
        again=ti.try_number > 1,
        is_past=is_past,
        is_dated=sensor.is_dated(),
        # A watcher that has read the source without an error has already waited for batch_window.
        takes_at_once=is_past or (sensor.watch and watcher_says(sensor, context, TRIGGER_SAYS) == ""),
    )


def _may_wait(sensor: ChangeSensor, dag_run: Any) -> bool:
    """
    Say whether a sensor with nothing to deliver may wait for a change, instead of skipping.

    It may not in a backfill. In ``dag.test()``, it may only if its ``timeout`` differs from Airflow's default.
    """
    has_own_timeout = sensor.timeout != conf.getfloat("sensors", "default_timeout")
    return not schedule.is_backfill(dag_run) and (has_own_timeout or not schedule.is_dag_test(dag_run))
