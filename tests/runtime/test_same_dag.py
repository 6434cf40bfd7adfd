"""
A DAG is stored as the same text by every process.

Airflow knows a watcher by its arguments, and a DAG's version by its text. If either depended on the order of a set,
each restart of the DAG processor would stop the watcher and make a new version.
"""

import os
import subprocess
import sys

from tests.support.deployment import ROOT

SCRIPT = """
import json, pathlib, sys

from airflow.dag_processing.dagbag import DagBag
from airflow.sdk import DAG, Asset
from airflow.serialization.serialized_objects import DagSerialization
from airflow_provider_sensors import *

status = HttpStatusHook(endpoint="http://127.0.0.1/jobs", status="jobs", accept_codes={503, 418})
sensors = {
    FileRequestSensor: {"path": pathlib.Path("/in"), "archive_to": "/done", "changes": {"added", "modified"}},
    FileSetSensor: {"path": "/in", "marker": "_SUCCESS"},
    ChecksumDiffSensor: {"manifest": "/in/MD5SUMS"},
    SqlChangeSensor: {"conn_id": "shop", "sql": "SELECT * FROM orders", "key": "id", "watermark": "at"},
    StatusChangeSensor: {"hook": status, "target_status": {"done", "paid", "sent"}},
}
dags = list(DagBag("example_dags").dags.values())
for kind, arguments in sensors.items():
    with DAG(kind.__name__, schedule=[asset := Asset(kind.__name__)]) as dag:
        kind(task_id="sensor", asset=asset, watch=True, **arguments)
    dags.append(dag)
stored = {dag.dag_id: json.dumps(DagSerialization.to_dict(dag), sort_keys=True) for dag in dags}
pathlib.Path(sys.argv[1]).write_text("\\n".join(text for _, text in sorted(stored.items())))
"""


def test_a_stored_dag_does_not_depend_on_the_hash_seed(tmp_path):
    def stored_with(seed):
        env = os.environ | {"PYTHONHASHSEED": str(seed), "PYTHONPATH": f"{ROOT}{os.pathsep}{ROOT}/example_dags/plugins"}
        subprocess.run([sys.executable, "-c", SCRIPT, tmp_path / "dags"], env=env, cwd=ROOT, check=True)
        return (tmp_path / "dags").read_text().splitlines()

    first = stored_with(1)
    assert len(first) > 20
    assert stored_with(2) == first == stored_with(3)
