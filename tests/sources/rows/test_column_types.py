"""Each value arrives as it is stored: written back into its column, it gives the database's same text."""

import base64
import contextlib
import json
import re
from decimal import Decimal

import pytest

from tests.sources.rows.column_types import DUCKDB, MARIADB, POSTGRES, SQLITE
from tests.support.rows import delivered, only


def rows_of(orders, **arguments):
    harness = orders.harness(watermark="id", **arguments)
    items = delivered(harness)
    assert harness.rejected == {}
    return [items[str(n)]["row"] for n in range(len(items))]


def as_input(value):
    """Return a delivered value as text that a database reads."""
    return value if isinstance(value, str) else json.dumps(value)


def parts_of(duration):
    """Return the months and the microseconds of an ISO 8601 duration."""
    sign, *parts = re.fullmatch(r"(-?)P(?:(.+)Y)?(?:(.+)M)?(?:(.+)D)?(?:T(.+)S)?", duration).groups("0")
    years, months, days, seconds = map(Decimal, parts)
    return years * 12 + months, (days * 86_400 + seconds) * 10**6 * (-1 if sign else 1)


@only("postgres", "psycopg2")
@pytest.mark.parametrize("kind", POSTGRES)
def test_postgres(orders, kind, monkeypatch):
    values, column = POSTGRES[kind], f'"{kind}"' if kind != "bit" else kind
    orders.create(f"id int, value {column}, many {column}[]")
    with orders.open() as database:
        for n, value in enumerate(values):
            database.execute(f"INSERT INTO orders VALUES (%s, %s, ARRAY[%s::{column}, NULL])", [n, value, value])
        rows = rows_of(orders)
        assert len(rows) == len(values)
        for row in rows:
            value = row["value"]
            assert row["many"] == [value, None] or isinstance(row["many"], str)  # psycopg2 knows few types of array.
            if kind == "interval":
                months = "extract(year FROM value) * 12 + extract(month FROM value)"
                rest = "extract(epoch FROM value - date_trunc('month', value)) * 1000000"
                found = database.execute(f"SELECT {months}, {rest} FROM orders WHERE id = {row['id']}").fetchone()
                assert parts_of(value) == found
                continue
            text = base64.b64decode(value) if kind == "bytea" else as_input(value)
            text = json.dumps(value, ensure_ascii=False) if kind in ("json", "jsonb") else text
            both = f"SELECT %s::{column}::text, value::text FROM orders WHERE id = {row['id']}"
            back, stored = database.execute(both, [text]).fetchone()
            assert back == stored
    monkeypatch.setenv("PGTZ", "Asia/Kathmandu")
    monkeypatch.setenv("PGCLIENTENCODING", "LATIN1")
    styles = "-c DateStyle=SQL,DMY -c IntervalStyle=iso_8601 -c extra_float_digits=-3 -c bytea_output=escape"
    monkeypatch.setenv("PGOPTIONS", styles)
    assert rows_of(orders) == rows


@only("mysqlclient", "mysql-connector-python")
@pytest.mark.parametrize("kind", MARIADB)
def test_mariadb(orders, kind):
    values, is_binary = MARIADB[kind], re.search("binary|blob|bit|geometry", kind)
    orders.create(f"id int, value {kind}, back {kind}")
    with orders.open() as database, database.cursor() as cursor:
        stored = [bytes.fromhex(each) if is_binary else each for each in values]
        cursor.executemany("INSERT INTO orders (id, value) VALUES (%s, %s)", list(enumerate(stored)))
        rows = rows_of(orders)
        for row in rows:
            value = row["value"]
            if is_binary and isinstance(value, str):
                value = base64.b64decode(value)
            elif kind == "time(6)":
                seconds, fraction = divmod(abs(micros := int(parts_of(value)[1])), 10**6)
                value = f"{'-' * (micros < 0)}{seconds // 3600}:{seconds // 60 % 60}:{seconds % 60}.{fraction:06}"
            elif isinstance(value, list):  # MySQL's own driver splits a SET.
                value = ",".join(value)
            cursor.execute("UPDATE orders SET back = %s WHERE id = %s", [value, row["id"]])
        cursor.execute("SELECT CAST(back AS binary), CAST(value AS binary) FROM orders")
        back, stored = zip(*cursor.fetchall(), strict=True)
    assert back == stored and len(rows) == len(values)
    session = {"init_command": "SET NAMES latin1, time_zone = '+05:45'"}
    assert rows_of(orders, sql="SELECT id, value, NULL AS back FROM orders", hook_params=session) == rows


@only("duckdb")
@pytest.mark.parametrize("kind", DUCKDB)
def test_duckdb(orders, kind):
    values = DUCKDB[kind]
    orders.create(f"id int, value {kind}")
    with contextlib.closing(orders.open()) as database:
        database.executemany("INSERT INTO orders VALUES (?, ?)", list(enumerate(values)))
    nested = (
        "SELECT *, {DATE: [value, NULL], 'a TIME, b': 'infinity', map: MAP {'k': [value]::%s[1]}} AS nested FROM orders"
    )
    rows = rows_of(orders, sql=nested % kind)
    assert len(rows) == len(values)
    with contextlib.closing(orders.open()) as database:
        for row in rows:
            value, where = row["value"], f"FROM orders WHERE id = {row['id']}"
            assert row["nested"] == {"DATE": [value, None], "a TIME, b": "infinity", "map": {"k": [value]}}
            if kind == "interval":
                seconds = "(day(value) * 24 + hour(value))::hugeint * 3600 + minute(value) * 60"
                parts = f"SELECT year(value) * 12 + month(value), ({seconds}) * 1000000 + microsecond(value) {where}"
                assert parts_of(value) == database.execute(parts).fetchone()
                continue
            text = base64.b64decode(value) if kind == "blob" else as_input(value)
            text = re.sub("Z$", "+00", text) if kind == "timetz" else text
            text = re.sub(r"( \S+) BC$", r" (BC)\1", text) if kind == "timestamptz" else text
            back, stored = database.execute(f"SELECT ?::{kind}::varchar, value::varchar {where}", [text]).fetchone()
            assert back == stored
    in_another_zone = {"settings": {"TimeZone": "Asia/Kathmandu"}}
    assert rows_of(orders, sql=nested % kind, hook_params=in_another_zone) == rows


@only("sqlite")
@pytest.mark.parametrize("kind", ["", "integer", "real", "numeric", "text", "blob", "datetime"])
def test_sqlite(orders, kind):
    orders.create(f"id int, value {kind}")
    orders.run("INSERT INTO orders VALUES " + ", ".join(f"({n}, {each})" for n, each in enumerate(SQLITE)))
    rows = rows_of(orders, sql="SELECT *, typeof(value) AS class FROM orders")
    assert len(rows) == len(SQLITE)
    readers = {"blob": base64.b64decode, "real": float, "integer": int, "text": str}
    with contextlib.closing(orders.open()) as database:
        for row in rows:
            both = f"SELECT quote(?), quote(value) FROM orders WHERE id = {row['id']}"
            back, stored = database.execute(both, [readers[row["class"]](row["value"])]).fetchone()
            assert back == stored
