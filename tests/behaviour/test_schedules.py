"""Backfills, catch-up runs, ``dag.test()`` and several sensors in one DAG, in all three modes."""

import threading
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest
from airflow.sdk import (
    DAG,
    Asset,
    CronDataIntervalTimetable,
    CronPartitionTimetable,
    CronTriggerTimetable,
    task,
)
from airflow.sdk.exceptions import AirflowSensorTimeout, AirflowSkipException

from airflow_provider_sensors import ChangeSensor, FileRequestSensor
from airflow_provider_sensors.runtime import check_sensor, schedule
from airflow_provider_sensors.runtime.airflow_api import AirflowRuns
from airflow_provider_sensors.runtime.giving_way import GivingWay, Peer
from airflow_provider_sensors.runtime.waiting import continuous
from airflow_provider_sensors.testing import SensorHarness
from tests.support.modes import MODES, Driver, Work
from tests.support.sources import DictHook, keys, sensor_on


@pytest.fixture(params=MODES)
def driver(request, monkeypatch):
    monkeypatch.setattr(continuous, "QUEUE_POLL", 0.05)
    monkeypatch.setattr(check_sensor, "_PAUSE_POLL", 0.05)
    return Driver(request.param)


def dag_run(run_type="scheduled", hours_ago=0, **fields):
    """Return the context of an hourly run that starts now."""
    now = datetime.now(UTC)
    tick = now.replace(minute=0, second=0, microsecond=0) - timedelta(hours=hours_ago)
    times = {"run_after": tick, "data_interval_start": tick, "data_interval_end": tick, "start_date": now}
    others = {"clear_number": 0, "triggering_user_name": None, "partition_date": None, "partition_key": None}
    return {"dag_run": SimpleNamespace(run_type=run_type, **times | others | fields)}


def test_a_backfill_takes_nothing_new_but_repeats_its_own_batch(driver):
    make = sensor_on(source := {"monday": "1"})
    driver.run(make, context=dag_run())
    driver.finish()
    earlier, source["today"] = driver.run_id, "1"
    with pytest.raises(AirflowSkipException, match="this run is for a past interval"):
        driver.run(make, context=dag_run("backfill", 170))
    assert keys(driver.run(make, context=dag_run("backfill", 170), clear=earlier)) == ["monday"]
    driver.finish()
    assert keys(driver.run(make, context=dag_run())) == ["today"]


def test_the_newest_of_the_runs_that_catch_up_takes_the_files(driver):
    driver.dag_options = {"schedule": "@hourly", "catchup": True, "start_date": datetime(2025, 1, 1, tzinfo=UTC)}
    make = sensor_on(dict.fromkeys("abcd", "1"))
    for hours_ago in 3, 2, 1:
        with pytest.raises(AirflowSkipException, match="past interval"):
            driver.run(make, context=dag_run(hours_ago=hours_ago))
    assert keys(driver.run(make, context=dag_run())) == list("abcd")


@pytest.mark.parametrize(
    ("dag_options", "fields", "is_past"),
    [
        ({"schedule": "@hourly"}, {}, False),
        ({"schedule": "@hourly"}, {"clear_number": 1}, True),
        ({"schedule": "@hourly", "catchup": True}, {"run_type": "manual"}, False),
        ({"schedule": timedelta(hours=1), "catchup": True}, {}, True),
        ({"schedule": timedelta(days=1), "catchup": True}, {}, False),
        ({"schedule": CronDataIntervalTimetable("@hourly", "UTC"), "catchup": True}, {}, True),
        ({"schedule": "@hourly", "catchup": True, "end_date": datetime(2025, 1, 2, tzinfo=UTC)}, {}, False),
        ({"schedule": "@once", "catchup": True}, {}, False),
        ({"schedule": "@continuous", "catchup": True, "max_active_runs": 1}, {}, False),
    ],
)
def test_which_runs_of_three_hours_ago_are_past(dag_options, fields, is_past):
    with DAG("dag", start_date=datetime(2025, 1, 1, tzinfo=UTC), **dag_options):
        sensor = sensor_on({})()
    assert schedule.is_past(sensor, dag_run(hours_ago=3, **fields)["dag_run"]) is is_past


def files_in(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text("{}")


@pytest.mark.parametrize("dated", ["path", "pattern"])
def test_a_backfill_of_a_dated_source_takes_that_date_and_no_other(driver, tmp_path, dated):
    files_in(tmp_path, "01/old.json", "09/a.json", "09/b.json")
    where = {"path": f"{tmp_path}/{{{{ ds }}}}"} if dated == "path" else {"path": tmp_path, "pattern": "{{ ds }}/*"}

    def make(**mode):
        return FileRequestSensor(task_id="s", max_items=1, poke_interval=0.01, **where, **mode)

    def names(ds, run_type):
        batch = driver.run(make, context={"ds": ds, **dag_run(run_type)})
        driver.finish()
        return [key.rpartition("/")[2] for key in keys(batch)]

    assert names("09", "scheduled") == ["a.json"]
    assert names("01", "backfill") == ["old.json"]
    with pytest.raises(AirflowSkipException, match="nothing to deliver"):
        names("01", "backfill")
    assert names("09", "scheduled") == ["b.json"]


def test_a_backfill_does_not_leave_its_files_to_a_later_run_for_the_sake_of_batch_window(driver, tmp_path):
    files_in(tmp_path, "01/old.json")

    def make(**mode):
        return FileRequestSensor(task_id="s", path=f"{tmp_path}/{{{{ ds }}}}", batch_window=600, **mode)

    assert keys(driver.run(make, context={"ds": "01", **dag_run("backfill")})) == ["old.json"]


def test_a_catch_up_run_that_cannot_take_its_files_leaves_them_to_the_latest_run(driver, tmp_path):
    driver.dag_options = {"schedule": "@hourly", "catchup": True, "start_date": datetime(2025, 1, 1, tzinfo=UTC)}
    files_in(tmp_path, "2/a.json", "2/b.json", "1/c.json", "0/d.json")

    def run(hours_ago):
        def make(**mode):
            return FileRequestSensor(task_id="s", path=f"{tmp_path}/{{{{ ds }}}}", max_items=1, **mode)

        batch = driver.run(make, context={"ds": hours_ago, **dag_run("scheduled", hours_ago)})
        driver.finish()
        return keys(batch)

    assert (run(2), run(1)) == (["a.json"], ["c.json"])
    assert [run(0) for _ in range(2)] == [["b.json"], ["d.json"]]


def test_a_function_that_takes_the_date_and_a_path_from_another_task_are_dated():
    with DAG("dag"):
        by_date = task.change_sensor(lambda ds: {}, task_id="by_date")().operator
        by_name = task.change_sensor(lambda ds: {}, task_id="by_name")(ds="dataset").operator
        from_task = FileRequestSensor(task_id="files", path=task(lambda: "/in", task_id="folder")())
    assert (by_date.is_dated(), by_name.is_dated()) == (True, False)
    assert schedule.uses_run_date(from_task.source_hook, "")


@pytest.mark.parametrize("templated", [{"archive_to": "/archive/{{ ds }}"}, {"pattern": "{{ params.ds }}"}])
def test_a_template_that_does_not_choose_entries_by_date_gives_a_backfill_nothing(driver, tmp_path, templated):
    files_in(tmp_path, "today.json")
    context = {"ds": "01", "params": {"ds": "*"}, **dag_run("backfill")}
    with pytest.raises(AirflowSkipException, match="past interval"):
        driver.run(lambda **mode: FileRequestSensor(task_id="s", path=tmp_path, **templated, **mode), context=context)


def test_under_dag_test_it_skips_when_idle_unless_it_has_a_timeout(driver):
    context, hook = dag_run("manual", triggering_user_name="dag_test"), DictHook.of({})
    with pytest.raises(AirflowSkipException, match="nothing to deliver"):
        driver.run(lambda **mode: ChangeSensor(task_id="s", hook=hook, **mode), context=context)
    with pytest.raises(AirflowSensorTimeout):
        driver.run(sensor_on(hook, timeout=0.2), context=context)


ON_AN_ASSET = {"schedule": [Asset("upstream")]}
DAILY = {"schedule": timedelta(days=1)}
OTHER_IS_DONE = {"other": "success", "load_0": "success"}


def beside_another(join=None, timeout=30):
    """Return a quiet sensor in a DAG with the sensor "other", whose items "load" takes."""
    hook = DictHook.of({})

    def make(**mode):
        quiet = ChangeSensor(task_id="s", hook=hook, poke_interval=600, timeout=timeout, **mode)
        other = ChangeSensor(task_id="other", hook=hook)
        load = Work.partial(task_id="load").expand(item=other.output)
        if join:
            [quiet, load] >> Work(task_id="join", item=None, trigger_rule=join)
        return quiet

    return make


def after_first_poll(driver, **states):
    return lambda _: driver.api.tasks[driver.run_id].update(states)


@pytest.mark.parametrize(("join", "other"), [(None, "success"), ("none_failed", "success"), (None, "failed")])
def test_a_quiet_sensor_gives_way_once_the_work_of_another_has_ended(driver, join, other):
    driver.dag_options = ON_AN_ASSET

    def between(_):
        tasks = driver.api.tasks[driver.run_id]
        tasks.update(other=other, load_0="running")
        threading.Timer(0.5, tasks.update, [{"load_0": "success"}]).start()

    with pytest.raises(AirflowSkipException, match="giving way to the next run, as other has had its turn"):
        driver.run(beside_another(join), between=between)
    assert (driver.api.tasks[driver.run_id]["load_0"], len(driver.reasons)) == ("success", 1)


@pytest.mark.parametrize(
    ("join", "states"),
    [("all_success", OTHER_IS_DONE), (None, {"other": "skipped", "load": "skipped"})],
    ids=["a task needs both", "nothing was delivered"],
)
def test_a_quiet_sensor_waits_if_giving_way_would_not_help(driver, join, states):
    driver.dag_options = ON_AN_ASSET
    with pytest.raises(AirflowSensorTimeout):
        driver.run(beside_another(join, timeout=1), between=after_first_poll(driver, **states))


@pytest.mark.parametrize(
    ("options", "run_type", "hours_ago"),
    [
        (DAILY, "scheduled", 0),
        (DAILY, "manual", 0),
        ({}, "manual", 0),
        ({"schedule": "@once"}, "scheduled", 48),
        (DAILY | {"end_date": datetime(2025, 1, 1, tzinfo=UTC)}, "scheduled", 48),
    ],
    ids=["it is not due", "by hand", "no schedule", "once", "the last run"],
)
def test_a_quiet_sensor_waits_if_no_next_run_would_take_its_changes(driver, options, run_type, hours_ago):
    driver.dag_options, between = options, after_first_poll(driver, **OTHER_IS_DONE)
    with pytest.raises(AirflowSensorTimeout):
        driver.run(beside_another(timeout=1), between=between, context=dag_run(run_type, hours_ago))


@pytest.mark.parametrize(
    ("options", "run_type", "other_runs"),
    [
        (DAILY, "scheduled", {}),
        (DAILY, "manual", {}),
        (ON_AN_ASSET, "asset_triggered", {}),
        ({}, "manual", {"another": "queued"}),
    ],
    ids=["it is due", "by hand", "assets", "a user has started it"],
)
def test_a_quiet_sensor_gives_way_to_the_next_run(driver, options, run_type, other_runs):
    driver.dag_options, between = options, after_first_poll(driver, **OTHER_IS_DONE)
    driver.api.runs.update(other_runs)
    with pytest.raises(AirflowSkipException, match="giving way to the next run"):
        driver.run(beside_another(), between=between, context=dag_run(run_type, 48))


@pytest.mark.parametrize("kind", [CronTriggerTimetable, CronDataIntervalTimetable, CronPartitionTimetable])
def test_the_next_run_after_a_manual_run_with_no_interval_is_the_next_of_the_schedule(kind):
    with DAG("dag", schedule=kind("0 0 * * *", timezone="UTC")):
        sensor = sensor_on({})()
    noon = datetime(2026, 3, 5, 12, tzinfo=UTC)
    run = dag_run("manual", run_after=noon, data_interval_start=None, data_interval_end=None)["dag_run"]
    assert schedule.next_run_at(sensor, run) == (noon + timedelta(hours=12)).timestamp()


def test_many_waiting_sensors_ask_airflow_little_about_each_other(monkeypatch):
    monkeypatch.setattr(continuous, "QUEUE_POLL", 20)
    giving_way = GivingWay("dag", "run", peers={f"s{n}": Peer([f"s{n}"], []) for n in range(200)})
    (driver := Driver("poke")).api.tasks["run"].update(dict.fromkeys(giving_way.peers, "deferred"))
    monkeypatch.setattr(AirflowRuns, "task_states", lambda *_: pytest.fail("It asked for every sensor's state."))
    with driver.airflow():
        assert (giving_way.to_whom(), giving_way.interval) == ("", 20)


@pytest.mark.parametrize(("mapped", "size"), [(False, 5_000), (True, 1_024)])
def test_max_map_length_limits_a_batch_only_if_a_task_is_mapped(mapped, size):
    @task
    def load(rows): ...

    with DAG("dag"):
        sensor = sensor_on(dict.fromkeys(range(5_000), "1"))()
        load.expand(rows=sensor.output) if mapped else load(sensor.output)
    assert len(SensorHarness(sensor).poke()) == size
