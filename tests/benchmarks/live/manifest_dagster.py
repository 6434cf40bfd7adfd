"""The usual hand-written sensor. It asks for one run with all that has changed, which is Dagster's fastest way."""

import json
import os

import dagster
import requests


@dagster.op(config_schema={"names": [str]})
def work() -> None:
    """The run is queued, and never started."""


@dagster.job
def job() -> None:
    work()


@dagster.sensor(job=job, default_status=dagster.DefaultSensorStatus.RUNNING)
def manifest(context):
    response = requests.get(os.environ["POLLS_MANIFEST"], timeout=60)
    response.raise_for_status()
    current = {name: checksum for checksum, name in map(str.split, response.content.decode().splitlines())}
    known = json.loads(context.cursor) if context.cursor else current
    changed = [name for name, checksum in current.items() if known.get(name) != checksum]
    if changed or not context.cursor:
        context.update_cursor(json.dumps(current))
    if changed:
        yield dagster.RunRequest(run_config={"ops": {"work": {"config": {"names": changed}}}})


definitions = dagster.Definitions(sensors=[manifest])
