"""The rules of delivery, one at a time, as a user of the harness sees them."""

import json

import pytest

from airflow_provider_sensors import ChangeSensor, ConfigurationError, Entry
from airflow_provider_sensors.cursor import batches
from airflow_provider_sensors.cursor.model import Delivery, DownstreamTask
from airflow_provider_sensors.cursor.sensor_store import OneCursor
from airflow_provider_sensors.cursor.variables import VariablesHome
from airflow_provider_sensors.delivery import grace_periods, history, retention
from airflow_provider_sensors.testing import SensorHarness
from tests.support.model import stored
from tests.support.sources import DictHook, PartitionedHook, keys
from tests.support.variables import JsonStore

DAY = 86_400
ALL = ("added", "modified", "removed")


def harness_for(source, hook=DictHook, **options):
    return SensorHarness(ChangeSensor(task_id="sensor", hook=hook.of(source), **{"redelivery_delay": 0, **options}))


def done(harness):
    items = harness.poke()
    if items:
        harness.finish()
    return [(item["partition_key"], item["change"]) for item in items]


def test_each_change_has_its_own_run_key_even_when_a_value_returns():
    source, run_keys = {}, set()
    harness = harness_for(source)
    for value in "ABAB":
        source["a"] = value
        run_keys.add(harness.poke()[0]["run_key"])
        harness.finish()
    assert len(run_keys) == 4


def test_the_delay_doubles_and_ends_in_quarantine_which_a_change_lifts():
    harness = harness_for(source := {"a": "1"}, redelivery_delay=60)
    for attempt, delay in enumerate([60, 120, 240, 480], 1):
        assert [item["attempt"] for item in harness.poke()] == [attempt]
        harness.finish(failed=["a"])
        harness.advance(delay - 5)
        assert harness.poke() == []
        harness.advance(5)
    harness.poke()
    harness.finish(failed=["a"])
    assert harness.quarantined == ["a"]
    harness.advance(100 * DAY)
    assert harness.poke() == []
    assert "1 quarantined" in harness.reason
    source["a"] = "2"
    assert [item["attempt"] for item in harness.poke()] == [1]
    assert harness.quarantined == []


def test_a_sensor_that_runs_once_a_day_redelivers_in_its_next_run():
    harness = harness_for(source := {"a": "1"}, redelivery_delay=60)
    harness.poke()
    harness.finish(failed=["a"])
    harness.advance(DAY)
    source["b"] = "1"
    assert keys(harness.poke()) == ["a", "b"]


@pytest.mark.parametrize("max_attempts", [2, 3, 5])
def test_a_bad_item_takes_none_of_its_chunk_into_quarantine(max_attempts):
    harness = harness_for({f"k{n}": "1" for n in range(250)}, chunk_size=100, max_attempts=max_attempts)
    assert [len(chunk) for chunk in harness.poke()] == [100, 100, 50]
    for _ in range(7 + max_attempts - 1):  # It takes seven splits to get from 100 items to one.
        harness.finish(failed=["k7"])
        chunks = harness.poke()
    assert (chunks, harness.quarantined) == ([], ["k7"])


def test_a_backlog_goes_out_oldest_first_with_its_newest_values():
    harness = harness_for(source := dict.fromkeys("abcde", "1"), max_items=2)
    assert keys(harness.poke()) == ["a", "b"]
    source.update({"0": "1", "d": "2"})
    assert [item["entries"] for item in harness.poke()] == [[["c", None, "1"]], [["d", None, "2"]]]
    assert keys(harness.poke()) == ["e", "0"]


def test_a_batch_is_bounded_in_bytes_and_one_large_item_still_goes_out():
    source = {key: Entry("1", {"text": "x" * size}) for key, size in zip("abcd", [400, 400, 5000, 400], strict=True)}
    harness = harness_for(source, max_bytes=1500)
    assert [keys(harness.poke()) for _ in range(4)] == [["a", "b"], ["c"], ["d"], []]


@pytest.mark.home("variables")
def test_an_idle_poll_reads_little_and_leaves_the_cursor_alone():
    harness = harness_for({f"k{n}": str(n * 7919) for n in range(5000)}, first_run="baseline")
    harness.store = OneCursor(VariablesHome(variables := JsonStore()))
    assert harness.poke() == []
    variables.calls.clear()
    assert harness.poke() == []
    assert (variables.calls["set"], variables.calls["delete"]) == (0, 0)
    assert variables.calls["get"] <= 2


def test_a_baseline_of_nothing_is_still_a_baseline():
    harness = harness_for(source := {}, first_run="baseline")
    assert harness.poke() == []
    source["a"] = "1"
    assert done(harness) == [("a", "added")]


def test_a_vanished_entry_is_remembered_for_the_stated_time():
    harness = harness_for(source := {"a": "1", "b": "1", "c": "1"})
    done(harness)
    source.clear()
    assert done(harness) == []
    harness.advance(29 * DAY)
    source.update(a="1", b="2")
    assert done(harness) == [("b", "modified")]
    harness.advance(2 * DAY)
    assert done(harness) == []
    assert not stored(harness.store, lambda cursor: cursor.query("SELECT 1 FROM entries WHERE state = 'vanished'"))
    source["c"] = "1"
    assert done(harness) == [("c", "added")]


def test_the_loss_of_most_entries_needs_a_second_look_and_a_small_one_does_not():
    harness = harness_for(source := dict.fromkeys("abcd", "1"), changes=ALL)
    done(harness)
    del source["d"]
    assert done(harness) == [("d", "removed")]
    source.clear()
    assert done(harness) == []
    assert "must confirm" in harness.reason
    source["a"] = "1"
    assert done(harness) == [("b", "removed"), ("c", "removed")]
    source["b"] = "1"
    assert done(harness) == [("b", "added")]


def test_only_the_kinds_asked_for_are_delivered():
    harness = harness_for(source := {"a": "1"}, changes="modified")
    assert done(harness) == []
    source.update(a="2", b="1")
    assert done(harness) == [("a", "modified")]


def test_each_source_has_its_own_memory_and_keeps_its_backlog():
    first, second = DictHook.of({"a": "1", "b": "1"}), DictHook.of({"a": "1"})
    harness = SensorHarness(ChangeSensor(task_id="sensor", hook=DictHook("{{ name }}"), max_items=1))
    delivered = []
    for hook in (first, second, second, second, first):
        harness.context["name"] = hook.name
        delivered.append([key for key, _ in done(harness)])
    assert delivered == [["a"], ["b"], ["a"], [], []]


def test_a_new_source_is_not_taken_as_a_new_baseline():
    harness = harness_for({"a": "1"}, first_run="baseline")
    assert done(harness) == []
    harness.sensor = ChangeSensor(task_id="sensor", hook=DictHook.of({"b": "1"}), first_run="baseline")
    assert done(harness) == [("b", "added")]


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        (Entry(problem="half written"), "half written"),
        (Entry(problem=OSError("caf\udce9")), r"caf\udce9"),
        (Entry("2", {"__classname__": "x"}), "reserves"),
        (Entry("2", {"n": float("nan")}), "not a JSON number"),
        (Entry("2", {"text": "a\0b"}), "NUL"),
        (Entry("2", {"when": object()}), "not a JSON value"),
    ],
)
def test_a_bad_entry_blocks_nothing_and_is_picked_up_when_mended(entry, cause):
    harness = harness_for(source := {"a": entry, "b": "1"})
    assert done(harness) == [("b", "added")]
    assert cause in harness.rejected["a"]
    source["a"] = Entry("2", {"fine": True})
    assert done(harness) == [("a", "added")]
    assert harness.rejected == {}


@pytest.mark.parametrize(
    ("data", "limit", "cause"),
    [
        (lambda size: {"x": "y" * (size - len('{"x":""}'))}, 1 << 20, "larger than 1,048,576 bytes"),
        (lambda depth: json.loads('{"a":' * depth + "1" + "}" * depth), 32, "more than 32 levels"),
    ],
)
def test_data_past_a_limit_is_rejected_until_it_is_within_it(data, limit, cause):
    source = {"a": Entry("1", data(limit + 1))}
    harness = harness_for(source)
    assert harness.poke() == []
    assert cause in harness.rejected["a"]
    source["a"] = Entry("1", data(limit))
    assert keys(harness.poke()) == ["a"]


@pytest.mark.parametrize("fingerprint", [object(), [object()], {"x", "y"}, Entry(object())])
def test_a_fingerprint_that_differs_between_processes_is_refused(fingerprint):
    with pytest.raises(ConfigurationError, match="is no fingerprint"):
        harness_for({"a": fingerprint}).poke()


def test_a_fingerprint_may_speak_of_an_address():
    assert keys(harness_for({"a": ("Segfault at 0x0000", 2)}).poke()) == ["a"]


def test_a_hooks_data_cannot_replace_the_items_own_fields():
    [item] = harness_for({"a": Entry("1", {"partition_key": "b", "attempt": 9})}).poke()
    assert (item["partition_key"], item["attempt"]) == ("a", 1)


def test_a_partition_is_added_or_removed_only_as_a_whole():
    harness = harness_for(source := {"p/1": "1", "p/2": "2", "q/1": "1", "r/1": "1"}, PartitionedHook, changes=ALL)
    assert done(harness) == [("p", "added"), ("q", "added"), ("r", "added")]
    source["p/3"] = "3"
    del source["q/1"]
    assert done(harness) == [("p", "modified"), ("q", "removed")]
    del source["p/1"]
    assert done(harness) == [("p", "modified")]


@pytest.mark.parametrize("changes", [ALL, ALL[:2]])
def test_a_rename_within_a_partition_is_no_change_and_reaches_a_queued_item(changes):
    harness = harness_for(source := {"p/old": "1", "q/old": "2"}, PartitionedHook, changes=changes, max_items=1)
    assert done(harness) == [("p", "added")]
    source.update({"p/new": source.pop("p/old"), "q/new": source.pop("q/old")})
    assert [item["entries"] for item in harness.poke()] == [[["q/new", None, "2"]]]
    assert harness.poke() == []


def test_a_failed_partition_comes_back_with_its_later_changes_too():
    harness = harness_for(source := {"p/1": "1", "p/2": "1"}, PartitionedHook, first_run="baseline")
    harness.poke()
    source["p/1"] = "2"
    harness.poke()
    source["p/2"] = "2"
    assert harness.poke() == []
    harness.finish(failed=["p"])
    assert [item["entries"] for item in harness.poke()] == [[["p/1", "1", "2"], ["p/2", "1", "2"]]]


def test_a_grace_period_is_never_shortened_and_takes_no_room_once_over():
    with OneCursor().open() as cursor:
        for key, ends_at, now in ("a", 70, 0), ("b", 10, 0), ("a", 30, 20), ("b", 40, 20):
            grace_periods.start(cursor, [key], ends_at, now)
        assert grace_periods.current(cursor, now=20) == {"a": 70, "b": 40}
        grace_periods.start(cursor, ["c"], 80, now=70)
        assert cursor.column("SELECT key FROM grace_periods") == ["c"]


@pytest.mark.parametrize(("kept", "looks", "size"), [(3, 10, 1), (70, 150, 1), (5, 12, 200), (3, 5, 3_000)])
def test_history_is_bounded(monkeypatch, kept, looks, size):
    monkeypatch.setattr(retention, "MOST_DELIVERIES", kept)
    harness = harness_for(source := {}, max_items=size)
    for n in range(looks):
        source.update(dict.fromkeys(map(str, range(size)), str(n)))
        done(harness)
    harness.poke()
    closed = "state = 'closed' ORDER BY at"
    with harness.store.open() as cursor:
        past = cursor.select(Delivery, closed)
        assert [delivery.run_id for delivery in past] == [f"run_{n}" for n in range(looks - kept + 1, looks + 1)]
        history.reopen(cursor, second := past[1])
        cursor.commit()
    with harness.store.open() as cursor:
        assert (len(cursor.select(Delivery, closed)), cursor.open_deliveries[-1].id) == (kept - 1, second.id)
        assert len(batches.items_of(cursor, second)) == size
        assert cursor.value("SELECT COUNT(*) FROM events") == kept * size


@pytest.mark.parametrize("max_attempts", [2, 5])
def test_a_bad_item_in_a_second_mapped_step_takes_no_good_one_into_quarantine(max_attempts, monkeypatch):
    monkeypatch.setattr("airflow_provider_sensors.testing._WORK", DownstreamTask("work", mapped=False))
    harness = harness_for({f"k{n}": "1" for n in range(200)}, max_attempts=max_attempts)
    while batch := keys(harness.poke()):
        harness.finish(failed={"k7"} & set(batch))
    assert harness.quarantined == ["k7"]


@pytest.mark.parametrize("mended", ["in flight", "after the failure"])
def test_an_unfinished_item_is_kept_up_to_date_by_a_kind_of_change_that_is_not_asked_for(mended):
    harness = harness_for(source := {"a": "wrong", "b": "1"}, changes="added")
    harness.poke()
    source.update(a="right", b="2")
    if mended == "in flight":
        assert harness.poke() == []
    harness.finish(failed=["a"])
    assert [item["entries"] for item in harness.poke()] == [[["a", None, "right"]]]


def test_a_queued_removal_is_dropped_when_its_entry_is_back():
    harness = harness_for(source := dict.fromkeys("abcd", "1"), changes="removed", max_items=1)
    harness.poke()
    del source["a"], source["b"]
    assert done(harness) == [("a", "removed")]
    source["b"] = "2"
    assert done(harness) == []
