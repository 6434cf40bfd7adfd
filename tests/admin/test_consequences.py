"""Commands on changes that the source no longer shows, and on keys that several dates share."""

import pytest

from airflow_provider_sensors import ChangeSensor, FileRequestSensor
from airflow_provider_sensors.admin import commands
from airflow_provider_sensors.admin.models import Options
from tests.support.operated import Inbox, Operated
from tests.support.sources import DictHook, keys

pytestmark = pytest.mark.both_homes
DRY_RUN = Options(dry_run=True)
DROPPED = "1 unfinished change that the source no longer shows will be dropped."


@pytest.fixture
def dated(tmp_path):
    """Each day has a data.json. The first day's is quarantined, and those of the next two days have failed once."""
    inbox = Inbox(FileRequestSensor, f"{tmp_path}/{{{{ ds }}}}", max_attempts=2)
    inbox.path = tmp_path
    inbox.put("1/data.json", "2/data.json", "3/data.json", text="{}")
    for day, pause in ("1", 0), ("1", 100), ("2", 0), ("3", 0):
        inbox.context["ds"] = day
        inbox.advance(pause)
        assert keys(inbox.poke()) == ["data.json"]
        inbox.finish(failed=["data.json"])
    return inbox


@pytest.mark.parametrize(
    ("asked", "left"),
    [({"quarantined": True}, "23"), ({"keys": ["data.json"]}, "23"), ({"states": ["waiting"]}, "31")],
)
def test_a_dismissal_gives_up_as_many_files_as_it_says(dated, asked, left):
    assert commands.act(dated.seen(), "dismiss", **asked).consequence.startswith("1 unprocessed file will be skipped")
    delivered = ""
    for _ in range(4):
        dated.advance(3_600)
        delivered += "".join(path.split("/")[-2] for path in dated.taken("path").values())
    assert delivered == left


def finished(source, **options):
    harness = Operated(ChangeSensor(task_id="s", hook=DictHook.of(source), **options))
    harness.poke()
    harness.finish()
    harness.poke()
    return harness


def test_a_reset_says_that_it_drops_an_unfinished_removal_and_an_import_finds_it_again():
    harness = finished(source := dict.fromkeys("abc", "1"), changes=("added", "removed"))
    backup = commands.export(harness.seen())
    del source["a"]
    source["d"] = "1"
    harness.poke()
    harness.finish(failed=["a", "d"])
    assert commands.reset(harness.seen(), "reprocess", DRY_RUN).consequence.endswith(DROPPED)
    assert "dropped" not in commands.restore(harness.seen(), backup).consequence
    harness.advance(3_600)
    assert sorted(keys(harness.poke())) == ["a", "d"]


def test_an_import_says_that_it_drops_a_change_whose_entry_has_gone_unless_the_backup_has_it():
    harness = finished(source := dict.fromkeys("abc", "1"))
    older = commands.export(harness.seen())
    source["d"] = "1"
    harness.poke()
    harness.finish(failed=["d"])
    del source["d"]
    harness.poke()
    assert commands.restore(harness.seen(), older, DRY_RUN).consequence.endswith(DROPPED)
    assert "dropped" not in commands.restore(harness.seen(), commands.export(harness.seen()), DRY_RUN).consequence


def test_confirmations_count_the_keys_that_new_code_gets():
    harness = finished(dict.fromkeys("abc", "1"), code_version=1)
    backup = commands.export(harness.seen())
    harness.sensor = ChangeSensor(task_id="s", hook=harness.sensor.hook, code_version=2, max_items=1)
    harness.poke()
    harness.finish()
    assert commands.reset(harness.seen(), "baseline", DRY_RUN).consequence.startswith("2 unprocessed keys")
    assert "All 3 finished keys will be processed again" in commands.restore(harness.seen(), backup).consequence


def test_an_import_during_a_run_makes_no_key_of_an_ordered_sensor_late():
    harness = finished(source := {"1": "1"}, ordered=True)
    backup = commands.export(harness.seen())
    source |= {"2": "1", "3": "1"}
    harness.poke()
    harness.finish()
    source["4"] = "1"
    assert keys(harness.poke()) == ["4"]
    commands.restore(harness.seen(), backup)
    harness.finish()
    assert (keys(harness.poke()), harness.quarantined) == (["2", "3", "4"], [])


def test_a_dismissal_of_the_quarantine_takes_and_counts_every_date(dated):
    dated.advance(3_600)
    while dated.poke():
        dated.finish(failed=["data.json"])
    said = commands.act(dated.seen(), "dismiss", quarantined=True).consequence
    assert (said.startswith("3 unprocessed files will be skipped"), dated.quarantined) == (True, [])
