# ruff: noqa: F811
import datetime as dt
import json
import sqlite3
import subprocess
import sys
import threading
from decimal import Decimal
from unittest import mock

import pytest
from airflow.sdk import DAG, Connection

from airflow_provider_sensors import ConfigurationError, PassingFault, SqlStatusHook
from airflow_provider_sensors.common.sql import client
from airflow_provider_sensors.sources.statuses import table
from tests.support.databases import connect, db, duck, mariadb, postgres  # noqa: F401
from tests.support.servers import until
from tests.support.statuses import delivered, following, waiting

JOBS = "SELECT id, state FROM jobs"


def test_rows_that_enter_a_state(db):
    harness = following(db.hook(JOBS), target_status="done")
    assert delivered(harness) == {"1": (None, "done")}
    db.run("UPDATE jobs SET state = 'done'")
    assert [delivered(harness), delivered(harness)] == [{"2": ("open", "done"), "3": (None, "done")}, {}]


def test_no_row_is_not_null(db):
    def poke(job):
        return waiting(db.hook(f"SELECT state FROM jobs WHERE id = {db.mark}", parameters=[job]), [None]).poke()

    assert (poke(3), poke(4)) == ([{"partition_key": None, "status": None}], [])


def test_parameters_are_templated_and_bound(db):
    text = "'; drop table jobs; -- {{ 1 }} 100%"
    hook = db.hook(f"SELECT lower({db.mark}), 'done'", parameters=["{{ text }}"])
    assert waiting(hook, context={"text": text}).poke() == [{"partition_key": text, "status": "done"}]
    assert len(db.hook(f"{JOBS} WHERE state LIKE 'd%'").get_status()) == 1


def test_dates_and_decimals_survive(db):
    hook = db.hook("SELECT DATE '2027-01-02', 12345678901234567890.10")
    assert hook.get_status() == {dt.date(2027, 1, 2): Decimal("12345678901234567890.10")}
    assert delivered(following(hook)) == {"2027-01-02": (None, "12345678901234567890.10")}
    hook = db.hook("SELECT TIMESTAMP '2027-01-02 03:04:05'")
    assert waiting(hook, dt.datetime(2027, 1, 2, 3, 4, 5)).poke()[0]["status"] == "2027-01-02T03:04:05"


def test_a_key_with_two_statuses_is_rejected_until_mended(db):
    db.run("INSERT INTO jobs VALUES (1, 'done'), (2, 'done')")
    harness = following(db.hook(JOBS), target_status="done")
    assert list(delivered(harness)) == ["1"]
    assert "more than once" in harness.rejected["2"]
    with pytest.raises(ConfigurationError, match="more than once"):
        waiting(db.hook(JOBS)).poke()
    db.run("DELETE FROM jobs WHERE state = 'open'")
    assert list(delivered(harness)) == ["2"]


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("SELECT 1, 2, 3", "3 columns"),
        ("SELECT state FROM jobs", "several rows of one column"),
        ("SELECT state FROM nowhere", "nowhere"),
        ("SELEKT 1", "syntax"),
        ("SELECT nothing_such FROM jobs", "nothing_such"),
    ],
)
def test_a_wrong_query_fails_at_once(db, sql, message):
    with pytest.raises(ConfigurationError, match=message):
        db.hook(sql).get_status()


def test_rows_are_fetched_to_the_end_up_to_the_limit(db, monkeypatch):
    monkeypatch.setattr(table, "MAX_KEYS", 1200)
    rows = f"SELECT seq, 'done' FROM {db.numbers}"
    assert list(db.hook(rows.format(1200)).get_status()) == list(range(1, 1201))
    with pytest.raises(ConfigurationError, match="more than 1,200 keys"):
        db.hook(rows.format(1201)).get_status()


def test_later_polls_ask_airflow_for_nothing_until_the_settings_are_old(db, monkeypatch):
    hook = db.hook(JOBS)
    with (
        mock.patch.object(Connection, "get", wraps=Connection.get) as look_up,
        mock.patch("airflow.sdk.log.mask_secret") as mask,
    ):
        hook.get_status()
        mask.reset_mock()
        assert (len(hook.get_status()), look_up.call_count, mask.call_count) == (3, 1, 0)
        monkeypatch.setattr(client, "SETTINGS_LIFE", 0)
        assert (len(hook.get_status()), look_up.call_count) == (3, 2)


def test_a_rotated_password_is_taken_up_within_the_poll(postgres, connect, monkeypatch):
    postgres.sql("CREATE ROLE rotating LOGIN PASSWORD 'first'")
    fields = postgres.fields | {"login": "rotating", "password": "first", "schema": "postgres"}
    hook = connect(**fields)("SELECT 1")
    assert hook.get_status() == 1
    postgres.sql("ALTER ROLE rotating PASSWORD 'second'")
    monkeypatch.setenv(f"AIRFLOW_CONN_{hook.conn_id.upper()}", json.dumps(fields | {"password": "second"}))
    assert hook.get_status() == 1
    postgres.sql("ALTER ROLE rotating PASSWORD 'third'")
    with pytest.raises(ConfigurationError, match="authentication failed"):
        hook.get_status()


def test_nothing_is_written(db):
    with pytest.raises(ConfigurationError):
        db.hook("DELETE FROM jobs").get_status()
    assert len(db.hook(JOBS).get_status()) == 3


def test_a_slow_query_is_cancelled(db):
    numbers = f"(SELECT seq FROM {db.numbers.format(1_000_000)})"
    slow = f"SELECT count(*) FROM {numbers} a, {numbers} b WHERE a.seq * 1.5 + b.seq < 0"
    with pytest.raises(PassingFault, match=r"more than 0\.3 s"):
        db.hook(slow, timeout=0.3).get_status()
    until(lambda: not any(t.name == "sensor-sql" for t in threading.enumerate()), "the query's end", 30, 0.05)


def test_a_table_can_be_waited_for_and_its_absence_removes_nothing(db):
    db.run("DROP TABLE IF EXISTS later")
    with pytest.raises(ConfigurationError, match="wait_for_table=True"):
        db.hook("SELECT id, state FROM later").get_status()
    with pytest.raises(ConfigurationError, match="nothing_such"):
        db.hook("SELECT nothing_such(1)", wait_for_table=True).get_status()
    hook = db.hook("SELECT id, state FROM later", wait_for_table=True)
    harness = following(hook, target_status="done", changes=["added", "removed"])
    assert waiting(hook).poke() == harness.poke() == []
    db.run("CREATE TABLE later AS SELECT * FROM jobs")
    assert list(delivered(harness)) == ["1"]
    db.run("DROP TABLE later")
    assert harness.poke() == []


def test_sql_may_be_a_template_file(duck, tmp_path):
    duck.run("SELECT 1")
    (tmp_path / "state.sql").write_text("SELECT '{{ day }}', ?\n")
    with DAG("files", template_searchpath=str(tmp_path)):
        harness = waiting(duck.hook("state.sql", parameters=["a.sql"]), "a.sql", {"day": "monday"})
    assert harness.poke() == [{"partition_key": "monday", "status": "a.sql"}]
    with pytest.raises(ConfigurationError, match="only a task"):
        duck.hook("state.sql").get_status()


def test_hook_params_reach_the_hook(postgres, connect):
    hook = connect(**postgres.fields)("SELECT current_database()", hook_params={"database": "{{ name }}"})
    assert waiting(hook, "template1", {"name": "template1"}).poke()


def test_a_missing_duckdb_file_is_not_created(duck):
    with pytest.raises(PassingFault, match="does not exist"):
        duck.hook(JOBS).get_status()
    assert list(duck.path.parent.iterdir()) == []


@pytest.mark.parametrize("form", ['{{"conn_type": "sqlite", "host": "{}"}}', "sqlite://{}", "sqlite://{}?mode=ro"])
def test_a_missing_sqlite_file_is_not_created(tmp_path, monkeypatch, form):
    monkeypatch.setenv("AIRFLOW_CONN_LITE", form.format(tmp_path / "db"))
    hook = SqlStatusHook(conn_id="lite", sql=JOBS)
    with pytest.raises(PassingFault, match="unable to open"):
        hook.get_status()
    assert list(tmp_path.iterdir()) == []
    (database := sqlite3.connect(tmp_path / "db")).execute("CREATE TABLE jobs AS SELECT 1 AS id, 'open' AS state")
    database.close()
    assert hook.get_status() == {1: "open"}


def test_a_duckdb_writer_means_not_yet_and_is_never_kept_out(duck):
    duck.run("CREATE TABLE jobs AS SELECT 1 AS id, 'open' AS state")
    hook = duck.hook(JOBS)
    assert hook.get_status() == {1: "open"}
    code = f"import duckdb; d = duckdb.connect({str(duck.path)!r}); print(flush=True); d.execute(input())"
    with subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
        assert writer.stdout.readline()
        with pytest.raises(PassingFault, match="lock"):
            hook.get_status()
        writer.communicate(b"UPDATE jobs SET state = 'done'\n")
    assert hook.get_status() == {1: "done"}


def test_duckdb_in_memory_can_query_files(connect, tmp_path):
    hook = connect(conn_type="duckdb")("SELECT * FROM read_csv(?)", parameters=[str(tmp_path / "jobs.csv")])
    with pytest.raises(PassingFault):
        hook.get_status()
    (tmp_path / "jobs.csv").write_text("id,state\n1,done\n")
    assert hook.get_status() == {1: "done"}


def test_postgres_with_a_dict_cursor_leaves_no_session(postgres, connect):
    hook = connect(**postgres.fields, extra={"cursor": "dictcursor", "application_name": "sensor"})
    assert hook("SELECT 1 AS id, 'done' AS state").get_status() == {1: "done"}
    with pytest.raises(ConfigurationError, match="have the same name"):
        hook("SELECT 1, 'done'").get_status()
    sessions = "SELECT pid FROM pg_stat_activity WHERE application_name = 'sensor'"
    until(lambda: not postgres.sql(sessions), "the sessions' end", timeout=60, every=0.05)


@pytest.mark.parametrize(
    "wrong", [{"password": "hunter2"}, {"schema": "nowhere"}, {"conn_type": "http"}, {"conn_type": "x"}]
)
def test_wrong_settings_fail_at_once(postgres, connect, wrong):
    with pytest.raises(ConfigurationError) as error:
        connect(**postgres.fields | wrong)("SELECT 1").get_status()
    assert "hunter2" not in str(error.value)


@pytest.mark.parametrize("name", ["postgres", "mariadb"])
def test_an_outage_passes(request, name, connect):
    server = request.getfixturevalue(name)
    hook = connect(**server.fields)("SELECT 1")
    server.stop()
    try:
        with pytest.raises(PassingFault):
            hook.get_status()
    finally:
        server.start()
    assert hook.get_status() == 1
