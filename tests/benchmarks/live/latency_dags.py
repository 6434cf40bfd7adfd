"""The two event-driven ways to run, at their default settings. The task notes the time at which it runs."""

import os
import time
from pathlib import Path

from airflow.sdk import DAG, Asset, task

from airflow_provider_sensors import FileRequestSensor

FOLDER = Path(os.environ["LATENCY_FOLDER"])


@task
def work(item):
    now = time.time()
    Path(item["request"]["answer_to"]).write_text(str(now))


asset = Asset("latency")
with DAG("watcher", schedule=[asset]):
    work.expand(item=FileRequestSensor(task_id="files", path=FOLDER / "watcher", asset=asset, watch=True).output)

with DAG("continuous", schedule="@continuous", max_active_runs=1):
    work.expand(item=FileRequestSensor(task_id="files", path=FOLDER / "continuous", deferrable=True).output)
