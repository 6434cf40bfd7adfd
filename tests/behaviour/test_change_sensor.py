"""The guarantees that involve Airflow's runs, in all three modes."""

import functools
import time

import pytest
from airflow.sdk.exceptions import AirflowSensorTimeout, AirflowSkipException

from airflow_provider_sensors import ConfigurationError, PassingFault
from airflow_provider_sensors.common.errors import CursorError
from airflow_provider_sensors.delivery import commands
from airflow_provider_sensors.runtime import check_sensor as base
from airflow_provider_sensors.runtime.poll import deferred as doorbell
from tests.support.modes import MODES, Driver
from tests.support.postgres import delete_cursors
from tests.support.sources import DictHook, JsonFileHook, PartitionedHook, from_look, keys, sensor_on, write_json
from tests.support.stored import editing, retry


def assert_idle(driver, source, **settings):
    with pytest.raises(AirflowSensorTimeout):
        driver.run(sensor_on(source, **settings, timeout=0.05))


@pytest.fixture(params=MODES)
def driver(request):
    return Driver(request.param)


@pytest.fixture
def advance(monkeypatch):
    """Move the clock on by some seconds."""
    ahead, real = [0], time.time
    monkeypatch.setattr(time, "time", lambda: real() + sum(ahead))
    return ahead.append


@pytest.fixture
def source():
    return {"a": "1", "b": "1"}


@pytest.fixture
def hook(source):
    return DictHook.of(source)


def test_only_what_failed_comes_back_and_the_sensor_wakes_for_it(driver, hook):
    make = sensor_on(hook, redelivery_delay=0.3, poke_interval=3600, timeout=7200)
    first = driver.run(make)
    driver.finish(failed=["b"])
    assert driver.run(make) == [{**first[1], "attempt": 2}]
    driver.finish()
    assert_idle(driver, hook)


@pytest.mark.parametrize("ending", ["failed", "deleted", "timed out"])
def test_a_waiting_sensor_wakes_for_an_overlapping_run_that_ends_badly(driver, hook, ending):
    make = sensor_on(hook, redelivery_delay=0)
    driver.run(make)
    first = driver.run_id

    def end(look):
        if look == 3 and ending == "failed":
            driver.finish(failed=["b"])
        elif look == 3 and ending == "deleted":
            driver.delete(first)
        elif look == 3:
            driver.api.tasks[first].update(work_0="success", work_1="skipped")
            driver.api.runs[first] = "failed"

    expected = {"failed": [("b", 2)], "deleted": [("a", 1), ("b", 1)], "timed out": [("b", 1)]}[ending]
    assert [(item["partition_key"], item["attempt"]) for item in driver.run(make, end)] == expected


def test_a_key_in_flight_is_followed_by_its_newest_version(driver, hook, source):
    driver.run(sensor_on(hook))
    steps = {1: lambda: source.update(a="2"), 3: lambda: source.update(a="3"), 6: driver.finish}
    items = driver.run(sensor_on(hook), lambda n: steps.get(n, bool)())
    assert [item["entries"] for item in items] == [[["a", "1", "3"]]]


@pytest.mark.parametrize("settled", [False, True])
def test_a_cleared_sensor_repeats_its_batch(driver, hook, source, settled):
    batch, first = driver.run(sensor_on(hook)), driver.run_id
    driver.finish()
    source["c"] = "1"
    if settled:
        driver.run(sensor_on(hook))
    assert driver.run(sensor_on(hook), clear=first) == batch


def test_a_replay_waits_for_a_run_that_has_its_keys(driver, hook, source):
    batch, first = driver.run(sensor_on(hook)), driver.run_id
    driver.finish()
    source["a"] = "2"
    driver.run(sensor_on(hook))
    assert driver.run(sensor_on(hook), lambda n: n == 2 and driver.finish(), clear=first) == batch
    assert any("has some of its keys" in reason for reason in driver.reasons)


@pytest.mark.parametrize(("cleared", "values"), [("sensor", "2"), ("sensor", "23"), ("sensor", "21"), ("task", "2")])
def test_the_newest_version_comes_again_after_old_work_has_run_again(driver, hook, source, cleared, values):
    make = sensor_on(hook, redelivery_delay=0, timeout=0)
    batch, first = driver.run(make), driver.run_id
    driver.finish(failed=["a"])
    for source["a"] in values:
        (newest,) = driver.run(make)
        driver.finish()
    if cleared == "sensor":
        assert driver.run(make, clear=first) == batch
    else:
        driver.open_runs[first] = ["a", "b"]
    driver.finish()
    if values[-1] != "1":
        (again,) = driver.run(make)
        assert (again["run_key"], again["entries"][0][::2]) == (newest["run_key"], ["a", values[-1]])
        driver.finish()
    assert_idle(driver, hook, redelivery_delay=0)


@pytest.mark.parametrize("queued", [False, True])
def test_each_entry_of_a_partition_that_a_replay_has_set_back_comes_again(driver, queued):
    make = sensor_on(PartitionedHook.of(source := {"p/x": "1", "p/y": "1", "p/z": "1"}))
    batch, first = driver.run(make), driver.run_id
    driver.finish()
    for name in "p/x", "p/y":
        source[name] = "2"
        driver.run(make)
        driver.finish()
    assert driver.run(make, clear=first) == batch
    if queued:
        source["p/z"] = "2"
        with pytest.raises(AirflowSensorTimeout):
            driver.run(lambda **mode: make(**mode, timeout=0))
    driver.finish()
    (item,) = driver.run(make)
    assert {name: new for name, _, new in item["entries"]} == {name: "2" for name in source if source[name] == "2"}


@pytest.mark.parametrize("by", ["clearing the sensor", "clearing the task"])
def test_a_failure_that_was_mended_by_hand_is_not_delivered_again(driver, hook, by, advance):
    driver.run(sensor_on(hook))
    first = driver.run_id
    driver.finish(failed=["b"])
    assert_idle(driver, hook)
    if by == "clearing the sensor":
        driver.run(sensor_on(hook), clear=first)
    else:
        driver.open_runs[first] = ["a", "b"]
    driver.finish()
    advance(100)
    assert_idle(driver, hook)


def test_a_waiting_sensor_gives_way_to_a_run_that_must_start_again(driver, hook):
    batch, first = driver.run(sensor_on(hook)), driver.run_id
    with pytest.raises(AirflowSkipException, match="giving way"):
        driver.run(sensor_on(hook), lambda n: n == 2 and driver.api.tasks[first].update(s="up_for_retry"))
    assert driver.run(sensor_on(hook), clear=first) == batch


def test_a_backlog_goes_out_while_the_source_is_down(driver, hook, source):
    driver.run(sensor_on(hook, max_items=1))
    source["raise"] = PassingFault("503")
    assert keys(driver.run(sensor_on(hook))) == ["b"]
    assert "503" in driver.reasons[-1]


def test_a_look_of_the_same_wait_confirms_a_mass_removal_only_after_an_interval(driver, hook, source):
    make = sensor_on(hook, changes=["added", "removed"], poke_interval=0.2)
    driver.run(make)
    driver.finish()
    source.clear()
    assert [item["change"] for item in driver.run(make)] == ["removed", "removed"]
    assert any("must confirm" in reason for reason in driver.reasons)


@pytest.fixture
def lose_cursor(driver, home, request):
    if home == "postgres":
        return functools.partial(delete_cursors, request.getfixturevalue("cursor_database"))
    return driver.stores.variables.values.clear


def test_a_lost_cursor_stops_the_sensor_under_process_too(driver, hook, lose_cursor):
    driver.run(sensor_on(hook))
    driver.finish()
    lose_cursor()
    with pytest.raises(CursorError, match="its cursor is gone"):
        driver.run(sensor_on(hook))


def test_a_lost_baseline_fails_every_run_and_names_the_command(driver, hook, lose_cursor):
    assert_idle(driver, hook, first_run="baseline")
    lose_cursor()
    for _ in range(2):
        with pytest.raises(CursorError, match="airflow sensors reset dag s"):
            driver.run(sensor_on(hook, first_run="baseline", soft_fail=True))


def test_a_baseline_lost_in_the_middle_of_its_first_wait_fails_too(driver, hook, source, lose_cursor):
    with pytest.raises(CursorError):
        driver.run(sensor_on(hook, first_run="baseline"), lambda n: (lose_cursor(), source.update(c="1")))


def test_a_first_run_that_never_got_a_baseline_is_no_lost_cursor(driver, hook, source):
    source["raise"] = ConfigurationError("wrong password")
    with pytest.raises(ConfigurationError):
        driver.run(sensor_on(hook, first_run="baseline"))
    del source["raise"]
    assert keys(driver.run(sensor_on(hook, first_run="baseline"), lambda n: source.update(c="1"))) == ["c"]


@pytest.mark.parametrize(("mode", "interval"), [("poke", 3600), ("deferred", 0.01)])
def test_a_command_reaches_a_waiting_sensor(mode, interval, hook, monkeypatch):
    monkeypatch.setattr(base, "_PAUSE_POLL", 0.01)
    monkeypatch.setattr(doorbell, "_REREAD_AFTER", 0)
    driver = Driver(mode)
    make = sensor_on(hook, first_run="baseline", poke_interval=interval, timeout=7200)

    def retry_b(polls):
        if polls == 1:
            with driver.store() as store:
                retry(store, "b")

    assert keys(driver.run(make, retry_b)) == ["b"]


def test_an_idle_deferred_sensor_needs_no_worker(hook, source):
    driver = Driver("deferred")
    driver.run(sensor_on(hook, first_run="baseline"), from_look(20, source, {"a": "2"}))
    assert driver.worker_starts == 2


def test_a_run_id_that_is_used_again_does_not_finish_the_deleted_runs_failure(driver, hook, source, advance):
    del source["b"]
    driver.run(sensor_on(hook))
    reused = driver.run_id
    driver.finish(failed=["a"])
    assert_idle(driver, hook)
    source["b"] = "1"
    driver.delete(reused)
    assert keys(driver.run(sensor_on(hook), clear=reused)) == ["b"]
    driver.finish()
    advance(100)
    assert keys(driver.run(sensor_on(hook, timeout=0))) == ["a"]


def test_a_folder_that_stirs_without_giving_work_does_not_start_worker_after_worker(tmp_path):
    write_json(path := tmp_path / "source.json", {})
    driver, make = Driver("deferred"), sensor_on(JsonFileHook(path), changes="removed", poke_interval=600, timeout=2)
    with pytest.raises(AirflowSensorTimeout):
        driver.run(make, lambda n: write_json(path, {"a": str(n)}))
    assert driver.worker_starts <= 7


@pytest.mark.parametrize("changed", ["never", "in flight", "after the end"])
@pytest.mark.parametrize("ending", ["marked failed", "deleted"])
def test_a_key_is_held_until_airflow_has_stopped_its_task(driver, hook, source, ending, changed, advance):
    del source["b"]
    driver.run(sensor_on(hook))
    first = driver.run_id
    advance(3600)
    source["a"] = "2" if changed == "in flight" else "1"
    assert_idle(driver, hook)
    driver.finish(failed=["a"]) if ending == "marked failed" else driver.delete(first)
    assert_idle(driver, hook)
    source["a"] = "1" if changed == "never" else "2"
    advance(60)
    assert_idle(driver, hook)
    advance(10)
    assert [item["entries"] for item in driver.run(sensor_on(hook))] == [[["a", None, source["a"]]]]


@pytest.mark.parametrize("by", ["clearing", "a reset"])
def test_a_key_is_held_too_when_its_run_owed_nothing_any_more(driver, hook, source, by, advance):
    del source["b"]
    driver.run(sensor_on(hook))
    if by == "clearing":
        first = driver.run_id
        driver.finish()
        assert_idle(driver, hook)
        driver.run(sensor_on(hook), clear=first)
    else:
        with driver.store() as store, editing(store) as cursor:
            commands.reset(cursor, baseline=False)
        assert_idle(driver, hook)
    source["a"] = "2"
    driver.finish(failed=["a"])
    advance(60)
    assert_idle(driver, hook)
    advance(10)
    assert [item["entries"][0][2] for item in driver.run(sensor_on(hook))] == ["2"]


@pytest.mark.parametrize("then", ["redelivered", "quarantined"])
def test_a_replay_waits_until_airflow_has_stopped_another_runs_task(driver, hook, source, advance, then):
    make = sensor_on(hook, timeout=0, max_attempts=1 if then == "quarantined" else 5)
    batch, first = driver.run(make), driver.run_id
    driver.finish()
    source["a"] = "2"
    driver.run(make)
    driver.finish(failed=["a"])
    assert driver.run(make, lambda n: advance(40), clear=first) == batch
    assert time.time() >= max(driver.api.ends.values()) + 70


def test_a_failure_long_past_is_not_held(driver, hook, advance):
    driver.run(sensor_on(hook))
    driver.finish(failed=["a"])
    advance(86_400)
    assert keys(driver.run(sensor_on(hook, timeout=0))) == ["a"]
