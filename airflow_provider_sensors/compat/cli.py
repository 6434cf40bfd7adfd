"""
Wraps the private helpers of Airflow's command line, for the ``airflow sensors`` commands.

The API server also calls ``dag_run_of`` and ``through_xcom_backend``, through ``admin/db/``.
"""

from __future__ import annotations

import os
from argparse import Namespace
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

Command = Callable[[Namespace], None]


def as_airflow_command(run: Command) -> Command:
    """Wrap a command so that it loads the providers' settings first, and keeps logs out of its output."""
    from airflow.utils.cli import suppress_logs_and_warning
    from airflow.utils.providers_configuration_loader import providers_configuration_loaded

    command: Command = suppress_logs_and_warning(providers_configuration_loaded(run))
    return command


def user_name() -> str:
    from airflow.utils.platform import getuser

    return getuser()


def find_connections_in_database() -> None:
    """Make the Task SDK read connections from Airflow's database, for the rest of this process."""
    os.environ["_AIRFLOW_PROCESS_CONTEXT"] = "server"


def dag_run_of(dag_id: str, run: str, session: Any) -> dict[str, Any] | None:
    """
    Return as JSON the run whose id or logical date is ``run``.

    A date that has no run gives an unsaved run. Any other text gives None.
    """
    from airflow.api_fastapi.execution_api.datamodels.taskinstance import DagRun
    from airflow.cli.commands.task_command import _get_dag_run
    from airflow.utils.cli import get_db_dag

    dag = get_db_dag(None, dag_id)
    try:
        found, made_up = _get_dag_run(
            dag=dag, logical_date_or_run_id=run, create_if_necessary="memory", session=session
        )
    except (ValueError, OverflowError):  # A date that is out of range.
        return None
    if made_up and found.logical_date is None:
        return None
    return DagRun.model_validate(found, from_attributes=True).model_dump(mode="json")


def print_yaml(data: Any) -> None:
    from airflow.utils import yaml

    print(yaml.dump(data, sort_keys=False), end="")


def print_table(rows: list[dict[str, str]]) -> None:
    from airflow.cli.simple_table import AirflowConsole

    AirflowConsole(markup=False, emoji=False).print_as_table(rows)


def through_xcom_backend(stored: Any) -> Any:
    """Return an XCom's value as a task would get it. The database's ``stored`` may be only a backend's reference."""
    from airflow.sdk.execution_time.xcom import XCom

    return XCom.deserialize_value(SimpleNamespace(value=stored))
