# ruff: noqa: F811
import gc
import logging
import socket
import sqlite3
import struct
import threading
import tracemalloc

import pymssql
import pymysql
import pytest
import trino
from airflow.providers.common.sql.hooks.sql import DbApiHook

from airflow_provider_sensors import ConfigurationError, PassingFault
from airflow_provider_sensors.common.sql import client as sql
from airflow_provider_sensors.common.sql.errors import MissingTable, kind_of
from tests.support.databases import connect, db, duck, mariadb, postgres  # noqa: F401
from tests.support.http import Answer, Server
from tests.support.servers import free_port, until


@pytest.fixture
def read(monkeypatch):
    """Runs a query over a driver's own connection, for drivers whose provider is not installed."""

    def run(open_connection, statement="SELECT 1", timeout=60, client=None):
        hook = type("Hook", (DbApiHook,), {"conn_name_attr": "id", "get_conn": lambda self: open_connection()})("db")
        monkeypatch.setattr(sql._Settings, "get_hook", lambda self, hook_params: hook)
        client = client or sql.SqlClient("db", settings, timeout)
        return client.read(lambda session: [tuple(row) for rows in session.query(statement).batches for row in rows])

    return run


def settings(conn_id):
    return sql.Connection(conn_id=conn_id)


def outcome(function, *arguments):
    with pytest.raises((PassingFault, ConfigurationError)) as error:
        function(*arguments)
    return error.type


def test_rows_can_be_streamed_and_one_query_can_follow_another(db):
    def work(session):
        next(session.query(f"SELECT seq FROM {db.numbers.format(2000)}", stream=True).batches)
        assert list(session.query(f"SELECT id FROM jobs WHERE id > {db.mark}", [9], stream=True).batches) == []
        columns, batches = session.query(
            f"SELECT seq, repeat('x', 1000) x FROM {db.numbers.format(30_000)}", stream=True
        )
        tracemalloc.start()
        try:
            return columns, sum(map(len, batches)), tracemalloc.get_traced_memory()[1] < 10_000_000
        finally:
            tracemalloc.stop()

    hook = db.hook("unused")
    assert sql.SqlClient(hook.conn_id, hook.get_connection, 60).read(work) == (["seq", "x"], 30_000, True)


def test_reads_leave_no_objects_behind(db):
    """A triggerer makes millions of reads in one process."""
    hook = db.hook("unused")
    client = sql.SqlClient(hook.conn_id, hook.get_connection, 60)

    def objects_after(reads):
        for _ in range(reads):
            client.read(lambda session: list(session.query("SELECT id FROM jobs").batches))
        gc.collect()
        return len(gc.get_objects())

    logging.disable(logging.INFO)  # pytest keeps each log record.
    try:
        before = objects_after(5)
        assert objects_after(50) - before < 200
    finally:
        logging.disable(logging.NOTSET)


@pytest.mark.parametrize("driver", ["MySQLdb", "pymysql", "mysql.connector"])
def test_mysql_errors_are_sorted_by_their_codes(mariadb, read, driver):
    mariadb.sql(
        "CREATE OR REPLACE TABLE closed (a int); CREATE OR REPLACE TABLE open (a int); CREATE OR REPLACE USER reader "
        "IDENTIFIED BY 'pw' WITH MAX_USER_CONNECTIONS 9; GRANT SELECT ON open TO reader"
    )

    def as_user(**changed):
        given = {"host": mariadb.host, "port": mariadb.port, "database": "tests", "user": "reader", "password": "pw"}
        return lambda: __import__(driver, fromlist=["connect"]).connect(**given | changed)

    owner = as_user(user=mariadb.user, password=mariadb.password)
    assert read(as_user(), "SELECT count(*) FROM open") == [(0,)]
    assert outcome(read, as_user(), "SELECT a FROM closed") is ConfigurationError  # 1142
    assert outcome(read, as_user(), "SELECT a FROM open, open b") is ConfigurationError  # 1052
    assert outcome(read, as_user(password="wrong")) is ConfigurationError
    assert outcome(read, owner, "SELECT a FROM nowhere") is MissingTable
    assert outcome(read, as_user(port=free_port())) is PassingFault
    with mariadb.connect() as other:
        other.cursor().execute("LOCK TABLES open WRITE")
        assert outcome(read, owner, "SET STATEMENT lock_wait_timeout=0 FOR SELECT a FROM open") is PassingFault
    assert outcome(read, owner, "SELECT sleep(600)", 0.3) is PassingFault
    sleeping = "SELECT id FROM information_schema.processlist WHERE info = 'SELECT sleep(600)'"
    until(lambda: not mariadb.sql(sleeping), "the query's end", 30, 0.05)


@pytest.mark.parametrize(
    ("state", "kind"),
    [("40001", PassingFault), ("53300", PassingFault), ("55000", ConfigurationError), ("42501", ConfigurationError)],
)
def test_postgres_errors_are_sorted_by_their_sqlstate_whatever_they_say(postgres, read, state, kind):
    statement = f"DO $$ BEGIN RAISE 'permission denied' USING ERRCODE = '{state}'; END $$"
    assert outcome(read, postgres.connect, statement) is kind


def test_sqlite(read, tmp_path):
    def opened():
        return sqlite3.connect(tmp_path / "db", timeout=0)

    assert outcome(read, opened, "SELECT * FROM nowhere") is MissingTable
    assert outcome(read, opened, "SELECT nothing_such(1)") is ConfigurationError
    (writer := opened()).execute("BEGIN EXCLUSIVE")
    assert outcome(read, opened, "SELECT * FROM sqlite_master") is PassingFault
    writer.close()


def trino_error(name, kind):
    error = {"errorName": name, "errorType": kind, "message": "no"}
    return {"id": "1", "infoUri": "", "stats": {}, "error": error}


@pytest.mark.parametrize(
    ("answer", "kind"),
    [
        *((Answer(status=status), PassingFault) for status in (429, 500, 502, 503, 504)),
        *((Answer(status=status), ConfigurationError) for status in (401, 403)),
        (Answer(hang_up=True), PassingFault),
        (trino_error("SERVER_STARTING_UP", "INTERNAL_ERROR"), PassingFault),
        (trino_error("QUERY_QUEUE_FULL", "INSUFFICIENT_RESOURCES"), PassingFault),
        (trino_error("PERMISSION_DENIED", "USER_ERROR"), ConfigurationError),
        (trino_error("TABLE_NOT_FOUND", "USER_ERROR"), MissingTable),
    ],
)
def test_trino(read, answer, kind):
    with Server() as server:
        server.routes["/v1/statement"] = answer
        assert outcome(read, lambda: trino.dbapi.connect(server.url, user="u", max_attempts=1)) is kind


def sql_server_refusing(listener, number, severity):
    """Answers a login as SQL Server does, with an error."""
    text = "no".encode("utf-16-le")
    error = struct.pack("<IBBH", number, 1, severity, 2) + text + struct.pack("<BBI", 0, 0, 1)
    refusal = b"\xaa" + struct.pack("<H", len(error)) + error + b"\xfd" + struct.pack("<HHQ", 2, 0, 0)
    with listener.accept()[0] as peer:
        for body in (b"\x01\x00\x06\x00\x01\xff\x02", refusal):
            peer.recv(65536)
            peer.sendall(struct.pack(">BBHHBB", 4, 1, len(body) + 8, 0, 1, 0) + body)


# The severities rise, because pymssql 2.3 reports the gravest error of any login in the process.
@pytest.mark.parametrize(("number", "severity", "kind"), [(18456, 14, ConfigurationError), (40613, 17, PassingFault)])
def test_sql_server(read, number, severity, kind):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=sql_server_refusing, args=[listener, number, severity], daemon=True).start()
        given = {"server": "127.0.0.1", "port": listener.getsockname()[1], "user": "u", "password": "p"}
        with pytest.raises(kind, match=str(number)):
            read(lambda: pymssql.connect(**given, tds_version="7.3"))


@pytest.mark.parametrize("driver", [pymysql, pymssql, trino.dbapi])
def test_the_timeout_ends_a_poll_at_a_server_that_never_answers(read, driver):
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(PassingFault, match=r"more than 0\.1 s"):
        read(lambda: driver.connect(host="127.0.0.1", port=silent.getsockname()[1], user="u"), timeout=0.1)


def test_queries_that_cannot_be_cancelled_do_not_pile_up(read, monkeypatch):
    monkeypatch.setattr(sql, "_GRACE", 0)
    client, release, started = sql.SqlClient("db", settings, 0.05), threading.Event(), []

    def stuck():
        started.append(threading.current_thread())
        release.wait(60)
        return sqlite3.connect(":memory:")

    for _ in range(5):
        assert outcome(read, stuck, "SELECT 1", None, client) is PassingFault
    assert len(started) == 3
    release.set()
    for thread in started:
        thread.join()
    client._timeout = 60
    assert read(stuck, client=client) == [(1,)]


def error_of(package, name, base="Error", *arguments, **attributes):
    return type(name, (type(base, (Exception,), {}),), {"__module__": package, **attributes})(*arguments)


def of_bigquery(name, reason):
    cause = error_of("google.api_core", name, errors=[{"reason": reason}])
    return error_of("google.cloud.bigquery", "DatabaseError", "Error", cause)


@pytest.mark.parametrize(
    ("error", "kind"),
    [
        (NotImplementedError(), None),
        (error_of("snowflake", "ProgrammingError", errno=390114, sqlstate="08001"), PassingFault),
        (error_of("snowflake", "ReauthenticationRequest", "ProgrammingError"), PassingFault),
        (error_of("snowflake", "ProgrammingError", errno=604, sqlstate="57014"), PassingFault),
        (error_of("snowflake", "ServiceUnavailableError"), PassingFault),
        (error_of("snowflake", "DatabaseError", errno=250001, sqlstate="08001"), ConfigurationError),
        (error_of("snowflake", "ProgrammingError", errno=2003, sqlstate="42S02"), MissingTable),
        (of_bigquery("Forbidden", "rateLimitExceeded"), PassingFault),
        (of_bigquery("Forbidden", "accessDenied"), ConfigurationError),
        (of_bigquery("InternalServerError", "backendError"), PassingFault),
        (error_of("pyodbc", "Error", "Base", "40001", "deadlock"), PassingFault),
        (error_of("pyodbc", "InterfaceError", "Error", "28000", "no"), ConfigurationError),
        (KeyError("STATE"), None),
    ],
)
def test_errors_in_the_shape_of_other_drivers(error, kind):
    assert kind_of(error) is kind
