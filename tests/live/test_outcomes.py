"""An item is done when its own work has ended well, and only then: in chains, behind branches, and after clears."""

import json
from datetime import UTC, datetime, timedelta
from itertools import islice

import pytest
from airflow.sdk import task_group

from tests.live.story import Story, clear_failed, given, use_up_an_hour
from tests.support.servers import until

needs_loops = pytest.mark.skipif(not hasattr(task_group(lambda: None), "loop"), reason="Airflow 3.4 brought loops")


@pytest.fixture
def story(airflow):
    return lambda name, keys="": Story(airflow, "outcomes.py", f"outcomes_{name}", keys)


def test_a_step_that_marking_the_run_failed_skipped_is_not_done_when_the_run_turns_green(story):
    dag = story("marked", "a")
    first = dag.start("hang prepare a")
    first.wait_for_task("each.prepare[0]", "running")
    first.mark("failed")
    dag.set()
    clear_failed(first)
    assert first.wait().states()["each.load[0]"] == "skipped"
    assert dag.run() == {"a": 1}
    assert dag.journal().count("load a") == 1


def test_a_clear_finishes_the_quarantined_item_and_not_the_one_that_timed_out(story):
    dag = story("timed_out", "ab")
    first = dag.start("fail load a", "hang load b")
    first.wait_for_task("load[0]", "failed")
    first.wait_for_task("load[1]", "running")
    use_up_an_hour(first)
    assert first.wait("failed").states()["load[1]"] == "skipped"
    assert "1 waiting, 1 quarantined" in dag.start("hang load b").wait().log("sensor")
    clear_failed(first)
    first.wait()
    assert dag.states() == {"a": "done", "b": "waiting"}
    line = dag.start("hang load b").wait().log("sensor")
    assert "1 waiting" in line and "quarantined" not in line
    assert dag.journal() == ["load a"]


def test_a_skip_from_outside_has_an_item_delivered_again_and_counts_no_attempt(story):
    dag = story("gated")
    tick = dag.start().wait()
    dag.add("a")
    tick.clear("sensor", downstream=False)
    assert given(tick.wait()) == {"a": 1}
    assert dag.run("maintenance") == {"a": 1}
    assert dag.run("not ready") == {"a": 1}
    assert dag.journal() == []
    assert dag.run() == {"a": 1}
    assert (dag.run(), dag.journal()) == ({}, ["load a"])


def test_a_task_that_is_renamed_and_fails_in_a_green_run_finishes_nothing(airflow):
    dag = Story(airflow, "outcomes_renamed.py", "outcomes_renamed", "a")
    first = dag.start("hang prepare all")
    first.wait_for_task("prepare", "running")
    dag.set("hang prepare all", "rename")
    airflow.parse_again(dag.dag_id)
    until(lambda: first.tasks("store"), "the run to get the new task", timeout=60)
    dag.set("rename", "fail load a")
    assert first.wait().states()["store[0]"] == "failed"
    assert list(dag.run("rename")) == ["a"]
    assert dag.journal().count("load a") == 1


def test_a_chain_is_followed_past_a_missing_result_and_its_outcome_outlasts_db_clean(airflow, story):
    dag = story("chain", "abc")
    first = dag.start("drop extract a", "fail load c").wait()  # The handler makes it green.
    assert [first.states()[each] for each in ("load[0]", "load[1]", "alert")] == ["success", "failed", "success"]
    assert dag.states() == {"a": "done", "b": "done", "c": "waiting"}
    second = dag.start().wait()
    assert given(second) == {"c": 2}
    tomorrow = (datetime.now(UTC) + timedelta(days=1)).isoformat()
    only = ("--dag-ids", dag.dag_id, "--tables", "task_instance,xcom")
    airflow.cli("db", "clean", "--clean-before-timestamp", tomorrow, *only, "--skip-archive", "--yes")
    assert second.states() == {}
    assert dag.run() == {}
    assert dag.journal() == ["alert all", "extract a", "extract b", "extract c", "extract c", "load b", "load c"]


def chosen_steps(dag):
    """Airflow 3.3.0 also runs the steps that a branch in a mapped group did not choose."""
    return [line for line in dag.journal() if line.startswith("small") == line.endswith(" a")]


def test_the_branch_that_an_item_did_not_take_is_not_waited_for(story):
    dag = story("branch", "ab")
    assert dag.run("fail large b", ends="failed") == {"a": 1, "b": 1}
    assert dag.states() == {"a": "done", "b": "waiting"}
    assert dag.run("skip large b") == {"b": 2}
    assert (dag.run(), chosen_steps(dag)) == ({}, ["small a"])


def test_dag_test_follows_a_branch_and_a_skip_as_the_scheduler_does(airflow, story):
    dag = story("tested", "abc")
    dag.set("fail large b", "skip large c")
    airflow.cli("dags", "test", dag.dag_id, check=False)
    dag.set()
    airflow.cli("dags", "test", dag.dag_id)
    assert [given(run) for run in airflow.runs(dag.dag_id)] == [{"a": 1, "b": 1, "c": 1}, {"b": 2}]
    assert chosen_steps(dag) == ["large b", "small a"]


def test_a_batch_level_branch_between_two_loaders_finishes_what_the_chosen_one_loaded(story):
    dag = story("loaders", "ab")
    assert dag.run("fail new b", ends="failed") == {"a": 1, "b": 1}
    assert dag.run() == {"b": 2}
    assert (dag.run(), dag.journal()) == ({}, ["new a", "new b"])


def test_two_sensors_into_one_task_each_get_back_their_own(story):
    dag = story("two", "x")
    (requests := dag.folder / "requests").mkdir()
    (requests / "a.json").write_text("{}")
    (requests / "huge.json").write_text('{"atoms": 6.02e23}')  # PostgreSQL would give it back as too long an integer.
    first = dag.start("fail load x").wait("failed")
    assert (given(first, "files"), given(first)) == ({"a.json": 1}, {"x": 1})
    assert "Rejected 'huge.json'" in first.log("files")
    (requests / "b.json").write_text(json.dumps({"atoms": 6}))
    second = dag.start("fail merge all").wait("failed")
    assert (given(second, "files"), given(second)) == ({"b.json": 1}, {"x": 2})
    third = dag.start().wait()
    assert (given(third, "files"), given(third)) == ({"b.json": 2}, {"x": 3})


@needs_loops
def test_work_in_a_loop_is_done_after_its_last_pass(story):
    dag = story("loop", "ab")
    assert dag.run("fail pass2 b", ends="failed") == {"a": 1, "b": 1}
    assert dag.states()["b"] == "waiting"
    later = list(islice(iter(dag.run, {}), 3))
    assert later in ([{"b": 2}], [{"a": 1}, {"b": 2}])
    assert {"pass2 a", "pass2 b"} <= set(dag.journal())


@needs_loops
def test_a_sensor_in_a_loop_is_an_import_error(airflow):
    (file := airflow.home / "dags" / "sensor_in_loop.py").write_text(
        "from airflow.sdk import DAG, task_group\n"
        "from airflow_provider_sensors import FileRequestSensor\n"
        "with DAG('sensor_in_loop'):\n"
        "    task_group(group_id='again')(lambda: FileRequestSensor(task_id='s', path='/in')).loop(max_iterations=2)\n"
    )
    with pytest.raises(ImportError, match="every pass would get the same batch"):
        airflow.parsed(file.name)
    file.unlink()


@pytest.mark.parametrize("mode", ["poke", "reschedule", "deferred"])
def test_a_continuous_dag_backs_off_after_a_failure_and_gives_way_to_a_cleared_run(airflow, mode):
    dag = Story(airflow, "outcomes_continuous.py", f"continuous_{mode}", "a")
    dag.set("refuse logins")
    airflow.unpause(dag.dag_id)
    try:
        airflow.wait_for_run(dag.dag_id).wait("failed")
        dag.wait_for_look("so it waits 600 s")
        assert (len(airflow.runs(dag.dag_id)), dag.journal()) == (2, ["bad login"])
        dag.set()
        (second := airflow.runs(dag.dag_id)[1]).clear("sensor")
        assert given(second.wait()) == {"a": 1}
        dag.wait_for_look("nothing to deliver")
        second.clear("load")
        second.wait(timeout=180)  # Long before the sensor's next poll.
        assert dag.journal() == ["bad login", "load a", "load a"]
    finally:
        airflow.pause(dag.dag_id)
        for run in airflow.runs(dag.dag_id, state="running"):
            run.mark("failed")  # A poking sensor would keep its worker.
