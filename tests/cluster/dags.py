"""Every way of waiting, and every shape of work. Sensors and tasks write what they do to the journal."""

import os
import random
import time
import uuid
from datetime import timedelta
from pathlib import Path

from airflow.sdk import DAG, Asset, get_current_context, task

from airflow_provider_sensors import ChecksumDiffSensor, FileRequestSensor
from airflow_provider_sensors.common.errors import CursorConflict
from airflow_provider_sensors.runtime.ownership.owner import Ownership
from tests.cluster.journal import Journal
from tests.cluster.sources import ARCHIVING_DAG, FAILURES, IN_POSTGRES, ITEM_DAG, sensor_dag

FOLDER = Path(os.environ["CLUSTER_FOLDER"])
journal = Journal(FOLDER)


def open_and_hold(ownership, open_cursor=Ownership.open):
    """While its DAG is marked, keep a poll waiting with its cursor open. Then note whether it loses a race."""
    ti = get_current_context()["ti"]
    where, marker = {"dag": ti.dag_id, "run": ti.run_id, "pid": os.getpid()}, FOLDER / f"{ti.dag_id}.overlapping"
    cursor = open_cursor(ownership)
    if marker.exists():
        journal.add("poll held", **where)
        while marker.exists():
            time.sleep(0.05)
        CursorConflict.__init__ = lambda *_: journal.add("conflict", **where)
    return cursor


Ownership.open = open_and_hold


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


def fail_now_and_then(ti, items):
    """Fail as planned, once, and besides that at random on a first attempt."""
    planned = FAILURES.get((ti.dag_id, ti.task_id)) in [item["partition_key"] for item in items]
    name = f"{ti.task_id} fails"
    if planned and not journal.read("fault", name=name, dag=ti.dag_id):
        journal.add("fault", name=name, dag=ti.dag_id)
    elif ti.task_id != "process" or any(item["attempt"] > 1 for item in items) or random.random() >= 0.08:
        return
    raise RuntimeError("This task fails on purpose, so that its items are delivered again.")


@task
def prepare(chunk, ti=None):
    fail_now_and_then(ti, chunk)
    return chunk


@task
def process(chunk=None, ti=None, dag_run=None):
    if chunk is None:  # The sensor starts runs before it ends, so each run tells of its own delivery.
        chunk, started = [dag_run.conf], dag_run.run_after.timestamp()
        journal.add("delivered", time=started, dag=ti.dag_id, run=ti.run_id, chunks=[[summary(dag_run.conf)]])
    execution = uuid.uuid4().hex
    gate = claim(FOLDER / f"{ti.dag_id}.gate")
    where = {"dag": ti.dag_id, "run": ti.run_id, "index": max(ti.map_index, 0), "pid": os.getpid(), "held": bool(gate)}
    journal.add("started", execution=execution, items=[summary(item) for item in chunk], **where)
    end = time.time() + 1
    while time.time() < end or (gate and gate.exists()):
        time.sleep(0.25)
        journal.add("alive", execution=execution)  # a killed task leaves no other trace of its end
    fail_now_and_then(ti, chunk)
    journal.add("ended", execution=execution)
    return chunk


@task
def publish(chunks, ti=None):
    fail_now_and_then(ti, [item for chunk in chunks for item in chunk])


def mapped(chunks):
    return process.expand(chunk=chunks)


def build(name, sensor_class, work=mapped, schedule=timedelta(seconds=10), **arguments):
    with DAG(name, schedule=schedule, max_active_runs=2) as dag:
        if (FOLDER / f"{name}.removed").exists():
            task(task_id="nothing")(lambda: None)()
            return dag
        in_chunks = {"chunk_size": 10, "post_execute": note_delivery} if work else {}
        sensor = sensor_class(
            task_id="sensor",
            cursor_conn_id="cursors" if name in IN_POSTGRES else None,
            max_attempts=20,
            redelivery_delay=15,  # Not less than the time in which this cluster stops a task.
            **{"poke_interval": 2, **in_chunks, **arguments},
        )
        if (FOLDER / f"{name}.overlapping").exists():
            sensor.max_active_tis_per_dag = 2  # As a cluster policy might.
        if work:
            work(sensor.output)
    return dag


asset = Asset("watched")
poke = build(ARCHIVING_DAG, FileRequestSensor, path=FOLDER / ARCHIVING_DAG, archive_to=FOLDER / "archive")
chain = build(
    "chain",
    ChecksumDiffSensor,
    lambda chunks: mapped(prepare.expand(chunk=chunks)),
    manifest=os.environ["CLUSTER_MANIFEST"],
    mode="reschedule",
    poke_interval=10,
)
reduce = build(
    "reduce", FileRequestSensor, lambda chunks: publish(mapped(chunks)), path=FOLDER / "reduce", deferrable=True
)
watcher = build("watcher", FileRequestSensor, schedule=[asset], path=FOLDER / "watcher", asset=asset, watch=True)
sender = build(
    sensor_dag(ITEM_DAG), FileRequestSensor, work=None, path=FOLDER / ITEM_DAG, deferrable=True, run_dag=ITEM_DAG
)
with DAG(ITEM_DAG):
    process()
