"""The usual hand-written folder sensor, on the shortest interval and the quickest executor that Dagster has."""

import json
import os
import time
from pathlib import Path

import dagster

FOLDER = Path(os.environ["LATENCY_FOLDER"], "dagster")


@dagster.op(config_schema={"answer_to": str})
def work(context) -> None:
    now = time.time()
    Path(context.op_config["answer_to"]).write_text(str(now))


@dagster.job(executor_def=dagster.in_process_executor)
def job() -> None:
    work()


@dagster.sensor(job=job, minimum_interval_seconds=1, default_status=dagster.DefaultSensorStatus.RUNNING)
def files(context):
    before = json.loads(context.cursor or "{}")
    now = {path.name: path.stat().st_mtime for path in FOLDER.glob("*.json")}
    for name, modified in now.items():
        if before.get(name) != modified:
            config = {"ops": {"work": {"config": json.loads((FOLDER / name).read_text())}}}
            yield dagster.RunRequest(run_key=f"{name}:{modified}", run_config=config)
    context.update_cursor(json.dumps(now))


definitions = dagster.Definitions(jobs=[job], sensors=[files])
