"""Sensors that delete their files. The name of a file tells the tasks what to do with it."""

import os

from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.sdk import DAG, task
from airflow.sdk.exceptions import AirflowSkipException

from airflow_provider_sensors import FileRequestSensor

HOME = os.path.join(os.environ["AIRFLOW_HOME"], "file_proof")


def sensor(dag, **options):
    return FileRequestSensor(
        task_id="sensor",
        path=f"{HOME}/{dag.dag_id}",
        delete_when_done=True,
        redelivery_delay=3_600,
        timeout=0,
        soft_fail=True,
        **options,
    )


with DAG("proof_runs") as dag:
    sensor(dag, run_dag="proof_target")

with DAG("proof_draft_runs") as dag:
    sensor(dag, run_dag="proof_draft_target")

with DAG("proof_draft_target"):
    EmptyOperator(task_id="to_do")

with DAG("proof_unmapped") as dag:

    @task
    def load_the_folder():
        raise AirflowSkipException

    sensor(dag) >> load_the_folder()
