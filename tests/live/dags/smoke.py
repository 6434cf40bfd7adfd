"""Uses every part of the deployment and nothing of the provider, to tell a fault of one from a fault of the other."""

from airflow.providers.standard.sensors.filesystem import FileSensor
from airflow.sdk import dag, task


@dag(params={"folder": ""})
def smoke():
    @task
    def double(number):
        print(f"Doubling {number}")
        return 2 * number

    wait = FileSensor(
        task_id="wait", fs_conn_id="smoke", filepath="{{ params.folder }}/go", deferrable=True, poke_interval=1
    )
    wait >> double.expand(number=[1, 2])


smoke()
