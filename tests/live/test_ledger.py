"""Outcomes, replays and watchers on a real Airflow."""

import time

import pytest

from tests.live.story import use_up_an_hour
from tests.support.servers import until
from tests.support.sources import keys, write_json


@pytest.fixture
def path(airflow, tmp_path):
    airflow.load("ledger_shapes.py")
    write_json(path := tmp_path / "source.json", {"a": "1", "b": "1"})
    return path


def attempts(run):
    slots = run.xcom("sensor")
    items = [item for slot in slots for item in (slot if isinstance(slot, list) else [slot])]
    return {item["partition_key"]: item["attempt"] for item in items}


@pytest.mark.parametrize(
    ("shape", "fail", "back"),
    [
        ("classic", "b", {"b": 2}),
        ("keys", "b", {"b": 2}),
        ("group", "a", {"a": 2}),
        ("reduce", "b", {"a": 1}),
        ("cross", "a2", {"a": 2}),
        ("done_when", "b", {"b": 2}),
    ],
)
def test_what_is_delivered_again_after_a_failure(airflow, path, shape, fail, back):
    assert attempts(airflow.trigger(f"ledger_{shape}", path=path, fail=[fail]).wait("failed")) == {"a": 1, "b": 1}
    assert attempts(airflow.trigger(f"ledger_{shape}", path=path).wait()) == back


def test_only_the_failed_chunk_is_delivered_again(airflow, path):
    write_json(path, dict.fromkeys("abc", "1"))
    first = airflow.trigger("ledger_chunks", path=path, fail=["a"]).wait("failed")
    assert keys(first.xcom("sensor")) == [["a", "b"], ["c"]]
    assert attempts(airflow.trigger("ledger_chunks", path=path).wait()) == {"a": 2, "b": 2}


@pytest.mark.parametrize("mode", ["poke", "reschedule", "deferred"])
def test_a_waiting_sensor_takes_over_from_a_deleted_run(airflow, path, mode):
    write_json(path, {"a": "1"})
    first = airflow.trigger(f"ledger_{mode}", path=path, hang=["a"])
    first.wait_for_task("work[0]", "running")
    second = airflow.trigger(f"ledger_{mode}", path=path)
    until(lambda: "1 in flight" in second.log("sensor"), "an idle poll")
    first.mark("failed")  # Airflow deletes no run that is running.
    first.delete()
    assert list(attempts(second.wait())) == ["a"]


def test_a_timed_out_run_counts_no_attempt_for_what_it_did_not_finish(airflow, path):
    first = airflow.trigger("ledger_timed_out", path=path, hang=["b"])
    first.wait_for_task("work[0]", "success")
    first.wait_for_task("work[1]", "running")
    use_up_an_hour(first)
    assert first.wait("failed").states()["work[1]"] == "skipped"
    assert attempts(airflow.trigger("ledger_timed_out", path=path).wait()) == {"b": 1}


def test_a_cleared_sensor_repeats_its_batch(airflow, path):
    write_json(path, {"{{ 1 + 1 }}": "1"})
    first = airflow.trigger("ledger_cleared", path=path).wait()
    batch = first.xcom("sensor")
    write_json(path, {"b": "1"})
    airflow.trigger("ledger_cleared", path=path).wait()
    first.clear("sensor")
    assert (first.wait().xcom("sensor"), first.xcoms("work")) == (batch, ["{{ 1 + 1 }}"])


def test_a_watcher_starts_runs_for_changes_a_backlog_and_a_redelivery_and_no_others(airflow):
    (path := airflow.home / "watched" / "source.json").parent.mkdir()
    write_json(path, {})
    airflow.load("ledger_watched.py")
    airflow.unpause("ledger_watched")
    store = f"assets/{airflow.api('GET', 'assets', name_pattern='watched_source')['assets'][0]['id']}/state-store"
    until(lambda: "last_look" in str(airflow.api("GET", store)), "the watcher's first poll")
    assert airflow.runs("ledger_watched") == []
    write_json(path, {"a": "1", "b": "1"})
    endings = enumerate(["success", "failed", "success"])
    runs = [airflow.wait_for_run("ledger_watched", n).wait(ending) for n, ending in endings]
    assert [attempts(run) for run in runs] == [{"a": 1}, {"b": 1}, {"b": 2}]
    time.sleep(6)
    assert len(airflow.runs("ledger_watched")) == 3
    airflow.pause("ledger_watched")


def test_each_key_becomes_a_run_of_a_partitioned_dag(airflow, path):
    airflow.load("ledger_watched.py")
    airflow.unpause("ledger_per_partition")
    airflow.trigger("ledger_emitter", path=path).wait()
    runs = [airflow.wait_for_run("ledger_per_partition", n).wait() for n in range(2)]
    assert sorted(run.xcom("process") for run in runs) == ["a", "b"]
