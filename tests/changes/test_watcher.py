"""When the watcher wakes its DAG, and above all when it does not."""

import contextlib
import time
from unittest import mock

import pytest
from airflow.sdk.exceptions import AirflowSkipException

from airflow_provider_sensors import ConfigurationError, PassingFault
from airflow_provider_sensors.changes.watcher import Watcher
from airflow_provider_sensors.ledger import inbox
from airflow_provider_sensors.ledger.model import Command
from airflow_provider_sensors.waiting.wait import Wait
from tests.support.modes import Driver
from tests.support.sources import DictHook, keys, sensor_on


class Watched:
    def __init__(self, monkeypatch):
        self.source, self.driver, self.ahead = {}, Driver("poke"), 0
        self.hook = DictHook.of(self.source)
        real = time.time
        monkeypatch.setattr(time, "time", lambda: real() + self.ahead)
        self.restart()

    def restart(self, baseline=False):
        self.wait = Wait(silent_fail=True)
        with self.driver.airflow():
            self.watcher = Watcher(hook=self.hook, asset="a", dag_id="dag", task_id="s", baseline=baseline)

    def events(self, minutes=1):
        """Look every 20 s."""
        count = 0
        with self.driver.airflow():
            for _ in range(minutes * 3):
                with contextlib.suppress(ConfigurationError):  # The trigger logs it and goes on.
                    count += self.wait.attempt(self.watcher.look, mock.Mock()).done
                self.ahead += 20
        return count

    def run(self, **settings):
        def make(**mode):
            sensor = sensor_on(self.hook, **settings)(**mode)
            sensor.watch = True
            return sensor

        return keys(self.driver.run(make))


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

    inbox.post(dag.driver.store, Command("retry", keys=["a"]))
    assert dag.events() == 1


@pytest.mark.parametrize(("error", "in_first_minutes"), [(PassingFault("503"), 0), (ConfigurationError("401"), 1)])
def test_a_broken_source_gives_one_run_for_each_outage(dag, error, in_first_minutes):
    for _ in range(2):
        dag.source["raise"] = error
        assert dag.events(10) == in_first_minutes
        assert dag.events(180) == 1 - in_first_minutes
        dag.source.clear()
        assert dag.events() == 0


def test_a_baseline_and_an_edited_source_need_a_run(dag):
    dag.restart(baseline=True)
    assert dag.events() >= 1
    dag.source["a"] = "1"
    dag.run()
    dag.driver.finish()
    dag.hook = DictHook.of(dict(dag.source))
    dag.restart()
    assert dag.events() >= 1
