"""Many deferred sensors of five kinds, each on a source of its own. The first few HTTP ones will hang."""

import os
from pathlib import Path

from airflow.sdk import DAG

from airflow_provider_sensors import (
    ChecksumDiffSensor,
    FileRequestSensor,
    HttpStatusHook,
    LogStatusHook,
    SqlStatusHook,
    StatusSensor,
)

FOLDER, URL = Path(os.environ["CROWD_FOLDER"]), os.environ["CROWD_URL"]
EACH = int(os.environ["CROWD_EACH"])
WAIT = {"deferrable": True, "poke_interval": float(os.environ["CROWD_INTERVAL"]), "fault_timeout": 86400}

with DAG("crowd", max_active_tasks=5 * EACH):
    for n in range(EACH):
        FileRequestSensor(task_id=f"files_{n}", path=FOLDER / f"files_{n}", first_run="baseline", **WAIT)
        ChecksumDiffSensor(task_id=f"manifest_{n}", manifest=f"{URL}/manifest_{n}", first_run="baseline", **WAIT)
        hooks = {
            "http": HttpStatusHook(endpoint=f"{URL}/http_{n}", status="state"),
            "log": LogStatusHook(path=FOLDER / f"log_{n}", pattern=r"state=(?P<status>\w+)"),
            "sql": SqlStatusHook(conn_id="crowd", sql="select state from jobs where id = %s", parameters=[n]),
        }
        for kind, hook in hooks.items():
            StatusSensor(task_id=f"{kind}_{n}", hook=hook, target_status="done", **WAIT)
