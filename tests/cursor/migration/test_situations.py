"""What release 0.2.0 was in the middle of goes on. ``situations.py`` describes each situation."""

import contextlib
import json
import re
from pathlib import Path

import pytest

from airflow_provider_sensors.cursor.model import Item
from airflow_provider_sensors.testing import SensorHarness
from tests.cursor.migration import scenarios
from tests.cursor.migration.situations import FOUR, MANY, RECORD, SITUATIONS
from tests.support.stored import editing
from tests.support.upgrade import resume

pytestmark = pytest.mark.both_homes


class Upgraded(SensorHarness):
    def __init__(self, name, source):
        super().__init__(scenarios.sensor_of(source, **SITUATIONS[name][1]))
        self.source, saved = source, json.loads(RECORD.read_text())[name]
        self.run_keys = {key: run_key for pool in (*saved["queued"], saved["flying"]) for key, run_key, _ in pool}
        for file, text in saved["files"].items():
            Path(file).parent.mkdir(exist_ok=True)
            Path(file).write_text(text)
        resume(self, saved)

    def drain(self):
        """Let every run succeed until nothing is left. Return the items."""
        items = []
        for _ in range(8):
            while self._runs.open:
                self.finish()
            items += [item for each in self.poke() for item in (each if isinstance(each, list) else [each])]
            self.advance(601)
        return sorted(items, key=lambda item: item["partition_key"])

    def attempts(self):
        """Drain it. Return each item's key, its attempt, and whether it has the run_key that release 0.2 gave it."""
        items = [(item["partition_key"], item["attempt"], item["run_key"]) for item in self.drain()]
        return [(key, attempt, run_key == self.run_keys.get(key)) for key, attempt, run_key in items]


@pytest.fixture
def upgraded():
    with contextlib.ExitStack() as stack:
        yield lambda name: Upgraded(name, stack.enter_context(scenarios.world(SITUATIONS[name][0])))


def test_commands_reach_the_items_that_the_user_saw_fail(upgraded):
    harness = upgraded("commands")
    assert harness.quarantined == []
    assert harness.attempts() == [("a", 1, True), ("c", 1, False)]
    assert harness.outcome("b") == "dismissed"


def test_a_command_with_many_keys_is_applied(upgraded):
    assert upgraded("many_keys").attempts() == [(key, 1, True) for key in sorted(MANY[:15])]


def test_a_reset_is_applied(upgraded):
    assert upgraded("reset").attempts() == [(key, 1, False) for key in FOUR]


def test_an_import_before_the_first_poll_is_applied(upgraded):
    assert [(item["partition_key"], item["attempt"]) for item in upgraded("only_an_import").drain()] == [("a", 2)]


def test_an_outage_is_not_announced_again_and_its_end_is(upgraded):
    harness = upgraded("outage")
    [trial] = harness._runs.open.values()
    harness.finish(failed=trial)
    batch = harness.poke()
    assert harness.alerts == []
    assert sorted([item["partition_key"] for item in batch + harness.drain()]) == list(FOUR)
    assert [alert.kind for alert in harness.alerts] == ["recovered"]


def test_only_new_keys_are_announced_and_a_quarantine_is_final(upgraded):
    harness = upgraded("told")
    harness.advance(90_000)
    assert (harness.poke(), harness.alerts) == ([], [])
    harness.source.publish("here", FOUR | {"torn": 0, "torn2": 0, "good": 1, "bad": 1})
    harness.poke()
    harness.finish(failed=["bad"])
    assert harness.drain() == []
    assert sorted((alert.kind, *alert.keys) for alert in harness.alerts) == [
        ("quarantined", "bad"),
        ("rejected", "torn2"),
    ]


def test_new_code_gets_the_keys_that_it_has_not_had(upgraded):
    assert upgraded("new_code").attempts() == [(key, 1, False) for key in "bce"]


def test_the_record_of_a_deleted_run_counts_and_a_grace_period_lasts(upgraded):
    harness = upgraded("deleted_run")
    harness._runs.open.clear()
    harness._runs.run_state, harness._runs.task_states = lambda *_: "", lambda *_: {}
    harness.advance(3_001)
    assert harness.poke() == []
    harness.advance(4e9)
    assert [(item["partition_key"], item["run_key"]) for item in harness.poke()] == [("c", harness.run_keys["c"])]


def test_a_chunk_that_was_in_flight_fails_as_one(upgraded):
    harness = upgraded("chunks")
    harness.finish(failed=["d"])
    assert harness.attempts() == [("c", 2, True), ("d", 2, True)]


def test_rows_that_had_no_item_yet_are_found_again(upgraded):
    harness = upgraded("pending_rows")
    harness.source.publish("here", {"a": 2, "b": 2, "c": 2, "d": 1, "e": 2, "f": 2, "g": 2})
    harness.sensor.reconcile_every = 10**9
    found = [(item["partition_key"], item["change"]) for item in harness.drain()]
    assert found == [("b", "modified"), ("c", "modified"), ("e", "added"), ("f", "added")]


def test_only_a_file_whose_task_succeeded_is_deleted(upgraded):
    harness = upgraded("clean_ups")
    with editing(harness.store) as cursor:  # The items were recorded in another folder.
        for item in (items := cursor.select(Item)):
            item.data = re.sub(rb'"/[^"]*/here', b'"' + bytes(Path("here").absolute()), item.data)
        cursor.update(items)
    assert harness.drain() == []
    assert [file.name for file in Path("here").iterdir()] == ["skipped.json"]
