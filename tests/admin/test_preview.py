import time
from unittest import mock

import pytest

from airflow_provider_sensors import ChangeSensor
from airflow_provider_sensors.admin import commands
from airflow_provider_sensors.admin.errors import Refused
from tests.admin.conftest import stored
from tests.support.operated import Operated
from tests.support.sources import DictHook

pytestmark = pytest.mark.both_homes


def test_it_tells_what_the_next_poll_delivers_and_changes_nothing(harness, source):
    source["good"] = "2"
    commands.act(harness.seen(), "retry", ["bad"])
    before = stored(harness)
    found = harness.previewed()
    assert stored(harness) == before
    real = [{name: value for name, value in item.items() if name != "run_key"} for item in harness.poke()]
    assert (found.items, found.reason) == (real, harness.reason)
    assert [(each.key, each.why) for each in found.rejected] == [("torn", "it is cut off")]
    assert len(real) == 3


def test_the_triggerer_gets_the_outcomes_from_the_api_server(source):
    harness = Operated(ChangeSensor(task_id="sensor", hook=DictHook.of(source), redelivery_delay=0))
    harness.poke()
    source.update(busy="1")
    harness.poke()
    harness.finish(failed=["bad"])
    source.update(busy="2", new="1")
    harness.seen().change(lambda view: None)
    found = harness.previewed(knows_runs=False)
    assert (found.items, found.reason) == (harness.previewed().items, harness.previewed().reason)
    assert [(item["partition_key"], item["attempt"]) for item in found.items] == [("bad", 2), ("new", 1)]


def test_chunks_are_listed_item_by_item(source):
    harness = Operated(ChangeSensor(task_id="sensor", hook=DictHook.of(source), chunk_size=2))
    assert len(harness.previewed().items) == 3


def test_a_first_baseline_is_told_from_a_lost_one(source):
    harness = Operated(ChangeSensor(task_id="sensor", hook=DictHook.of(source), first_run="baseline"))
    assert "recorded as the baseline" in harness.previewed().reason
    harness.poke()
    harness.store.home.delete(harness.store.cursor)
    harness.seen().store.attest(harness.store.cursor, 1)
    with pytest.raises(Refused, match=r"The poll would fail.*its cursor is gone"):
        harness.previewed()


class Echoing(DictHook):
    def __init__(self, headers):
        self.headers = headers

    def read(self):
        raise ValueError(f"refused {self.headers['X-Tenant']}")


def test_what_a_hook_sends_stays_out_of_the_answer():
    with pytest.raises(Refused, match=r"ValueError: refused \*\*\*$"):
        Operated(ChangeSensor(task_id="sensor", hook=Echoing({"X-Tenant": "hunter2hunter2"}))).previewed()


def test_it_sends_no_metrics(harness):
    with mock.patch("airflow_provider_sensors.runtime.poll.report.stats") as stats:
        harness.previewed()
        assert not stats.mock_calls
        harness.poke()
        assert stats.mock_calls


def test_a_key_that_is_in_its_grace_period_is_not_promised(harness, source):
    harness.finish(failed=["busy"])
    harness.seen().runs.xcoms = lambda task, key: []  # The task was marked as failed, and raised nothing.
    source["busy"] = "2"
    for ago, expected in ((0, ["queued"]), (3600, ["busy", "queued"])):
        harness.seen().runs.ended_at = lambda _, ago=ago: time.time() - ago
        found = harness.previewed()
        assert sorted(item["partition_key"] for item in found.items) == expected
