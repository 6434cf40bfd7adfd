import pytest

from airflow_provider_sensors import ChangeSensor, Entry
from airflow_provider_sensors.admin import commands
from airflow_provider_sensors.admin.cli.reports import glance, show
from airflow_provider_sensors.admin.models import Filter
from airflow_provider_sensors.admin.overview import overview
from tests.support.operated import Operated
from tests.support.sources import DictHook


@pytest.fixture
def harness():
    source = {"a1": "1", "a2": "1", "a3": "1", "good": "1", "torn": Entry(problem="it is cut off")}
    harness = Operated(ChangeSensor(task_id="sensor", hook=DictHook.of(source), max_attempts=1))
    harness.poke()
    harness.finish(failed=["a1", "a2", "a3"])
    harness.poke()
    return harness


def test_show_has_the_deliveries_and_what_is_stuck_and_says_what_it_leaves_out(harness):
    shown = show(harness.seen(), None, Filter(), limit=2)
    assert [(row["run_id"], row["succeeded"], row["failed"]) for row in shown["deliveries"]] == [("run_1", 1, 3)]
    assert [row.key for row in shown["keys"]] == ["a1", "a2", "torn"]
    assert "of: quarantined." in shown["note"]


def test_show_names_the_keys_that_failed_but_not_the_backlog():
    harness = Operated(ChangeSensor(task_id="sensor", hook=DictHook.of(dict.fromkeys("abcd", "1")), max_items=2))
    harness.poke()
    harness.finish(failed=["b"])
    (row,) = show(harness.seen(), None, Filter(), limit=50)["keys"]
    assert (row.key, row.state) == ("b", "waiting") and "failed" in row.why


@pytest.mark.parametrize(("states", "search", "keys"), [(["done"], "", ["good"]), (None, "O", ["torn", "good"])])
def test_show_lists_by_state_or_text(harness, states, search, keys):
    assert [row.key for row in show(harness.seen(), states, Filter(search=search), 50)["keys"]] == keys


def test_show_of_a_key_has_the_commands_that_are_pending(harness):
    commands.act(harness.seen(), "retry", ["a1"])
    assert harness.told("a1").model_dump()["pending"] == [{"command": "retry 'a1'"}]


def test_the_table_of_sensors_gives_reasons_for_the_broken_alone(harness):
    shown = glance([overview(harness.seen()), overview(harness.seen(obstacle="no triggerer is running"))], "table")
    assert [(row["health"], row["quarantined"]) for row in shown["sensors"]] == [("attention", 3), ("broken", 3)]
    assert [row["reason"] for row in shown["broken"]] == ["no triggerer is running"]
    assert [row["kind"] for row in shown["incidents"]] == ["quarantined", "rejected"] * 2
