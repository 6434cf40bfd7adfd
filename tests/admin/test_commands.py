import base64
import json
import os
import secrets
import sqlite3
import time
from contextlib import closing

import pytest
import zstandard

from airflow_provider_sensors import ChangeSensor, ChecksumDiffSensor, StatusChangeSensor, StatusHook
from airflow_provider_sensors.admin import commands
from airflow_provider_sensors.admin.cli import commands as cli
from airflow_provider_sensors.admin.errors import Forbidden, Invalid, Outdated, Refused
from airflow_provider_sensors.admin.models import Options
from airflow_provider_sensors.admin.overview import overview
from airflow_provider_sensors.admin.words import timestamp
from airflow_provider_sensors.common.errors import CursorConflict, CursorError
from airflow_provider_sensors.cursor.cursor import Cursor
from airflow_provider_sensors.cursor.keys import STATES
from tests.admin.conftest import set_head, stored
from tests.support.operated import Operated
from tests.support.sources import DictHook, keys

pytestmark = pytest.mark.both_homes
DRY_RUN = Options(dry_run=True)


@pytest.mark.parametrize(
    ("action", "asked", "delivered"),
    [
        ("retry", {"keys": ["bad", "good"]}, ["bad", "good", "queued"]),
        ("retry", {"pattern": "g*"}, ["good", "queued"]),
        ("retry", {"quarantined": True}, ["bad", "queued"]),
        ("retry", {"search": "D", "states": ["done"]}, ["good", "queued"]),
        ("dismiss", {"keys": ["queued"]}, []),
        ("dismiss", {"search": "UEU"}, []),
    ],
)
def test_a_command_decides_what_the_next_poll_delivers(harness, action, asked, delivered):
    commands.act(harness.seen(), action, **asked)
    assert sorted(keys(harness.poke())) == delivered


@pytest.mark.parametrize(
    ("action", "asked", "message"),
    [
        ("retry", {}, "Say what to retry"),
        ("retry", {"keys": ["bad", "godo"]}, "knows no key 'godo'.*Near matches: 'good'"),
        ("retry", {"keys": ["torn"]}, r"'torn' is rejected \(it is cut off\)"),
        ("retry", {"keys": ["gone"]}, "'gone' is vanished"),
        ("retry", {"pattern": "x*"}, "matches 'x\\*'"),
        ("retry", {"pattern": "[!\udce9]*"}, "not valid Unicode"),
        ("dismiss", {"keys": ["busy"]}, "'busy' is in flight.*must be quarantined or waiting"),
        ("dismiss", {"pattern": "good"}, "No key that is quarantined or waiting"),
    ],
)
def test_a_command_that_would_do_nothing_is_refused_whole(harness, action, asked, message):
    before = stored(harness)
    with pytest.raises(Refused, match=message):
        commands.act(harness.seen(), action, **asked)
    assert stored(harness) == before


def test_any_number_of_keys_can_be_named():
    source = {f"{n:0100}": "1" for n in range(900)}
    harness = Operated(ChangeSensor(task_id="sensor", hook=DictHook.of(source), first_run="baseline"))
    harness.poke()
    assert commands.act(harness.seen(), "retry", list(source)[:800]).keys == 800
    assert commands.act(harness.seen(), "retry", list(source)).keys == 100
    assert len(harness.poke()) == 900


def test_a_dry_run_counts_and_changes_nothing(harness):
    before = stored(harness)
    counts = [
        commands.act(harness.seen(), "retry", search="o", options=DRY_RUN),
        commands.act(harness.seen(), "dismiss", states=STATES, options=DRY_RUN),
        commands.reset(harness.seen(), "baseline", options=DRY_RUN),
        commands.restore(harness.seen(), commands.export(harness.seen()), options=DRY_RUN),
    ]
    assert [(each.keys, each.changed) for each in counts] == [(1, False), (2, False), (4, False), (4, False)]
    assert stored(harness) == before


@pytest.mark.parametrize("key", ["bad", "good"])
@pytest.mark.parametrize("steps", range(3))
@pytest.mark.parametrize("seconds", [0, 3600])
def test_a_second_retry_does_not_repeat_the_work(harness, monkeypatch, key, steps, seconds):
    """The sensor has not polled, has delivered the key, or has seen its work end."""
    monkeypatch.setattr(commands, "REPEAT_SECONDS", seconds)
    harness.finish()
    assert commands.act(harness.seen(), "retry", [key]).changed
    given = keys(harness.poke()) if steps else []
    if steps == 2:
        harness.finish()
    meant = steps == 2 and not seconds
    second = commands.act(harness.seen(), "retry", [key])
    assert (second.changed, bool(second.note)) == (meant, not meant)
    if steps == 1:
        harness.finish()
    while items := harness.poke():
        given += keys(items)
        harness.finish()
    assert given.count(key) == 1 + meant


def test_a_retry_of_a_queued_key_does_not_run_it_twice(harness):
    commands.act(harness.seen(), "retry", ["queued"])
    assert keys(harness.poke()) == ["queued"]
    harness.finish()
    assert harness.poke() == []


def test_a_retried_key_is_not_called_modified(harness):
    harness.finish()
    commands.act(harness.seen(), "retry", ["good"])
    harness.poke()
    assert harness.reason.startswith("delivering 1 unchanged, 1 added;")
    assert [each.change for each in harness.told("good").deliveries] == ["unchanged", "added"]


def test_a_command_that_was_stored_despite_a_conflict_says_so_although_another_has_followed(harness, monkeypatch):
    commit = Cursor.commit

    def stored_and_overtaken(cursor):
        commit(cursor)
        monkeypatch.setattr(Cursor, "commit", commit)
        assert commands.act(harness.seen(), "dismiss", ["queued"]).changed
        raise CursorConflict

    sensor = harness.seen()
    monkeypatch.setattr(Cursor, "commit", stored_and_overtaken)
    assert commands.act(sensor, "retry", ["good"]).changed
    assert keys(harness.poke()) == ["good"]


def test_each_retry_since_the_last_poll_is_pending(harness):
    commands.act(harness.seen(), "retry", ["bad"])
    commands.act(harness.seen(), "retry", ["good"])
    assert [each.command for each in overview(harness.seen()).pending] == ["retry 'bad', 'good'"]


def test_a_retry_undoes_a_dismissal(harness):
    commands.act(harness.seen(), "dismiss", ["bad"])
    commands.act(harness.seen(), "retry", ["bad"])
    assert "bad" in keys(harness.poke())


def test_a_second_reset_does_not_deliver_everything_twice(harness, monkeypatch):
    monkeypatch.setattr(commands, "REPEAT_SECONDS", 3600)
    harness.finish()
    commands.reset(harness.seen(), "reprocess")
    assert len(harness.poke()) == 4
    harness.finish()
    assert not commands.reset(harness.seen(), "reprocess").changed
    assert harness.poke() == []


def test_a_retry_soon_after_a_failure_says_until_when_the_key_is_in_its_grace_period(harness):
    harness.finish(failed=["busy"])
    sensor, ended = harness.seen(), time.time() + 1000
    sensor.runs.xcoms = lambda task, key: []  # The task was marked as failed, and raised nothing.
    sensor.runs.ended_at = lambda delivery: ended
    until = timestamp(ended + harness.sensor.rules().stop_time + 1)
    assert commands.act(sensor, "retry", ["busy", "bad"]).note == (
        f"In a grace period until {until.replace('T', ' ')}, as a task of the last run may still be stopping: 'busy'."
    )


def test_a_retry_of_a_row_that_has_left_the_target_status_says_so():
    rows = {"a": "ready", "b": "ready"}

    class Jobs(StatusHook):
        def get_status(self):
            return dict(rows)

    harness = Operated(StatusChangeSensor(task_id="sensor", hook=Jobs(), target_status="ready"))
    harness.poke()
    harness.finish()
    rows["a"] = "closed"
    harness.poke()
    result = commands.act(harness.seen(), "retry", ["a", "b"])
    assert (result.keys, result.note) == (1, "Not delivered, as the status is not the target status: 'a'.")
    rows["b"] = "closed"  # After the user has asked.
    assert harness.poke() == []
    assert overview(harness.seen()).unmet.startswith("The last retry did not deliver 'b'")


@pytest.mark.parametrize(
    ("asked", "key"), [({"keys": ["new"]}, "new"), ({"keys": ["new.tif"]}, "new"), ({"pattern": "old"}, "old")]
)
def test_a_partition_is_retried_by_key_name_or_pattern(tiles, asked, key):
    commands.act(tiles.seen(), "retry", **asked)
    assert keys(tiles.poke()) == [key]


def test_the_sensor_finds_the_whole_partition_of_an_entry(tmp_path):
    (manifest := tmp_path / "tiles.md5").write_text("".join(f"{'a' * 32}  {n}\n" for n in ("a.laz", "a.tif", "b.laz")))
    tiles = Operated(ChecksumDiffSensor(task_id="s", manifest=manifest, partition_key=r"(\w)\.", first_run="baseline"))
    tiles.poke()
    assert commands.act(tiles.seen(), "retry", ["a.tif"]).asked == "retry 'a'"
    (item,) = tiles.poke()
    assert (item["partition_key"], [entry["name"] for entry in item["entries"]]) == ("a", ["a.laz", "a.tif"])


@pytest.mark.parametrize("asked", [{"keys": ["old"]}, {"keys": ["old.laz"]}, {"pattern": "o*"}])
def test_a_partition_from_the_baseline_is_retried(tiles, asked):
    sensor = tiles.seen()
    with pytest.raises(Refused, match="No key"):
        commands.act(sensor, "retry", pattern="*.laz")
    commands.act(sensor, "retry", **asked)
    assert keys(tiles.poke()) == ["old"]


def test_an_action_does_only_what_its_dry_run_showed(harness, source):
    plan = commands.act(harness.seen(), "dismiss", states=["waiting"], options=DRY_RUN)
    assert plan.consequence == "1 unprocessed key will be skipped until the next change."
    source["later"] = source["taken"] = "1"
    harness.sensor.max_items = 1
    assert keys(harness.poke()) == ["queued"]
    before, confirmed = stored(harness), Options(confirmation=plan.confirmation)
    with pytest.raises(Outdated):
        commands.act(harness.seen(), "dismiss", states=["waiting"], options=confirmed)
    assert stored(harness) == before
    plan = commands.act(harness.seen(), "dismiss", states=["waiting"], options=DRY_RUN)
    confirmed = Options(confirmation=plan.confirmation)
    assert commands.act(harness.seen(), "dismiss", states=["waiting"], options=confirmed).keys == 2


def test_an_import_counts_what_will_run_again_and_what_will_be_skipped(harness, source):
    twin = Operated(ChangeSensor(task_id="twin", hook=harness.sensor.hook))
    del source["good"]
    twin.poke()
    twin.finish()
    said = commands.restore(harness.seen(), commands.export(twin.seen()), DRY_RUN).consequence
    assert said.endswith("All 1 finished key will be processed again, and 3 unprocessed keys will be skipped.")
    assert "/ twin, which read DictHook" in said and "last delivered at" in said and "Warning" not in said


def test_an_export_is_a_sqlite_file_with_the_documented_view(harness, tmp_path):
    (file := tmp_path / "backup.sqlite").write_bytes(commands.export(harness.seen()))
    with closing(sqlite3.connect(file)) as database:
        rows = database.execute("SELECT key, state, outcome, attempts, error, since FROM keys").fetchall()
    shown = harness.page().keys
    assert set(rows) == {(row.key, row.state, row.outcome, row.attempts, row.error, row.since) for row in shown}
    assert len(rows) == 6 and shown[0].error


def test_errors_stay_from_a_user_who_may_not_read_the_logs(harness):
    sensor = harness.seen(may_read_logs=lambda dag_ids, assets: False)
    with pytest.raises(Forbidden):
        commands.export(sensor)
    with pytest.raises(Forbidden):
        commands.act(sensor, "retry", error="an error")
    assert commands.act(harness.seen(), "retry", error="an error").asked == "retry 'bad'"


def test_a_backup_moves_to_a_renamed_sensor(harness, tmp_path):
    for _ in range(2):
        harness.finish()
        harness.poke()
    renamed = Operated(ChangeSensor(task_id="renamed", hook=harness.sensor.hook))
    (file := tmp_path / "backup.sqlite").write_bytes(commands.export(harness.seen()))
    commands.restore(renamed.seen(), cli.read_backup(file))
    assert renamed.poke() == []
    assert renamed.states() == harness.states()


def edited(script):
    def spoil(whole):
        with closing(sqlite3.connect(":memory:")) as database:
            database.deserialize(whole)
            database.executescript(script)
            return database.serialize()

    return spoil


SPOILED = {
    "empty": lambda whole: b"",
    "nested": lambda whole: b"[" * 100_000,
    "other JSON": lambda whole: b'{"a": 1}',
    "surrogate": lambda whole: rb'{"a": "\udce9"}',
    "cut off": lambda whole: whole[: len(whole) // 2],
    "overwritten": lambda whole: whole[:20_000] + bytes(len(whole) - 20_000),
    "later format": edited("PRAGMA user_version = 4"),
    "foreign table": edited("CREATE TABLE other (a)"),
    "endless view": edited(
        "DROP VIEW keys; CREATE VIEW keys AS WITH n(a) AS (SELECT 1 UNION ALL SELECT a FROM n) SELECT a FROM n"
    ),
    "trigger": edited("CREATE TRIGGER t AFTER INSERT ON items BEGIN DELETE FROM entries; END"),
    "no cursor": edited("DELETE FROM cursors"),
    "bad JSON": edited("UPDATE cursors SET rules = '['"),
    "bad item": edited("UPDATE items SET entries = '7'"),
    "NUL": edited("UPDATE items SET why = 'a' || char(0)"),
    "text for a number": edited("UPDATE entries SET stamp = 'x', since = 'y'"),
}


@pytest.mark.home("variables", "postgres")
@pytest.mark.parametrize("spoil", SPOILED.values(), ids=SPOILED)
def test_a_bad_backup_is_refused(harness, spoil):
    document, before = spoil(commands.export(harness.seen())), stored(harness)
    with pytest.raises(Invalid, match="cannot be imported") as refusal:
        commands.restore(harness.seen(), document)
    assert "airflow sensors reset" not in str(refusal.value)
    assert stored(harness) == before


def test_a_backup_has_a_largest_size(harness, tmp_path, monkeypatch):
    (file := tmp_path / "backup.sqlite").touch()
    os.truncate(file, (1 << 30) + 1)
    with pytest.raises(Refused, match="larger than 1,073,741,824 bytes"):
        cli.read_backup(file)
    monkeypatch.setattr(cli, "MAX_EXPORT_BYTES", file.write_bytes(commands.export(harness.seen())))
    assert cli.read_backup(file).startswith(b"SQLite")


def test_a_small_backup_that_unpacks_to_too_much_is_refused_unread(harness):
    frame = zstandard.FRAME_HEADER + b"\xe0" + (1 << 40).to_bytes(8, "little") + b"\x01\x00\x00"
    head = {"format": 2, "commit": "c", "root": ["", 0, 0, base64.b64encode(frame).decode()]}
    with pytest.raises(Refused, match="unpacks to more than"):
        commands.restore(harness.seen(), json.dumps({"head": head}).encode())


@pytest.mark.home("variables")
@pytest.mark.parametrize("part", ["head", "block"])
def test_reset_is_the_way_out_of_a_damaged_cursor(part):
    source = {f"{n:04}": secrets.token_hex(300) for n in range(1500)}
    harness = Operated(ChangeSensor(task_id="sensor", hook=DictHook.of(source), first_run="baseline", chunk_size=9))
    harness.poke()
    sensor, variables = harness.seen(), harness.store.home.variables
    if part == "head":
        set_head(harness, {})
    else:
        variables.set(next(name for name in variables.names("") if name.endswith("-1")), "AAAA")
    assert commands.reset(sensor, "reprocess").asked == "delete the damaged cursor, and reset to reprocess"
    harness.seen()
    assert sorted(key for chunk in keys(harness.poke()) for key in chunk) == list(source)


def test_reset_of_a_sound_cursor_keeps_its_keys_in_flight(harness):
    commands.reset(harness.seen(), "reprocess")
    assert sorted(keys(harness.poke())) == ["bad", "good", "queued"]


@pytest.mark.home("variables")
def test_a_cursor_of_another_format_is_left_untouched(harness):
    sensor = harness.seen()
    set_head(harness, {"format": 4})
    before = dict(harness.store.home.variables.values)
    with pytest.raises(CursorError, match="format 4"):
        commands.reset(sensor, "baseline")
    assert harness.store.home.variables.values == before
