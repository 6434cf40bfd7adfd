"""
Re-exports the task runner's private classes, by which a task or a trigger talks to Airflow's API server.

Airflow serves runs, XComs and Variables to triggers, but offers no public way to ask for them there. The triggers of
Airflow's standard provider import the same classes.
"""

from airflow.sdk.api.client import ServerResponseError
from airflow.sdk.execution_time import comms, task_runner
from airflow.sdk.execution_time.context import AssetStateStoreAccessors
from airflow.sdk.execution_time.task_runner import RuntimeTaskInstance
from airflow.sdk.execution_time.xcom import XCom

__all__ = ["AssetStateStoreAccessors", "RuntimeTaskInstance", "ServerResponseError", "XCom", "comms", "task_runner"]
