"""The item types describe the items that are really delivered, and can be used as annotations in tasks."""

import sys
from types import SimpleNamespace

import duckdb
import msgspec
import pytest
from airflow.sdk import DAG, task

from airflow_provider_sensors import (
    ChangeItem,
    ChangeSensor,
    ChecksumDiffSensor,
    ChecksumItem,
    FileItem,
    FileRequestSensor,
    FileSetItem,
    FileSetSensor,
    LogStatusHook,
    RowItem,
    SqlChangeSensor,
    StatusChangeSensor,
    StatusItem,
)
from airflow_provider_sensors.testing import SensorHarness
from tests.support.databases import connect  # noqa: F401
from tests.support.sources import DictHook
from tests.support.statuses import Source

COMMON = {"task_id": "s", "changes": ("added", "modified", "removed")}


def changes_of(kind, sensor, write):
    """Add, modify and remove an entry, and check that ``kind`` names each field of its items, with the right type."""
    harness, changes = SensorHarness(sensor), []
    for version in (1, 22, None):
        write({"b": 1, "c": 1} | ({"a": version} if version else {}))
        items = harness.poke()
        assert msgspec.convert(items, list[kind]) == items
        changes += [item["change"] for item in items if item["partition_key"].startswith("a")]
        harness.finish()
    return tuple(changes)


@pytest.mark.parametrize(("kind", "sensor"), [(FileItem, FileRequestSensor), (FileSetItem, FileSetSensor)])
def test_files(tmp_path, kind, sensor):
    def write(entries):
        for name in "abc":
            (file := tmp_path / name / "x.json").parent.mkdir(exist_ok=True)
            if name not in entries:
                file.unlink()
            elif name == "a" or not file.exists():
                file.write_text(f'{{"n": {entries[name]}}}')

    files = sensor(path=tmp_path, pattern="**/*.json", settle_time=0, **COMMON)
    assert changes_of(kind, files, write) == COMMON["changes"]


def test_checksums(tmp_path):
    def write(entries):
        (tmp_path / "sums").write_text("".join(f"{n:032x}  {name}\n" for name, n in entries.items()))

    sensor = ChecksumDiffSensor(manifest=tmp_path / "sums", **COMMON)
    assert changes_of(ChecksumItem, sensor, write) == COMMON["changes"]


def test_statuses():
    source = Source()
    assert changes_of(StatusItem, StatusChangeSensor(hook=source.hook(), **COMMON), source.set) == COMMON["changes"]


def test_lines(tmp_path):
    (tmp_path / "log").write_text("a done\n")
    hook = LogStatusHook(path=tmp_path / "log", pattern="(?P<key>.*) (?P<status>.*)")
    items = SensorHarness(StatusChangeSensor(task_id="s", hook=hook, each_line=True)).poke()
    assert msgspec.convert(items, list[StatusItem]) == items and items[0]["key"] == "a"


def test_rows(tmp_path, connect):  # noqa: F811
    def write(entries):
        with duckdb.connect(tmp_path / "db") as database:
            database.execute("CREATE OR REPLACE TABLE t (id text, n int)")
            database.executemany("INSERT INTO t VALUES (?, ?)", list(entries.items()))

    conn_id = connect(conn_type="duckdb", host=str(tmp_path / "db"))("SELECT 1").conn_id
    sensor = SqlChangeSensor(conn_id=conn_id, sql="FROM t", key="id", watermark="n", reconcile_every=0, **COMMON)
    assert changes_of(RowItem, sensor, write) == COMMON["changes"]


def test_any_source():
    def write(entries):
        source.clear()
        source.update(entries)

    class OwnItem(ChangeItem):
        entries: list

    sensor = ChangeSensor(hook=DictHook.of(source := {}), **COMMON)
    assert changes_of(OwnItem, sensor, write) == COMMON["changes"]


def same(item: FileItem) -> FileItem:
    return item


def test_steps_take_and_return_an_item(tmp_path):
    (tmp_path / "a.json").write_text('{"n": 1}')
    with DAG("d"):
        files = FileRequestSensor(task_id="s", path=tmp_path)
        step = task.per_item(same).expand(item=files.output)
    harness = SensorHarness(files)
    [[item]] = harness.poke()
    assert harness.run(step) == {"a.json": item}


@pytest.mark.parametrize("decorator", [task, task.external_python(python=sys._base_executable, expect_airflow=False)])
def test_tasks_take_and_return_an_item(decorator):
    item = FileItem(partition_key="a", change="added", attempt=1, run_key="r", path="/a", request=None)
    with DAG("d"):
        operator = decorator(same)(item).operator
    assert operator.execute({"ti": SimpleNamespace()}) == item
