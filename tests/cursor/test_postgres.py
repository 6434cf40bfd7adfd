"""Cursors in a real PostgreSQL. The behaviour and delivery tests run there too."""

import contextlib
import random
import secrets
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
from airflow.sdk import Connection
from airflow.sdk.exceptions import AirflowSensorTimeout

from airflow_provider_sensors import ChangeSensor, ConfigurationError
from airflow_provider_sensors.common.errors import CursorConflict, CursorError, SourceUnavailable
from airflow_provider_sensors.cursor import copying, postgres
from airflow_provider_sensors.cursor.postgres import PostgresHome
from airflow_provider_sensors.cursor.sensor_store import OneCursor
from airflow_provider_sensors.cursor.snapshot import Snapshot
from airflow_provider_sensors.runtime.poll.watcher import Watcher
from airflow_provider_sensors.runtime.waiting.wait import Wait
from airflow_provider_sensors.testing import SensorHarness
from tests.support.modes import MODES, Driver
from tests.support.postgres import OTHER_CLIENTS
from tests.support.servers import until
from tests.support.sources import DictHook, keys, sensor_on
from tests.support.variables import Crash

on_postgres, in_both_homes = pytest.mark.home("postgres"), pytest.mark.home("variables", "postgres")


def home_at(uri):
    return PostgresHome("cursors", lambda conn_id: Connection.from_uri(uri, conn_id))


def harness_at(uri, source):
    harness = SensorHarness(ChangeSensor(task_id="s", hook=DictHook.of(source)))
    harness.store = OneCursor(home_at(uri))
    return harness


@pytest.fixture
def new_database(cursor_server):
    def create(options=""):
        cursor_server.sql(f"CREATE DATABASE {(name := f'db_{secrets.token_hex(4)}')} {options}")
        return cursor_server.uri.removesuffix("postgres") + name

    return create


class Polled(Driver):
    def __init__(self, mode="poke"):
        super().__init__(mode)
        self.source, self.alerts = {}, []
        self.hook = DictHook.of(self.source)

    def poll(self, between=None, failed=(), **settings):
        """Make a run, and end it. Return its items."""
        settings = {"timeout": 0, "redelivery_delay": 0, "on_alert": self.alerts.append} | settings
        with contextlib.suppress(AirflowSensorTimeout):
            items = self.run(sensor_on(self.hook, **settings), between)
            self.finish(failed)
            return items
        return []


@pytest.mark.parametrize("isolation", ["read committed", "serializable"])
def test_many_tasks_create_the_tables_at_once(new_database, cursor_server, isolation):
    uri = new_database()
    cursor_server.sql(f"ALTER DATABASE {uri.rpartition('/')[2]} SET default_transaction_isolation = '{isolation}'")

    def first_use(_):
        with contextlib.closing(home_at(uri)) as home:
            return home.tags()

    with ThreadPoolExecutor(12) as pool:
        assert list(pool.map(first_use, range(12))) == [[]] * 12


def test_a_user_who_may_not_create_a_schema_is_told_so_and_can_be_given_one(new_database, cursor_server):
    uri, user = new_database(), f"user_{secrets.token_hex(4)}"
    cursor_server.sql(f"CREATE USER {user} PASSWORD '{cursor_server.password}'")
    harness = harness_at(uri.replace("//postgres:", f"//{user}:"), {"a": "1"})
    with pytest.raises(ConfigurationError, match=r"permission denied.*schema change_sensors"):
        harness.poke()
    with postgres.psycopg.connect(uri) as administrator:
        administrator.execute(f"CREATE SCHEMA change_sensors AUTHORIZATION {user}")
    assert keys(harness.poke()) == ["a"]


def test_a_later_format_is_refused(new_database):
    (harness := harness_at(uri := new_database(), {})).poke()
    with postgres.psycopg.connect(uri) as administrator:
        administrator.execute("UPDATE change_sensors.format SET number = 4")
    with pytest.raises(CursorError, match="format 4"):
        harness.poke()


def test_the_locale_of_the_database_does_not_change_the_order(new_database):
    source = dict.fromkeys(["B", "_c", "a", "a b", "ab", "é"], "1")
    harness = harness_at(new_database("TEMPLATE template0 LOCALE_PROVIDER icu ICU_LOCALE 'en-US'"), source)
    assert keys(harness.poke()) == list(source)
    with contextlib.closing(harness.store), harness.store.open() as cursor:
        assert list(Snapshot.of(cursor).tracked()) == list(source)


@in_both_homes
def test_keys_of_4096_characters_that_differ_at_their_end():
    start = "".join(map(chr, random.Random(1).choices(range(0x20000, 0x2A000), k=4095)))
    harness = SensorHarness(ChangeSensor(task_id="s", hook=DictHook.of(source := {start + "a": "1", start + "b": "1"})))
    assert keys(harness.poke()) == list(source)
    harness.finish(failed=[start + "b"])
    harness.advance(3600)
    source[start + "a"] = "2"
    assert sorted((each["partition_key"], each["attempt"]) for each in harness.poke()) == [
        (start + "a", 1),
        (start + "b", 2),
    ]
    harness.finish()
    assert harness.poke() == []


@in_both_homes
@pytest.mark.parametrize("text", ["a\0b", "a\udc80b", "100% :name 'x' \\"], ids=ascii)
def test_odd_text_in_an_error_or_a_name_stops_no_other_item(text):
    from airflow.sdk import task

    @task.per_item
    def step(item):
        if item["partition_key"] == "bad":
            raise ValueError(text)

    source = {"bad": "1", "good": "1", text: "1", "odd": text}
    harness = SensorHarness(ChangeSensor(task_id="s", hook=DictHook.of(source), max_attempts=1))
    assert {"bad", "good"} <= set(keys(harness.poke()))
    harness.run(step)
    assert (harness.poke(), harness.quarantined) == ([], ["bad"])


@in_both_homes
@pytest.mark.parametrize("is_first_poll", [True, False])
def test_of_two_overlapping_polls_one_delivers(is_first_poll):
    class Overtaken(DictHook):
        def read(self):
            while rivals:
                delivered.extend(keys(rivals.pop().poke()))
            return super().read()

    rivals, delivered = [], []
    slow, fast = (SensorHarness(ChangeSensor(task_id="s", hook=Overtaken("overtaken"))) for _ in range(2))
    fast.store, fast._runs, fast._polls = slow.store, slow._runs, 100
    DictHook.sources["overtaken"] = source = {}
    if not is_first_poll:
        slow.poke()
    source["a"] = "1"
    rivals.append(fast)
    delivered.extend(keys(slow.poke()))
    assert delivered == ["a"]


def test_writers_that_race_lose_no_acknowledged_commit(cursor_database):
    def write(_):
        with contextlib.suppress(CursorConflict), contextlib.closing(home_at(cursor_database.uri)) as home:
            with home.open("0123456789ab") as cursor:
                cursor.state.successes += 1
                cursor.commit()
            return True
        return False

    with ThreadPoolExecutor(4) as pool:
        acknowledged = sum(pool.map(write, range(60)))
    assert cursor_database.sql("SELECT successes FROM change_sensors.cursors") == [(acknowledged,)]


@on_postgres
@pytest.mark.parametrize("mode", MODES)
def test_a_sensor_waits_out_a_restart_and_holds_no_connection_meanwhile(mode, cursor_database):
    def between(poll):
        if poll in (1, 2):
            until(lambda: not others_on(cursor_database), "the sensor to disconnect", 5, every=0.01)
        if poll == 2:
            cursor_database.stop()
            driver.source["a"] = "1"
        elif "cannot use its cursor" in driver.reasons[-1] and not cursor_database._server.running:
            cursor_database.start()

    driver = Polled(mode)
    try:
        assert keys(driver.poll(between, timeout=60)) == ["a"]
    finally:
        if not cursor_database._server.running:
            cursor_database.start()
    assert any("cursor_conn_id 'cursors'" in reason for reason in driver.reasons)
    assert driver.stores.variables.values == {}


def others_on(server):
    return server.sql(f"SELECT 1 {OTHER_CLIENTS}")


@on_postgres
def test_a_watcher_holds_no_connection(cursor_database):
    (driver := Polled()).poll(on_alert=None)
    with driver.airflow():
        watcher = Watcher(hook=driver.hook, asset="a", dag_id="dag", task_id="s", baseline=False, conn_id="cursors")
        for expected in False, True:
            assert Wait().attempt(watcher.poll, mock.Mock()).done == expected
            until(lambda: not others_on(cursor_database), "the watcher to disconnect", 5, every=0.01)
            driver.source["a"] = "1"


@on_postgres
def test_a_database_that_stays_away_fails_the_task_and_alerts(cursor_database):
    (driver := Polled()).poll()
    cursor_database.stop()
    try:
        with pytest.raises(SourceUnavailable, match="cursor_conn_id 'cursors'"):
            driver.poll()
    finally:
        cursor_database.start()
    assert [each["alert"].kind for each in driver.alerts] == ["stuck"]


def test_a_wrong_password_fails_at_once_and_is_not_shown(cursor_server):
    with pytest.raises(ConfigurationError, match=r"cursor_conn_id 'cursors'.*password authentication failed") as error:
        harness_at(cursor_server.uri.replace(cursor_server.password, "mistyped"), {}).poke()
    assert "mistyped" not in str(error.value)


def started_in_variables():
    """Return a sensor that has "done" finished, and "failed" waiting for its second attempt."""
    driver = Polled()
    driver.source.update(done="1", failed="1")
    return driver, driver.poll(failed=["failed"])[1]["run_key"]


def test_the_move_from_variables_survives_a_crash_at_every_step(cursor_database, monkeypatch):
    commit = postgres._Transaction.commit

    def crashing_commit(transaction):
        variables._count("commit")
        commit(transaction)

    monkeypatch.setattr(postgres._Transaction, "commit", crashing_commit)
    for calls in range(100):
        driver, run_key = started_in_variables()
        variables = driver.stores.variables
        make = sensor_on(driver.hook, cursor_conn_id="cursors", redelivery_delay=0, timeout=0)
        variables.calls_left, items = calls, []
        with contextlib.suppress(Crash):
            items = driver.run(make)
        has_crashed, variables.calls_left = not items, float("inf")
        items = items or driver.run(make, clear=driver.run_id)
        assert [(each["partition_key"], each["run_key"], each["attempt"]) for each in items] == [("failed", run_key, 2)]
        assert variables.values == {}
        with driver.store() as store:
            store.cursors.delete(store.tag.cursor)
        if not has_crashed:
            break
    assert 5 < calls < 99


@pytest.mark.parametrize("setting", [None, "empty"])
def test_a_setting_that_is_removed_or_points_at_an_empty_database_stops_the_sensor(
    cursor_database, new_database, monkeypatch, setting
):
    monkeypatch.setenv("AIRFLOW_CONN_EMPTY", new_database())
    driver, _ = started_in_variables()
    assert keys(driver.poll(cursor_conn_id="cursors")) == ["failed"]
    for _ in range(2):
        with pytest.raises(CursorError, match="Its cursor is in the database of the connection 'cursors'"):
            driver.poll(cursor_conn_id=setting)
    driver.source["new"] = "1"
    assert keys(driver.poll(cursor_conn_id="cursors")) == ["new"]
    assert [each["alert"].kind for each in driver.alerts] == ["stuck", "recovered"]


@pytest.mark.parametrize("has_witness", [True, False])
def test_a_connection_that_is_pointed_at_an_empty_database_stops_the_sensor(
    cursor_database, new_database, monkeypatch, has_witness
):
    (driver := Polled()).source["a"] = "1"
    driver.poll(cursor_conn_id="cursors")
    monkeypatch.setenv("AIRFLOW_CONN_CURSORS", new_database())
    if not has_witness:
        driver.stores.assets.clear()
    for _ in range(2):
        with pytest.raises(CursorError, match="its cursor is gone from the database"):
            driver.poll(cursor_conn_id="cursors")


@on_postgres
def test_an_export_is_the_same_from_either_home():
    driver, _ = started_in_variables()
    with driver.cursor() as cursor, copying.open_export(copying.export(cursor)) as exported:
        rows = "SELECT key, state, outcome FROM keys ORDER BY key"
        assert exported.query(rows) == cursor.query(rows) != []
        assert (exported.state, exported.source) == (cursor.state, cursor.source)
