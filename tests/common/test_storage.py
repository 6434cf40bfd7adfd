import json
import socket
from pathlib import Path

import pytest
from airflow.sdk import ObjectStoragePath

from airflow_provider_sensors.common.errors import ConfigurationError, PassingFault
from airflow_provider_sensors.common.storage.client import Storage, location_text


def read(storage):
    with storage.open() as (filesystem, path):
        return filesystem.cat_file(path, timeout=30)


def names(storage):
    with storage.open() as (filesystem, path):
        return [name.rpartition("/")[2] for name in filesystem.ls(path)]


@pytest.mark.parametrize(
    ("location", "conn_id", "url"),
    [
        ("/data/in/", None, "/data/in"),
        ("file:///data/x/../in", None, "/data/in"),
        (Path("/data/what?#"), None, "/data/what?#"),
        ("S3://bucket/in/", "aws", "s3://aws@bucket/in"),
        ("s3://aws@bucket/a@b?#", None, "s3://aws@bucket/a@b?#"),
        ("s3://aws@bucket/in", "other", "s3://other@bucket/in"),
        ("sftp://partner@server/data/in", None, "sftp://partner@/data/in"),
        ("sftp:///data/in", "partner", "sftp://partner@/data/in"),
        ("abfss://box@acme.dfs.core.windows.net/in/", None, "abfss://box@acme.dfs.core.windows.net/in"),
        ("abfss://box@acme.dfs.core.windows.net/in/", "azure", "abfss://azure@box/in"),
        ("abfs://azure@box/in.d", None, "abfs://azure@box/in.d"),
    ],
)
def test_a_place_has_one_spelling(location, conn_id, url):
    assert Storage(location, conn_id).url == url


def test_an_object_storage_path_keeps_its_connection(s3):
    bucket = s3.bucket({"a": "one"})
    path = ObjectStoragePath(f"s3://{bucket}/a", conn_id=s3.conn_id)
    assert read(Storage(location_text(path))) == b"one"


@pytest.mark.parametrize(
    ("location", "conn_id", "message"),
    [
        ("", None, "Expected a path"),
        ("bucket/in", "aws", "is a local path"),
        ("s3://me:hunter2@bucket/in", None, "holds a password"),
        ("s3://bucket/in", "nobody", "connection 'nobody' is not defined"),
        ("sftp://server/in", None, "needs conn_id"),
        ("nothing://bucket/in", None, "No installed Airflow provider"),
    ],
)
def test_wrong_settings_are_named(location, conn_id, message):
    with pytest.raises(ConfigurationError, match=message):
        read(Storage(location, conn_id))


def test_what_is_missing_may_yet_come(tmp_path, s3):
    for storage in Storage(tmp_path / "absent"), Storage(f"s3://{s3.bucket()}/absent", s3.conn_id):
        with pytest.raises(PassingFault, match="absent does not exist"):
            read(storage)


def test_no_listing_is_cached(s3):
    bucket = s3.bucket({"a": ""})
    storage = Storage(f"s3://{bucket}", s3.conn_id)
    assert names(storage) == ["a"]
    s3.put(bucket, "b", "")
    assert names(storage) == ["a", "b"]


def test_wrong_credentials_fail_and_rotated_ones_are_picked_up(s3, monkeypatch):
    storage = Storage(f"s3://{s3.bucket({'a': ''})}", s3.conn_id)
    assert names(storage) == ["a"]
    with s3.checking_credentials() as rotated:
        with pytest.raises(PassingFault):  # It might be a session that has run out.
            names(storage)
        with pytest.raises(ConfigurationError, match="Access Key"):
            names(storage)
        monkeypatch.setenv(s3.variable, rotated)
        with storage.open() as (store, path):  # moto 5.2.2 finds the signature of any listing by folder wrong.
            assert store.info(f"{path}/a", refresh=True)["type"] == "file"


def test_a_session_that_another_sensor_began_may_have_run_out_too(s3):
    location = f"s3://{s3.bucket({'a': ''})}"
    assert names(Storage(location, s3.conn_id)) == ["a"]
    with s3.checking_credentials():
        with pytest.raises(PassingFault):
            names(Storage(location, s3.conn_id))
        with pytest.raises(ConfigurationError, match="Access Key"):
            names(Storage(location, s3.conn_id))


def test_a_store_that_never_answers_is_given_up(s3, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        connection = json.loads(s3.connection())
        connection["extra"]["endpoint_url"] = f"http://127.0.0.1:{silent.getsockname()[1]}"
        monkeypatch.setenv(s3.variable, json.dumps(connection))
        with pytest.raises(PassingFault, match="Timeout"), Storage("s3://bucket", s3.conn_id).open() as (store, path):
            store.ls(path, timeout=0.5)
