"""When the watcher wakes its DAG, and above all when it does not."""

import asyncio
import dataclasses
import threading
import time
from concurrent.futures import CancelledError
from types import SimpleNamespace
from unittest import mock

import pytest
from airflow.sdk import DAG, Asset
from airflow.sdk.exceptions import AirflowSkipException

from airflow_provider_sensors import ConfigurationError, FileRequestSensor, PassingFault, StatusChangeSensor
from airflow_provider_sensors.alerts.policy import TRIGGER_SAYS
from airflow_provider_sensors.common.serializable import pack
from airflow_provider_sensors.runtime.poll.watcher import Watcher
from airflow_provider_sensors.runtime.triggers.runner import CheckRunner
from airflow_provider_sensors.runtime.triggers.watcher import ChangeWatcherTrigger
from airflow_provider_sensors.runtime.waiting.stored import load_check, store_check
from airflow_provider_sensors.runtime.waiting.wait import Wait
from tests.support.modes import Driver
from tests.support.sources import DictHook, keys, sensor_on
from tests.support.statuses import Source
from tests.support.stored import editing, retry


class Watched:
    def __init__(self, monkeypatch):
        self.source, self.driver, self.ahead = {}, Driver("poke"), 0
        self.hook = DictHook.of(self.source)
        real = time.time
        monkeypatch.setattr(time, "time", lambda: real() + self.ahead)
        self.restart()

    def restart(self, baseline=False, **more):
        self.wait = Wait(poke_interval=20)
        with self.driver.airflow():
            self.watcher = Watcher(hook=self.hook, asset="a", dag_id="dag", task_id="s", baseline=baseline, **more)

    def events(self, minutes=1):
        """Look every 20 s."""
        count = 0
        with self.driver.airflow():
            for _ in range(minutes * 3):
                count += self.wait.attempt(self.watcher.poll, mock.Mock()).done
                self.ahead += 20
        return count

    def run(self, **settings):
        def make(**mode):
            sensor = sensor_on(self.hook, **settings)(**mode)
            vars(sensor)["watch"] = True
            return sensor

        # As if the watcher had found a change in the source, and started this run.
        event = SimpleNamespace(asset=Asset("cursor/dag/s"), timestamp=0, extra={"payload": {TRIGGER_SAYS: ""}})
        events = {"asset": [event] if settings.get("batch_window") else []}
        return keys(self.driver.run(make, context={"triggering_asset_events": events}))


@pytest.fixture
def dag(monkeypatch):
    return Watched(monkeypatch)


def test_nothing_starts_while_nothing_changes_across_restarts(dag):
    assert dag.events(60) == 0
    dag.source["a"] = "1"
    assert dag.events() >= 1
    assert dag.run() == ["a"]
    dag.driver.finish()
    dag.restart()
    assert dag.events(60) == 0


def test_a_doubled_event_repeats_nothing(dag):
    dag.source["a"] = "1"
    dag.run()
    with pytest.raises(AirflowSkipException, match="nothing to deliver"):
        dag.run()


def test_a_lost_event_is_sent_again_but_a_dag_that_never_answers_is_not_flooded(dag):
    dag.source["a"] = "1"
    assert dag.events(2) >= 2
    assert dag.events(24 * 60) < 35


def test_a_busy_dag_gets_one_event(dag):
    dag.source["a"] = "1"
    dag.run()
    dag.source["b"] = "1"
    assert dag.events(50) == 1


def test_a_sensor_that_is_about_to_look_needs_no_event(dag):
    dag.driver.api.tasks["next"]["s"] = "queued"
    dag.source["a"] = "1"
    assert dag.events(4) == 0
    assert dag.events(2) >= 1


def test_a_backlog_a_redelivery_a_follower_and_a_command_each_wake_it(dag):
    dag.source.update(a="1", b="1")
    dag.run(max_items=1)
    assert dag.events() == 1
    dag.driver.finish()
    dag.run(redelivery_delay=600)
    dag.driver.finish(failed=["b"])
    assert dag.events(9) == 0
    assert dag.events(2) >= 1
    assert dag.run(redelivery_delay=600) == ["b"]

    dag.source["b"] = "2"
    with pytest.raises(AirflowSkipException):
        dag.run()
    assert dag.events(5) == 0
    dag.driver.finish()
    assert dag.events() >= 1
    assert dag.run() == ["b"]

    with dag.driver.store() as store:
        retry(store, "a")
    assert dag.events() == 1


def events_of_trigger(dag, check, steps):
    """Run the real trigger, and count its events after each step."""

    async def watch():
        events, counts = [], []

        async def listen():
            async for event in ChangeWatcherTrigger(store_check(check), poke_interval=0.005, fault_timeout=600).run():
                events.append(event)

        listening = asyncio.create_task(listen())
        for step in steps:
            step()
            seen = looks.call_count
            while looks.call_count <= seen + 6:
                assert not listening.done()
                await asyncio.sleep(0.01)
            counts.append(len(events))
        listening.cancel()
        return counts

    counting = mock.patch.object(CheckRunner, "poll", autospec=True, side_effect=CheckRunner.poll)
    with dag.driver.airflow(), counting as looks:
        return asyncio.run(watch())


@pytest.mark.parametrize(
    ("error", "at_once"),
    [
        (PassingFault("503"), 0),
        (ConfigurationError("401"), 1),
        (StopIteration(), 1),
        (CancelledError(), 1),
        (SystemExit(), 1),
    ],
)
def test_a_broken_source_gives_one_run_for_each_outage(dag, error, at_once):
    def an_hour_passes():
        dag.ahead += 3600

    outage = [lambda: dag.source.update({"raise": error}), an_hour_passes, an_hour_passes, dag.source.clear]
    assert events_of_trigger(dag, pack(dag.watcher), outage * 2) == [at_once, 1, 1, 1, 1 + at_once, 2, 2, 2]


def test_a_hung_look_gives_one_run_and_its_late_answer_still_counts(dag, monkeypatch):
    answers = threading.Event()
    monkeypatch.setattr("airflow_provider_sensors.runtime.triggers.watcher.SHORTEST_HANG", 0.05)
    monkeypatch.setattr(DictHook, "read", lambda _: answers.wait(60) and {"a": "1"})

    async def reasons():
        events = ChangeWatcherTrigger(store_check(pack(dag.watcher)), poke_interval=3600, fault_timeout=0).run()
        first = await anext(events)
        asyncio.get_running_loop().call_later(0.3, answers.set)
        second = await anext(events)
        await events.aclose()
        return ["has not answered" in event.payload["reason"] for event in (first, second)]

    with dag.driver.airflow():
        assert asyncio.run(asyncio.wait_for(reasons(), 50)) == [True, False]


def test_a_status_that_only_the_watcher_saw_is_delivered_once(dag):
    source = Source({"a": "open"}, {"a": "done"}, {"a": "open"})

    def make():
        sensor = StatusChangeSensor(task_id="s", hook=source.hook(), target_status="done", asset="a")
        vars(sensor)["watch"] = True
        return sensor

    async def first_event():
        events = ChangeWatcherTrigger(store_check(pack(dag.watcher)), poke_interval=3600, fault_timeout=60).run()
        event = await anext(events)
        await events.aclose()
        return SimpleNamespace(asset=SimpleNamespace(name="a"), timestamp=0, extra={"payload": event.payload})

    with pytest.raises(AirflowSkipException):
        dag.driver.run(make)
    dag.hook = make().source_hook
    dag.restart()
    with dag.driver.airflow():
        context = {"triggering_asset_events": {"a": [asyncio.run(asyncio.wait_for(first_event(), 50))]}}
    assert keys(dag.driver.run(make, context=context)) == ["a"]
    dag.driver.finish()
    with pytest.raises(AirflowSkipException):
        dag.driver.run(make, context=context)


def test_a_watcher_that_cannot_build_its_hook_shows_it_in_one_run(dag):
    check = pack(dag.watcher)
    check["nested"]["hook"]["class"] = "not_installed:Hook"
    assert events_of_trigger(dag, check, [bool]) == [1]


@pytest.mark.parametrize(("folder", "most"), [(None, 3), ("local", 12)])
def test_a_source_that_moves_without_giving_work_does_not_start_run_after_run(dag, folder, most):
    dag.hook.folder, dag.wait.poke_interval, runs = lambda: folder, 120, 0
    for second in range(300):
        dag.source["a"] = str(second)
        dag.ahead += 1
        with dag.driver.airflow():
            woken = dag.wait.attempt(dag.watcher.poll, mock.Mock()).done
        if woken:
            runs += 1
            with pytest.raises(AirflowSkipException):
                dag.run(changes="removed")
    assert 2 <= runs <= most


def test_a_baseline_and_an_edited_source_need_a_run(dag):
    dag.restart(baseline=True)
    assert dag.events() >= 1
    dag.source["a"] = "1"
    dag.run()
    dag.driver.finish()
    dag.hook = DictHook.of(dict(dag.source))
    dag.restart()
    assert dag.events() >= 1


def test_a_new_code_version_wakes_it_until_every_key_has_gone_again(dag):
    dag.source.update(a="1", b="1")
    dag.run(code_version=1)
    dag.driver.finish()
    dag.restart(code_version="1")
    assert dag.events() == 0
    dag.restart(code_version="2")
    for key in "ab":
        assert dag.events() >= 1
        assert dag.run(code_version=2, max_items=1) == [key]
        dag.driver.finish()
    assert dag.events(5) == 0


def test_an_empty_source_starts_no_run_for_the_sake_of_alerts_unless_a_change_is_expected(dag):
    dag.restart(alerts="on_alert 21600")
    assert dag.events(10) == 0
    dag.restart(alerts="on_alert 21600 3600", expects_change=True)
    assert dag.events() >= 1


def test_no_run_starts_before_the_batch_window_ends_or_the_batch_is_full(dag):
    dag.restart(batch_window=600, batch_size=3)
    dag.source["a"] = "1"
    assert dag.events(9) == 0
    dag.source["b"] = "1"
    assert dag.events(2) >= 1
    assert dag.run(batch_window=600) == ["a", "b"]
    dag.driver.finish()
    dag.source["c"] = "1"
    assert dag.events(3) == 0
    dag.source.update(d="1", e="1")
    assert dag.events(2) >= 1
    assert dag.run(batch_window=600) == ["c", "d", "e"]


def test_new_items_that_the_cursor_already_has_wait_for_the_batch_window_too(dag):
    dag.restart(batch_window=600, batch_size=3)
    dag.source.update(a="1", b="1", c="1", d="1")
    assert dag.run(batch_window=600, max_items=3) == ["a", "b", "c"]
    dag.driver.finish()
    assert dag.events(9) == 0
    assert dag.events(2) >= 1


def test_a_commit_sends_no_second_event_while_the_first_has_yet_to_start_its_run(dag):
    dag.source.update(a="1", b="1")
    assert dag.run(max_items=1) == ["a"]

    def fires():
        with dag.driver.airflow():
            return dag.wait.attempt(dag.watcher.poll, mock.Mock()).done

    assert fires()
    with dag.driver.store() as store, editing(store) as cursor:  # As the first run's last task does.
        cursor.begin_writing()
    assert not fires()
    assert dag.events(5) == 0  # The first run goes on, so the event still waits in Airflow's queue.
    dag.driver.finish()
    assert dag.events(5) >= 1  # The event has been lost.


@pytest.mark.parametrize(
    ("options", "size"), [({}, None), ({"max_items": 7}, 7), ({"max_items": 7, "chunk_size": 2}, 14)]
)
def test_the_watcher_is_told_the_size_of_a_batch_that_the_user_has_set(options, size):
    with DAG("dag", schedule=[asset := Asset("a")]):
        FileRequestSensor(task_id="s", path="/in", asset=asset, watch=True, batch_window=600, **options)
    assert load_check(asset.watchers[0].trigger.check)["arguments"]["batch_size"] == size


@pytest.mark.parametrize(("capacity", "is_full"), [(1_024, True), (50_000, False)], ids=["mapped", "batch-level"])
def test_otherwise_the_watcher_takes_the_size_of_a_batch_from_the_cursor(dag, capacity, is_full):
    dag.restart(batch_window=600)
    dag.source["a"] = "1"
    dag.run(batch_window=600)
    dag.driver.finish()
    with dag.driver.store() as store, editing(store) as cursor:
        cursor.state.rules = dataclasses.replace(cursor.state.rules, max_items=capacity)
    dag.source.update(dict.fromkeys(map(str, range(1_100)), "1"))
    assert bool(dag.events(3)) == is_full


def test_a_redelivery_does_not_wait_for_the_batch_window(dag):
    dag.restart(batch_window=3_600, batch_size=3)
    dag.source["a"] = "1"
    dag.run(batch_window=3_600)
    dag.driver.finish(failed=["a"])
    assert dag.events(3) >= 1


def test_no_run_starts_while_the_last_task_is_moving_files(dag):
    dag.source["a"] = "1"
    dag.run()
    dag.driver.finish()
    with dag.driver.store() as store, editing(store) as cursor:
        cursor.state.clean_up_lease = time.time() + 100
    dag.source.clear()
    assert dag.events() == 0
    assert dag.events(2) >= 1
