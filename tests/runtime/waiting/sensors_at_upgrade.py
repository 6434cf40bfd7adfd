"""
One waiting sensor of each kind, and the recorder of what releases 0.1.0 and 0.2.0 store for them.

To record ``format_1.json`` or ``format_2.json``, put pixi on PATH, and a checkout of commit e836139 or 3542e8e in OLD:

    PYTHONPATH=OLD python tests/runtime/waiting/sensors_at_upgrade.py NUMBER
"""

import asyncio
import contextlib
import json
import sys
import tempfile
from pathlib import Path

from airflow.sdk import DAG, Asset
from airflow.sdk.exceptions import AirflowRescheduleException, TaskDeferred
from airflow.sdk.serde import serialize

from airflow_provider_sensors import (
    ChecksumDiffSensor,
    FileRequestSensor,
    LogStatusHook,
    StatusChangeSensor,
    StatusSensor,
)
from tests.support import modes, pixi_sensors

RECORDS = {number: Path(__file__).with_name(f"format_{number}.json") for number in (1, 2)}
OPTIONS = {"task_id": "s", "poke_interval": 0.05, "timeout": 600}


def has_flag():
    import os

    return os.path.exists(os.environ["FLAG"])


def log(**options):
    return LogStatusHook(path="job.log", pattern=r"state=(?P<status>\w+)", **options)


#: Each reads the working folder, and waits until `make_ready` is called.
SENSORS = {
    "files": lambda **mode: FileRequestSensor(path="in", settle_time=0, **OPTIONS, **mode),
    "checksums": lambda **mode: ChecksumDiffSensor(manifest="MD5SUMS", first_run="baseline", **OPTIONS, **mode),
    "status_change": lambda **mode: StatusChangeSensor(hook=log(), target_status="done", **OPTIONS, **mode),
    "status": lambda **mode: StatusSensor(hook=log(), target_status="done", from_status="busy", **OPTIONS, **mode),
    "pixi": lambda **mode: pixi_sensors.sensor(has_flag, **OPTIONS, **mode),
}


def make_idle():
    Path("in").mkdir()
    Path("MD5SUMS").write_text(f"{'a' * 32}  old.tif\n")
    Path("job.log").write_text("state=busy\n")


def make_ready():
    Path("in/new.json").write_text("{}")
    Path("flag").touch()
    for name, line in {"MD5SUMS": f"{'b' * 32}  new.tif\n", "job.log": "state=done\n"}.items():
        with open(name, "a") as file:
            file.write(line)


def started(driver, make_sensor):
    """Return a sensor as a worker has it in the first try of its first run, and its context."""
    driver.run_id, driver._tries["run"] = "run", 1
    sensor = driver._build(make_sensor).prepare_for_execution()
    context = driver._context(sensor, {"task": sensor, "dag": sensor.dag})
    sensor.render_template_fields(context)
    return sensor, context


def watcher():
    """Return the trigger that parsing a DAG with a watcher gives Airflow."""
    with DAG("dag", schedule=[asset := Asset("requests")]):
        SENSORS["files"](asset=asset, watch=True)
    return asset.watchers[0].trigger


def record(make_sensor):
    stored = {}
    make_idle()
    for mode in ("reschedule", "deferred"):
        driver = modes.Driver(mode)
        sensor, context = started(driver, make_sensor)
        with driver.airflow():
            try:
                type(sensor).execute.__wrapped__(sensor, context)
            except AirflowRescheduleException:
                stored["rescheduled"] = context["task_state_store"].get("sensor_wait")
            except TaskDeferred as deferred:
                stored |= {"trigger": deferred.trigger.serialize(), "resume": [deferred.method_name, deferred.kwargs]}
                make_ready()
                stored["event"] = asyncio.run(modes._first_event(deferred.trigger)).payload
    return stored | {"trigger": [stored["trigger"][0], serialize(stored["trigger"][1])]}


if __name__ == "__main__":
    import os

    records = {}
    for kind, make in SENSORS.items():
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            os.environ["FLAG"] = f"{folder}/flag"
            records[kind] = record(make)
    records["watcher"] = watcher().serialize()
    (file := RECORDS[int(sys.argv[1])]).write_text(json.dumps(records, indent=1))
    print(sys.modules["airflow_provider_sensors"].__file__, "wrote", file)
