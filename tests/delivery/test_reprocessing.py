"""A change of ``code_version`` gives every tracked key to the new code once."""

import random
from collections import Counter
from unittest import mock

import pytest
from airflow.sdk import DAG, Asset

from airflow_provider_sensors import (
    ChangeSensor,
    ChecksumDiffSensor,
    Entry,
    FileRequestSensor,
    FileSetSensor,
    LogStatusHook,
    StatusChangeSensor,
)
from airflow_provider_sensors.common.errors import PassingFault
from airflow_provider_sensors.cursor.cursor import Cursor
from airflow_provider_sensors.delivery.due import next_due
from airflow_provider_sensors.runtime.poll.host import Host
from airflow_provider_sensors.testing import SensorHarness
from tests.support.model import stored
from tests.support.sources import DictHook, PartitionedHook, keys


def done_under_v1(source, hook=DictHook, **settings):
    harness = SensorHarness(ChangeSensor(task_id="s", hook=hook.of(source), code_version="1", **settings))
    drain(harness)
    return harness


def drain(harness):
    """Finish batches until nothing is due."""
    items = []
    while (batch := harness.poke()) or stored(harness.store, next_due) == 0:
        items += batch
        if batch:
            harness.finish()
    return items


def deploy(harness, version):
    harness.sensor.code_version = version


def test_fresh_changes_go_first_and_no_key_goes_twice():
    harness = done_under_v1(source := dict.fromkeys("bcdefg", "1"), max_items=2)
    deploy(harness, "2")
    assert keys(harness.poke()) == ["b", "c"]
    assert "more to deliver again for code_version '2'" in harness.reason
    harness.finish()
    source.update(g="2", z="1")
    assert keys(drain(harness)) == ["g", "z", "d", "e", "f"]
    assert not stored(harness.store, lambda cursor: cursor.summary.redeliver)


def test_setting_it_for_the_first_time_or_taking_it_out_delivers_nothing(caplog):
    harness = SensorHarness(ChangeSensor(task_id="s", hook=DictHook.of({"a": "1", "b": "1"})))
    first = harness.poke()
    harness.finish(failed=["b"])
    harness.advance(60)
    deploy(harness, "1")
    with mock.patch.object(ChangeSensor, "log") as log:
        assert drain(harness) == [first[1] | {"attempt": 2}]
    assert "for the first time" in str(log.info.call_args_list)
    for version in (None, 1):
        deploy(harness, version)
        assert drain(harness) == []


@pytest.mark.parametrize("failed", [[], ["a"]])
def test_work_in_flight_under_the_old_code_is_done_again(failed):
    harness = SensorHarness(ChangeSensor(task_id="s", hook=DictHook.of({"a": "1"}), code_version=1, max_attempts=1))
    [old] = harness.poke()
    deploy(harness, 2)
    assert harness.poke() == []
    harness.finish(failed=failed)
    [new] = drain(harness)
    assert (new["attempt"], new["run_key"] != old["run_key"]) == (1, True)


@pytest.mark.parametrize("max_attempts", [1, 5])
def test_failed_and_quarantined_keys_get_new_attempts_even_if_they_have_vanished(max_attempts):
    harness = done_under_v1(source := {"a": "1"}, max_attempts=max_attempts, max_items=3)
    source.update(x="1", y="1", z="1")
    old = {item["run_key"] for item in harness.poke()}
    harness.finish(failed=["x", "y"])
    del source["y"]
    harness.advance(60)
    deploy(harness, "2")
    items = drain(harness)
    assert sorted(keys(items)) == ["a", "x", "y", "z"]
    assert {item["attempt"] for item in items} == {1}
    assert not old & {item["run_key"] for item in items}


def test_an_entry_that_is_rejected_or_out_of_sight_at_the_change_follows_when_it_is_back():
    harness = done_under_v1(source := dict.fromkeys("abcd", "1"))
    source.update(a=Entry(problem="locked"), d=Entry(problem="locked"))
    del source["b"]
    deploy(harness, "2")
    assert keys(drain(harness)) == ["c"]
    del source["d"]
    assert drain(harness) == []
    source.update(a="1", b="1", d="1")
    assert sorted(keys(drain(harness))) == ["a", "b", "d"]


def test_a_fault_while_recalling_loses_nothing_and_holds_back_no_fresh_change():
    harness = done_under_v1(source := {"a": "1"})
    source["b"] = "1"
    deploy(harness, "2")
    with mock.patch.object(DictHook, "recall", side_effect=PassingFault("down")):
        assert keys(harness.poke()) == ["b"]
    harness.finish()
    assert keys(drain(harness)) == ["a"]


def test_a_partition_goes_once_and_whole():
    harness = done_under_v1(dict.fromkeys(["a/1", "a/2", "a/3", "b/1"], "1"), PartitionedHook, max_items=1)
    deploy(harness, "2")
    assert [(item["partition_key"], len(item["entries"])) for item in drain(harness)] == [("a", 3), ("b", 1)]


def test_large_items_build_no_backlog():
    harness = done_under_v1({key: Entry("1", {"text": "x" * 900}) for key in "abcdefgh"}, max_bytes=2500)
    deploy(harness, "2")
    assert keys(harness.poke()) == ["a", "b"]
    assert stored(harness.store, Cursor.counts).waiting <= 1
    harness.finish()
    assert keys(drain(harness)) == list("cdefgh")


def test_work_that_takes_only_removals_gets_nothing():
    harness = done_under_v1({"a": "1"}, changes=["removed"])
    deploy(harness, "2")
    assert drain(harness) == []


def test_a_former_source_follows_when_the_sensor_returns_to_it():
    first, second = DictHook.of({"a": "1"}).name, DictHook.of({"b": "1"}).name
    harness = SensorHarness(ChangeSensor(task_id="s", hook=DictHook("{{ name }}"), code_version="{{ version }}"))
    for name, version, expected in [(first, 1, ["a"]), (second, 2, ["b"]), (first, 2, ["a"]), (second, 2, [])]:
        harness.context = {"name": name, "version": version}
        assert keys(drain(harness)) == expected


def test_a_run_with_an_earlier_bundle_does_not_turn_the_version_back():
    harness = done_under_v1(source := {"a": "1"})
    source["b"] = "1"
    deploy(harness, "0")
    with mock.patch.object(Host, "is_outdated", return_value=True):
        assert harness.poke() == []
    deploy(harness, "1")
    assert keys(drain(harness)) == ["b"]


@pytest.mark.parametrize(
    "make",
    [
        lambda path: FileRequestSensor(task_id="s", path=path, pattern="**/*.json", settle_time=0),
        lambda path: FileSetSensor(task_id="s", path=path, marker="_SUCCESS", settle_time=0),
        lambda path: ChecksumDiffSensor(task_id="s", manifest=str(path / "MD5SUMS")),
    ],
    ids=["files", "sets", "checksums"],
)
def test_each_kind_of_source(make, tmp_path):
    for name in "abc":
        (tmp_path / name).mkdir()
        (tmp_path / name / "request.json").write_text("{}")
        (tmp_path / name / "_SUCCESS").touch()
    (tmp_path / "MD5SUMS").write_text("".join(f"{name * 32}  {name}.laz\n" for name in "abc"))
    harness = SensorHarness(make(tmp_path))
    harness.sensor.max_items = 2
    deploy(harness, "1")
    before = drain(harness)
    deploy(harness, "2")
    assert sorted(keys(drain(harness))) == sorted(keys(before))
    assert len(before) == 3


def test_a_watcher_takes_no_template():
    with DAG("d", schedule=[asset := Asset("a")]), pytest.raises(ValueError, match="'code_version' cannot be"):
        ChangeSensor(task_id="s", hook=DictHook("x"), asset=asset, watch=True, code_version="{{ ds }}")


@pytest.mark.parametrize("seed", range(8))
def test_every_key_ends_done_once_under_the_last_version(seed):
    dice, done = random.Random(seed), Counter()
    harness = done_under_v1(source := {f"{n:03}": "0" for n in range(400)}, max_items=60, redelivery_delay=0)
    for turn in range(1, 40):
        if turn in (1, 4):
            deploy(harness, f"v{turn}")
        if turn < 12:
            source.update({f"{dice.randrange(450):03}": str(turn) for _ in range(40)})
        if batch := harness.poke():
            failed = dice.sample(keys(batch), 1) if turn < 10 else []
            harness.finish(failed=failed)
            good = (item for item in batch if item["partition_key"] not in failed)
            done.update((item["partition_key"], item["entries"][0][2]) for item in good if turn >= 4)
    assert {done[each] for each in source.items()} == {1}


def test_of_statuses_only_the_targets_go_again(tmp_path):
    (log := tmp_path / "jobs.log").write_text("a RUNNING\nb RUNNING\nc DONE\nd RUNNING\ne DONE\n")
    hook = LogStatusHook(path=str(log), pattern=r"(?P<key>\w) (?P<status>\w+)")
    harness = SensorHarness(StatusChangeSensor(task_id="s", hook=hook, target_status="DONE", max_items=2))
    for version in (1, 2):
        deploy(harness, version)
        assert keys(drain(harness)) == ["c", "e"]


@pytest.mark.parametrize("make", [FileRequestSensor, FileSetSensor])
@pytest.mark.parametrize("looks_meanwhile", [False, True])
def test_a_file_in_flight_under_the_old_code_is_archived_only_after_the_new(make, looks_meanwhile, tmp_path):
    (file := tmp_path / "in/day/a.json").parent.mkdir(parents=True)
    file.write_text("{}")
    settings = {"pattern": "**/*.json", "settle_time": 0, "archive_to": tmp_path / "done", "code_version": "1"}
    harness = SensorHarness(make(task_id="s", path=tmp_path / "in", **settings))
    [first] = harness.poke()
    deploy(harness, "2")
    assert not (looks_meanwhile and harness.poke())
    harness.finish()
    [again] = harness.poke()
    assert file.exists() and again["run_key"] != first["run_key"]
    harness.finish()
    assert not harness.poke() and not file.exists() and (tmp_path / "done/day/a.json").exists()
