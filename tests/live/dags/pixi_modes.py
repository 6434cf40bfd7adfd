"""Pixi sensors in each mode, and those that end badly."""

from datetime import timedelta

from airflow.sdk import DAG, task

from airflow_provider_sensors import PixiSensor

FIELDS = {"ACCESS_KEY_ID": "login", "SECRET_ACCESS_KEY": "password", "ENDPOINT_URL": "extra.endpoint_url"}

with DAG("pixi_modes", params={"bucket": ""}):

    @task.pixi_sensor(
        requirements=["s3fs"],
        env_from_connections={f"AWS_{name}": f"pixi_modes.{field}" for name, field in FIELDS.items()},
        env_from_variables={"GREETING": "pixi_greeting"},
        poke_interval=2,
    )
    def arrived(key, params, map_index, logical_date=None, prev_start_date_success="unset"):
        import os

        import s3fs

        print(os.environ["GREETING"], "with", os.environ["AWS_SECRET_ACCESS_KEY"])
        found = s3fs.S3FileSystem().exists(f"{params['bucket']}/{key}")
        return {"is_done": found, "xcom_value": [key, map_index, prev_start_date_success]}

    arrived.override(task_id="poke")("late")
    arrived.override(task_id="reschedule", mode="reschedule")("late")
    arrived.override(task_id="deferred", deferrable=True).expand(key=["late"])


def hang_or_raise(folder, task_id):
    import os
    import pathlib
    import time

    record = pathlib.Path(folder, task_id)
    if task_id == "raises":
        record.mkdir()  # At the second poke, in the triggerer, it exists.
    else:
        record.write_text(str(os.getpid()))
        time.sleep(600)


with DAG("pixi_endings", params={"folder": ""}):
    common = {"python_callable": hang_or_raise, "op_args": ["{{ params.folder }}"], "dependencies": []}
    PixiSensor(task_id="raises", deferrable=True, soft_fail=True, poke_interval=1, **common)
    PixiSensor(task_id="killed", **common)
    PixiSensor(task_id="overruns", execution_timeout=timedelta(seconds=10), **common)
