"""The event-driven ways to run, at their default settings. The task notes the time at which it runs."""

import json
import os
import time
from datetime import UTC, datetime
from pathlib import Path

from airflow.providers.standard.sensors.filesystem import FileSensor
from airflow.sdk import DAG, Asset, task

from airflow_provider_sensors import FileRequestSensor

FOLDER = Path(os.environ["LATENCY_FOLDER"])
CONTINUOUS = {"schedule": "@continuous", "max_active_runs": 1}


@task
def work(item):
    now = time.time()
    Path(item["request"]["answer_to"]).write_text(str(now))


asset = Asset("latency")
with DAG("watcher", schedule=[asset]):
    work.expand(item=FileRequestSensor(task_id="files", path=FOLDER / "watcher", asset=asset, watch=True).output)

for name, deferrable in {"poke": False, "deferred": True}.items():
    with DAG(name, **CONTINUOUS):
        work.expand(item=FileRequestSensor(task_id="files", path=FOLDER / name, deferrable=deferrable).output)

# The least that Airflow takes for a deferred task: its own sensor, with no cursor, polling hard, and no mapping.
with DAG("floor", start_date=datetime(2025, 1, 1, tzinfo=UTC), **CONTINUOUS):

    @task
    def take():
        (file,) = (FOLDER / "floor").iterdir()
        work.function({"request": json.loads(file.read_text())})
        file.unlink()

    FileSensor(task_id="files", filepath=f"{FOLDER}/floor/*.json", deferrable=True, poke_interval=0.05) >> take()
