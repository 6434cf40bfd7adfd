from airflow.sdk import dag, task
from pydantic import BaseModel

from airflow_provider_sensors import FileRequestSensor


class Request(BaseModel):
    value: object


def echo_files(dag_id, **arguments):
    @dag(dag_id=dag_id, params={"path": ""})
    def files():
        @task
        def echo(item):
            return [item["partition_key"], item["request"]["value"]]

        sensor = FileRequestSensor(task_id="files", path="{{ params.path }}", schema=Request, timeout=200, **arguments)
        echo.expand(item=sensor.output)

    files()


echo_files("file_request_bucket", conn_id="file_request_s3", deferrable=True, poke_interval=1)
echo_files("file_request_settling", pattern="*", mode="reschedule", settle_time=2, poke_interval=600)
