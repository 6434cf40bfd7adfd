import json
import os
import time
from email.utils import formatdate

import pytest

from airflow_provider_sensors import ChecksumDiffSensor, ConfigurationError
from airflow_provider_sensors.testing import SensorHarness
from tests.support.http import Answer, Server
from tests.support.s3 import S3Server
from tests.support.scans import Stored
from tests.support.sources import hook_of

A, B, C = "a1" * 16, "b2" * 16, "c3" * 16
ALL = ("added", "modified", "removed")
LONG_AGO = formatdate(1e9, usegmt=True)


@pytest.fixture
def server():
    with Server() as server:
        yield server


def sums(**entries):
    return "".join(f"{checksum}  {name}\n" for name, checksum in entries.items())


class Watch(SensorHarness):
    def __init__(self, server, first=None, **arguments):
        self.server = server
        super().__init__(self.built(first_run="process" if first is None else "baseline", **arguments))
        assert first is None or self.after(first) == {}

    def built(self, **arguments):
        return ChecksumDiffSensor(task_id="s", manifest=self.server.url + "/m", **arguments)

    def after(self, answer):
        """Publish, look, finish, and return what kind of change each key had."""
        self.server.routes["/m"] = answer
        self.items = self.poke()
        if self.items:
            self.finish()
        return {item["partition_key"]: item["change"] for item in self.items}


def test_each_change_is_delivered_with_its_checksums(server):
    watch, keys = Watch(server, sums(x=A, y=A)), set()
    for previous, checksum in [(A, B), (B, A), (A, B)]:
        assert watch.after(sums(x=checksum, y=A)) == {"x": "modified"}
        assert watch.items[0]["entries"] == [{"name": "x", "checksum": checksum, "previous": previous}]
        keys.add(watch.items[0]["run_key"])
    assert len(keys) == 3


def test_what_is_no_change_delivers_nothing(server):
    watch = Watch(server, sums(x1=A, y1=B), partition_key=r"^(\w)", changes=ALL)
    for text in [sums(y1=B, x1=A.upper()).replace("\n", "\r\n"), {"x1": A, "y1": B}, sums(x2=A, y1=B)[:-1]]:
        assert watch.after(text) == {}
        assert watch.reason.startswith("nothing to deliver; 2 tracked")


def test_a_partition_is_new_or_gone_only_as_a_whole(server):
    watch = Watch(server, sums(a1=A, a2=A, b1=A, c1=A, d1=A, d2=A), partition_key=r"^(\w)", changes=ALL)
    found = watch.after(sums(a1=A, c1=A, c2=B, d1=B, d2=B, e1=A))
    assert found == {"a": "modified", "b": "removed", "c": "modified", "d": "modified", "e": "added"}
    assert [len(item["entries"]) for item in watch.items if item["partition_key"] == "d"] == [2]


def test_1407_tiles_arrive_in_two_batches(server):
    watch = Watch(server, partition_key=r"^(\d+)")
    text = sums(**{f"{n}{part}": A for part in "ab" for n in range(1407)})
    for count in (1024, 383, 0):
        assert len(watch.after(text)) == count
        assert all(len(item["entries"]) == 2 for item in watch.items)


@pytest.mark.parametrize("write", ["{1}  {0}\n", "MD5 ({0}) = {1}\n", "{0} {1}\n", "{1},{0}\n", "{0},{1}\n"])
@pytest.mark.parametrize("end", ["\n", ""])
def test_a_file_cut_at_any_byte_invents_and_repeats_nothing(server, write, end):
    head = write.format("name", "md5") if "," in write else ""
    good = (head + write.format("first.laz", A) + write.format("second.laz", B)).rstrip() + end
    watch = Watch(server, good, fault_timeout=1e9)
    for cut in range(0, len(good), 2):
        assert (watch.after(good[:cut]), watch.after(good)) == ({}, {}), good[:cut]


def test_a_new_name_on_an_unended_last_line_must_stay_a_while(server):
    watch = Watch(server, sums(x=A))
    assert watch.after(sums(x=B, young=A)[:-3]) == {"x": "modified"}
    assert list(watch.rejected) == ["you"]
    assert watch.after(sums(x=B, young=A)[:-1]) == {}
    watch.advance(61)
    assert (watch.after(sums(x=B, young=A)[:-1]), watch.rejected) == ({"young": "added"}, {})


def test_a_first_download_that_is_cut_off_invents_nothing(server):
    watch, text = Watch(server), sums(x=A, young=B)
    assert watch.after(Answer(text, cut_at=len(text) - 3)) == {}
    assert watch.after(Answer(text, cut_at=len(text) - 3, framing="close")) == {"x": "added"}
    assert watch.after(Answer(text, framing="close")) == {"young": "added"}


def test_a_file_cut_between_two_algorithms_changes_nothing(server):
    both = sums(x=A) + sums(x=B + B)
    watch = Watch(server, both)
    assert [watch.after(text) for text in (sums(x=A), both, sums(x=C))] == [{}, {}, {"x": "modified"}]


def test_bad_reads_change_nothing(server):
    watch = Watch(server, sums(x=A), changes=ALL)
    for bad in ["", "<html>oops</html>", {"a": [A, B]}, Answer(status=503), Answer(sums(y=A), 206)]:
        assert watch.after(bad) == {}
        assert "cannot read" in watch.reason
        assert watch.after(sums(x=A)) == {}


def test_an_entry_waits_for_its_checksum(server):
    watch = Watch(server, {"x": A, "y": A, "z": ""}, changes=ALL)
    assert watch.after({"x": A, "y": None, "z": B}) == {"z": "added"}
    assert watch.after({"x": A, "y": A, "z": B}) == {}


def test_an_edited_partition_key_picks_up_what_it_had_missed(server):
    text = sums(a=A, b=A, c=A, d=A)
    watch = Watch(server, partition_key=lambda name: {"a": "a", "b": None, "c": [1]}[name])
    assert watch.after(Answer(text, headers={"ETag": '"1"'})) == {"a": "added"}
    assert sorted(watch.rejected) == ["c", "d"]
    assert "KeyError" in watch.rejected["d"]
    watch.sensor = watch.built(partition_key=lambda name: name)
    assert watch.after(Answer(text, headers={"ETag": '"1"'})) == dict.fromkeys("bcd", "added")
    assert watch.rejected == {}


def test_an_edited_field_is_applied_to_an_unchanged_manifest(server):
    answer = Answer(f"name,old,new\nx,{A},{A}\ny,{A},{B}\n", headers={"ETag": '"1"'})
    watch = Watch(server, answer, checksum_field="old")
    watch.sensor = watch.built(checksum_field="new")
    assert watch.after(answer) == {"y": "modified"}


@pytest.mark.parametrize("headers", [{"ETag": '"1"'}, {"ETag": 'W/"1"'}, {"Last-Modified": LONG_AGO}])
def test_an_unchanged_manifest_is_not_downloaded(server, headers):
    watch = Watch(server, Answer(sums(x=A), headers=headers))
    assert (watch.poke(), server.statuses) == ([], [200, 304])


@pytest.mark.parametrize("etag", [{}, {"ETag": '"time-and-size"'}])
def test_a_change_within_the_same_second_is_seen(server, etag):
    headers = {"Last-Modified": LONG_AGO, "Date": LONG_AGO, **etag}
    watch = Watch(server, Answer(sums(x=A), headers=headers))
    assert watch.after(Answer(sums(x=B), headers=headers)) == {"x": "modified"}


def test_a_date_alone_is_not_believed_for_ever(server):
    watch = Watch(server, Answer(sums(x=A), headers={"Last-Modified": LONG_AGO}))
    watch.advance(3601)
    assert watch.after(Answer(sums(x=B), headers={"Last-Modified": LONG_AGO})) == {"x": "modified"}


def test_a_redirect_to_another_file_with_the_same_tag_is_a_change(server):
    server.routes |= {f"/{each}": Answer(sums(x=each), headers={"ETag": '"1"'}) for each in (A, B)}
    watch = Watch(server, Answer(status=302, headers={"Location": f"/{A}"}))
    assert watch.after(Answer(status=302, headers={"Location": f"/{B}"})) == {"x": "modified"}


def test_a_new_timestamp_does_not_ring_the_doorbell(server):
    entries, hook = {"x": A}, hook_of(ChecksumDiffSensor, manifest=server.url + "/m")
    server.routes["/m"] = lambda request: f"# made at {time.time_ns()}\n{sums(**entries)}"
    version = hook.scan(Stored().snapshot()).version
    assert not hook.changed(version)
    entries["x"] = B
    assert hook.changed(version)


def test_the_source_has_no_secret_and_outlasts_a_signature():
    def source(query):
        return hook_of(ChecksumDiffSensor, manifest=f"https://me:s3cret@example.org/m?{query}").source

    signed = "v=1&X-Amz-Date={0}&X-Amz-Signature=s3cret{0}"
    assert source(signed.format(1)) == source(signed.format(2)) != source("v=2")
    assert "s3cret" not in source(signed.format(1))


def test_a_local_file_with_new_content_and_its_old_time(tmp_path):
    file = tmp_path / "sums"
    file.write_text(sums(x=A))
    sensor = ChecksumDiffSensor(task_id="s", manifest=tmp_path / "{{ name }}", first_run="baseline")
    harness, written = SensorHarness(sensor, {"name": "sums"}), file.stat().st_mtime_ns
    assert harness.poke() == []
    file.write_text(sums(x=B))
    os.utime(file, ns=(written, written))
    assert [item["partition_key"] for item in harness.poke()] == ["x"]


def test_a_path_under_a_connection(server, monkeypatch):
    monkeypatch.setenv("AIRFLOW_CONN_WEB", json.dumps({"conn_type": "http", "host": server.url}))
    server.routes["/m"] = sums(x=A)
    assert len(SensorHarness(ChecksumDiffSensor(task_id="s", manifest="m", conn_id="web")).poke()) == 1


def test_object_storage():
    with S3Server() as s3:
        s3.client.create_bucket(Bucket="manifests")
        harness = SensorHarness(ChecksumDiffSensor(task_id="s", manifest="s3://manifests/m", conn_id=s3.conn_id))
        for entries, keys in [({"x": A}, ["x"]), ({"x": A}, []), ({"x": A, "y": B}, ["y"])]:
            s3.client.put_object(Bucket="manifests", Key="m", Body=sums(**entries).encode())
            assert [item["partition_key"] for item in harness.poke()] == keys
            assert "tracked" in harness.reason


@pytest.mark.parametrize("local", [False, True])
def test_the_size_limit(server, tmp_path, local):
    server.routes["/m"] = text = sums(x=A)
    (tmp_path / "m").write_text(text)
    place = tmp_path / "m" if local else server.url + "/m"
    assert SensorHarness(ChecksumDiffSensor(task_id="s", manifest=place, max_manifest_bytes=len(text))).poke()
    with pytest.raises(
        ConfigurationError, match=f"{len(text) - 1}.*max_manifest_bytes|max_manifest_bytes.*{len(text) - 1}"
    ):
        SensorHarness(ChecksumDiffSensor(task_id="s", manifest=place, max_manifest_bytes=len(text) - 1)).poke()


@pytest.mark.parametrize("key", ["no group", "(a)(b)", "("])
def test_an_unusable_pattern_is_refused_when_the_dag_is_parsed(key):
    with pytest.raises(ValueError, match="partition_key"):
        ChecksumDiffSensor(task_id="s", manifest="m", partition_key=key)
