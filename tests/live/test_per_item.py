"""``@task.per_item`` on a real Airflow: only what is not done runs again, in a retry, a clear or the next run."""

import pytest
import requests

from tests.live.story import Story, clear_failed


@pytest.fixture
def story(airflow):
    return lambda name, keys: Story(airflow, "per_item_steps.py", f"per_item_{name}", keys)


def attempts(run):
    return {item["partition_key"]: item["attempt"] for chunk in run.xcom("sensor") for item in chunk}


def test_a_retry_the_next_run_and_a_clear_repeat_only_the_failed_item(story, airflow):
    dag = story("retried", "abcde")
    first = dag.start("leak b", "skip load c").wait("failed")
    assert [(row["state"], row["try_number"]) for row in first.tasks("load")] == [("failed", 2), ("success", 1)]
    assert dag.journal() == ["load a", "load d", "load e"]
    assert "Item 'b' failed:\nTraceback" in first.log("load", 0)
    assert "hunter2222" not in first.log("load", 0)

    shown = dag.sensors("show", dag.dag_id, "sensor", "b")
    assert "PermissionError: <b>***</b> is wrong" in shown["error"]
    assert "in load\n    raise PermissionError" in shown["traceback"]
    login = {"Authorization": f"Bearer {airflow.token()}"}
    page = requests.get(f"{airflow.url}/sensors/dags/{dag.dag_id}/tasks/sensor?key=b", headers=login, timeout=60).text
    assert "raise PermissionError" in page and "<b>***" not in page

    second = dag.start("leak b").wait("failed")
    assert attempts(second) == {"b": 2}
    dag.set()
    clear_failed(first)
    assert first.wait().xcom("load", 0) == ["a", "b"]
    assert dag.journal() == ["load a", "load b", "load d", "load e"]
    assert dag.start().wait().states()["sensor"] == "skipped"


def test_a_killed_task_goes_on_from_its_last_checkpoint(story):
    keys = [f"{n:03}" for n in range(700)]
    dag = story("killed", keys)
    run = dag.start("die 600 1").wait()
    assert run.xcoms("load") == [keys]
    assert len(keys) <= len(dag.journal()) <= len(keys) + 500
    assert dag.journal().count("load 000") == 1


def test_values_pass_through_a_chain_to_a_reduce_step(story):
    dag = story("chain", "abcde")
    first = dag.start("fail load b", "drop d", "skip check e!").wait("failed")
    assert first.states()["report"] == "upstream_failed"
    second = dag.start("fail load b", "drop d", "skip check e!").wait()
    assert attempts(second) == dict.fromkeys("acde", 1)
    assert second.xcom("report") == [{"name": "a!"}, {"name": "c!"}]
    third = dag.start().wait()
    assert (attempts(third), third.xcom("report")) == ({"b": 2}, [{"name": "b!"}])


def test_a_step_that_tolerates_failure_goes_on_with_the_good_items(story):
    dag = story("tolerant", "abc")
    assert dag.start("fail load b").wait().xcom("report") == [{"name": "a"}, {"name": "c"}]
    assert attempts(dag.start().wait()) == {"b": 2}
    assert dag.journal() == [f"{step} {key}" for step in ("check", "load") for key in "abc"]
    assert set(dag.start().wait().states().values()) == {"skipped"}
