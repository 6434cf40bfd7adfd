"""Failures on a real Airflow: the error is recorded, a group is split, and no delivery repeats without end."""

import json
import os

import pytest

from tests.live.story import Story, given
from tests.live.test_outcomes import needs_loops

REFUSED = "AirflowFailException: bad header"


@pytest.fixture
def story(airflow):
    return lambda name, keys="": Story(airflow, "failures.py", f"failures_{name}", keys)


def test_airflow_fail_exception_takes_one_run_and_its_text_is_shown(story):
    dag = story("refused")
    (dag.folder / "in").mkdir()
    (dag.folder / "in/a.json").write_text("{}")
    assert dag.run("refuse load a.json", ends="failed") == {"a.json": 1}
    assert dag.run() == {}
    [alert] = dag.journal()
    assert alert.endswith(f"1 quarantined, such as 'a.json': task load failed with {REFUSED}")
    assert REFUSED in (dag.folder / "bad/a.json.reason.txt").read_text()
    assert REFUSED in json.dumps(dag.sensors("show", dag.dag_id, "sensor", "a.json"))


def test_the_halves_of_a_batch_level_task_go_out_with_no_back_off(story):
    dag = story("batch", [f"{n:03}" for n in range(200)])
    sizes = [len(dag.run(ends=ends)) for ends in ("failed", "failed", "success", "success", "failed")]
    assert sizes == [200, 100, 100, 50, 50]


@pytest.mark.skipif(bool(os.environ.get("LIVE_XCOM_BACKEND")), reason="With an XCom backend, no result is too large")
def test_a_chunk_whose_joined_result_is_too_large_is_split(story):
    dag = story("large", [f"{n:04}" for n in range(1_024)])
    dag.start().wait("failed", timeout=600)
    assert list(map(len, dag.start().wait(timeout=600).xcom("sensor"))) == [512, 512]
    assert dag.run() == {}


def test_a_branch_after_the_mapped_task_finishes_the_items(story):
    dag = story("branch", "a")
    assert [dag.run(), dag.run()] == [{"a": 1}, {}]


def test_the_error_of_a_deferred_task_is_in_the_alert(story):
    dag = story("deferred", "a")
    assert [dag.run(ends="failed"), dag.run()] == [{"a": 1}, {}]
    [alert] = dag.journal()
    assert alert.endswith("task wait failed with ValueError: the job has failed")


def test_the_error_of_a_run_dag_run_is_in_the_alert(airflow, story):
    dag = story("sender", "a")
    airflow.unpause("failures_target")
    assert given(dag.start("refuse load a").wait()) == {"a": 1}
    airflow.wait_for_run("failures_target").wait("failed")
    assert dag.run() == {}
    [alert] = dag.journal()
    assert alert.endswith(f"of failures_target failed with {REFUSED}")


@needs_loops
def test_the_error_of_a_task_in_a_loop_is_in_the_alert(story):
    dag = story("loop", "a")
    assert [dag.run("refuse load a", ends="failed"), dag.run()] == [{"a": 1}, {}]
    [alert] = dag.journal()
    assert alert.endswith(f"task passes.load failed with {REFUSED}")


@needs_loops
def test_a_run_dag_run_that_fails_in_a_loop_counts_as_an_attempt(airflow, story):
    dag = story("loop_sender", "a")
    airflow.unpause("failures_loop_target")
    assert given(dag.start("fail refine a").wait()) == {"a": 1}
    airflow.wait_for_run("failures_loop_target").wait("failed")
    assert dag.run() == {}
    [alert] = dag.journal()
    assert "1 quarantined, such as 'a'" in alert
