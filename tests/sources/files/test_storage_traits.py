"""The file sensors on stores as they really behave."""

import gzip
import json
import os
import uuid
from email.utils import parsedate_to_datetime

import pytest

from airflow_provider_sensors import FileRequestSensor, FileSetSensor
from airflow_provider_sensors.common.storage import sftp as storage_sftp
from airflow_provider_sensors.common.storage.client import Storage
from airflow_provider_sensors.sources.files.folders import remote
from airflow_provider_sensors.sources.files.folders import s3 as files_s3
from airflow_provider_sensors.sources.files.stores import buckets
from airflow_provider_sensors.testing import SensorHarness
from tests.support.folders import SFTP_TRAITS
from tests.support.servers import until
from tests.support.sftp import rclone_sftp
from tests.support.stored import retry_quarantined

SENSORS = [FileRequestSensor, FileSetSensor]


def watch(path, kind=FileRequestSensor, **options):
    return SensorHarness(kind(task_id="files", path=path, **{"pattern": "**/*", "settle_time": 0, **options}))


def delivered(harness):
    """Poll a few times, a minute apart, and finish each run. Return every key that was delivered."""
    keys = []
    for _ in range(4):
        if batch := [item["partition_key"] for item in harness.poke()]:
            harness.finish()
        keys += batch
        harness.advance(60)
    return sorted(keys)


class TestNames:
    @pytest.mark.parametrize(
        "name",
        ["é" * 120 + ".csv", "日" * 83 + ".json", "a." + "é" * 124 + ".json", "a" * 255],
        ids=["244 bytes", "wide characters", "a long suffix", "255 bytes"],
    )
    def test_a_long_name_is_archived_twice(self, folder, name):
        inbox, archive = folder("disk"), folder("disk")
        harness = watch(inbox.root, archive_to=archive.root)
        for body in b"[1]", b"[2]":
            inbox.put(name, body)
            assert delivered(harness) == [name]
        assert (inbox.contents(), sorted(archive.contents().values())) == ({}, [b"[1]", b"[2]"])
        assert {os.path.splitext(each)[1] for each in archive.contents()} >= {os.path.splitext(name)[1]}

    def test_long_names_go_to_quarantine_with_their_reasons_and_come_back(self, folder):
        inbox, quarantine, names = folder("disk"), folder("disk"), ["a" * 254 + end for end in "12"]
        harness = watch(inbox.root, quarantine_to=quarantine.root, max_attempts=1)
        for name in *names, "good":
            inbox.put(name, b"x")
        harness.poke()
        harness.finish(failed=names)
        assert delivered(harness) == []
        assert sum(name.endswith(".reason.txt") for name in quarantine.contents()) == 2
        retry_quarantined(harness.store)
        assert (delivered(harness), quarantine.contents()) == (names, {})

    @pytest.mark.parametrize("name", ["day//a.csv", "/a.csv"])
    def test_a_key_with_an_empty_part_is_archived(self, s3, tmp_path, name):
        bucket = s3.bucket()
        harness = watch(f"s3://test_s3@{bucket}/in", archive_to=f"s3://{bucket}/done")
        for body in "one", "two":
            s3.put(bucket, f"in/{name}", body)
            assert delivered(harness) == [name]
        keys = [each["Key"] for each in s3.client.list_objects_v2(Bucket=bucket)["Contents"]]
        assert f"done/{name}" in keys
        assert [key.rpartition("/")[0] for key in keys] == [f"done/{name}".rpartition("/")[0]] * 2
        s3.put(bucket, f"in/{name}", "three")
        assert delivered(watch(f"s3://test_s3@{bucket}/in", archive_to=tmp_path)) == [name]
        assert (tmp_path / name.lstrip("/")).read_text() == "three"


class TestHardLinks:
    @pytest.fixture
    def inbox(self, folder):
        inbox = folder("disk")
        inbox.put("a.csv", b"one")
        (inbox.root / "a.csv").chmod(0o600)
        os.link(inbox.root / "a.csv", inbox.root / "b.csv")
        return inbox

    def test_the_other_link_is_not_delivered_again(self, inbox, folder):
        archive = folder("disk")
        harness = watch(inbox.root, archive_to=archive.root, first_run="baseline")
        assert delivered(harness) == []
        os.link(inbox.root / "a.csv", inbox.root / "new.csv")
        assert delivered(harness) == ["new.csv"]
        assert (sorted(inbox.contents()), archive.contents()) == (["a.csv", "b.csv"], {"new.csv": b"one"})
        assert (archive.root / "new.csv").stat().st_mode & 0o777 == 0o600

    @pytest.mark.parametrize(("kind", "keys"), [(FileRequestSensor, ["a.csv", "b.csv"]), (FileSetSensor, ["."])])
    def test_both_links_leave_together(self, inbox, folder, kind, keys):
        archive = folder("disk")
        assert delivered(watch(inbox.root, kind, archive_to=archive.root)) == keys
        assert (inbox.contents(), archive.contents()) == ({}, {"a.csv": b"one", "b.csv": b"one"})


class TestSftp:
    @pytest.mark.parametrize("target", ["sftp", "disk", None])
    @pytest.mark.parametrize("server", SFTP_TRAITS)
    def test_each_upload_is_delivered_once_and_leaves(self, folder, server, target):
        inbox, archive = folder(server), target and folder(target)
        after = {"archive_to": archive.storage.url} if archive else {"delete_when_done": True}
        harness = watch(inbox.storage.url, **after)
        for body in b"[1]", b"[2]":
            inbox.put("a.json", body)
            inbox.put("day/b.csv", body)
            assert (delivered(harness), harness.rejected, inbox.contents()) == (["a.json", "day/b.csv"], {}, {})
        assert not archive or sorted(archive.contents().values()) == [b"[1]", b"[1]", b"[2]", b"[2]"]

    @pytest.mark.parametrize("server", SFTP_TRAITS)
    def test_a_file_goes_to_quarantine_and_comes_back(self, folder, server):
        inbox, quarantine = folder(server), folder("sftp")
        harness = watch(inbox.storage.url, quarantine_to=quarantine.storage.url, max_attempts=1)
        inbox.put("bad.json", b"[1]")
        inbox.put("good.json", b"[2]")
        harness.poke()
        harness.finish(failed=["bad.json"])
        assert (delivered(harness), sorted(quarantine.contents())) == ([], ["bad.json", "bad.json.reason.txt"])
        retry_quarantined(harness.store)
        assert (delivered(harness), quarantine.contents()) == (["bad.json"], {})

    def test_a_file_without_a_size_is_rejected_and_one_without_a_time_is_never_deleted(self, folder, sftp):
        inbox, sftp.untold = folder("sftp"), ("size",)
        inbox.put("a.json", b"[1]")
        harness = watch(inbox.storage.url, delete_when_done=True)
        assert (delivered(harness), harness.rejected) == ([], {"a.json": "the server does not tell its size"})
        sftp.untold = ("mtime",)
        assert (delivered(harness), inbox.contents()) == (["a.json"], {"a.json": b"[1]"})
        assert "the server tells no modification time" in harness.reason

    def test_a_read_that_times_out_leaves_no_closed_channel(self, folder, sftp, monkeypatch):
        monkeypatch.setattr(storage_sftp, "_TIMEOUT", 3)
        inbox, sftp.stuck = folder("sftp"), b"slow"
        inbox.put("slow.json", b"[1]")
        harness = watch(inbox.storage.url)
        assert (harness.poke(), list(harness.rejected)) == ([], ["slow.json"])
        sftp.stuck = None
        inbox.put("good.json", b"[2]")
        assert [item["partition_key"] for item in harness.poke()] == ["good.json", "slow.json"]

    @pytest.mark.parametrize("after", [{"delete_when_done": True}, {"archive_to": "sftp://server/done"}])
    def test_rclone_in_front_of_a_bucket(self, s3, sftp, tmp_path, monkeypatch, after):
        bucket = s3.bucket({"in/.keep": ""})
        with rclone_sftp(s3.endpoint, bucket, tmp_path) as connection:
            monkeypatch.setenv("AIRFLOW_CONN_RCLONE", connection)
            harness = watch("sftp://server/in", conn_id="rclone", **after)
            for body in "[1]", "[22]":
                s3.put(bucket, "in/a.json", body)
                s3.put(bucket, "in/day/b.csv", body)
                until(lambda: older_than_a_second(s3, bucket, "in/day/b.csv"), "the next second", every=0.2)
                assert delivered(harness) == ["a.json", "day/b.csv"]
        keys = [each["Key"] for each in s3.client.list_objects_v2(Bucket=bucket)["Contents"]]
        assert [key for key in keys if key.startswith("in/")] == ["in/.keep"]
        assert len(keys) == (5 if "archive_to" in after else 1)


def older_than_a_second(s3, bucket, key):
    """Only then does a copy get another time."""
    head = s3.client.head_object(Bucket=bucket, Key=key)
    return parsedate_to_datetime(head["ResponseMetadata"]["HTTPHeaders"]["date"]) > head["LastModified"]


class TestS3:
    def test_a_set_with_a_multipart_upload_waits_for_settle_time(self, s3, monkeypatch):
        monkeypatch.setattr(files_s3, "COARSE_TICK", -3600)  # Every object's time is an hour ago.
        bucket = s3.bucket({"plain/a": "x"})
        place = {"Bucket": bucket, "Key": "parts/a"}
        place["UploadId"] = s3.client.create_multipart_upload(**place)["UploadId"]
        tag = s3.client.upload_part(**place, PartNumber=1, Body=b"x")["ETag"]
        s3.client.complete_multipart_upload(**place, MultipartUpload={"Parts": [{"PartNumber": 1, "ETag": tag}]})
        s3.put(bucket, "parts/0", "x")
        harness = watch(f"s3://test_s3@{bucket}", FileSetSensor, settle_time=600)
        assert delivered(harness) == ["plain"]
        harness.advance(600)
        assert delivered(harness) == ["parts"]

    @pytest.mark.parametrize("login", ["test_s3@", ""], ids=["a connection", "default credentials"])
    @pytest.mark.parametrize("copy_bytes", [5 * 10**9, 0], ids=["copied by the server", "too large for that"])
    def test_an_archived_object_keeps_its_key_class_and_tags(self, s3, monkeypatch, login, copy_bytes):
        monkeypatch.setattr(buckets, "S3_COPY_BYTES", copy_bytes)
        for name, value in {"ENDPOINT_URL": s3.endpoint, "ACCESS_KEY_ID": "id", "SECRET_ACCESS_KEY": "key"}.items():
            monkeypatch.setenv(f"AWS_{name}", value)
        kept = {"ServerSideEncryption": "aws:kms", "SSEKMSKeyId": "own-key", "StorageClass": "STANDARD_IA"}
        bucket = s3.bucket()
        s3.client.put_object(Bucket=bucket, Key="in/a.csv", Body="x", Tagging="team=a%20b%2Bc", **kept)
        assert delivered(watch(f"s3://{login}{bucket}/in", archive_to=f"s3://{bucket}/done")) == ["a.csv"]
        assert kept.items() <= s3.client.head_object(Bucket=bucket, Key="done/a.csv").items()
        tags = s3.client.get_object_tagging(Bucket=bucket, Key="done/a.csv")["TagSet"]
        assert tags == [{"Key": "team", "Value": "a b+c"}]

    def test_the_requester_pays_for_every_request(self, s3, monkeypatch):
        connection, payers = json.loads(s3.connection()), set()
        connection["extra"]["requester_pays"] = True
        monkeypatch.setenv("AIRFLOW_CONN_PAYING", json.dumps(connection))
        bucket = s3.bucket({"in/a.json": "[1]"})

        def note(request, operation_name, **_):
            payers.add((operation_name, request.headers.get("x-amz-request-payer")))

        with Storage(f"s3://paying@{bucket}").open() as (filesystem, _):
            filesystem.s3.meta.events.register("request-created.s3", note)
        assert delivered(watch(f"s3://paying@{bucket}/in", archive_to=f"s3://{bucket}/done")) == ["a.json"]
        requests = "ListObjectsV2", "GetObject", "HeadObject", "CopyObject", "DeleteObject"
        assert payers == {(name, "requester") for name in requests}


@pytest.mark.parametrize("kind", SENSORS)
@pytest.mark.parametrize("cloud", ["gcs", "azure"])
class TestMetadata:
    @pytest.fixture
    def inbox(self, folder, request, cloud):
        inbox, client = folder(cloud), request.getfixturevalue(cloud)

        def edit_metadata():
            metadata = {"edit": uuid.uuid4().hex}
            if cloud == "azure":
                client.get_blob_client(inbox.storage.path, "d/a.csv").set_blob_metadata(metadata)
            else:
                (blob := client.bucket(inbox.storage.path).blob("d/a.csv")).metadata = metadata
                blob.patch()

        inbox.put("d/a.csv", b"one")
        inbox.edit_metadata = edit_metadata
        return inbox

    def test_an_edit_is_no_change_but_each_upload_is(self, inbox, kind):
        harness = watch(inbox.storage.url, kind)
        for body in b"one", b"two", b"two":
            assert len(delivered(harness)) == 1
            listed = inbox.listed()
            inbox.edit_metadata()
            assert (inbox.listed() != listed, delivered(harness)) == (True, [])
            inbox.put("d/a.csv", body)
        assert len(delivered(harness)) == 1

    def test_an_edit_during_the_work_neither_repeats_it_nor_strands_the_file(self, inbox, kind):
        harness = watch(inbox.storage.url, kind, delete_when_done=True)
        assert len(harness.poke()) == 1
        inbox.edit_metadata()
        harness.finish()
        assert (delivered(harness), inbox.contents()) == ([], {})

    def test_a_cursor_without_marks_as_of_release_0_2_delivers_nothing_again(self, inbox, kind, monkeypatch):
        inbox.edit_metadata()
        harness = watch(inbox.storage.url, kind)
        with monkeypatch.context() as patch:
            patch.setattr(remote, "_marks_of", lambda info: None)
            assert len(delivered(harness)) == 1
        assert delivered(harness) == []
        inbox.edit_metadata()
        assert delivered(harness) == []


def test_an_archived_gcs_object_keeps_its_key_class_and_metadata(gcs):
    bucket, key = gcs.create_bucket(uuid.uuid4().hex), "projects/p/locations/eu/keyRings/r/cryptoKeys/k"
    bucket.blob("new/a.csv").upload_from_string("x")
    original = bucket.blob("in/a.csv", kms_key_name=key)
    original.storage_class, original.metadata = "NEARLINE", {"team": "a"}
    original.rewrite(bucket.blob("new/a.csv"))
    assert delivered(watch(f"gs://test_gcs@{bucket.name}/in", archive_to=f"gs://{bucket.name}/done")) == ["a.csv"]
    copy = bucket.get_blob("done/a.csv")
    assert (copy.kms_key_name, copy.storage_class, copy.metadata["team"]) == (key, "NEARLINE", "a")


def test_an_archived_azure_blob_keeps_its_tier_and_tags(azure):
    from azure.storage.blob import StandardBlobTier

    container = azure.create_container(name := uuid.uuid4().hex)
    container.upload_blob("in/a.csv", b"x", standard_blob_tier=StandardBlobTier.COOL, tags={"team": "a"})
    assert delivered(watch(f"abfs://test_azure@{name}/in", archive_to=f"abfs://{name}/done")) == ["a.csv"]
    copy = container.get_blob_client("done/a.csv")
    assert (copy.get_blob_properties().blob_tier, copy.get_blob_tags()) == ("Cool", {"team": "a"})


@pytest.mark.parametrize("encoding", [None, "gzip"])
def test_an_archived_azure_blob_keeps_its_content_type_and_reads_the_same(azure, encoding):
    from azure.storage.blob import ContentSettings

    container, text = azure.create_container(name := uuid.uuid4().hex), b"a,b\n" * 100
    settings = ContentSettings(content_type="text/csv", content_encoding=encoding, cache_control="no-cache")
    container.upload_blob("in/a.csv", gzip.compress(text) if encoding else text, content_settings=settings)
    assert delivered(watch(f"abfs://test_azure@{name}/in", archive_to=f"abfs://{name}/done")) == ["a.csv"]
    copy = container.download_blob("done/a.csv")
    headers = copy.properties.content_settings
    assert (copy.readall(), headers.content_type, headers.cache_control) == (text, "text/csv", "no-cache")
