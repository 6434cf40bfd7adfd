import asyncio
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from airflow.sdk import ObjectStoragePath
from fsspec.implementations.local import LocalFileSystem
from s3fs import S3FileSystem

from airflow_provider_sensors.common.errors import ConfigurationError, PassingFault
from airflow_provider_sensors.common.storage.client import Storage
from airflow_provider_sensors.sources.files.folders import remote as files_remote
from airflow_provider_sensors.sources.files.folders import s3 as files_s3
from tests.support.s3 import S3Server
from tests.support.scans import Scans
from tests.support.sftp import SftpServer

TREE = ["a.json", "B.JSON", "q?#%+ é.json", ".h.json", "a.json.tmp", "d/a.json", "d/e/a.json", ".git/a.json"]


@pytest.fixture(scope="module")
def s3():
    with S3Server() as server:
        yield server


@pytest.fixture
def other_store(monkeypatch):
    """A synchronous store with no ETags, as a third party's provider may bring."""
    monkeypatch.setattr(Storage, "_new_filesystem", lambda self: LocalFileSystem())


@pytest.fixture
def sftp(tmp_path, tmp_path_factory, monkeypatch):
    """A server for ``tmp_path``, under the connection ``test_sftp``."""
    monkeypatch.setenv("HOME", str(tmp_path_factory.mktemp("home")))  # Away from the user's own keys and agent.
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
    monkeypatch.setattr("airflow_provider_sensors.common.storage.client._shared", {})
    with SftpServer(tmp_path) as server:
        monkeypatch.setenv("AIRFLOW_CONN_TEST_SFTP", server.connection())
        yield server


def test_more_than_a_page_of_objects_and_changes_between_pokes(s3, monkeypatch):
    bucket = s3.bucket({"in/": "", "in/z.json": "[1]", "in2/other.json": "{}"})
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda number: s3.put(bucket, f"in/{number}.bin", ""), range(1010)))
    arrivals = Scans(f"s3://{bucket}/in", conn_id=s3.conn_id, pattern="*", parse=False, settle_time=0)
    assert len(arrivals()) == 1011
    scan = Scans(f"s3://{s3.conn_id}@{bucket}/in/")
    bell = scan.hook()
    assert scan() == {"z.json": [1]}
    assert scan.changes[0].data["path"] == f"s3://{bucket}/in/z.json"
    before = len(s3.requests())
    assert (scan(), bell.changed(scan.version)) == ({}, False)
    assert all("list-type=2" in request for request in s3.requests()[before:])
    s3.put(bucket, "in/0.json", "[0]")
    s3.put(bucket, "in/z.json", "[1]")
    assert bell.changed(scan.version)
    assert (scan(), arrivals()) == ({"0.json": [0]}, {"0.json": None, "z.json": None})

    connect = Storage._new_filesystem
    monkeypatch.setattr("airflow_provider_sensors.common.storage.client._shared", {})

    def second_page_fails(self):
        store = connect(self)
        call = store.call_s3
        store.call_s3 = lambda method, **r: call(method, **r | ({"Bucket": "gone"} if "ContinuationToken" in r else {}))
        return store

    monkeypatch.setattr(Storage, "_new_filesystem", second_page_fails)
    with pytest.raises(PassingFault):
        scan()


@pytest.mark.parametrize("pattern", ["*.json", "**/*.json", "*/*", "D/**"])
def test_patterns_mean_the_same_everywhere(s3, sftp, tmp_path, request, pattern):
    folder = tmp_path / "in [1]*"
    for name in TREE:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("{}")
    on_disk = Scans(folder, pattern=pattern)()
    assert on_disk
    bucket = s3.bucket({f"{folder.name}/{name}": "{}" for name in TREE} | {f"{folder.name}/d/": ""})
    assert Scans(f"s3://{bucket}/{folder.name}", conn_id=s3.conn_id, pattern=pattern)() == on_disk
    assert Scans(f"sftp://test_sftp@server/{folder.name}", pattern=pattern)() == on_disk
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
    monkeypatch.setattr(files_s3, "COARSE_TICK", 0)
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
    monkeypatch.setattr(
        "airflow_provider_sensors.common.storage.client._shared", {}
    )  # An older session is not patched.
    monkeypatch.setattr(files_remote, "REQUEST_TIMEOUT", 8)  # The good object too has this long, on a busy machine.
    scan = Scans(f"s3://{bucket}", conn_id=s3.conn_id)
    assert (scan(), scan.rejected) == ({"good.json": {}}, {"slow.json": "it cannot be read: FSTimeoutError"})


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
    with s3.checking_credentials():
        with pytest.raises(PassingFault, match="Access Key"):  # The shared session may only have run out.
            scan()
        with pytest.raises(ConfigurationError, match="Access Key"):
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


def test_a_synchronous_store_that_hangs_is_given_up(tmp_path, other_store, monkeypatch):
    for name in "a-slow", "good":
        (tmp_path / f"{name}.json").write_text("{}")
    scan, cat, ended = Scans(f"other://{tmp_path}"), LocalFileSystem.cat_file, threading.Event()
    monkeypatch.setattr(files_remote, "REQUEST_TIMEOUT", 2)
    monkeypatch.setattr(
        LocalFileSystem, "cat_file", lambda self, path, **range: ended.wait() if "a-slow" in path else cat(self, path)
    )
    assert (scan(), scan.rejected) == ({"good.json": {}}, {"a-slow.json": "it cannot be read: FSTimeoutError"})
    monkeypatch.setattr(files_remote, "_LISTING_TIMEOUT", 0.1)
    monkeypatch.setattr(LocalFileSystem, "ls", lambda *arguments, **options: ended.wait())
    with pytest.raises(PassingFault, match="Timeout"):
        scan()
    ended.set()


class TestSftp:
    def test_an_items_path_opens_through_airflow(self, sftp, tmp_path):
        (tmp_path / "a.json").write_text("[1]")
        scan = Scans("sftp://server/", conn_id="test_sftp")
        assert scan() == {"a.json": [1]}
        assert ObjectStoragePath(scan.changes[0].data["path"], conn_id="test_sftp").read_text() == "[1]"

    def test_an_upload_whose_time_is_set_back_comes_once(self, sftp, tmp_path):
        scan, file = Scans("sftp://test_sftp@/", pattern="*", parse=False), tmp_path / "a.bin"
        for step in file.touch, lambda: file.write_text("all"), lambda: os.utime(file, (1e9, 1e9)):
            step()
            assert scan(after=60) == {}
        assert (scan(after=11), scan(after=11)) == ({"a.bin": None}, {})

    def test_a_second_write_within_the_same_second_is_found(self, sftp, tmp_path):
        scan = Scans("sftp://test_sftp@/")
        for number in 1, 2:
            (tmp_path / "a.json").write_text(f"[{number}]")
            os.utime(tmp_path / "a.json", (1e9, 1e9 + number / 10))
            assert scan() == {"a.json": [number]}

    def test_odd_entries_mean_what_they_mean_on_disk(self, sftp, tmp_path):
        (tmp_path / "d").mkdir()
        for name in "good.json", "d/a.json", os.fsdecode(b"\xff.json"):
            (tmp_path / name).write_text("{}")
        os.mkfifo(tmp_path / "pipe.json")
        for name, target in {"up": ".", "loop.json": "loop.json", "lost.json": "nil", "link.json": "good.json"}.items():
            (tmp_path / name).symlink_to(target)
        for pattern in "**/*.json", "u*/*.json":
            local, remote = Scans(tmp_path, pattern=pattern), Scans("sftp://test_sftp@/", pattern=pattern)
            assert remote() == local() != {}
            assert remote.rejected.keys() == local.rejected.keys()
            assert all(why == local.rejected[name] for name, why in remote.rejected.items() if "loop" not in name)

    def test_faults_pass_and_wrong_settings_do_not(self, sftp, tmp_path, monkeypatch):
        (tmp_path / "a.json").write_text("{}")
        scan = Scans("sftp://test_sftp@/")
        with monkeypatch.context() as patch, pytest.raises(PassingFault, match="Timeout"):
            patch.setattr(files_remote, "_LISTING_TIMEOUT", 0.2)
            patch.setattr(sftp, "hangs", True)
            scan()
        assert scan() == {"a.json": {}}
        sftp.hang_up()
        with pytest.raises(PassingFault):
            scan()
        assert scan() == {}
        with pytest.raises(PassingFault, match="absent does not exist"):
            Scans("sftp://test_sftp@/absent")()
        monkeypatch.setenv("AIRFLOW_CONN_TEST_SFTP", sftp.connection(password="wrong"))
        with pytest.raises(ConfigurationError, match="Authentication failed"):
            scan()
