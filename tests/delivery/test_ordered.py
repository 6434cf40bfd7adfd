"""With ``ordered=True``, no key passes an unfinished one."""

import random
import re

import pytest
from airflow.sdk import DAG, task

from airflow_provider_sensors import ChangeSensor, Entry, FileRequestSensor
from airflow_provider_sensors.cursor.model import CursorState
from airflow_provider_sensors.cursor.order import rank_of
from airflow_provider_sensors.delivery import commands
from airflow_provider_sensors.testing import SensorHarness
from tests.support.model import Airflow
from tests.support.shapes import Shape
from tests.support.sources import DictHook, keys
from tests.support.stored import editing, retry

HOUR = 3_600


def ordered(source, **options):
    return SensorHarness(ChangeSensor(task_id="s", hook=DictHook.of(source), ordered=True, **options))


def drain(harness):
    """Deliver and finish all that can go. Return the keys in the order of their deliveries."""
    done = []
    while batch := keys(harness.poke()):
        done += batch
        harness.finish()
    return done


def dismiss(harness, *some):
    with editing(harness.store) as cursor:
        commands.dismiss(cursor, some, 0)


@pytest.mark.parametrize("seed", range(5))
def test_ranks_sort_keys_as_a_person_would(seed):
    dice = random.Random(seed)
    names = {f"{dice.choice('ab')}{dice.randrange(10 ** dice.randint(1, 15))}-{dice.randrange(30)}" for _ in range(300)}

    def by_value(name):
        return [int(part) if part.isdigit() else part for part in re.split(r"(\d+)", name)]

    assert sorted(names, key=lambda name: rank_of(CursorState(), name)) == sorted(names, key=by_value)


def test_a_batch_is_sorted_and_the_next_waits_for_its_end():
    harness = ordered(source := dict.fromkeys(["f10", "f2", "f001"], "1"))
    assert keys(harness.poke()) == ["f001", "f2", "f10"]
    source["f11"] = "1"
    assert harness.poke() == []
    harness.finish()
    assert keys(harness.poke()) == ["f11"]


@pytest.mark.parametrize("remedy", ["fix", "dismiss"])
def test_a_bad_key_is_named_and_keeps_the_rest_until_it_is_fixed_or_dismissed(remedy):
    harness = ordered(source := dict.fromkeys(["001", "002", "003"], "1"), max_items=1, max_attempts=2)
    for key, failed in ("001", []), ("002", ["002"]), ("002", ["002"]):
        assert keys(harness.poke()) == [key]
        harness.finish(failed=failed)
        harness.advance(300)
    assert harness.poke() == []
    assert "'002' is quarantined, and later keys wait" in harness.reason
    assert [alert.keys for alert in harness.alerts if alert.kind == "stuck"] == [["002"]]
    if remedy == "fix":
        source["002"] = "2"
    else:
        dismiss(harness, "002")
    assert drain(harness) == (["002", "003"] if remedy == "fix" else ["003"])


def test_an_outage_is_made_up_although_nothing_else_can_succeed():
    harness = ordered(dict.fromkeys("12", "1"), max_items=1, max_attempts=1)
    harness.poke()
    harness.finish(failed=["1"])
    assert (harness.poke(), harness.quarantined) == ([], ["1"])
    harness.advance(HOUR + 1)
    assert drain(harness) == ["1", "2"]


@pytest.mark.parametrize("remedy", ["fix", "dismiss"])
def test_a_rejected_key_keeps_only_later_keys_waiting(remedy):
    harness = ordered(source := {"1": "1", "2": Entry(problem="it is cut off"), "3": "1"})
    assert drain(harness) == ["1"]
    assert "'2' is rejected, and later keys wait" in harness.reason
    if remedy == "fix":
        source["2"] = "1"
    else:
        dismiss(harness, "2")
    assert drain(harness) == (["2", "3"] if remedy == "fix" else ["3"])


def test_a_file_that_is_still_uploading_keeps_later_files_waiting(tmp_path):
    (tmp_path / "1.json").write_text('{"a": ')
    (tmp_path / "2.json").write_text("{}")
    harness = SensorHarness(FileRequestSensor(task_id="s", path=tmp_path, ordered=True))
    assert harness.poke() == []
    assert "'1.json' is not complete yet" in harness.reason
    (tmp_path / "1.json").write_text('{"a": 1}')
    assert drain(harness) == ["1.json", "2.json"]


def test_a_bad_file_in_the_quarantine_folder_still_keeps_later_files_waiting(tmp_path):
    (inbox := tmp_path / "in").mkdir()
    for name in "1.json", "2.json":
        (inbox / name).write_text("{}")
    options = {"quarantine_to": tmp_path / "bad", "max_items": 1, "max_attempts": 1}
    harness = SensorHarness(FileRequestSensor(task_id="s", path=inbox, ordered=True, **options))
    harness.poke()
    harness.finish(failed=["1.json"])
    assert (harness.poke(), (tmp_path / "bad/1.json").exists()) == ([], True)
    retry(harness.store, "1.json")
    assert drain(harness) == ["1.json", "2.json"]


@pytest.mark.parametrize("first_run", ["process", "baseline"])
def test_a_late_key_is_quarantined_with_that_reason_and_a_retry_delivers_it(first_run):
    harness = ordered(source := {"1": "1", "3": "1"}, first_run=first_run)
    drain(harness)
    source.update({"2": "1", "4": "1"})
    assert (harness.poke(), harness.quarantined) == ([], ["2"])
    assert any("it arrived after a later key was done" in alert.message for alert in harness.alerts)
    harness.advance(5 * HOUR)
    assert harness.poke() == []
    retry(harness.store, "2")
    assert drain(harness) == ["2", "4"]


def test_the_backlog_is_put_in_order_when_the_argument_is_added():
    hook = DictHook.of(dict.fromkeys(["1", "30", "4"], "1"))
    harness = SensorHarness(ChangeSensor(task_id="s", hook=hook, max_items=1))
    assert keys(harness.poke()) == ["1"]
    harness.finish()
    harness.sensor = ChangeSensor(task_id="s", hook=hook, max_items=1, ordered=True)
    assert drain(harness) == ["4", "30"]


@pytest.mark.parametrize("source", [{"path": "/in/{{ ds }}"}, {"path": "/in", "pattern": "{{ ds }}/*.json"}])
def test_a_dated_source_is_refused_as_it_would_lose_sight_of_earlier_keys(source):
    with pytest.raises(ValueError, match="watch their parent"):
        FileRequestSensor(task_id="s", ordered=True, **source)


def test_each_folder_has_an_order_of_its_own_and_the_earlier_goes_first(tmp_path):
    for name in "monday/1.json", "monday/2.json", "tuesday/1.json":
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("{}")
    sensor = FileRequestSensor(task_id="s", path=f"{tmp_path}/{{{{ params.day }}}}", ordered=True, max_items=1)
    harness = SensorHarness(sensor, {"params": {"day": "monday"}})
    assert keys(harness.poke()) == ["1.json"]
    harness.finish()
    harness.context["params"] = {"day": "tuesday"}
    assert drain(harness) == ["2.json", "1.json"]


def test_a_per_item_step_works_in_order_and_stops_at_the_first_failure():
    called = []

    @task.per_item(concurrency=8)
    def apply(item):
        called.append(item["partition_key"])
        assert item["partition_key"] != "3" or item["attempt"] > 1

    with DAG("dag"):
        sensor = ChangeSensor(task_id="s", hook=DictHook.of(dict.fromkeys("54321", "1")), ordered=True)
        step = apply.expand(item=sensor.output)
    harness = SensorHarness(sensor)
    harness.poke()
    harness.run(step)
    assert (called, harness.poke()) == (["1", "2", "3"], [])
    harness.advance(61)
    harness.poke()
    harness.run(step)
    assert called == ["1", "2", "3", "3", "4", "5"]


def test_new_code_cannot_deliver_old_keys_out_of_order():
    with pytest.raises(ValueError, match="Drop code_version"):
        ordered({}, code_version="2")


@pytest.mark.parametrize("seed", range(12))
def test_the_journal_is_in_order_under_failures_crashes_and_clears(seed):
    dice = random.Random(seed)
    # Without a stage, one batch-level task takes the whole batch.
    shape = dice.choice([Shape(("task",)), Shape(("task", "task")), Shape((), reduce=True)])
    airflow = Airflow(shape, ordered=True)
    last_step, done, arrived = shape.steps()[-1].task_id, [], 0
    for tick in range(70):
        new = [f"k{arrived + n}" for n in range(dice.choice([0, 0, 1, 3]) if tick < 20 else 0)]
        arrived += len(new)
        airflow.source.update(dict.fromkeys(dice.sample(new, len(new)), "1"))
        troubled = tick < 35
        bad = [key for key in airflow.source if troubled and dice.random() < 0.15]
        plan = {f"{dice.choice(shape.steps()).task_id}:{key}": "fail" for key in bad}
        crash = {"tasks": 0} if troubled and dice.random() < 0.1 else {}
        seen = len(airflow.journal)
        run = airflow.tick(plan, dice.choice([60, HOUR]) if troubled else HOUR + 1, **crash)
        if run and run.state == "failed" and dice.random() < 0.3:
            run.clear_failed(downstream=True)
            assert run.state != "queued" or airflow.look() is None
            run.execute({})
        for ran in airflow.journal[seen:]:
            assert ran.keys == tuple(f"k{len(done) + n}" for n in range(len(ran.keys)))
            assert len(ran.keys) == 1 or not shape.stages
            if ran.task_id == last_step and ran.action is None:
                done += ran.keys
    assert len(done) == arrived > 0
