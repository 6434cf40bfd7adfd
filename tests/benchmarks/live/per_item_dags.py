"""Trivial work on request files. Each measurement takes the next DAG, to whose cursor all the files are new."""

from airflow.sdk import DAG, task

from airflow_provider_sensors import FileRequestSensor

TURNS = 7


@task.per_item
def work(item):
    return item["request"]["n"] * 2


for turn in range(TURNS):
    for home, conn_id in {"Variables": None, "PostgreSQL": "database"}.items():
        with DAG(f"{home}_{turn}", params={"folder": ""}):
            files = FileRequestSensor(task_id="files", path="{{ params.folder }}", cursor_conn_id=conn_id)
            work.expand(item=files.output)
