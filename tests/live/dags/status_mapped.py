"""Deferred status sensors, mapped in each way, on a log in the folder that the run names."""

from airflow.sdk import dag, task

from airflow_provider_sensors import LogStatusHook, StatusSensor

PATTERN = r"job (?P<key>\w+) (?P<status>\w+)"
OPTIONS = {"deferrable": True, "poke_interval": 0.5, "require": "any"}


def hook_for(path):
    return LogStatusHook(path=path, pattern=PATTERN)


@dag(params={"folder": ""})
def status_mapped():
    @task
    def path(params=None):
        return f"{params['folder']}/app.log"

    @task
    def odd_paths(params=None):
        return [params["folder"] + "/{{ 7 * 7 }}.log"]

    StatusSensor.partial(task_id="by_target", hook=hook_for(path()), **OPTIONS).expand(target_status=["up", "down"])
    StatusSensor.partial(task_id="by_xcom", target_status="up", **OPTIONS).expand(hook=odd_paths().map(hook_for))
    StatusSensor.partial(task_id="by_hook", target_status="never", failure_status="down", retries=1, **OPTIONS).expand(
        hook=[hook_for("{{ params.folder }}/app.log")]
    )
    StatusSensor(task_id="large", hook=hook_for("{{ params.folder }}/large.log"), target_status="up", **OPTIONS)


status_mapped()
