import time
from unittest import mock

import pytest

from airflow_provider_sensors import ChangeSensor, FileRequestSensor
from airflow_provider_sensors.admin import commands
from airflow_provider_sensors.admin.listing import keys_in
from airflow_provider_sensors.admin.models import Filter
from airflow_provider_sensors.admin.overview import overview
from airflow_provider_sensors.cursor.snapshot import Snapshot
from airflow_provider_sensors.sources.files.listing import COARSE_TICK, File
from tests.support.operated import Operated
from tests.support.sources import DictHook

pytestmark = pytest.mark.both_homes


def test_every_key_is_listed_once_the_most_urgent_first(harness):
    assert list(harness.states().items()) == [
        ("bad", "quarantined"),
        ("torn", "rejected"),
        ("busy", "in_flight"),
        ("queued", "waiting"),
        ("good", "done"),
        ("gone", "vanished"),
    ]
    assert harness.page().total == 6


@pytest.mark.parametrize(
    ("key", "why", "run"),
    [
        ("bad", "task work failed in attempt 1; it is not tried again until it changes or you retry it", "run_1"),
        ("torn", "it is cut off", None),
        ("busy", "added; attempt 1", "run_2"),
        ("queued", "added; not delivered yet", None),
        ("good", "added; its tasks succeeded", "run_1"),
        ("gone", "gone from the source; it is not new if it returns unchanged", "run_1"),
    ],
)
def test_each_key_has_its_reason_and_its_run(harness, key, why, run):
    (row,) = harness.told(key).states
    assert (row.why, row.run_id) == (why, run)


@pytest.mark.parametrize(
    ("failed", "attempts", "state"), [([], 1, "done"), (["busy"], 2, "waiting"), (["busy"], 1, "quarantined")]
)
def test_a_run_shows_its_outcome_before_a_poll_has_recorded_it(harness, failed, attempts, state):
    harness.sensor.max_attempts = attempts
    harness.finish(failed)
    assert [row.state for row in harness.told("busy").states] == [state]
    counts = harness.seen().read(lambda view: view.cursor.counts())
    assert counts[1:4] == (1 + (state == "waiting"), 0, 1 + (state == "quarantined"))


def test_a_last_attempt_that_a_newer_change_follows_is_not_quarantined(harness, source):
    source["busy"] = "2"
    harness.poke()
    harness.finish(["busy"])
    assert harness.states()["busy"] == "waiting"
    harness.poke()
    assert harness.states()["busy"] == "in_flight"


def test_all_that_is_quarantined_includes_what_no_poll_has_recorded():
    harness = Operated(ChangeSensor(task_id="sensor", hook=DictHook.of({"a": "1"}), max_attempts=1))
    harness.poke()
    harness.finish(["a"])
    commands.act(harness.seen(), "retry", quarantined=True)
    assert [item["partition_key"] for item in harness.poke()] == ["a"]


def test_a_key_that_changes_in_flight_stands_in_two_places(harness, source):
    source["busy"] = "2"
    harness.poke()
    assert [row.state for row in harness.told("busy").states] == ["in_flight", "waiting"]


def test_outcomes_count_items_and_not_chunks():
    harness = Operated(ChangeSensor(task_id="sensor", hook=DictHook.of(dict.fromkeys("abcde", "1")), chunk_size=3))
    harness.poke()
    harness.finish(failed=["e"])
    assert overview(harness.seen(), 1).deliveries[0].tally == {
        "failed": 2,
        "succeeded": 3,
    }


@pytest.mark.parametrize("text", ["ÉTÉ", "été", "e\u0301te\u0301", " RAP ", "/rapport\t"])
def test_search_ignores_letter_case_stray_spaces_and_the_encoding_of_accents(text):
    harness = Operated(ChangeSensor(task_id="sensor", hook=DictHook.of({"a": "1", "Été/Rapport": "1"}), max_items=1))
    harness.poke()
    assert harness.states(search=text) == {"Été/Rapport": "waiting"}


@pytest.mark.home("variables")
def test_a_reader_that_a_commit_overtakes_starts_again(harness):
    harness.sensor.hook = DictHook.of(source := {f"{n:08x}": str(n * 7919) for n in range(5_000)})
    harness.poke()
    changes = [{"late": "1"}]

    def question(view):
        if changes:
            source.update(changes.pop())
            harness.poke()
        return keys_in(view, "waiting", Filter(search="late"))

    assert harness.seen().read(question) == ["late"]


def test_files_that_are_done_are_listed(tmp_path):
    (tmp_path / "a.json").write_text("{}")
    harness = Operated(FileRequestSensor(task_id="sensor", path=tmp_path, first_run="baseline", settle_time=0))
    harness.poke()
    assert harness.states() == {"a.json": "done"}


def test_a_file_that_is_being_written_is_settling_until_it_is_taken_or_rejected(tmp_path):
    harness = Operated(FileRequestSensor(task_id="sensor", path=tmp_path))
    (tmp_path / "old.json").write_text("{}")
    harness.poke()
    harness.finish()
    for name in ("old.json", "new.json"):
        (tmp_path / name).write_text('{"cut')
    harness.poke()
    for name in ("old.json", "new.json"):
        assert [row.state for row in harness.told(name).states] == ["settling"]
    assert overview(harness.seen()).health == "waiting"
    (tmp_path / "old.json").write_text('{"cut": 1}')
    harness.advance(60)
    harness.poke()
    assert harness.states() == {"new.json": "rejected", "old.json": "in_flight"}


def test_a_file_with_a_time_in_whole_seconds_is_not_settling_once_it_is_delivered(tmp_path):
    harness = Operated(FileRequestSensor(task_id="sensor", path=tmp_path))
    (tmp_path / "a.json").write_text("{}")
    with mock.patch.object(File, "tick", COARSE_TICK):
        assert harness.poke()
    harness.finish()
    assert harness.seen().read(lambda view: list(Snapshot.of(view.cursor).open)) == ["a.json"]
    assert harness.states() == {"a.json": "done"}


def test_the_entries_of_any_kind_of_source_are_listed(monkeypatch, source):
    monkeypatch.setattr(DictHook, "snapshot_kind", "no_such_module:Hook")
    harness = Operated(ChangeSensor(task_id="sensor", hook=DictHook.of(source)))
    harness.poke()
    harness.finish()
    assert set(harness.states("done")) == {"bad", "good", "gone"}
    assert harness.told("good").states[0].why == "added; its tasks succeeded"


def test_a_change_that_waits_for_an_earlier_runs_task_to_stop_says_so():
    harness = Operated(ChangeSensor(task_id="sensor", hook=DictHook.of(source := {"a": "1"}), max_attempts=1))
    harness.seen().runs.ended_at = lambda delivery: time.time()
    harness.seen().runs.xcoms = lambda task, key: []  # The task was marked as failed, and raised nothing.
    harness.poke()
    harness.finish(failed=["a"])
    harness.poke()
    source["a"] = "2"
    assert harness.poke() == []
    (row,) = harness.told("a").states
    assert (row.state, "grace period" in row.why) == ("waiting", True), row.why
