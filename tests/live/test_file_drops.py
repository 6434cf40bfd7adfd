import json
import time

import pytest

from airflow_provider_sensors.cursor.keys import STATES
from tests.live.story import Story
from tests.support.servers import until
from tests.support.sftp import SftpServer


def test_each_tick_with_no_time_to_wait_delivers_a_file_that_is_overwritten_daily(airflow, tmp_path):
    airflow.load("file_drops.py")
    with SftpServer(tmp_path) as server:
        airflow.add_connection("drops_daily", **json.loads(server.connection()))
        (tmp_path / "a.csv").write_text("Monday")
        airflow.trigger("drops_daily")
        # Airflow may add a run for the schedule's last tick.
        until(lambda: not airflow.runs("drops_daily", state=["queued", "running"]), "the first day's runs", 240)
        taken = [each for run in airflow.runs("drops_daily") for each in _taken(run)]
        assert taken == [["a.csv", "added"]]
        (tmp_path / "a.csv").write_text("Tuesday")
        assert _taken(airflow.trigger("drops_daily")) == [["a.csv", "modified"]]
        airflow.pause("drops_daily")


def _taken(run):
    return run.xcoms("take") if run.wait().states()["files"] == "success" else []


def test_a_watcher_starts_one_run_which_delivers_and_archives(airflow):
    (inbox := airflow.home / "file_drops/in").mkdir(parents=True)
    airflow.load("file_drops.py")
    for name in "a.json", "a.json.done":
        (inbox / name).write_text("{}")
    airflow.unpause("drops_watched")
    assert _taken(airflow.wait_for_run("drops_watched")) == [["a.json", "added"]]
    until((inbox / "done/a.json.done").exists, "the archived marker")
    until((inbox / "done/a.json").exists, "the archived file")
    assert sorted(str(file.relative_to(inbox)) for file in inbox.rglob("*.*")) == ["done/a.json", "done/a.json.done"]
    time.sleep(10)  # Five of the watcher's looks.
    assert len(airflow.runs("drops_watched")) == 1
    airflow.pause("drops_watched")


def test_a_draft_that_would_delete_files_is_refused_when_it_is_parsed(airflow):
    try:
        with pytest.raises(ImportError, match="no task downstream of it processes the files"):
            airflow.load("file_proof_refused.py")
    finally:
        (airflow.home / "dags/file_proof_refused.py").unlink()


@pytest.mark.parametrize(
    ("dag_id", "target", "outcomes"),
    [
        (
            "proof_runs",
            "proof_target",
            {
                "loads": "succeeded",
                "split": "succeeded",
                "fails": "waiting",
                "early": "waiting",
                "closed": "skipped",
                "skips": "skipped",
                "empty": "skipped",
            },
        ),
        ("proof_draft_runs", "proof_draft_target", {"a": "skipped"}),
        ("proof_unmapped", None, {"a": "skipped"}),
    ],
)
def test_a_green_run_deletes_only_the_files_that_a_task_has_processed(airflow, dag_id, target, outcomes):
    (inbox := airflow.home / "file_proof" / dag_id).mkdir(parents=True)
    for name in outcomes:
        (inbox / f"{name}.json").write_text("{}")
    airflow.load("file_proof_target.py")
    story = Story(airflow, "file_proof.py", dag_id)
    if target:
        airflow.unpause(target)
    assert len(story.run()) == len(outcomes)
    for run in airflow.runs(target) if target else ():
        run.wait("success")

    def shown():
        rows = story.sensors("show", dag_id, "sensor", *(f"--state={state}" for state in STATES))["keys"]
        return {row["key"].removesuffix(".json"): row["outcome"] or row["state"] for row in rows}

    assert shown() == outcomes
    assert story.run() == {}
    staying = {name: outcome for name, outcome in outcomes.items() if outcome != "succeeded"}
    assert {file.stem for file in inbox.iterdir()} == staying.keys()
    assert staying.items() <= shown().items()
    if "fails" in outcomes:
        rows = story.sensors("show", dag_id, "sensor", "--state=waiting")["keys"]
        why = {row["key"]: row["why"] for row in rows}
        assert "task load failed in run" in why["fails.json"]
        assert "task is_ready did not finish in run" in why["early.json"]


def test_a_dag_from_dag_factory_watches_its_folder_and_keeps_a_files_text_as_it_is(airflow):
    (inbox := airflow.home / "yaml_vendors/acme").mkdir(parents=True)
    (inbox / "{{ ds }}.json").write_text('{"a": 1}')
    airflow.load("dag_factory/yaml_vendors.py")
    airflow.unpause("yaml_acme")
    assert airflow.wait_for_run("yaml_acme").wait().xcoms("load") == ["loaded {{ ds }}.json, which has 1 fields"]
    airflow.pause("yaml_acme")
