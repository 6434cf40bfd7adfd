import asyncio
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from fsspec.implementations.local import LocalFileSystem
from s3fs import S3FileSystem

from airflow_provider_sensors.errors import ConfigurationError, PassingFault
from airflow_provider_sensors.hooks import files_remote
from airflow_provider_sensors.hooks.storage import Storage
from tests.support.s3 import S3Server
from tests.support.scans import Scans

TREE = ["a.json", "B.JSON", "q?#%+ é.json", ".h.json", "a.json.tmp", "d/a.json", "d/e/a.json", ".git/a.json"]


@pytest.fixture(scope="module")
def s3():
    with S3Server() as server:
        yield server


@pytest.fixture
def other_store(monkeypatch):
    """A store with no ETags, reached through fsspec's common interface as SFTP or HDFS would be."""
    monkeypatch.setattr(Storage, "_new_filesystem", lambda self: LocalFileSystem())


def test_more_than_a_page_of_objects_and_changes_between_pokes(s3, monkeypatch):
    bucket = s3.bucket({"in/": "", "in/z.json": "[1]", "in2/other.json": "{}"})
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda number: s3.put(bucket, f"in/{number}.bin", ""), range(1010)))
    arrivals = Scans(f"s3://{bucket}/in", conn_id=s3.conn_id, pattern="*", parse=False, settle_time=0)
    assert len(arrivals()) == 1011
    scan = Scans(f"s3://{s3.conn_id}@{bucket}/in/")
    bell = scan.hook()
    assert scan() == {"z.json": [1]}
    assert scan.last.changes[0].data["path"] == f"s3://{bucket}/in/z.json"
    before = len(s3.requests())
    assert (scan(), bell.changed(scan.version)) == ({}, False)
    assert all("list-type=2" in request for request in s3.requests()[before:])
    s3.put(bucket, "in/0.json", "[0]")
    s3.put(bucket, "in/z.json", "[1]")
    assert bell.changed(scan.version)
    assert (scan(), arrivals()) == ({"0.json": [0]}, {"0.json": None})

    connect = Storage._new_filesystem
    monkeypatch.setattr("airflow_provider_sensors.hooks.storage._shared", {})

    def second_page_fails(self):
        store = connect(self)
        call = store.call_s3
        store.call_s3 = lambda method, **r: call(method, **r | ({"Bucket": "gone"} if "ContinuationToken" in r else {}))
        return store

    monkeypatch.setattr(Storage, "_new_filesystem", second_page_fails)
    with pytest.raises(PassingFault):
        scan()


@pytest.mark.parametrize("pattern", ["*.json", "**/*.json", "*/*", "D/**"])
def test_patterns_mean_the_same_everywhere(s3, tmp_path, request, pattern):
    folder = tmp_path / "in [1]*"
    for name in TREE:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("{}")
    on_disk = Scans(folder, pattern=pattern)()
    assert on_disk
    bucket = s3.bucket({f"{folder.name}/{name}": "{}" for name in TREE} | {f"{folder.name}/d/": ""})
    assert Scans(f"s3://{bucket}/{folder.name}", conn_id=s3.conn_id, pattern=pattern)() == on_disk
    request.getfixturevalue("other_store")
    assert Scans(f"other://{folder}", pattern=pattern)() == on_disk


def test_bad_objects_are_rejected_alone(s3):
    bucket = s3.bucket({"good.json": "{}", "empty.json": "", "big.json": " " * (1 << 20) + "{}"})
    scan = Scans(f"s3://{bucket}", conn_id=s3.conn_id)
    assert (scan(), scan(after=11)) == ({"good.json": {}}, {})
    assert scan.rejected["empty.json"] == "it is empty"
    assert "larger than" in scan.rejected["big.json"]
    assert f"GET /{bucket}/big.json" not in s3.requests()


def test_an_objects_age_is_taken_from_the_stores_own_clock(s3, monkeypatch):
    bucket = s3.bucket({"a.yaml": "a: 1"})
    place = {"path": f"s3://{bucket}", "conn_id": s3.conn_id, "pattern": "*"}
    assert Scans(**place, settle_time=600)(after=3600) == {}
    monkeypatch.setattr(files_remote, "COARSE_TICK", 0)
    time.sleep(1.2)
    assert Scans(**place, settle_time=0.1)(after=-3600) == {"a.yaml": {"a": 1}}


def test_an_object_that_hangs_or_vanishes_blocks_no_other(s3, monkeypatch):
    bucket, cat = s3.bucket({f"{name}.json": "{}" for name in ("gone", "good", "slow")}), S3FileSystem._cat_file

    async def troubled(self, path, **options):
        if "gone" in path:
            s3.delete(bucket, "gone.json")
        await asyncio.sleep(600 if "slow" in path else 0)
        return await cat(self, path, **options)

    monkeypatch.setattr(S3FileSystem, "_cat_file", troubled)
    monkeypatch.setattr(files_remote, "_REQUEST_TIMEOUT", 2)
    scan = Scans(f"s3://{bucket}", conn_id=s3.conn_id)
    assert (scan(), scan.rejected) == ({"good.json": {}}, {"slow.json": "it cannot be read: TimeoutError"})


def test_an_emptied_prefix_is_idle_but_a_missing_bucket_or_connection_is_named(s3):
    bucket = s3.bucket({"in/a.json": "{}"})
    scan = Scans(f"s3://{bucket}/in", conn_id=s3.conn_id)
    scan()
    s3.delete(bucket, "in/a.json")
    assert scan() == {"a.json": "removed"}
    assert "no file in" in scan.last.note
    with pytest.raises(PassingFault, match="absent/in does not exist"):
        Scans("s3://absent/in", conn_id=s3.conn_id)()
    with pytest.raises(ConfigurationError, match="'nobody' is not defined"):
        Scans(f"s3://{bucket}/in", conn_id="nobody")()
    with s3.checking_credentials(), pytest.raises(ConfigurationError, match="Access Key"):
        scan()


@pytest.mark.parametrize("error", [PermissionError, TimeoutError])
def test_a_subfolder_that_fails_is_no_removal(tmp_path, other_store, monkeypatch, error):
    (tmp_path / "d").mkdir()
    (tmp_path / "d/a.json").write_text("{}")
    scan, ls = Scans(f"other://{tmp_path}", pattern="**"), LocalFileSystem.ls
    assert scan() == {"d/a.json": {}}

    def failing(self, path, **options):
        if path.endswith("/d"):
            raise error
        return ls(self, path, **options)

    monkeypatch.setattr(LocalFileSystem, "ls", failing)
    if error is PermissionError:
        assert (scan(), list(scan.rejected)) == ({}, ["d/"])
    else:
        with pytest.raises(PassingFault):
            scan()


def test_a_missing_folder_or_a_file_in_its_place_is_named(tmp_path, other_store):
    with pytest.raises(PassingFault, match="absent does not exist"):
        Scans(f"other://{tmp_path}/absent")()
    (tmp_path / "a.json").write_text("{}")
    with pytest.raises(ConfigurationError, match="is a file"):
        Scans(f"other://{tmp_path}/a.json")()
