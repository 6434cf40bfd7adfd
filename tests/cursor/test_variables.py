"""The default home: overlapping writers, crashes, imports, and what users find among their Variables."""

import base64
import contextlib
import random
import sqlite3
import threading

import pytest
import zstandard

from airflow_provider_sensors import ChangeSensor
from airflow_provider_sensors.common.errors import CursorConflict, CursorError, DamagedCursor
from airflow_provider_sensors.cursor import blocks, copying, sqlite
from airflow_provider_sensors.cursor.database import FORMAT
from airflow_provider_sensors.cursor.model import Source
from airflow_provider_sensors.cursor.snapshot import Snapshot
from airflow_provider_sensors.cursor.variables import VariablesHome
from airflow_provider_sensors.testing import SensorHarness
from tests.support.modes import Driver
from tests.support.sources import DictHook, keys, sensor_on
from tests.support.variables import Crash, JsonStore

CURSOR = "0123456789ab"


def save(cursor, name, size=10):
    """Commit bytes that do not compress."""
    Snapshot(cursor, Source(1, "", "")).save(name, random.Random(name).randbytes(size))
    cursor.commit()


def saved(variables):
    """Check the whole file, and return the names that ``save`` has stored in it."""
    with VariablesHome(variables).open(CURSOR) as cursor:
        assert cursor.database.query("PRAGMA integrity_check", {}) == [("ok",)]
        return set(cursor.column("SELECT name FROM saved"))


class Interleaved(JsonStore):
    """Lets one of several threads run at a time. At each call, a seed decides which goes on, and whether it crashes."""

    def __init__(self, seed):
        super().__init__()
        self.chance, self.turns = random.Random(seed), {}

    def _count(self, call):
        if own := self.turns.get(threading.current_thread()):
            if self.chance.random() < 0.2:
                self._pass_on()
                own.acquire()
            if self.chance.random() < 0.02:
                raise Crash

    def _pass_on(self):
        if self.turns:
            self.chance.choice(list(self.turns.values())).release()

    def run(self, writers):
        def in_turn(write):
            self.turns[threading.current_thread()].acquire()
            try:
                write()
            except BaseException as error:
                errors.append(error)
            del self.turns[threading.current_thread()]
            self._pass_on()

        errors, threads = [], [threading.Thread(target=in_turn, args=[each]) for each in writers]
        self.turns = {thread: threading.Semaphore(0) for thread in threads}
        for thread in threads:
            thread.start()
        self._pass_on()
        for thread in threads:
            thread.join()
        assert not errors


@pytest.mark.parametrize("seed", range(12))
def test_overlapping_writers_that_crash_lose_no_acknowledged_commit(seed, monkeypatch):
    for size in "BLOCK_BYTES", "FIRST_BLOCK_BYTES":
        monkeypatch.setattr(blocks, size, 32 << 10)
    variables, acknowledged, refused = Interleaved(seed), set(), []

    def write(writer):
        for turn in range(12):
            try:
                with VariablesHome(variables).open(CURSOR) as cursor:
                    for name in f"{writer}-{turn}-a", f"{writer}-{turn}-b":
                        save(cursor, name, 9_000)
                        acknowledged.add(name)
            except (Crash, CursorConflict) as error:
                refused.append(type(error))

    variables.run([lambda writer=writer: write(writer) for writer in "xyz"])
    assert acknowledged and CursorConflict in refused
    assert saved(variables) >= acknowledged
    with VariablesHome(variables).open(CURSOR) as cursor:
        save(cursor, "last")
    [head] = (value for name, value in variables.values.items() if name.endswith("-head"))
    assert len(variables.values) == 1 + len(head["blocks"])


def test_a_crash_at_any_call_leaves_the_old_version_or_the_new():
    with VariablesHome(before := JsonStore()).open(CURSOR) as cursor:
        save(cursor, "old", 700_000)
    found = []
    for calls in range(20):
        variables = JsonStore(before.values)
        variables.calls_left = calls
        with contextlib.suppress(Crash), VariablesHome(variables).open(CURSOR) as cursor:
            save(cursor, "new", 700_000)
        found.append(saved(JsonStore(variables.values)))
    assert found == sorted(found, key=len)
    assert (found[0], found[-1], variables.calls_left > 0) == ({"old"}, {"old", "new"}, True)


def test_a_reader_that_was_overtaken_is_told_to_start_again():
    home = VariablesHome(JsonStore())
    with home.open(CURSOR) as cursor:
        save(cursor, "a", 2_000_000)
    with home.open(CURSOR) as late:
        with home.open(CURSOR) as cursor:
            save(cursor, "a", 1_999_999)
        with pytest.raises(CursorConflict):
            late.query("SELECT content FROM saved")


def test_importing_an_older_export_of_the_variables_has_no_effect():
    driver, source, exports = Driver("poke"), {}, []
    make = sensor_on(source, changes=["added", "removed"])
    for key in "abc":
        source[key] = "1"
        assert keys(driver.run(make)) == [key]
        driver.finish()
        exports.append(dict(driver.stores.variables.values))
    for export in exports:
        driver.stores.variables.values |= export
    del source["c"]
    assert [(item["partition_key"], item["change"]) for item in driver.run(make)] == [("c", "removed")]
    assert len(driver.stores.variables.values) <= 3


def test_a_small_sensor_has_three_variables_at_most_which_sort_last_and_say_whose_they_are():
    driver, make = Driver("poke"), sensor_on(source := {})
    for turn in range(30):
        source[f"file-{turn}.json"] = "1"
        driver.run(make)
        driver.finish()
        assert len(names := driver.stores.variables.names("")) <= 3
    assert min(names) > "zone"
    assert all(driver.stores.variables.descriptions[name].startswith("dag.s: ") for name in names)


def test_a_month_of_60_files_an_hour_takes_60_variables_at_most():
    """A batch has a day's files. That keeps more history than hourly batches, of which only the last 500 are kept."""
    source, chance = {}, random.Random(1)
    harness = SensorHarness(ChangeSensor(task_id="s", hook=DictHook.of(source), max_items=60, chunk_size=24))
    for day in range(30):
        source.update(
            {f"orders/{day}/{chance.randbytes(16).hex()}.json": chance.randbytes(16).hex() for _ in range(1440)}
        )
        assert sum(map(len, harness.poke())) == 1440
        harness.finish()
        harness.advance(86_400)
    assert len(harness.store.home.variables.values) + 1 <= 60


@pytest.fixture
def stored():
    with VariablesHome(variables := JsonStore()).open(CURSOR) as cursor:
        save(cursor, "a", 2_000_000)
    return variables, *(next(name for name in variables.values if name.endswith(end)) for end in ("-head", "-2"))


def as_block(content):
    return base64.b64encode(zstandard.compress(content), b"_/").decode()


BAD_BLOCKS = [
    None,
    5,
    "",
    "not Base64",
    "AAAA",
    as_block(b"short"),
    as_block(b"\xff" * (1 << 20)),
    as_block(bytes(10**7)),
]


@pytest.mark.parametrize("block", BAD_BLOCKS, ids=range(len(BAD_BLOCKS)))
def test_a_damaged_block_is_refused_and_never_read_as_empty(stored, block):
    variables, _, name = stored
    variables.values[name] = block
    with pytest.raises(DamagedCursor, match="airflow sensors reset"), VariablesHome(variables).open(CURSOR) as cursor:
        cursor.query("SELECT content FROM saved")


@pytest.mark.parametrize(
    "edit",
    [None, {"size": 10**15}, {"size": 0}, {"size": 1}, {"blocks": []}, {"first": ""}, {"first": as_block(b"x" * 4096)}],
    ids=range(7),
)
def test_an_edited_head_is_refused(stored, edit):
    variables, head, _ = stored
    variables.values[head] = variables.values[head] | edit if edit else {}
    with pytest.raises(DamagedCursor), VariablesHome(variables).open(CURSOR) as cursor:
        cursor.query("SELECT content FROM saved")


def test_a_later_format_is_refused_untouched(stored):
    variables, head, _ = stored
    variables.values[head] = {"format": FORMAT + 1}
    before = dict(variables.values)
    with pytest.raises(CursorError, match=f"reads up to format {FORMAT}"):
        VariablesHome(variables).open(CURSOR)
    assert variables.values == before


def test_a_cursor_that_would_outgrow_variables_recommends_postgresql(monkeypatch):
    monkeypatch.setattr(sqlite, "_SETTINGS", sqlite._SETTINGS + "PRAGMA max_page_count = 100;")
    with pytest.raises(CursorError, match="cursor_conn_id"), VariablesHome(JsonStore()).open(CURSOR) as cursor:
        save(cursor, "a", 2_000_000)


@pytest.mark.parametrize(
    "edit",
    [
        "CREATE TRIGGER extra AFTER INSERT ON items BEGIN DELETE FROM entries; END",
        "DROP VIEW keys; CREATE VIEW keys AS SELECT 1",
        "DROP TABLE alerts",
        "PRAGMA user_version = 0",
        "DELETE FROM cursors",
        "UPDATE cursors SET cursor_id = -5",
        "UPDATE cursors SET rules = '['",
        "UPDATE cursors SET version = 'many'",
    ],
)
def test_an_export_that_was_edited_is_refused(stored, edit, tmp_path):
    with VariablesHome(stored[0]).open(CURSOR) as cursor:
        (file := tmp_path / "export").write_bytes(copying.export(cursor))
    copying.open_export(file.read_bytes()).close()
    with contextlib.closing(sqlite3.connect(file)) as database:
        database.executescript(edit)
    with pytest.raises(DamagedCursor):
        copying.open_export(file.read_bytes())


@pytest.mark.parametrize("edit", ["UPDATE batches SET items = substr(items, 1, 20)", "DELETE FROM batches"])
def test_an_export_with_a_damaged_batch_is_refused(edit, tmp_path):
    (harness := SensorHarness(sensor_on({"a": "1"})())).poke()
    with harness.store.open() as cursor:
        (file := tmp_path / "export").write_bytes(copying.export(cursor))
    with contextlib.closing(sqlite3.connect(file)) as database:
        database.executescript(edit)
    with pytest.raises(DamagedCursor):
        copying.open_export(file.read_bytes())


@pytest.mark.parametrize("content", [b"", b"text", copying.SQLITE_HEADER + bytes(5000)], ids=len)
def test_a_file_that_is_no_database_is_refused(content):
    with pytest.raises(DamagedCursor):
        copying.open_export(content)
