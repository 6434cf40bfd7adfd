import json
import subprocess
import sys
from datetime import timedelta

import pytest
from airflow.sdk import ObjectStoragePath
from pydantic import BaseModel

from airflow_provider_sensors import FileRequestSensor
from airflow_provider_sensors.testing import SensorHarness


def harness_for(path, context=None, **arguments):
    return SensorHarness(FileRequestSensor(task_id="files", path=path, **arguments), context)


def delivered(harness):
    if items := harness.poke():
        harness.finish()
    return {item["partition_key"]: item["change"] for item in items}


def test_an_item_keeps_outside_text_as_it_is(tmp_path):
    (tmp_path / "{{ ds }}.json").write_text('{"a": "{{ 1 + 1 }}"}')
    (item,) = harness_for(ObjectStoragePath(f"file://{tmp_path}")).poke()
    assert item.pop("run_key")
    assert item == {
        "partition_key": "{{ ds }}.json",
        "path": f"{tmp_path}/{{{{ ds }}}}.json",
        "request": {"a": "{{ 1 + 1 }}"},
        "change": "added",
        "attempt": 1,
    }


def test_a_broken_file_blocks_nothing_and_is_picked_up_once_mended(tmp_path):
    harness = harness_for(tmp_path, settle_time=timedelta(minutes=1))
    (tmp_path / "a.json").write_text('{"a": ')
    (tmp_path / "b.json").write_text("{}")
    assert delivered(harness) == {"b.json": "added"}
    assert "waiting for a.json to settle" in harness.reason
    harness.advance(60)
    assert (delivered(harness), list(harness.rejected)) == ({}, ["a.json"])
    (tmp_path / "a.json").write_text('{"a": 1}')
    assert (delivered(harness), harness.rejected) == ({"a.json": "added"}, {})


def test_a_folder_that_is_unmounted_for_a_while_delivers_nothing(tmp_path):
    folder = tmp_path / "in"
    folder.mkdir()
    (folder / "a.json").write_text("{}")
    harness = harness_for(folder, changes=("added", "modified", "removed"))
    delivered(harness)
    folder.rename(tmp_path / "away")
    assert delivered(harness) == {}
    folder.mkdir()
    assert delivered(harness) == {}
    (tmp_path / "away").replace(folder)
    assert delivered(harness) == delivered(harness) == {}


def test_a_templated_path_that_moves_on_is_a_new_source(tmp_path):
    for day in "12":
        (tmp_path / day).mkdir()
        (tmp_path / day / "a.json").write_text("{}")
    harness = harness_for(f"{tmp_path}/{{{{ ds }}}}", {"ds": "1", "suffix": "json"}, pattern="*.{{ suffix }}")
    for day, expected in ("1", {"a.json": "added"}), ("2", {"a.json": "added"}), ("1/", {}):
        harness.context["ds"] = day
        assert delivered(harness) == expected


def test_a_baseline_passes_over_what_exists(tmp_path):
    (tmp_path / "old.csv").write_text("1")
    harness = harness_for(tmp_path, pattern="*.csv", parse=False, first_run="baseline")
    assert delivered(harness) == {}
    (tmp_path / "new.csv").write_text("2")
    assert delivered(harness) == {}
    harness.advance(10)
    assert delivered(harness) == {"new.csv": "added"}


def test_a_batch_is_bounded_in_bytes(tmp_path):
    for name in "abc":
        (tmp_path / f"{name}.json").write_text(json.dumps(["x" * 400_000]))
    harness = harness_for(tmp_path, max_bytes=1_000_000)
    assert [len(delivered(harness)) for _ in range(3)] == [2, 1, 0]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"schema": dict}, "pydantic"),
        ({"schema": BaseModel, "parse": False}, "Drop one"),
        ({"settle_time": -1}, "zero"),
    ],
)
def test_wrong_arguments_are_refused_when_the_dag_is_parsed(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        FileRequestSensor(task_id="files", path="/in", **arguments)


def test_parsing_a_dag_loads_no_reader():
    code = (
        "import sys; from airflow.sdk import BaseSensorOperator, DAG; before = set(sys.modules);"
        "from airflow_provider_sensors import FileRequestSensor;"
        "FileRequestSensor(task_id='s', path='s3://b/in', conn_id='c', deferrable=True);"
        "print(*set(sys.modules) - before)"
    )
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "airflow_provider_sensors.hooks.files" in loaded
    assert not {"fsspec", "s3fs", "xxhash", "airflow_provider_sensors.hooks.files_reader"} & set(loaded)
