import threading
import time

import pytest
from pydantic import BaseModel

from airflow_provider_sensors import ConfigurationError, FileRequestSensor
from airflow_provider_sensors.common.errors import SourceUnavailable
from airflow_provider_sensors.sources.files.folders import local as files_local
from tests.support.modes import MODES, Driver
from tests.support.s3 import S3Server
from tests.support.stored import everything_in


class Request(BaseModel):
    top: int


@pytest.fixture(params=MODES)
def driver(request):
    return Driver(request.param)


@pytest.fixture(scope="module")
def s3():
    with S3Server() as server:
        yield server


def sensor(path, **arguments):
    arguments = {"poke_interval": 0.05, "timeout": 30, "redelivery_delay": 0} | arguments
    return lambda **mode: FileRequestSensor(task_id="files", path=path, **arguments, **mode)


def requests(items):
    return {item["partition_key"]: item["request"] for item in items}


def test_a_schema_converts_requests_and_keeps_out_a_bad_one(driver, tmp_path):
    def drop(look):
        if look == 2:
            for name, text in {"a": '{"top": "1"}', "b": '{"top": 2}', "bad": "{}"}.items():
                (tmp_path / f"{name}.json").write_text(text)

    make = sensor(tmp_path, schema=Request)
    assert requests(driver.run(make, between=drop)) == {"a.json": {"top": 1}, "b.json": {"top": 2}}


def test_a_settled_file_is_delivered_whole_without_waiting_for_the_next_poke(driver, tmp_path, monkeypatch):
    file = tmp_path / "a.yaml"
    file.write_text("a: 1\n")
    monkeypatch.setattr(files_local, "_OWN_DISKS", ())  # As on a share, so that it counts from the first look.
    make = sensor(tmp_path, pattern="*.yaml", settle_time=0.3, poke_interval=600)
    items = driver.run(make, between=lambda look: look == 1 and file.write_text("a: 1\nb: 2\n"))
    assert requests(items) == {"a.yaml": {"a": 1, "b": 2}}


def test_one_look_is_enough_for_files_that_have_long_been_still(driver, tmp_path):
    (tmp_path / "a.yaml").write_text("a: 1\n")
    (tmp_path / "broken.json").write_text("{")
    time.sleep(0.2)
    assert requests(driver.run(sensor(tmp_path, pattern="*", settle_time=0.1, timeout=0))) == {"a.yaml": {"a": 1}}


@pytest.mark.parametrize("mode", ["poke", "deferred"])
def test_a_local_file_cuts_the_pause_short(mode, tmp_path):
    def write():
        (tmp_path / "d").mkdir()
        (tmp_path / "d/a.json").write_text("{}")

    make = sensor(tmp_path, pattern="**/*.json", poke_interval=600, timeout=60)
    started = time.monotonic()
    items = Driver(mode).run(make, between=lambda look: look == 1 and threading.Timer(0.3, write).start())
    assert requests(items) == {"d/a.json": {}}
    assert time.monotonic() - started < 60  # Not by the last look at the deadline.


def test_a_growing_file_does_not_keep_starting_workers(tmp_path):
    file, driver = tmp_path / "a.json", Driver("deferred")
    file.write_text("[")
    items = driver.run(sensor(tmp_path), between=lambda look: file.write_text("[" + "1," * look if look < 9 else "[]"))
    assert (requests(items), driver.worker_starts) == ({"a.json": []}, 2)


def test_an_object_that_is_added_between_pokes(driver, s3):
    bucket = s3.bucket()
    make = sensor(f"s3://{bucket}/in", conn_id=s3.conn_id)
    items = driver.run(make, between=lambda look: look == 2 and s3.put(bucket, "in/a.json", "[1]"))
    assert requests(items) == {"a.json": [1]}
    assert "test-secret-key" not in str([driver.trigger_arguments, everything_in(driver), driver.reasons])


def test_a_missing_folder_is_waited_for_and_then_named(driver, tmp_path):
    def make_folder(look):
        (tmp_path / "late").mkdir(exist_ok=True)
        (tmp_path / "late/a.json").write_text("{}")

    assert requests(driver.run(sensor(tmp_path / "late"), between=make_folder)) == {"a.json": {}}
    with pytest.raises(SourceUnavailable, match=r"the folder .*/never does not exist"):
        driver.run(sensor(tmp_path / "never", fault_timeout=0, soft_fail=True))


def test_a_missing_connection_fails_at_once(driver):
    with pytest.raises(ConfigurationError, match="'nobody' is not defined"):
        driver.run(sensor("s3://bucket/in", conn_id="nobody", soft_fail=True))
