import html
import time
from types import SimpleNamespace
from unittest import mock

import pytest

from airflow_provider_sensors import ChangeSensor, ConfigurationError, PassingFault
from airflow_provider_sensors.admin import commands
from airflow_provider_sensors.admin.db import catalog
from airflow_provider_sensors.admin.overview import overview
from airflow_provider_sensors.admin.words import with_local_times
from airflow_provider_sensors.common.errors import CursorError
from airflow_provider_sensors.runtime.poll import report
from airflow_provider_sensors.runtime.poll.deferred import DeferredChangeCheck
from airflow_provider_sensors.runtime.poll.report import LastPoll, Reporter
from airflow_provider_sensors.runtime.waiting.check import PollResult
from tests.admin.conftest import set_head
from tests.admin.ui.rendered import shown
from tests.support.operated import Operated
from tests.support.sources import DictHook


def test_health_follows_a_sensor_through_its_life():
    harness = Operated(ChangeSensor(task_id="sensor", hook=DictHook.of(source := {"a": "1"}), max_attempts=1))
    seen = [overview(harness.seen()).health]
    for step in (harness.poke, harness.finish, lambda: source.update(a="2") or harness.poke()):
        step()
        seen.append(overview(harness.seen()).health)
    harness.finish(failed=["a"])
    harness.poke()
    assert [*seen, overview(harness.seen()).health] == ["new", "waiting", "healthy", "waiting", "attention"]


def test_a_source_that_only_a_watcher_has_found_empty_counts_as_read():
    harness = Operated(ChangeSensor(task_id="sensor", hook=DictHook.of({})))
    assert overview(harness.seen()).reason == "it has not read its source yet"
    Reporter(harness.store.asset, "dag", "sensor").observe(lambda: PollResult(report.IDLE))
    assert overview(harness.seen()).reason == "0 tracked"


@pytest.mark.parametrize("error", [PassingFault("HTTP 503"), ConfigurationError("HTTP 403")])
def test_a_source_that_cannot_be_read_does_not_seem_idle(monkeypatch, error):
    def read(self):
        raise error

    monkeypatch.setattr(DictHook, "read", read)
    harness = Operated(ChangeSensor(task_id="sensor", hook=DictHook.of({}), never_fail=True))
    harness.poke()
    seen = overview(harness.seen())
    assert seen.health == "broken" and str(error) in seen.reason


@pytest.mark.parametrize(
    ("facts", "health"),
    [
        ({"obstacle": "no triggerer is running"}, "broken"),
        ({"task_state": "failed", "ended_at": time.time() + 3600}, "broken"),
        ({"task_state": "failed", "ended_at": 1}, "broken"),
        ({"paused": True}, "paused"),
        ({"removed_dags": ["dag"]}, "removed"),
    ],
)
def test_what_airflow_knows_counts_too(harness, facts, health):
    assert overview(harness.seen(**facts)).health == health


def test_a_later_poll_that_finds_no_work_clears_a_failure_of_the_task():
    harness = Operated(ChangeSensor(task_id="sensor", hook=DictHook.of({})))
    harness.poke()
    assert overview(harness.seen(task_state="failed", ended_at=1)).health == "healthy"


def test_an_idle_poll_of_the_triggerer_counts_as_one_that_finds_no_work(harness):
    bell = DeferredChangeCheck(hook=harness.sensor.hook, asset="cursor", dag_id="dag", task_id="sensor")
    with harness.store.open() as bell.cursor:
        pass
    assert LastPoll(0, 0, "ok", bell.idle().reason).idle


@pytest.mark.parametrize(
    ("down", "in_triggerer", "obstacle"),
    [
        (["Scheduler", "Triggerer"], False, "no scheduler is running"),
        (["Triggerer"], True, "no triggerer is running"),
        (["Triggerer"], False, ""),
    ],
)
def test_a_part_of_airflow_that_is_down_counts_where_the_sensor_needs_it(down, in_triggerer, obstacle):
    dag = SimpleNamespace(has_import_errors=False, is_paused=False)
    assert catalog._obstacle(dag, down, in_triggerer) == obstacle


@pytest.mark.parametrize(("head", "why"), [({"format": 99}, "format 99"), ({}, "is damaged")])
def test_an_unreadable_cursor_is_a_broken_sensor_and_no_error(harness, head, why):
    set_head(harness, head)
    seen = overview(harness.seen())
    assert seen.health == "broken" and why in seen.reason


def test_a_command_shows_until_it_is_taken_up(harness):
    commands.act(harness.seen(), "retry", ["good"], quarantined=True)
    assert overview(harness.seen()).pending[0].command == "retry 'bad', 'good'"
    harness.poke()
    assert overview(harness.seen()).pending == []


def test_a_sensor_is_broken_for_as_long_as_its_notifier_fails():
    harness = Operated(ChangeSensor(task_id="sensor", hook=DictHook.of({}), expect_every=3600))
    harness.alerts = mock.Mock(**{"append.side_effect": [ValueError("no sender"), None]})
    seen = []
    for seconds in (0, 3600, 60):
        harness.advance(seconds)
        harness.poke()
        seen.append(overview(harness.seen()))
    assert [each.health == "broken" for each in seen] == [False, True, False]
    assert seen[1].reason == "an alert was not sent, and will be tried again: <lambda>: ValueError: no sender"


def test_a_time_in_a_message_is_in_airflows_time_zone(monkeypatch):
    monkeypatch.setenv("AIRFLOW__CORE__DEFAULT_TIMEZONE", "Asia/Tokyo")
    written = "'2027-01-04 20:00:00+00:00' was expected by 2027-01-04 20:00:00 UTC, or at 2027-13-45T00:00:00+00:00"
    assert with_local_times(written) == written.replace("2027-01-04 20:00:00 UTC", "2027-01-05 05:00:00+09:00")


def test_a_watcher_that_finds_work_leaves_the_error_with_which_the_task_has_stopped(harness):
    def stop():
        raise CursorError("The sensor has stopped.")

    with pytest.raises(CursorError):
        Reporter(harness.store.asset, "dag", "sensor").observe(stop)
    watcher = Reporter(harness.store.asset, "dag", "sensor")
    watcher.keeps_errors = True
    watcher.observe(lambda: PollResult("work is due; waking the DAG"))
    assert overview(harness.seen()).reason == "The sensor has stopped."


def test_past_its_size_a_cursor_in_variables_gets_the_advice_to_move(harness, monkeypatch):
    assert overview(harness.seen()).advice is None
    monkeypatch.setattr(report, "_MOST_ENTRIES", 3)
    assert "cursor_conn_id" in overview(harness.seen()).advice
    assert "cursor_conn_id" in shown(harness)


@pytest.mark.both_homes
def test_users_are_told_where_the_cursor_is(harness):
    home = "the database of the connection 'cursors'" if harness.store.home.conn_id else "Airflow's Variables"
    assert overview(harness.seen()).cursor_in == home
    assert f"It is kept in {home}." in html.unescape(shown(harness, view="cursor"))
