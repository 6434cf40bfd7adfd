"""One DAG for each way of waiting. Sensors and mapped tasks write what they do to the journal."""

import os
import random
import time
import uuid
from datetime import timedelta
from pathlib import Path

from airflow.sdk import DAG, Asset, task

from airflow_provider_sensors import ChecksumDiffSensor, FileRequestSensor
from tests.cluster.journal import Journal

FOLDER = Path(os.environ["CLUSTER_FOLDER"])
journal = Journal(FOLDER)


def summary(item):
    version = item["request"]["version"] if "request" in item else int(item["entries"][0]["checksum"], 16)
    return {"key": item["partition_key"], "version": version, "run_key": item["run_key"]}


def note_delivery(context, chunks):
    items = [[summary(item) for item in chunk] for chunk in chunks]
    journal.add("delivered", dag=context["ti"].dag_id, run=context["run_id"], chunks=items)


def claim(gate: Path) -> Path | None:
    """Take the gate, if there is one. The task that has it stays in flight until it is removed."""
    try:
        return gate.rename(gate.with_suffix(".held"))
    except FileNotFoundError:
        return None


@task(retries=0)
def process(chunk, ti=None):
    execution = uuid.uuid4().hex
    gate = claim(FOLDER / f"{ti.dag_id}.gate")
    where = {"dag": ti.dag_id, "run": ti.run_id, "index": ti.map_index, "pid": os.getpid(), "held": bool(gate)}
    journal.add("started", execution=execution, items=[summary(item) for item in chunk], **where)
    end = time.time() + 1
    while time.time() < end or (gate and gate.exists()):
        time.sleep(0.25)
        journal.add("alive", execution=execution)  # a killed task leaves no other trace of its end
    if all(item["attempt"] == 1 for item in chunk) and random.random() < 0.08:
        raise RuntimeError("This chunk fails on purpose, to be delivered again.")
    journal.add("ended", execution=execution)


def build(name, sensor_class, schedule=timedelta(seconds=10), max_active_runs=2, **arguments):
    if (FOLDER / f"{name}.removed").exists():
        with DAG(name) as dag:
            task(task_id="nothing")(lambda: None)()
        return dag
    with DAG(name, schedule=schedule, max_active_runs=max_active_runs) as dag:
        sensor = sensor_class(
            task_id="sensor",
            chunk_size=10,
            max_attempts=20,
            redelivery_delay=15,  # Not less than the time in which this cluster stops a task.
            post_execute=note_delivery,
            **{"poke_interval": 2, **arguments},
        )
        process.expand(chunk=sensor.output)
    return dag


asset = Asset("watched")
poke = build("poke", FileRequestSensor, path=FOLDER / "poke")
reschedule = build(
    "reschedule", ChecksumDiffSensor, manifest=os.environ["CLUSTER_MANIFEST"], mode="reschedule", poke_interval=10
)
deferred = build("deferred", FileRequestSensor, path=FOLDER / "deferred", deferrable=True)
watcher = build("watcher", FileRequestSensor, schedule=[asset], path=FOLDER / "watcher", asset=asset, watch=True)
