"""Faults that are well known from other sensors, each tried on a real source through the public sensors."""

import asyncio
import datetime as dt
import inspect
import os
import threading

import pytest
from airflow.sdk import Connection
from airflow.sdk.exceptions import AirflowSensorTimeout, TaskDeferred

from airflow_provider_sensors import (
    ChecksumDiffSensor,
    FileRequestSensor,
    HttpStatusHook,
    LogStatusHook,
    SqlStatusHook,
    StatusChangeSensor,
    StatusHook,
    StatusSensor,
)
from airflow_provider_sensors.cursor import copying
from airflow_provider_sensors.runtime.triggers import runner
from airflow_provider_sensors.sources.statuses.table import StatusTable
from airflow_provider_sensors.testing import SensorHarness
from tests.support.http import Server, in_turn
from tests.support.modes import MODES, Driver
from tests.support.s3 import S3Server
from tests.support.statuses import Source

each_mode = pytest.mark.parametrize("mode", MODES)


def sensor(kind, **arguments):
    return lambda **mode: kind(task_id="s", **{"poke_interval": 0.01, "timeout": 120, **arguments, **mode})


def changes(items):
    return {item["partition_key"]: item["change"] for item in items}


def delivered(harness, after=0):
    harness.advance(after)
    if items := harness.poke():
        harness.finish()
    return changes(items)


@each_mode
def test_an_overwrite_and_an_arrival_are_told_apart_however_old_their_dates(mode, tmp_path):
    def put(name, text):
        (scratch := tmp_path / ".upload").write_text(text)
        os.utime(scratch, (1e9, 1e9))
        scratch.replace(tmp_path / name)

    driver, make = Driver(mode), sensor(FileRequestSensor, path=tmp_path)
    put("a.json", "[1]")
    (tmp_path / "newest.json").write_text("[]")
    assert changes(driver.run(make)) == {"a.json": "added", "newest.json": "added"}
    for name, change in (("a.json", "modified"), ("b.json", "added")):
        driver.finish()
        (tmp_path / "newest.json").touch()
        assert changes(driver.run(make, lambda look, name=name: look == 2 and put(name, "[2]"))) == {name: change}


@pytest.mark.parametrize(("name", "parse"), [("a.json", True), ("a.yaml", True), ("a.bin", False)])
def test_an_upload_that_is_empty_then_full_then_dated_back_is_delivered_once(tmp_path, name, parse):
    harness = SensorHarness(FileRequestSensor(task_id="s", path=tmp_path, pattern="*", parse=parse, settle_time=3600))
    (tmp_path / f"{name}.filepart").write_text("[0]")
    (file := tmp_path / name).touch()
    assert delivered(harness) == {}
    file.write_text("[1]")
    looks = [delivered(harness)]
    os.utime(file, (1e9, 1e9))
    looks += [delivered(harness), delivered(harness, after=4000), delivered(harness, after=4000)]
    assert (list(filter(None, looks)), harness.rejected) == ([{name: "added"}], {})


def test_rewriting_or_deleting_the_newest_object_neither_hides_nor_repeats_another():
    with S3Server() as s3:
        bucket = s3.bucket({"a.json": "[1]", "m.json": "[1]"})
        harness = SensorHarness(FileRequestSensor(task_id="s", path=f"s3://{bucket}", conn_id=s3.conn_id))
        assert delivered(harness) == {"a.json": "added", "m.json": "added"}
        s3.put(bucket, "b.json", "[1]")
        s3.put(bucket, "m.json", "[2]")
        assert delivered(harness) == {"b.json": "added", "m.json": "modified"}
        s3.delete(bucket, "m.json")
        assert delivered(harness) == {}


def test_the_cursor_of_a_folder_that_is_emptied_again_and_again_stops_growing(tmp_path):
    harness, sizes = SensorHarness(FileRequestSensor(task_id="s", path=tmp_path, forget_after=3600)), []
    for batch in range(12):
        for file in tmp_path.iterdir():
            file.unlink()
        for number in range(50):
            (tmp_path / f"{batch}-{number}.json").write_text(f"[{batch}, {number}]")
        assert len(delivered(harness, after=4000)) == 50
        with harness.store.open() as cursor:
            sizes.append(len(copying.export(cursor)))
    assert sizes[-1] < 1.25 * sizes[3]


@each_mode
def test_a_status_that_is_neither_target_nor_failure_never_ends_the_wait_well(mode):
    with pytest.raises(AirflowSensorTimeout, match="cancelled"):
        Driver(mode).run(sensor(StatusSensor, hook=Source("cancelled").hook(), target_status="done", timeout=0.2))


HOOKS = {
    HttpStatusHook: {
        "endpoint": "jobs",
        "conn_id": "api",
        "status": "state",
        "key": "id",
        "records": "items",
        "next_page": "next",
        "page_param": "after",
        "first_page": 1,
        "offset_param": None,
        "error": "problem",
        "accept_codes": [503],
        "method": "POST",
        "params": {"day": dt.date(2027, 1, 2)},
        "headers": {"X-Team": "a"},
        "data": "text",
        "json": None,
        "timeout": dt.timedelta(seconds=7),
    },
    SqlStatusHook: {
        "conn_id": "db",
        "sql": "SELECT ?",
        "parameters": (1.5,),
        "hook_params": {"database": "sales"},
        "wait_for_table": True,
        "timeout": 7,
    },
    LogStatusHook: {
        "path": "/a.log",
        "pattern": "(?P<status>.+)",
        "new_lines_only": True,
        "encoding": "cp1252",
        "rotated": "/old/*.gz",
    },
}


class Arrived(Exception):
    """The trigger has built its check."""


@pytest.mark.parametrize("kind", [StatusSensor, StatusChangeSensor])
@pytest.mark.parametrize("hook", HOOKS)
def test_every_argument_of_a_hook_reaches_the_triggerer(kind, hook, monkeypatch):
    def unpack(packed):
        built.append(real(packed).hook)
        raise Arrived

    assert HOOKS[hook].keys() == inspect.signature(hook.__init__).parameters.keys() - {"self"}
    built, real = [], runner.unpack
    monkeypatch.setattr(runner, "unpack", unpack)
    monkeypatch.setattr(hook, "journal", lambda self, position: None)
    monkeypatch.setattr(hook, "read", lambda self: StatusTable.of_one("open"))
    with pytest.raises(Exception, match="Arrived"):
        Driver("deferred").run(sensor(kind, hook=hook(**HOOKS[hook]), target_status="done"))
    assert (built[0] if kind is StatusSensor else built[0].hook).constructor_arguments() == HOOKS[hook]


@pytest.mark.parametrize("kind", [StatusSensor, StatusChangeSensor, ChecksumDiffSensor])
def test_the_triggerer_looks_up_connections_off_its_event_loop(kind, monkeypatch):
    def get(conn_id):
        places.add("worker" if threading.current_thread() is threading.main_thread() else "thread")
        assert asyncio._get_running_loop() is None
        return Connection(conn_id=conn_id, conn_type="http", host=server.url) if conn_id == "api" else real_get(conn_id)

    places, real_get = set(), Connection.get
    monkeypatch.setattr(Connection, "get", get)
    with Server() as server:
        if kind is ChecksumDiffSensor:
            server.routes["/a"] = in_turn(*[f"{digit * 32}  tile\n" for digit in "aaab"])
            make = sensor(kind, manifest="a", conn_id="api", first_run="baseline")
        else:
            server.routes["/a"] = in_turn(*[{"state": state} for state in ("open", "open", "open", "done")])
            make = sensor(kind, hook=HttpStatusHook(conn_id="api", endpoint="a", status="state"), target_status="done")
        assert len(Driver("deferred").run(make)) == 1
    assert places == {"worker", "thread"}


class Blocking(StatusHook):
    """In the triggerer, it answers only when as many looks as ``everyone`` counts are blocked at once."""

    everyone = threading.Barrier(40)  # More than the loop's own pool of threads ever has.

    def get_status(self):
        return threading.current_thread().name == "check" and self.everyone.wait(120) >= 0


def test_looks_that_block_hold_up_neither_the_event_loop_nor_each_other():
    def trigger():
        with pytest.raises(TaskDeferred) as deferred:
            sensor(StatusSensor, hook=Blocking(), target_status=True)(deferrable=True).execute({})
        return deferred.value.trigger

    async def events(triggers):
        return await asyncio.gather(*(anext(each.run()) for each in triggers))

    ended = asyncio.run(events([trigger() for _ in range(Blocking.everyone.parties)]))
    assert [event.payload.get("error") for event in ended] == [None] * 40
    assert not Blocking.everyone.broken
