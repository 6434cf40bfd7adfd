"""The event-driven ways to run, at their default settings. The task notes the time at which it runs."""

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


def declare(dag_id, schedule, **arguments):
    with DAG(dag_id, schedule=schedule, max_active_runs=1):
        work.expand(item=FileRequestSensor(task_id="files", path=FOLDER / dag_id, **arguments).output)


for home, conn_id in {"Variables": None, "PostgreSQL": "database"}.items():
    asset = Asset(f"latency_{home}")
    declare(f"watcher_{home}", [asset], asset=asset, watch=True, cursor_conn_id=conn_id)
    declare(f"poke_{home}", "@continuous", deferrable=False, cursor_conn_id=conn_id)
    declare(f"deferred_{home}", "@continuous", deferrable=True, cursor_conn_id=conn_id)
