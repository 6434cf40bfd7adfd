"""
Wait until every instrument that an API lists is calibrated, then take a reading from each.

It needs the HTTP connection `lab_api`. `plugins/status_samples.py` has a stand-in for the API.
"""

from airflow.sdk import dag, task

from airflow_provider_sensors import HttpStatusHook, StatusSensor


@dag(doc_md=__doc__)
def status_http():
    calibrated = StatusSensor(
        task_id="calibrated",
        hook=HttpStatusHook(conn_id="lab_api", endpoint="instruments", records="items", key="id", status="state"),
        target_status="calibrated",
        failure_status=["broken", "retired"],
        poke_interval=5,
        deferrable=True,
    )

    @task
    def take_reading(instrument: str) -> str:
        print(f"Reading {instrument}")
        return instrument

    take_reading.expand(instrument=calibrated.partition_keys)


status_http()
