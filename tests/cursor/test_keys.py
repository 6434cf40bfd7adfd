"""What operators are told of a cursor: the view ``keys``, and when it has outgrown the Variables."""

import contextlib
import re
import sqlite3

import pytest

from airflow_provider_sensors import ChangeSensor
from airflow_provider_sensors.cursor import copying
from airflow_provider_sensors.runtime.poll import report
from airflow_provider_sensors.testing import SensorHarness
from tests.support.model import stored
from tests.support.servers import ROOT
from tests.support.sources import DictHook, keys

pytestmark = pytest.mark.both_homes


def test_the_documented_query_runs_on_an_export_with_pythons_own_sqlite(tmp_path):
    harness = SensorHarness(ChangeSensor(task_id="requests", hook=DictHook.of({"a": "1", "b": "1"}), max_attempts=1))
    harness.poke()
    harness.finish(failed=["b"])
    harness.poke()
    (file := tmp_path / "export").write_bytes(stored(harness.store, copying.export))
    [query] = re.findall(r"```sql\n(.*?)```", (ROOT / "docs/cursors.md").read_text(), re.DOTALL)
    with contextlib.closing(sqlite3.connect(file)) as database:
        assert [row[:2] for row in database.execute(query.replace("sales_report", harness.sensor.dag_id))] == [("b", 1)]


def test_a_key_that_is_modified_in_flight_is_done_if_only_additions_are_asked_for():
    harness = SensorHarness(ChangeSensor(task_id="s", hook=DictHook.of(source := {"a": "1"}), changes="added"))
    assert keys(harness.poke()) == ["a"]
    source["a"] = "2"
    assert harness.poke() == []
    harness.finish()
    assert harness.poke() == []
    with harness.store.open() as cursor:
        assert cursor.query("SELECT key, state FROM keys") == [("a", "done")]
        assert cursor.counts().waiting == 0


def test_a_large_cursor_in_variables_recommends_postgresql(home, monkeypatch):
    monkeypatch.setattr(report, "_MOST_ENTRIES", 1)
    harness = SensorHarness(ChangeSensor(task_id="s", hook=DictHook.of({"a": "1", "b": "1"})))
    harness.poke()
    assert ("cursor_conn_id" in harness.reason) == (home == "variables")
