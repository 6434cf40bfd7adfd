"""Markers, sets and archiving on each store, in all three modes and under a watcher."""

from unittest import mock

import pytest
from airflow.sdk.exceptions import AirflowSkipException

from airflow_provider_sensors import FileRequestSensor, FileSetSensor
from airflow_provider_sensors.runtime.poll.watcher import Watcher
from airflow_provider_sensors.runtime.waiting.wait import Wait
from airflow_provider_sensors.sources.files import listing
from airflow_provider_sensors.sources.files.folders.s3 import S3Folder
from airflow_provider_sensors.sources.files.request import scan
from tests.support.modes import MODES, Driver
from tests.support.sources import keys

STORES = ["disk", "s3", "sftp", "gcs", "azure"]
KINDS = {
    "files": (FileRequestSensor, {"pattern": "**/*.csv", "marker": "{stem}.ok"}, ["d/a.csv"]),
    "sets": (FileSetSensor, {"marker": "*.ok"}, ["d"]),
}
ONE_LOOK = {"timeout": 0, "soft_fail": True}


@pytest.fixture(autouse=True)
def short_seconds(monkeypatch):
    for module in listing, scan:
        monkeypatch.setattr(module, "COARSE_TICK", 0.1)


def sensor_on(inbox, kind, watch=False, **options):
    def make(**mode):
        sensor = kind(
            task_id="s", path=inbox.storage.url, **{"poke_interval": 0.02, "settle_time": 0, **options}, **mode
        )
        vars(sensor)["watch"] = watch
        return sensor

    return make


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("store", STORES)
def test_a_marker_releases_the_files_and_they_are_archived_after_their_work(folder, store, kind, mode):
    inbox, archive, driver, (sensor, options, expected) = folder(store), folder(store), Driver(mode), KINDS[kind]
    options = {**options, "archive_to": archive.storage.url}
    inbox.put("d/a.csv", b"1,2")
    batch = driver.run(sensor_on(inbox, sensor, timeout=60, **options), lambda n: n == 2 and inbox.put("d/a.ok", b""))
    assert keys(batch) == expected
    assert "has been waiting for its marker" in driver.reasons[0]
    assert archive.contents() == {}
    driver.finish()
    with pytest.raises(AirflowSkipException):
        driver.run(sensor_on(inbox, sensor, **ONE_LOOK, **options))
    assert (inbox.contents(), archive.contents()) == ({}, {"d/a.csv": b"1,2", "d/a.ok": b""})


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("store", STORES)
def test_a_watcher_sees_to_it_that_a_look_archives(folder, store, kind):
    inbox, archive, driver, (sensor, options, expected) = folder(store), folder("disk"), Driver("poke"), KINDS[kind]
    make = sensor_on(inbox, sensor, watch=True, archive_to=archive.storage.url, **options)

    def fires():
        with driver.airflow():
            watcher = Watcher(hook=make().hook, dag_id="dag", task_id="s", baseline=False, asset="a")
            return Wait().attempt(watcher.poll, mock.Mock()).done

    inbox.put("d/a.csv", b"1,2")
    inbox.put("d/a.ok", b"")
    assert fires()
    assert keys(driver.run(make)) == expected
    driver.finish()
    assert fires()
    with pytest.raises(AirflowSkipException):
        driver.run(make)
    assert (inbox.contents(), archive.contents().keys()) == ({}, {"d/a.csv", "d/a.ok"})
    assert not fires()


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("kind", [FileRequestSensor, FileSetSensor])
def test_one_look_for_each_tick_delivers_a_file_that_is_overwritten_daily(folder, kind, mode):
    inbox, driver = folder("sftp"), Driver(mode)
    for day in b"1", b"2":
        inbox.put("a.csv", day)
        assert driver.run(sensor_on(inbox, kind, pattern="*.csv", settle_time=0.3, **ONE_LOOK))
        driver.finish()


def test_an_empty_object_that_is_written_again_is_delivered(folder):
    inbox, driver = folder("s3"), Driver("poke")
    for change in "added", "modified":
        make = sensor_on(inbox, FileRequestSensor, pattern="*/_SUCCESS", timeout=20)
        [item] = driver.run(make, between=lambda _: inbox.put("d/_SUCCESS", b""))
        assert item["change"] == change
        driver.finish()


@pytest.mark.parametrize(("name", "requests"), [("{}", 2), ("day={}", 3)])
def test_dated_folders_in_a_bucket_cost_the_same_whatever_the_years_hold(folder, name, requests):
    inbox, days = folder("s3"), [name.format(f"2027-01-0{day}") for day in range(1, 5)]
    for day in days:
        inbox.put(f"{day}/a.csv", b"1")
    hook = sensor_on(inbox, FileRequestSensor, pattern=[f"{day}/*.csv" for day in days[2:]])().hook
    with mock.patch.object(S3Folder, "_pages", autospec=True, side_effect=S3Folder._pages) as pages:
        assert sorted(hook.inbox.list_all().files) == [f"{d}/a.csv" for d in days[2:]]
    assert [call.args[1]["Delimiter"] for call in pages.call_args_list] == ["/"] * requests
