"""Ordinary Airflow habits: backfills, catching up, several sensors in a DAG, daily runs and ``dag.test()``."""

import pytest

from tests.support.servers import until


@pytest.fixture
def folders(airflow):
    for name in "catchup", "backfill", "busy", "quiet", "daily", "tested", "optional", "done", "archive":
        (airflow.home / "schedules" / name).mkdir(parents=True, exist_ok=True)
    airflow.load("schedules.py")
    return airflow.home / "schedules"


def test_of_the_runs_that_catch_up_the_newest_takes_the_files(airflow, folders):
    (folders / "catchup/a.json").write_text("{}")
    airflow.unpause("sched_catchup")
    runs = [airflow.wait_for_run("sched_catchup", n).wait() for n in range(3)]
    assert [run.states()["files"] for run in runs] == ["skipped", "skipped", "success"]
    assert runs[2].xcoms("load") == ["a.json"]


def test_a_backfill_does_not_take_the_file_of_today(airflow, folders):
    (folders / "backfill/today.json").write_text("{}")
    airflow.unpause("sched_backfill")
    hour = "2025-01-05T10:00:00Z"
    airflow.api("POST", "backfills", {"dag_id": "sched_backfill", "from_date": hour, "to_date": hour})
    [run] = until(lambda: airflow.runs("sched_backfill", run_type="backfill"), "the backfill's run")
    assert run.wait().states()["files"] == "skipped"
    assert "this run is for a past interval" in run.log("files")
    assert airflow.trigger("sched_backfill").wait().xcoms("load") == ["today.json"]


def test_a_quiet_vendor_does_not_hold_back_another(airflow, folders):
    airflow.unpause("sched_vendors")
    for n in range(2):
        (folders / f"busy/{n}.json").write_text("{}")
        run = airflow.wait_for_run("sched_vendors", n).wait()
        assert (run.xcoms("load_busy"), run.states()["quiet"]) == ([f"{n}.json"], "skipped")
        until((folders / f"done/{n}.json").exists, "the archived file")
    airflow.pause("sched_vendors")


def test_each_version_of_a_daily_file_is_archived_when_its_work_ends_even_in_a_run_that_fails(airflow, folders):
    sales = folders / "daily/sales.json"
    for day, state in enumerate(["success", "success", "failed"]):
        sales.write_text(f'{{"day": {day}}}')
        if state == "failed":
            (folders / "daily/bad.json").write_text("{}")
        airflow.trigger("sched_daily").wait(state)
        until(lambda: not sales.exists(), "the file to leave the inbox")
    archived = sorted(file.read_text() for file in (folders / "archive").rglob("*.json"))
    assert archived == [f'{{"day": {day}}}' for day in range(3)]
    assert ((folders / "daily/bad.json").exists(), len(airflow.runs("sched_daily"))) == (True, 3)


def test_a_file_stays_for_the_task_that_runs_after_a_skipped_one(airflow, folders):
    (folders / "optional/a.json").write_text("{}")
    assert airflow.trigger("sched_optional_step").wait().xcom("read") == ["{}"]
    until((folders / "read/a.json").exists, "the archived file")


def test_dag_test_removes_a_finished_file_and_then_says_that_nothing_is_new(airflow, folders):
    (request := folders / "tested/a.json").write_text("{}")
    airflow.cli("dags", "test", "sched_tested")
    assert not request.exists()
    assert "nothing to deliver" in airflow.cli("dags", "test", "sched_tested").stdout
