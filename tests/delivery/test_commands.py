"""What a user's command does to a cursor."""

import pytest

from airflow_provider_sensors import ChangeSensor, PassingFault
from airflow_provider_sensors.admin import commands
from tests.support.operated import Operated
from tests.support.sources import DictHook, keys


@pytest.fixture
def source():
    return {"bad1": "1", "bad2": "1", "good": "1"}


@pytest.fixture
def harness(source):
    harness = Operated(ChangeSensor(task_id="sensor", hook=DictHook.of(source), max_attempts=1))
    harness.first = {item["partition_key"]: item["run_key"] for item in harness.poke()}
    harness.finish(failed=["bad1", "bad2"])
    return harness


def test_a_quarantined_change_keeps_its_run_key_and_a_finished_one_gets_another(harness):
    harness.poke()
    commands.act(harness.seen(), "retry", ["bad1", "good"])
    again = {item["partition_key"]: item["run_key"] == harness.first[item["partition_key"]] for item in harness.poke()}
    assert again == {"bad1": True, "good": False}
    harness.finish()
    assert (harness.poke(), harness.quarantined) == ([], ["bad2"])


@pytest.mark.parametrize("filters", [{"quarantined": True}, {"pattern": "bad*"}])
def test_a_command_acts_on_runs_that_ended_before_it_though_no_poll_has_recorded_them(harness, filters):
    commands.act(harness.seen(), "retry", **filters)
    assert keys(harness.poke()) == ["bad1", "bad2"]


def test_a_dismissed_key_returns_only_when_it_changes(harness, source):
    commands.act(harness.seen(), "dismiss", ["bad1"])
    assert (harness.poke(), harness.quarantined) == ([], ["bad2"])
    source["bad1"] = "2"
    assert keys(harness.poke()) == ["bad1"]


@pytest.mark.parametrize(("action", "expected"), [("baseline", []), ("reprocess", ["bad1", "bad2", "good", "new"])])
def test_reset(harness, source, action, expected):
    source["new"] = "1"
    commands.reset(harness.seen(), action)
    assert (keys(harness.poke()), harness.quarantined) == (expected, [])


def test_a_reset_does_not_put_a_key_in_two_runs(harness, source):
    source["good"] = "2"
    harness.poke()
    commands.reset(harness.seen(), "reprocess")
    assert keys(harness.poke()) == ["bad1", "bad2"]
    harness.finish()
    assert keys(harness.poke()) == ["good"]


@pytest.mark.parametrize("cursor_lost", [False, True])
def test_an_import_delivers_what_changed_since_the_export(harness, source, cursor_lost):
    harness.poke()
    document = commands.export(harness.seen())
    source["good"] = "2"
    harness.poke()
    harness.finish()
    if cursor_lost:
        harness.store.home.delete(harness.store.cursor)
    commands.restore(harness.seen(), document)
    assert (keys(harness.poke()), harness.quarantined) == (["good"], ["bad1", "bad2"])


def test_a_key_that_is_retried_while_the_source_is_down_is_delivered_once(harness, source):
    source["raise"] = PassingFault("down")
    commands.act(harness.seen(), "retry", ["bad1", "good"])
    assert keys(harness.poke()) == ["bad1"]
    harness.finish()
    del source["raise"]
    assert keys(harness.poke()) == ["good"]
