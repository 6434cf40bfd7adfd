"""The main job with no extra: a dropped request reaches a mapped task."""

from airflow.sdk import dag, task

from airflow_provider_sensors import FileRequestSensor


@dag(params={"path": ""})
def requests_dag():
    @task
    def greet(item):
        return f"Hello, {item['request']['name']}"

    greet.expand(item=FileRequestSensor(task_id="requests", path="{{ params.path }}", deferrable=True).output)


requests_dag()
