"""Fixtures: a table of orders in each real database, and sensors on it."""

import contextlib
import sqlite3
import time
from datetime import datetime, timedelta

import duckdb
import psycopg2
import pytest
from airflow.providers.duckdb.hooks.duckdb import DuckDBHook
from airflow.providers.postgres.hooks.postgres import PostgresHook

from airflow_provider_sensors import SqlChangeSensor
from airflow_provider_sensors.delivery import commands
from airflow_provider_sensors.testing import SensorHarness

START = datetime(2020, 1, 1)


def at(seconds):
    """Return a time in the past, as SQL."""
    return f"'{START + timedelta(seconds=seconds)}'"


def only(*kinds):
    """Run a test on these databases and drivers. ``sqlite`` and ``psycopg2`` are used only where they are named."""
    return pytest.mark.parametrize("orders", kinds, indirect=True)


def delivered(harness):
    """PollResult, finish the run, and return the items by key."""
    if items := harness.poke():
        harness.finish()
    return {item["partition_key"]: item for item in items}


def stored(harness):
    """Return the cursor, closed. Its state, source and summary can still be read."""
    with harness.store.open() as cursor:
        return cursor


def command(harness, name, *keys):
    with harness.store.open() as cursor:
        getattr(commands, name)(cursor, keys, time.time())
        cursor.commit()


class Orders:
    def __init__(self, kind, conn_id, open_connection):
        self.kind, self.conn_id, self.open = kind, conn_id, open_connection
        self.time = "datetime(6)" if "mysql" in kind else "timestamp"
        self.mark = "?" if kind in ("duckdb", "sqlite") else "%s"

    def run(self, *statements):
        with contextlib.closing(self.open()) as connection:
            for statement in statements:
                connection.cursor().execute(statement)

    def create(self, columns):
        self.run("DROP TABLE IF EXISTS orders", f"CREATE TABLE orders ({columns})")

    def add(self, *rows):
        """Insert rows of an id and the seconds of its watermark."""
        values = (f"({key}, 'new', {'NULL' if second is None else at(second)})" for key, second in rows)
        self.run(f"INSERT INTO orders VALUES {', '.join(values)}")

    def sensor(self, **arguments):
        usual = {"sql": "SELECT * FROM orders", "key": "id", "watermark": "updated_at", "redelivery_delay": 0}
        return SqlChangeSensor(task_id="s", conn_id=self.conn_id, **usual | arguments)

    def harness(self, **arguments):
        return SensorHarness(self.sensor(**arguments))


@pytest.fixture(params=["duckdb", "postgres", "mysqlclient", "mysql-connector-python"])
def orders(request, connect, tmp_path, monkeypatch):
    """Has the empty table ``orders``, with ``id``, ``state`` and ``updated_at``."""
    if request.param == "duckdb":
        path = str(tmp_path / "orders.duckdb")
        config = DuckDBHook(database=path).get_connect_config()  # In one process, all connections must have the same.
        fields, open_connection = {"conn_type": "duckdb", "host": path}, lambda: duckdb.connect(path, config=config)
    elif request.param == "sqlite":
        path = str(tmp_path / "orders.sqlite")
        fields, open_connection = (
            {"conn_type": "sqlite", "host": path},
            lambda: sqlite3.connect(path, isolation_level=None),
        )
    else:
        if request.param == "psycopg2":  # Earlier releases of the provider use this driver.
            monkeypatch.setattr(PostgresHook, "_create_connection", lambda _, given: psycopg2.connect(**given))
        server = request.getfixturevalue("mariadb" if "mysql" in request.param else "postgres")
        extra = {"client": request.param} if "mysql" in request.param else {}
        fields, open_connection = {**server.fields, "extra": extra}, server.connect
    orders = Orders(request.param, connect(**fields)("SELECT 1").conn_id, open_connection)
    orders.create(f"id int, state text, updated_at {orders.time}")
    return orders
