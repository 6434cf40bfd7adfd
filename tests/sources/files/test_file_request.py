import json
import os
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
    assert "a.json has been waiting for time to settle since" in harness.reason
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


@pytest.mark.parametrize("others", [0, 2], ids=["held back", "at once"])
def test_a_removal_has_the_fields_of_any_item(tmp_path, others):
    for number in range(others + 1):
        (tmp_path / f"{number}.json").write_text("{}")
    harness = harness_for(tmp_path, changes=("added", "removed"))
    delivered(harness)
    (tmp_path / "0.json").unlink()
    (item,) = harness.poke() or harness.poke()
    assert (item["change"], item["path"], item["request"]) == ("removed", f"{tmp_path}/0.json", None)


def test_every_look_says_when_the_pattern_matches_nothing(tmp_path):
    (tmp_path / "a.yaml").write_text("a: 1")
    harness = harness_for(tmp_path)
    for _ in range(2):
        assert delivered(harness) == {}
        assert harness.reason.endswith(f"no file in {tmp_path} matches *.json")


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


class TestWithoutParsing:
    @pytest.fixture
    def file(self, tmp_path):
        (tmp_path / "in").mkdir()
        self.rewrite(file := tmp_path / "in/big.bin", "one")
        return file

    @pytest.fixture(params=["process", "baseline"])
    def harness(self, file, request):
        harness = harness_for(file.parent, pattern="*.bin", parse=False, first_run=request.param)
        assert self.settled(harness) == ({"big.bin": "added"} if request.param == "process" else {})
        return harness

    @staticmethod
    def rewrite(file, text):
        file.write_text(text)
        os.utime(file, (1e9, 1e9))

    @staticmethod
    def settled(harness):
        first = delivered(harness)
        harness.advance(11)
        return first | delivered(harness)

    def test_new_permissions_and_links_deliver_nothing(self, harness, file, tmp_path):
        backup = tmp_path / "backup"
        for change in lambda: file.chmod(0o600), lambda: backup.hardlink_to(file), backup.unlink:
            change()
            assert self.settled(harness) == {}
        file.parent.rename(tmp_path / "unmounted")
        file.parent.mkdir()
        assert self.settled(harness) == {}
        (tmp_path / "unmounted").replace(file.parent)
        assert self.settled(harness) == {}
        self.rewrite(file, "two")
        assert self.settled(harness) == {"big.bin": "modified"}

    @pytest.mark.parametrize("how", ["in place", "by rename", "seen by a look"])
    def test_a_chmod_does_not_hide_a_rewrite(self, harness, file, how):
        if how == "in place":
            file.write_text("two")
        elif how == "by rename":
            self.rewrite(file.with_suffix(".tmp"), "two")
            file.with_suffix(".tmp").replace(file)
        else:
            self.rewrite(file, "two")
            assert delivered(harness) == {}
        file.chmod(0o600)
        assert self.settled(harness) == {"big.bin": "modified"}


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
    assert "airflow_provider_sensors.sources.files.request_hook" in loaded
    assert not {"fsspec", "s3fs", "xxhash", "airflow_provider_sensors.sources.files.inbox"} & set(loaded)
