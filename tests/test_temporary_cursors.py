"""``dag.test()`` with a cursor that is thrown away afterwards."""

import subprocess
import sys

DAG_FILE = """
from pathlib import Path

from airflow.sdk import DAG, task

from airflow_provider_sensors import FileRequestSensor
from airflow_provider_sensors.testing import temporary_cursors

INBOX = Path(__file__).parent / "inbox"

with DAG("orders") as dag:

    @task
    def load(item):
        print("loaded", item["partition_key"], file=open(INBOX.parent / "journal", "a"))

    load.expand(item=FileRequestSensor(task_id="files", path=INBOX, settle_time=0, deferrable=True).output)

if __name__ == "__main__":
    from airflow.models.variable import Variable
    from airflow.utils.db import initdb
    from airflow.utils.session import create_session

    initdb()
    with temporary_cursors():
        assert dag.test().state == "success"
        (INBOX / "b.json").write_text("{}")
        assert dag.test().state == "success"
    with temporary_cursors():
        assert dag.test().state == "success"
    with create_session() as session:
        assert session.query(Variable).count() == 0
"""


def test_runs_share_a_cursor_within_the_block_and_start_afresh_in_the_next(tmp_path, monkeypatch):
    (inbox := tmp_path / "dags/inbox").mkdir(parents=True)
    (inbox / "a.json").write_text("{}")
    (file := tmp_path / "dags/orders.py").write_text(DAG_FILE)
    monkeypatch.setenv("AIRFLOW_HOME", str(tmp_path))
    monkeypatch.setenv("AIRFLOW__CHANGE_SENSORS__CURSOR_CONN_ID", "production")  # It is never looked up.
    subprocess.run([sys.executable, file], check=True)
    loaded = (tmp_path / "dags/journal").read_text().split()[1::2]
    # The third run has both files, and its mapped tasks run in any order.
    assert (loaded[:2], sorted(loaded[2:])) == (["a.json", "b.json"], ["a.json", "b.json"])
