"""Values, keys and the user's own text arrive as they are."""

import random
from datetime import UTC, date, datetime
from decimal import Decimal
from uuid import UUID

import pytest
from airflow.sdk import DAG

from airflow_provider_sensors import ConfigurationError, SqlChangeSensor, SqlStatusHook, StatusChangeSensor
from airflow_provider_sensors.cursor.scan import Record
from airflow_provider_sensors.sources.rows.values import key_of, name_of
from airflow_provider_sensors.testing import SensorHarness
from tests.support.rows import at, delivered

ID = "0b0e6a3c-6f0a-4d0e-9d57-3f1c2a7b8e90"


def test_values_are_exact_and_any_of_them_can_be_in_the_key(orders):
    binary, literal = {"duckdb": ("blob", r"'\x00\xFF'::blob"), "postgres": ("bytea", r"'\x00ff'")}.get(
        orders.kind, ("blob", "x'00ff'")
    )
    orders.create(
        f"id uuid, price decimal(30, 10), data {binary}, day date, name text, updated_at {orders.time}, "
        f"big double precision, empty int"
    )
    values = f"'{ID}', 12345678901234567890.0123456789, {literal}, '2020-02-29', 'é/%''', {at(1.000001)}, 6.02e23, NULL"
    orders.run(f"INSERT INTO orders VALUES ({values})")
    harness = orders.harness(key=["id", "price", "data", "day", "name", "updated_at"])
    ((name, item),) = delivered(harness).items()
    row = {"id": ID, "price": "12345678901234567890.0123456789", "data": "AP8=", "day": "2020-02-29", "name": "é/%'"}
    assert item["row"] == row | {"updated_at": "2020-01-01T00:00:01.000001", "big": "6.02e+23", "empty": None}
    assert name == f"{ID}/12345678901234567890.0123456789/AP8=/2020-02-29/é%2F%25'/2020-01-01T00:00:01.000001"
    letters = b"snbdst" if "mysql" in orders.kind else b"unbdst"
    assert harness.sensor.hook.recall({name: Record("", note=letters)}) == {name: {"row": item["row"]}}


@pytest.mark.parametrize("orders", ["postgres"], indirect=True)
def test_the_time_zone_of_the_session_changes_no_row(orders, monkeypatch):
    orders.create("id int, updated_at timestamptz, more jsonb, span interval, ratio float, address inet")
    orders.run("""INSERT INTO orders VALUES (1, '2020-01-01 12:00+02', '{"a": [1]}', '90 s', 'NaN', '10.0.0.1')""")
    monkeypatch.setenv("PGTZ", "Asia/Tokyo")
    harness = orders.harness(reconcile_every=0)
    expected = {"id": 1, "updated_at": "2020-01-01T10:00:00Z", "more": {"a": [1]}, "span": "PT90S", "ratio": "nan"}
    assert delivered(harness)["1"]["row"] == expected | {"address": "10.0.0.1"}
    monkeypatch.setenv("PGTZ", "America/Lima")
    assert delivered(harness) == {}


@pytest.mark.parametrize("orders", ["duckdb"], indirect=True)
def test_a_row_that_xcom_cannot_hold_is_rejected_alone(orders):
    orders.create("id text, state text, n hugeint, updated_at timestamp")
    rows = ["'nul', chr(0), 1", "'large', repeat('x', 2000000), 1", "chr(0), '', 1", f"'', '', {2**70}"]
    orders.run(*(f"INSERT INTO orders VALUES ({row}, {at(0)})" for row in rows))
    harness = orders.harness()
    assert {key: item["row"]["n"] for key, item in delivered(harness).items()} == {"": str(2**70)}
    assert set(harness.rejected) == {"nul", "large", r"\x00"}


@pytest.mark.parametrize("orders", ["postgres"], indirect=True)
def test_json_that_xcom_cannot_hold_is_rejected_alone(orders):
    orders.create("id int, more json, updated_at timestamp")
    documents = ["[1]", r'"\ud800"', "[" * 600 + "]" * 600, '{"__classname__": "x"}']
    orders.run(*(f"INSERT INTO orders VALUES ({n}, '{text}', {at(0)})" for n, text in enumerate(documents)))
    harness = orders.harness()
    assert list(delivered(harness)) == ["0"] and sorted(harness.rejected) == ["1", "2", "3"]


@pytest.mark.parametrize("style", ["none", "list", "mapping"])
def test_the_query_and_the_names_of_its_columns_stay_text(orders, style):
    quote = "`" if "mysql" in orders.kind else '"'
    odd = f"Order {quote} ?" + ("5%" if style == "none" else "")
    named = "$state" if orders.kind == "duckdb" else "%(state)s"
    condition, parameters = {
        "none": ("state LIKE 'ne%' AND length('%s') = 2", None),
        "list": (f"state = {orders.mark}", ["new"]),
        "mapping": (f"state = {named}", {"state": "new"}),
    }[style]
    columns = f"id AS {quote}{odd.replace(quote, quote * 2)}{quote}, updated_at AS {quote}When{quote}"
    sql = f"SELECT {columns} FROM orders WHERE {condition} -- Why.\n; -- The end."
    harness = orders.harness(sql=sql, parameters=parameters, key=odd, watermark="when")
    for n in (1, 2):
        orders.add((n, n))
        assert [item["row"][odd] for item in delivered(harness).values()] == [n]


@pytest.mark.parametrize("orders", ["postgres"], indirect=True)
@pytest.mark.parametrize(
    "end", [";;", "; /* It's\nall; */ -- isn't it?\r\n", " -- That's; -- all\n;", "; # It's all.", "/* ' */;\n--'\n\n"]
)
def test_only_the_semicolon_at_the_end_is_left_out(orders, end):
    orders.add((1, 0))
    sql = f"""SELECT id, updated_at, '; -- a' AS "; -- b", 5 # 1 AS c FROM orders{end}"""
    row = delivered(orders.harness(sql=sql))["1"]["row"]
    assert (row["; -- b"], row["c"]) == ("; -- a", 4)


@pytest.mark.parametrize("orders", ["postgres"], indirect=True)
@pytest.mark.parametrize(
    ("key", "kind"), [("0.1::real", "floating"), ("ARRAY[1]", "arrays"), ("'{}'::jsonb", "arrays")]
)
def test_a_key_that_cannot_be_looked_up_is_refused_until_it_is_cast(orders, key, kind):
    orders.add((1, 0))
    harness = orders.harness(sql=f"SELECT id, {key} AS odd, updated_at FROM orders", key=["id", "odd"])
    with pytest.raises(ConfigurationError, match=f"The key 'odd' has {kind}"):
        harness.poke()
    harness.sensor = orders.sensor(sql=f"SELECT id, CAST({key} AS text) AS odd, updated_at FROM orders", key="odd")
    (name,) = delivered(harness)
    assert list(harness.sensor.hook.recall({name: Record("", note=b"s")})) == [name]


def test_keys_are_recovered_from_their_names():
    chance = random.Random(1)
    others = [0, -(2**70), 1e-7, 6e23, True, Decimal("1.50"), UUID(ID), b"\xff\xff", date(2020, 1, 1)]
    others += [datetime(2020, 1, 1, 0, 0, 0, 1), datetime(2020, 1, 1, tzinfo=UTC)]
    for _ in range(2000):
        texts = ["".join(chance.choices(["/", "%", "%2F", "25", "é", " ", "\n"], k=n)) for n in range(5)]
        key = chance.choices(others + texts * 2, k=chance.randint(1, 3))
        assert key_of(*name_of(key)) == key


@pytest.mark.parametrize(
    "wrong",
    [{"key": []}, {"key": None}, {"watermark": ""}, {"lag": -1}, {"reconcile_every": None, "changes": "removed"}],
)
def test_wrong_arguments_are_refused_when_the_dag_is_parsed(wrong):
    with pytest.raises(ValueError, match=next(iter(wrong))):
        SqlChangeSensor(task_id="s", **{"conn_id": "c", "sql": "SELECT 1", "key": "id", "watermark": "at"} | wrong)


def test_a_template_file_may_have_a_byte_order_mark(orders, tmp_path):
    (tmp_path / "orders.sql").write_text("SELECT id, updated_at FROM orders;\r\n", encoding="utf-8-sig")
    orders.add((1, 0))
    with DAG("d", template_searchpath=str(tmp_path)):
        hook = SqlStatusHook(conn_id=orders.conn_id, sql="orders.sql")
        sensors = orders.sensor(sql="orders.sql"), StatusChangeSensor(task_id="status", hook=hook)
    assert [list(delivered(SensorHarness(sensor))) for sensor in sensors] == [["1"], ["1"]]
