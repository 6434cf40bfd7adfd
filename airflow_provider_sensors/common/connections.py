"""
Looks up an Airflow connection for the hooks, the storage clients and the cursor's PostgreSQL home.

A connection that is not defined becomes a ``ConfigurationError``, which fails the task at once. Any other error of the
look-up is raised unchanged.
"""

from __future__ import annotations

from airflow.sdk import BaseHook, Connection, conf
from airflow.sdk.exceptions import AirflowNotFoundException

from airflow_provider_sensors.common.errors import ConfigurationError

#: The HTTP and SQL clients look their connection up again after this many seconds, and after a failed request or query.
SETTINGS_LIFE = 300


def get_connection(conn_id: str) -> Connection:
    """Look up a connection. A missing connection is a ``ConfigurationError``, and so is not a transient error."""
    try:
        return BaseHook.get_connection(conn_id)
    except AirflowNotFoundException as error:
        message = f"The connection {conn_id!r} is not defined. Add it to Airflow, or correct conn_id."
        if conf.getboolean("core", "multi_team", fallback=False):
            message += " With [core] multi_team, a watcher sees only connections that belong to no team."
        raise ConfigurationError(message) from error
