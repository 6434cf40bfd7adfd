"""Values that Python or a driver cannot hold block no row, and the session's settings change no value."""

from array import array
from unittest import mock

import msgspec
import pytest

from airflow_provider_sensors import ConfigurationError, SqlStatusHook
from airflow_provider_sensors.common.sql import client
from airflow_provider_sensors.sources.rows import query
from airflow_provider_sensors.sources.rows.values import packed, unpacked
from tests.support import statuses
from tests.support.rows import Orders, at, delivered, only


def value_of(orders, expression):
    return delivered(orders.harness(sql=f"SELECT 1 AS id, {expression} AS value", watermark="id"))["1"]["row"]["value"]


def statuses_of(orders, sql, **options):
    harness = statuses.following(SqlStatusHook(conn_id=orders.conn_id, sql=sql, **options))
    return {key: status for key, (_, status) in statuses.delivered(harness).items()}, set(harness.rejected)


@only("duckdb", "postgres", "psycopg2")
@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("interval '1 month'", "P1M"),
        ("interval '-14 months 10 days -3.5 seconds'", "P-1Y-2M10DT-3.5S"),
        ("interval '1 day 90 seconds'", "P1DT90S"),
        ("0::decimal(18,8)", "0.00000000"),
        ("time '24:00'", "24:00:00"),
        ("date 'infinity'", "infinity"),
        ("timestamptz '9999-12-31 23:00:00-02'", "10000-01-01 01:00:00+00"),
    ],
)
def test_how_an_odd_value_is_written(orders, expression, value):
    assert value_of(orders, expression) == value


@only("postgres", "psycopg2")
def test_json_keeps_every_digit_and_level(orders):
    numbers = """'[0.10, 0.1234567890123456789, 1e400, 1e-400]'::json"""
    assert value_of(orders, numbers) == [0.1, "0.1234567890123456789", "1e400", "1e-400"]
    orders.create("id int, more json")
    deep = "[" * 1500 + "]" * 1500
    orders.run(f"INSERT INTO orders VALUES (1, '[1]'), (2, '{deep}')")
    harness = orders.harness(watermark="id")
    found = {key: item["row"]["more"] for key, item in delivered(harness).items()}
    # Whether the parser reaches that depth depends on the version of Python.
    assert (found, list(harness.rejected)) in [({"1": [1], "2": deep}, []), ({"1": [1]}, ["2"])]


@pytest.mark.parametrize(("encoding", "good", "bad"), [("SQL_ASCII", "c3a9", "e9"), ("WIN1252", "e9", "81")])
def test_text_arrives_in_any_encoding_and_a_bad_byte_rejects_its_row(postgres, connect, encoding, good, bad):
    postgres.sql(f"CREATE DATABASE {encoding} ENCODING {encoding} TEMPLATE template0")
    conn_id = connect(**postgres.fields, schema=encoding.lower())("SELECT 1").conn_id
    orders = Orders("postgres", conn_id, None)
    texts = (f"('A-{n}', convert_from('\\x{each}', '{encoding}'))" for n, each in enumerate([good, bad], 1))
    sql = f"SELECT * FROM (VALUES {', '.join(texts)}) AS texts (id, state)"
    harness = orders.harness(sql=f"SELECT *, ARRAY[state] AS many, 1 AS updated_at FROM ({sql}) rows")
    rows = {key: item["row"] for key, item in delivered(harness).items()}
    assert rows == {"A-1": {"id": "A-1", "state": "é", "many": ["é"], "updated_at": 1}}
    assert list(harness.rejected) == ["A-2"]
    assert statuses_of(orders, sql) == ({"A-1": "é"}, {"A-2"})


@only("sqlite", "mysqlclient", "mysql-connector-python")
@pytest.mark.parametrize("kind", ["text", "varchar(9)"])
def test_text_that_is_not_unicode_rejects_its_row(orders, kind):
    bad = "CAST(x'e9' AS text)" if orders.kind == "sqlite" else "_utf8mb4 x'eda080'"
    orders.create(f"id int, state {kind}, updated_at int")
    orders.run(f"INSERT INTO orders VALUES (1, 'é', 1), (2, {bad}, 2)")
    harness = orders.harness()
    assert list(delivered(harness)) == ["1"] and list(harness.rejected) == ["2"]
    assert statuses_of(orders, "SELECT id, state FROM orders") == ({"1": "é"}, {"2"})


@only("postgres", "psycopg2")
def test_statuses_do_not_depend_on_the_session(orders, monkeypatch):
    monkeypatch.setenv("PGOPTIONS", "-c DateStyle=SQL,DMY -c IntervalStyle=iso_8601 -c TimeZone=Asia/Tokyo")
    sql = "SELECT 0::decimal(18,8), timestamptz '9999-12-31 23:00+00';"
    assert statuses_of(orders, sql) == ({"0.00000000": "9999-12-31T23:00:00+00:00"}, set())
    assert statuses_of(orders, r"SELECT '\xff'::bytea, interval '1 month'") == ({"ff": "P1M"}, set())


@only("mysqlclient", "mysql-connector-python")
def test_only_a_mysql_query_that_returns_a_timestamp_runs_in_utc(orders):
    orders.create("id int, seen timestamp")
    orders.run("INSERT INTO orders VALUES (1, FROM_UNIXTIME(3600))")
    session = {"hook_params": {"init_command": "SET time_zone = '+09:00'"}}
    assert statuses_of(orders, "SELECT id, seen FROM orders", **session)[0] == {"1": "1970-01-01T01:00:00"}
    assert statuses_of(orders, "SELECT id, @@time_zone FROM orders", **session)[0] == {"1": "+09:00"}


@only("duckdb", "postgres", "psycopg2", "mysqlclient", "mysql-connector-python")
def test_a_time_that_python_cannot_hold_may_be_a_watermark_and_a_key(orders):
    low, high = ("0000-00-00", "2020-02-00") if "mysql" in orders.kind else ("-infinity", "infinity")
    harness = orders.harness(key="updated_at")
    for n, time in enumerate([f"'{low}'", at(0), f"'{high}'", at(1)]):
        orders.run(f"INSERT INTO orders VALUES ({n}, 'new', {time})")
        assert [item["row"]["id"] for item in delivered(harness).values()] == [n]


@only("duckdb")
def test_a_duckdb_tuple_may_stand_beside_a_time(orders):
    assert value_of(orders, "date '2020-01-01' AS day, (1, 'a')") == [1, "a"]


@only("sqlite")
def test_sqlite_times_are_watermarks_in_any_of_their_forms(orders):
    orders.create("id int, state text, updated_at DATETIME")
    orders.run("INSERT INTO orders VALUES (0, 'new', '2019-01-01'), (1, 'new', 'unknown')")
    harness = orders.harness(lag=0.5)
    assert list(delivered(harness)) == ["0", "1"]
    times = ["2020-01-01T01:00:00.5Z", "2020-01-01 02:00:00", "2019-12-31T22:00:00-05:00", "2020-01-02"]
    for n, time in enumerate(times, 2):
        orders.run(f"INSERT INTO orders VALUES ({n}, 'new', '{time}')")
        assert list(delivered(harness)) == [str(n)]
    orders.run("UPDATE orders SET state = 'paid' WHERE id = 2")  # A poll no longer reads this row.
    assert delivered(harness) == {}
    with pytest.raises(ConfigurationError, match="a time or a number"):
        orders.harness(watermark="state").poke()


def test_a_value_of_an_unknown_type_is_delivered_whole_or_rejected():
    class Blob:
        def read(self):
            return b"\xff"

    row = {"blob": Blob(), "vector": array("i", range(2000))}
    assert unpacked("i", packed(row), list(row)) == ({"blob": "/w==", "vector": list(range(2000))}, None)
    assert unpacked("i", packed({"odd": [object()]}), ["odd"]) == ({}, "a object is not a JSON value")


ZONED = "timestamptz '2020-01-01 12:00:00.25+02'"
_STANDARD = ["0.40", "'é'", "'NaN'::float8", "1e300::float8", f"'{'1' * 32}'::uuid", ZONED, f"ARRAY[{ZONED}]"]
_STANDARD += [r"'\xff'::bytea", "ARRAY[1.5, NULL]", "timestamp '2020-01-01 00:00:00'", "date '2020-01-01'"]
_STANDARD += ["time '01:02:03.5'", "timetz '01:02:03+05:30'", "interval '-36 hours'"]
_POSTGRES = [*_STANDARD, """'{"b": 0.10, "a": [1e30]}'::json""", "'10.0.0.1/8'::inet", "ROW(1, 'a')", "'(1,2)'::point"]
_MYSQL = ["0.40", "'é'", "x'ff'", "1e300", "TIME '-36:00:00.5'", "DATE '2020-01-01'", "JSON_ARRAY(1)", "POINT(1, 2)"]
#: Release 0.2 delivered these values rightly.
RIGHT = {
    "duckdb": [*_STANDARD, f"{{a: (1, {ZONED})}}", f"MAP {{'a': {ZONED}}}"],
    **dict.fromkeys(["postgres", "psycopg2"], _POSTGRES),
    **dict.fromkeys(["mysqlclient", "mysql-connector-python"], _MYSQL),
}


@only(*RIGHT)
def test_the_upgrade_repeats_only_rows_that_were_delivered_wrongly(orders):
    more = ", flags set('a', 'b') DEFAULT 'a,b', bits bit(9) DEFAULT 5, made year DEFAULT 2020" * (
        "mysql" in orders.kind
    )
    orders.create(f"id int, price decimal(18,8), updated_at {orders.time}{more}")
    orders.run(f"INSERT INTO orders (id, price, updated_at) VALUES (1, 1, {at(0.5)}), (2, 0, {at(0)})")
    columns = ", ".join(f"{each} AS c{n}" for n, each in enumerate(RIGHT[orders.kind]))
    harness = orders.harness(sql=f"SELECT orders.*, {columns} FROM orders", reconcile_every=0)
    with (  # Release 0.2 took the digest of what each driver gives by default.
        mock.patch.object(client, "set_up"),
        mock.patch.object(client, "DuckDBCursor", lambda connection: connection.cursor()),
        mock.patch.object(query, "packed", msgspec.msgpack.Encoder(enc_hook=str, order="deterministic").encode),
    ):
        assert [item["row"]["price"] for item in delivered(harness).values()] == ["1.00000000", "0E-8"]
    assert {key: item["row"]["price"] for key, item in delivered(harness).items()} == {"2": "0.00000000"}
