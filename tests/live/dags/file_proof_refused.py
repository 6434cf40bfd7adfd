"""A draft whose sensor would delete files that no task has processed."""

from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.sdk import DAG

from airflow_provider_sensors import FileRequestSensor

with DAG("proof_refused"):
    FileRequestSensor(task_id="sensor", path="/inbox", delete_when_done=True) >> EmptyOperator(task_id="to_do")
