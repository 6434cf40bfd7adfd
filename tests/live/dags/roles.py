"""Three DAGs for which a role has different permissions."""

from airflow.sdk import DAG, task

from airflow_provider_sensors import FileRequestSensor


@task
def load(item):
    raise ValueError("a secret")


for dag_id in "roles_own", "roles_shared", "roles_hidden":
    with DAG(dag_id, params={"folder": ""}):
        files = FileRequestSensor(task_id="sense", path="{{ params.folder }}", settle_time=0, max_attempts=1)
        load.expand(item=files.output)
