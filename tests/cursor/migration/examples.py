"""
The change sensors of release 0.1.0's example DAGs, each with a source that gains three entries at every step.

Run as a script by that release, it writes ``examples.json``: the DAG files, their cursors with a done, a failed and a
waiting item, and what that release delivered when it went on. With a checkout of its commit, e836139, in OLD:

    PYTHONPATH=OLD python tests/cursor/migration/examples.py
"""

import contextlib
import json
import os
import runpy
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

import duckdb
from airflow.sdk import DAG

import airflow_provider_sensors
import tests.conftest  # noqa: F401  A scratch Airflow home.
from airflow_provider_sensors import ChecksumDiffSensor, FileRequestSensor
from airflow_provider_sensors.testing import SensorHarness
from tests.support.ahn import TILES, Publisher

RECORD = Path(__file__).with_name("format_1") / "examples.json"
CONTEXT = {"var": {"value": {"inbox": "inbox"}}, "params": {"repository": "project"}}
REQUEST = {"department": "South", "start_date": "2024-01-01", "end_date": "2024-06-05"}
#: By DAG: its file, and its sensor.
SENSORS = {
    "quickstart": ("quickstart.py", "files"),
    "sales_report": ("sales_report.py", "requests"),
    "orders": ("event_driven.py", "files"),
    "ahn4_tiles": ("ahn_tiles.py", "changed_tiles"),
    "ahn6_blocks": ("ahn_tiles.py", "changed_blocks"),
    "status_sql": ("status_sql.py", "paid"),
    "custom_source": ("custom_source.py", "branches"),
}
FOLDERS = {"quickstart": "inbox", "sales_report": "sales/requests", "orders": "event_driven/orders"}


@contextlib.contextmanager
def world(dag_id, files):
    """Give a harness for a DAG's sensor, and a function that takes its source to a step. Labels lose their place."""
    FileRequestHook = type(FileRequestSensor(task_id="s", path="in").hook)  # Each release has its hooks elsewhere.
    ChecksumHook = type(ChecksumDiffSensor(task_id="s", manifest="MD5SUMS").hook)
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.chdir(folder),
        Publisher() as ahn,
        mock.patch.object(FileRequestHook, "source", property(lambda hook: Path(hook.path).name)),
        mock.patch.object(ChecksumHook, "source", property(lambda hook: Path(hook.manifest).name)),
        mock.patch.dict(
            os.environ,
            AIRFLOW_HOME=folder,
            AHN_URL=ahn.url,
            AIRFLOW_CONN_ORDERS_DB=json.dumps({"conn_type": "duckdb", "host": f"{folder}/orders.db"}),
        ),
    ):
        harness = SensorHarness(load_sensor(dag_id, files), CONTEXT)
        harness.sensor.max_items = 2
        yield harness, lambda step: publish(dag_id, ahn, 3 * step)


def load_sensor(dag_id, files):
    (file, task_id), dags, enter = SENSORS[dag_id], {}, DAG.__enter__
    for name, text in files.items():
        Path(Path(name).name).write_text(text)
    with (
        mock.patch.object(DAG, "__enter__", lambda dag: enter(dags.setdefault(dag.dag_id, dag))),
        mock.patch("sys.path", [*sys.path, os.getcwd()]),
    ):
        runpy.run_path(file)
    return dags[dag_id].get_task(task_id)


def publish(dag_id, ahn, count):
    if dag_id in FOLDERS:
        Path(FOLDERS[dag_id]).mkdir(parents=True, exist_ok=True)
        for n in range(count):
            os.utime(write_new(Path(FOLDERS[dag_id], f"{n}.json")), (n, n))
    elif dag_id == "status_sql":
        with duckdb.connect("orders.db") as database:
            columns = "n AS id, 'north' AS region, if(n < ?, 'paid', 'open') AS state"
            database.execute(f"CREATE OR REPLACE TABLE orders AS SELECT {columns} FROM range(9) t(n)", [count])
    elif dag_id == "custom_source":
        subprocess.run(["git", "init", "--quiet", "--bare", "project"], check=True)
        commits = "".join(
            f"commit refs/heads/b{n}\ncommitter A <a@example.org> 0 +0000\ndata 0\n" for n in range(count)
        )
        subprocess.run(["git", "-C", "project", "fast-import", "--quiet"], input=commits, text=True, check=True)
    else:
        ahn.releases.clear()
        ahn.releases.update(TILES[:count])
        for step in range(count // 3):
            ahn.releases.update([(220_000 + step * 1000, 580_000), (230_000, 580_000), (220_000, 590_000)])


def write_new(file):
    if not file.exists():
        file.write_text(json.dumps(REQUEST))
    return file


def go_on(harness, publish_step):
    """Return what is delivered from here on: first of what is left, and then after the next step."""
    delivered = []
    for step in 1, 2:
        publish_step(step)
        items = []
        for _ in range(3):
            harness.advance(60)
            if batch := harness.poke():
                harness.finish()
            items += batch
        # A change that is found after the cursor was saved draws a new run_key.
        items = [item | {"path": None, "run_key": item["run_key"] if step == 1 else None} for item in items]
        delivered.append(sorted(items, key=lambda item: item["partition_key"]))
    return delivered


def record(dag_id, files):
    with world(dag_id, files) as (harness, publish_step):
        for step in 0, 1:
            publish_step(step)
            batch = harness.poke()
        harness.finish(failed=[batch[0]["partition_key"]])
        assert harness.store["head"]["format"] == 1
        saved = {"store": harness.store, "now": time.time(), "looks": harness._looks, "runs": vars(harness._runs)}
        return json.loads(json.dumps(saved)) | {"afterwards": go_on(harness, publish_step)}


if __name__ == "__main__":
    examples = Path(airflow_provider_sensors.__file__).parents[1] / "example_dags"
    names = sorted({file for file, _ in SENSORS.values()} | {"plugins/branches_hook.py"})
    written = {"files": (texts := {name: (examples / name).read_text() for name in names})}
    written |= {dag_id: record(dag_id, texts) for dag_id in SENSORS}
    RECORD.write_text("{\n" + ",\n".join(f"{json.dumps(k)}: {json.dumps(v)}" for k, v in written.items()) + "\n}\n")
