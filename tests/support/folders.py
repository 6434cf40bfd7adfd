"""Folders in each kind of store, and their fixtures."""

import itertools
import os
import uuid

import pytest

from airflow_provider_sensors.common.storage.client import Storage
from airflow_provider_sensors.sources.files.folders.local import LocalFolder
from airflow_provider_sensors.sources.files.folders.remote import RemoteFolder
from airflow_provider_sensors.sources.files.folders.s3 import S3Folder
from airflow_provider_sensors.sources.files.patterns import Pattern
from airflow_provider_sensors.sources.files.stores import buckets, disks
from tests.support.clouds import azure_emulator, gcs_emulator
from tests.support.s3 import S3Server
from tests.support.sftp import SftpServer

#: Each call that reads or changes a store.
STEPS = [
    *((store, "_call") for store in (buckets.S3, buckets.Gcs, buckets.Azure)),
    *((store, name) for store in (buckets.S3, buckets.Gcs) for name in ("get", "put")),
    *itertools.product((disks.Disk, disks.Sftp), ("stat", "get", "write", "rename", "remove")),
]
#: SFTP servers that differ from a plain one in a trait.
SFTP_TRAITS = {
    "sftp that copies": {"rename": "copies"},
    "sftp without rename": {"rename": "refused"},
    "sftp with bare listings": {"unlisted": ("permissions", "size", "mtime")},
    "sftp without modes": {"untold": ("permissions",)},
}


class Folder:
    """A new folder in a store, which the test reads and writes with another client than the one under test."""

    def __init__(self, kind, request):
        name, self._seconds = f"f{uuid.uuid4().hex[:12]}", itertools.count(10**9)
        traits, kind = SFTP_TRAITS.get(kind, {}), kind.split()[0]
        server = kind == "disk" or request.getfixturevalue(kind)
        for trait, value in traits.items():
            setattr(server, trait, value)
        self.root = request.getfixturevalue("tmp_path") / name
        self.storage = Storage(
            {
                "disk": str(self.root),
                "sftp": f"sftp://test_sftp@/{name}",
                "s3": f"s3://test_s3@{name}",
                "gcs": f"gs://test_gcs@{name}",
                "azure": f"abfs://test_azure@{name}",
            }[kind]
        )
        if kind == "s3":
            client = server.client
            client.create_bucket(Bucket=name)
            self.put = lambda key, body: server.put(name, key, body)
            self.contents = lambda: {
                each["Key"]: client.get_object(Bucket=name, Key=each["Key"])["Body"].read()
                for each in client.list_objects_v2(Bucket=name).get("Contents", ())
            }
        elif kind == "gcs":
            bucket = server.create_bucket(name)
            self.put = lambda key, body: bucket.blob(key).upload_from_string(body)
            self.contents = lambda: {
                each.name: bucket.blob(each.name).download_as_bytes() for each in bucket.list_blobs()
            }
        elif kind == "azure":
            container = server.create_container(name)
            self.put = lambda key, body: container.upload_blob(key, body, overwrite=True)
            self.contents = lambda: {key: container.download_blob(key).read() for key in container.list_blob_names()}
        else:
            self.root.mkdir()

    def put(self, name, body):
        (file := self.root / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(body)
        os.utime(file, (next(self._seconds),) * 2)  # SFTP tells whole seconds.

    def contents(self):
        return {str(file.relative_to(self.root)): file.read_bytes() for file in self.root.rglob("*") if file.is_file()}

    def listed(self):
        folder = {"file": LocalFolder, "s3": S3Folder}.get(self.storage.kind, RemoteFolder)(self.storage)
        return {
            name: file.version for name, file in folder.listing(Pattern.parse(["**/*", "**/_SUCCESS"])).files.items()
        }

    def upload(self, name, body):
        self.put(name, body)
        return {name: self.listed()[name]}


class Crash(BaseException):
    pass


@pytest.fixture
def folder(request, monkeypatch):
    monkeypatch.setattr(disks, "_CLOCK_TICK", 0)  # The test server's clock ticks at each rename.
    return lambda kind: Folder(kind, request)


@pytest.fixture(scope="module")
def s3():
    with S3Server() as server:
        yield server


@pytest.fixture(scope="module")
def gcs():
    with gcs_emulator() as client:
        yield client


@pytest.fixture(scope="module")
def azure():
    with azure_emulator() as client:
        yield client


@pytest.fixture
def sftp(tmp_path, tmp_path_factory, monkeypatch):
    """A server for ``tmp_path``, under the connection ``test_sftp``."""
    monkeypatch.setenv("HOME", str(tmp_path_factory.mktemp("home")))  # Away from the user's own keys and agent.
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
    with SftpServer(tmp_path) as server:
        monkeypatch.setenv("AIRFLOW_CONN_TEST_SFTP", server.connection())
        yield server
