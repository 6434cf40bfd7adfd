"""What a poll reads and writes. Every poll here starts with nothing in memory."""

import hashlib
import json
import re

import duckdb
import pytest
from airflow.sdk import task
from airflow.sdk.exceptions import AirflowSensorTimeout

from airflow_provider_sensors import (
    ChangeSensor,
    ChecksumDiffSensor,
    FileRequestSensor,
    FileSetSensor,
    SqlChangeSensor,
    StatusChangeSensor,
)
from airflow_provider_sensors.cursor import postgres, sqlite
from airflow_provider_sensors.cursor.sensor_store import OneCursor
from airflow_provider_sensors.cursor.variables import VariablesHome
from airflow_provider_sensors.testing import SensorHarness
from tests.cursor.feed import Feed
from tests.support.modes import Driver
from tests.support.sources import keys, sensor_on
from tests.support.statuses import Source
from tests.support.variables import JsonStore


def digest(n):
    return hashlib.md5(str(n).encode()).hexdigest()


# Each kind of source gives a sensor, and a function that writes some entries.


def files(folder, monkeypatch):
    def write(entries):
        for name, value in entries.items():
            (folder / name).write_text(value)

    return FileRequestSensor(task_id="s", path=folder, pattern="*", parse=None, settle_time=0), write


def sets(folder, monkeypatch):
    def write(entries):
        for name, value in entries.items():
            (folder / f"{name}.{value}").touch()

    return FileSetSensor(task_id="s", path=folder, partition_key=r"(\w+)\.", settle_time=0), write


def manifests(folder, monkeypatch):
    lines = {}

    def write(entries):
        lines.update((name, f"{value}  {name}\n") for name, value in entries.items())
        (folder / "sums").write_text("".join(lines.values()))

    return ChecksumDiffSensor(task_id="s", manifest=folder / "sums"), write


def statuses(folder, monkeypatch):
    source = Source(found := {})
    return StatusChangeSensor(task_id="s", hook=source.hook()), found.update


def rows(folder, monkeypatch):
    def write(entries):
        (folder / "new.csv").write_text("".join(f"{name},{value}\n" for name, value in entries.items()))
        with duckdb.connect(path) as database:
            database.execute("CREATE TABLE IF NOT EXISTS t (id text PRIMARY KEY, value text, written timestamp)")
            new = "SELECT *, now() - to_hours(row_number() OVER () // 3) FROM read_csv(?, header = false)"
            database.execute(f"INSERT OR REPLACE INTO t {new}", [str(folder / "new.csv")])

    monkeypatch.setenv("AIRFLOW_CONN_T", json.dumps({"conn_type": "duckdb", "host": (path := str(folder / "t.db"))}))
    return SqlChangeSensor(task_id="s", conn_id="t", sql="SELECT * FROM t", key="id", watermark="written", lag=0), write


def functions(folder, monkeypatch):
    found = {}
    return task.change_sensor(lambda: found, task_id="s")().operator, found.update


@pytest.mark.parametrize("kind", [files, sets, manifests, statuses, rows, functions])
def test_a_few_changes_to_any_source_take_few_calls_and_an_idle_poll_writes_nothing(kind, tmp_path, monkeypatch):
    sensor, write = kind(tmp_path, monkeypatch)
    sensor.first_run = "baseline"
    write({digest(n): digest(-n) for n in range(12_000)})
    harness = SensorHarness(sensor)
    harness.store = OneCursor(VariablesHome(variables := JsonStore()))
    assert harness.poke() == []
    write(changed := {digest(1): digest("changed"), digest("new"): digest("new")})
    variables.calls.clear()
    assert sorted(keys(harness.poke())) == sorted(changed)
    assert variables.calls.total() <= 25
    harness.finish()
    harness.poke()
    variables.calls.clear()
    assert harness.poke() == []
    assert variables.calls.keys() == {"names", "get"}


def test_an_idle_poll_of_a_waiting_sensor_makes_three_calls():
    driver, calls = Driver("poke"), []
    driver.run(make := sensor_on({"a": "1"}, timeout=0.5))
    driver.finish()
    with pytest.raises(AirflowSensorTimeout):
        driver.run(make, lambda poll: calls.append(driver.stores.variables.calls.copy()))
    assert calls[-1] - calls[-2] == {"names": 2, "get": 1}


def with_backlog(count):
    """Return a harness that has queued ``count`` items, and the feed that it reads."""
    harness = SensorHarness(ChangeSensor(task_id="s", hook=(feed := Feed()), max_items=100, redelivery_delay=0))
    feed.events.extend(sorted((digest(n), "1") for n in range(count)))
    harness.poke()
    harness.finish()
    return harness, feed


def busy_polls(harness, feed):
    """Record successes and failures, read some changes, and deliver."""
    for turn in range(3):
        feed.events.extend(
            [(digest(turn + 5_000), "2"), (digest(turn), "2"), (f"new {turn}", "1"), (digest(turn + 9), None)]
        )
        batch = keys(harness.poke())
        harness.finish(failed=batch[:3])


def test_a_batch_from_a_backlog_of_100000_reads_few_blocks():
    harness, _ = with_backlog(100_000)
    harness.store.home.variables = variables = JsonStore(harness.store.home.variables.values)
    assert len(harness.poke()) == 100
    assert variables.calls["get"] <= len(variables.values) / 3


def test_no_statement_of_a_poll_reads_a_whole_table_in_sqlite(monkeypatch):
    """SQLite has no statistics here, so it plans a small cursor as it does a large one."""
    harness, feed = with_backlog(6_000)
    query, plans = sqlite.SqliteDatabase.query, {}

    def explained(database, sql, values):
        if re.match("SELECT|UPDATE|DELETE", sql):
            plans[sql] = [row[3] for row in query(database, f"EXPLAIN QUERY PLAN {sql}", values)]
        return query(database, sql, values)

    monkeypatch.setattr(sqlite.SqliteDatabase, "query", explained)
    busy_polls(harness, feed)
    whole = r"SCAN (items|entries|events)|SEARCH (items|entries|events) .*\(cursor_id=\?( AND source=\?)?\)"
    partial = "items_in_trouble|items_in_flight|entries_to_redeliver"
    wasteful = {
        sql: step
        for sql, steps in plans.items()
        for step in steps
        if re.match(whole, step) and not re.search(partial, step) and not sql.endswith("ORDER BY id LIMIT 1")
    }
    assert wasteful == {}
    used = set(re.findall(r"INDEX (\w+)", str(list(plans.values()))))
    assert used >= {"items_by_due", "items_queued", "items_in_trouble", "entries_to_redeliver", "deliveries_by_state"}


@pytest.mark.home("postgres")
@pytest.mark.parametrize("statistics", ["none", "of other cursors"])
def test_no_statement_of_a_poll_reads_a_whole_table_in_postgresql(statistics, cursor_database, monkeypatch):
    """A backlog is there before PostgreSQL has analyzed it."""
    cursor_database.sql("DROP SCHEMA IF EXISTS change_sensors CASCADE")
    if statistics != "none":
        with_backlog(2_000)
        cursor_database.sql("ANALYZE")
    harness, feed = with_backlog(int(__import__("os").environ.get("N", 20_000)))
    read, query = {}, postgres._Transaction.query
    so_far = """SELECT SUM(pg_stat_get_xact_blocks_fetched(oid)) FROM pg_class
        WHERE relnamespace = (SELECT oid FROM pg_namespace WHERE nspname = 'change_sensors')"""

    def counted(method):
        def run(database, sql, values):
            [(before,)] = query(database, so_far, {})
            result = method(database, sql, values)
            read[sql] = max(read.get(sql, 0), query(database, so_far, {})[0][0] - before)
            return result

        return run

    for name in "query", "change", "change_each":
        monkeypatch.setattr(postgres._Transaction, name, counted(getattr(postgres._Transaction, name)))
    busy_polls(harness, feed)
    for sql, n in sorted(read.items(), key=lambda e: -e[1])[:14]:
        print("PAGES", n, " ".join(sql.split())[:40], "...", " ".join(sql.split())[-150:])
    assert {sql: pages for sql, pages in read.items() if pages > 2000} == {}
