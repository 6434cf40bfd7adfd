"""
Listens for the start and the end of every task, and passes them on to ``task_notes.py``.

The plugin in ``admin/ui/plugin.py`` registers this module with Airflow. The listener acts only in a task's own process,
and only if that process has loaded a change sensor or a sensor's ``run_dag`` started the run. An error in the listener
is logged, and never fails the task.
"""

from __future__ import annotations

import logging
import sys
from typing import Any

from airflow.listeners import hookimpl

from airflow_provider_sensors.common.items import ITEM_RUN_PREFIX


def _note(ti: Any, state: str, error: BaseException | str | None = None) -> None:
    try:
        # A DAG file with a change sensor has imported this module. Most tasks have no such file, and are spared the
        # imports below.
        has_change_sensor = "airflow_provider_sensors.runtime.change_sensor" in sys.modules
        if not (has_change_sensor or ti.run_id.startswith(ITEM_RUN_PREFIX)):
            return
        from airflow_provider_sensors.runtime.airflow_api import is_running_here
        from airflow_provider_sensors.runtime.task_notes import note

        if is_running_here(ti):
            note(ti, state, error)
    # If an error escaped, Airflow would not call the listeners of the remaining plugins.
    except Exception:
        logging.getLogger(__name__).exception("The task could not leave its note for the change sensor")


@hookimpl
def on_task_instance_running(task_instance: Any) -> None:
    _note(task_instance, "running")


@hookimpl
def on_task_instance_success(task_instance: Any) -> None:
    _note(task_instance, "success")


@hookimpl
def on_task_instance_skipped(task_instance: Any) -> None:
    _note(task_instance, "skipped")


@hookimpl
def on_task_instance_failed(task_instance: Any, error: BaseException | str | None) -> None:
    _note(task_instance, "failed", error)
