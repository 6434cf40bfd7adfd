"""
Defines ``Host``, through which a change sensor's poll reaches its cursor, Airflow's runs and the clock.

``task_host.py`` subclasses it for the sensor's task, ``testing.py`` for the harness, and ``admin/preview.py`` for a
preview. The defaults here start no runs, never give way, and do not check whose cursor they open. The last task of a
run uses ``Host`` itself, for its clean-ups.
"""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from airflow_provider_sensors.cursor.sensor_store import Store
from airflow_provider_sensors.delivery.delivering import Run
from airflow_provider_sensors.delivery.runs import Runs

if TYPE_CHECKING:
    from airflow_provider_sensors.alerts.alert import Notifier
    from airflow_provider_sensors.cursor.cursor import Cursor


class Host:
    #: Both are False in a preview. Without ``moves_files`` a poll does no clean-ups, and sets the hook's
    #: ``previewing``.
    sends_metrics = moves_files = True
    #: False if the sensor is to skip when it has nothing to deliver and nothing is due soon, as with ``watch=True``.
    waits = True
    #: Who gets the alerts, and with what context.
    notifiers: Sequence[Notifier] = ()
    context: Mapping[str, Any] = MappingProxyType({})

    def __init__(self, store: Store, runs: Runs, run: Run) -> None:
        self.store, self.runs, self.run = store, runs, run

    def now(self) -> float:
        return time.time()

    def start_run(self, dag_id: str, run_id: str, conf: dict[str, Any]) -> None:
        """Start a run of another DAG, unless it exists."""

    def gives_way_to(self) -> str:
        """Name, in words, the run that cannot start until this sensor stops waiting. Return "" if there is none."""
        return ""

    def is_outdated(self) -> bool:
        """Say whether this run has an earlier version of its DAG's bundle than new runs get."""
        return False

    def open_cursor(self) -> Cursor:
        """Open the sensor's cursor for a poll."""
        return self.store.open()

    def committed(self, cursor: Cursor) -> None:
        """Record a commit outside the cursor, so that the loss of the cursor can be noticed."""
