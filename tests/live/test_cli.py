"""``airflow sensors`` against a real Airflow. What each request does to a cursor is tested in tests/admin."""

import json

import pytest

from tests.support.servers import locked, until


@pytest.fixture
def sensors(airflow):
    airflow.load("operations.py")
    with locked(airflow.home / "operations.lock"):
        airflow.add_connection("ops", "generic", extra={"north": "1", "south": "1"})
    return lambda *words: json.loads(airflow.cli("sensors", *words, "--output", "json").stdout)


def stored(airflow, dag_id):
    return airflow.cursor(dag_id, "sense")


def delivered(run):
    return [item["partition_key"] for item in run.wait(timeout=150).xcom("sense")]


def test_preview_fills_in_templates_finds_connections_and_changes_nothing(airflow, sensors):
    found = sensors("preview", "ops_preview", "sense")
    assert found["reason"].startswith("delivering 2 added")
    assert found["items"] == [{"partition_key": key, "change": "added", "attempt": 1} for key in ("north", "south")]
    assert stored(airflow, "ops_preview") == {}
    assert airflow.runs("ops_preview") == []


def test_preview_does_not_take_a_mistyped_run_for_a_new_one(airflow, sensors):
    done = airflow.cli("sensors", "preview", "ops_preview", "sense", "--run", "manual__1", check=False)
    assert (done.returncode, done.stderr.splitlines()[-1]) == (
        1,
        "'manual__1' is neither a run of this DAG nor a date.",
    )


def test_airflow_lists_the_plugin(airflow):
    assert "sensors" in [each["name"] for each in airflow.listed("plugins", "plugins")]


def test_an_unknown_dag_gets_one_line_with_its_near_matches(airflow, sensors):
    done = airflow.cli("sensors", "show", "ops_prevew", "sense", check=False)
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr.splitlines()[-1].startswith(
        "Airflow has not parsed a DAG 'ops_prevew'. Near matches: 'ops_preview'"
    )
    assert "Traceback" not in done.stderr


def test_a_partition_from_the_baseline_is_retried_by_an_entry_and_reaches_a_poking_sensor(airflow, sensors, tmp_path):
    (manifest := tmp_path / "tiles.md5").write_text(f"{'a' * 32}  north.laz\n{'b' * 32}  south.laz\n")
    run = airflow.trigger("ops_tiles", manifest=manifest)
    until(lambda: stored(airflow, "ops_tiles"), "the baseline")
    given = sensors("retry", "ops_tiles", "sense", "south.laz")
    assert given["asked"] == "retry 'south'" and "is running" in given["effect"]
    assert delivered(run) == ["south"]


def test_retry_wakes_a_deferred_sensor_once_its_dag_is_unpaused(airflow, sensors):
    run = airflow.trigger("ops_deferred")
    run.wait_for_task("sense", "deferred")
    airflow.pause("ops_deferred")
    assert "unpaused" in sensors("retry", "ops_deferred", "sense", "south")["effect"]
    airflow.unpause("ops_deferred")
    assert delivered(run) == ["south"]
    assert airflow.listed("eventLogs", "event_logs", dag_id="ops_deferred", event="sensors_retry")

    told = sensors("show", "ops_deferred", "sense", "south")  # No poll has recorded that run.
    assert (told["state"], told["run_id"], told["deliveries"][0]["outcome"]) == ("done", run.run_id, "succeeded")


def test_reset_asks_first_and_wakes_a_rescheduled_sensor(airflow, sensors):
    run = airflow.trigger("ops_rescheduled")
    run.wait_for_task("sense", "up_for_reschedule")
    reset = ("sensors", "reset", "ops_rescheduled", "sense", "--to", "reprocess")
    asked = airflow.cli(*reset, input="n\n", check=False).stderr
    assert "All 2 keys will be processed again. Proceed?" in asked and "Nothing was changed" in asked
    assert not stored(airflow, "ops_rescheduled")["has_command"]
    assert "woken" in airflow.cli(*reset, input="y\n").stdout
    assert delivered(run) == ["north", "south"]


def test_import_wakes_a_watched_dag(airflow, sensors, tmp_path):
    airflow.unpause("ops_watched")
    try:
        airflow.wait_for_run("ops_watched").wait()  # It records the baseline.
        before = stored(airflow, "ops_watched")["version"]
        sensors("export", "ops_watched", "sense", tmp_path / "backup.sqlite")
        assert (
            "DAG has been woken"
            in sensors("import", "ops_watched", "sense", tmp_path / "backup.sqlite", "-y")["effect"]
        )
        airflow.wait_for_run("ops_watched", 1).wait()
        assert stored(airflow, "ops_watched")["version"] != before
        (row,) = sensors("list", "--dag-id", "ops_watched")
        assert (row["health"], row["tracked"], row["waiting"]) == ("healthy", 2, 0)
    finally:
        airflow.pause("ops_watched")
