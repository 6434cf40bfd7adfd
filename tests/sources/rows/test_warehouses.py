"""
The providers' real hooks, and their drivers' real handling of parameters and values, over DuckDB in place of a server.

Install the dependency group ``warehouses``. No test opens a socket.
"""

import re
import socket
from decimal import Decimal
from types import SimpleNamespace
from unittest import mock

import duckdb
import pytest

from airflow_provider_sensors import ConfigurationError, SqlStatusHook
from airflow_provider_sensors.common.sql.drivers import set_up
from tests.support import statuses
from tests.support.rows import Orders, delivered


@pytest.fixture(autouse=True)
def no_network(monkeypatch):
    for owner, name in ((socket.socket, "connect"), (socket.socket, "connect_ex"), (socket, "getaddrinfo")):
        monkeypatch.setattr(owner, name, lambda *_, **__: pytest.fail("A driver tried to use the network."))


@pytest.fixture
def server():
    with duckdb.connect(config={"autoinstall_known_extensions": False, "TimeZone": "UTC"}) as database:
        database.execute(
            'CREATE TABLE orders ("the id" int, state text, updated_at timestamp); CREATE VIEW dual AS SELECT 1'
        )
        yield database


def stub(module, run):
    """Return a connection from ``module``. ``run(connection, sql, parameters)`` returns DuckDB's result."""

    class Cursor:
        def execute(self, sql, parameters=None):
            result = run(connection, sql, parameters)
            self.description, self.fetchmany = result.description, result.fetchmany

    connection = type("Connection", (), {"__module__": module, "cursor": lambda self: Cursor()})()
    return connection


def snowflake(server, monkeypatch):
    from snowflake import connector
    from snowflake.connector.converter import SnowflakeConverter

    def run(_, sql, parameters):
        return server.execute(real.cursor()._preprocess_pyformat_query(sql, parameters))

    monkeypatch.setattr(connector.SnowflakeConnection, "connect", lambda self, **_: None)
    real = connector.SnowflakeConnection(account="a")
    real.converter, real._rest, real._interpolate_empty_sequences = SnowflakeConverter(), mock.Mock(), False
    monkeypatch.setattr(real, "close", lambda **_: None)
    monkeypatch.setattr(connector, "connect", lambda **_: stub("snowflake.connector.connection", run))
    return {"conn_type": "snowflake", "extra": {"account": "a"}}, "%s"


def mssql(server, monkeypatch):
    import pymssql

    def run(_, sql, parameters):
        assert '"' not in sql and len(parameters or ()) <= 2100
        values = tuple(parameters) if isinstance(parameters, list) else parameters
        sql = pymssql._mssql.substitute_params(sql, values).decode() if parameters else sql
        return server.execute(re.sub(r"[][]", '"', sql).replace("N'", "'"))

    monkeypatch.setattr(pymssql, "connect", lambda **_: stub("pymssql._pymssql", run))
    return {"conn_type": "mssql"}, "%s"


def oracle(server, monkeypatch):
    import oracledb

    def run(_, sql, parameters):
        assert " FROM " in sql and "?" not in sql and len(parameters or ()) <= 1000
        return server.execute(re.sub(r":(\w+)", r"$\1", sql), parameters)

    monkeypatch.setattr(oracledb, "connect", lambda **_: stub("oracledb.connection", run))
    return {"conn_type": "oracle"}, ":1"


def trino(server, monkeypatch):
    from trino import dbapi

    def run(_, sql, parameters):
        literals = [dbapi.Cursor._format_prepared_param(None, each) for each in parameters or ()]
        return server.execute(re.sub(r"\?", lambda _: literals.pop(0), sql))

    monkeypatch.setattr(dbapi, "connect", lambda **_: stub("trino.dbapi", run))
    return {"conn_type": "trino"}, "?"


def databricks(server, monkeypatch):
    from databricks import sql as connector
    from databricks.sql.parameters.native import dbsql_parameter_from_primitive
    from databricks.sql.result_set import ResultSet

    def literal(value):
        parameter = dbsql_parameter_from_primitive(value).as_tspark_param(named=False)
        return f"'{parameter.value.stringValue}'::{parameter.type}"

    def run(connection, sql, parameters):
        assert '"' not in sql and not re.search(r":\d", sql) and len(parameters or ()) <= 256
        if isinstance(parameters, dict):
            sql = re.sub(r":(\w+)", lambda found: literal(parameters[found[1]]), sql)
        else:
            values = iter(parameters or ())
            sql = re.sub(r"\?", lambda _: literal(next(values)), sql)
        result = SimpleNamespace(description=server.execute(sql.replace("`", '"')).description, connection=connection)
        vars(connection).setdefault("disable_pandas", False)
        batches = [ResultSet._convert_arrow_table(result, server.to_arrow_table()), []]
        result.fetchmany = lambda _: batches.pop(0)
        return result

    monkeypatch.setattr(connector, "connect", lambda *_, **__: stub("databricks.sql.client", run))
    return {"conn_type": "databricks"}, "?"


@pytest.fixture(params=[snowflake, mssql, oracle, trino, databricks])
def warehouse(request, server, connect, monkeypatch):
    name = request.param.__name__
    pytest.importorskip(f"airflow.providers.{'microsoft.mssql' if name == 'mssql' else name}")
    fields, mark = request.param(server, monkeypatch)
    conn_id = connect(host="127.0.0.1", password="not-a-secret", **fields)("SELECT 1").conn_id
    orders = Orders(name, conn_id, server.cursor)
    orders.mark, orders.options = mark, {"hook_params": {"http_path": "/sql"} if name == "databricks" else None}
    return orders


@pytest.mark.parametrize("bound", [False, True])
def test_rows_are_followed_and_looked_up_by_many_keys(warehouse, bound):
    sql = f"SELECT * FROM orders WHERE state <> {warehouse.mark};" if bound else "SELECT * FROM orders -- 100%"
    harness = warehouse.harness(sql=sql, parameters=["5%"] if bound else None, key="THE ID", **warehouse.options)
    warehouse.add((0, 0))
    assert delivered(harness)["0"]["row"] == {"the id": 0, "state": "new", "updated_at": "2020-01-01T00:00:00"}
    warehouse.add(*((n, 1000) for n in range(1, 1001)))
    assert set(delivered(harness)) == set(map(str, range(1, 1001)))
    assert delivered(harness) == {}


def test_statuses_are_followed(warehouse):
    warehouse.add((1, 0))
    sql = f"SELECT state, updated_at FROM orders WHERE state = {warehouse.mark}"
    hook = SqlStatusHook(conn_id=warehouse.conn_id, sql=sql, parameters=["new"], **warehouse.options)
    assert statuses.delivered(statuses.following(hook)) == {"new": (None, "2020-01-01T00:00:00")}


@pytest.mark.parametrize("warehouse", [databricks], indirect=True)
def test_a_databricks_array_is_whole_and_exact(warehouse):
    sql = f"SELECT 1 AS id, range(2000) AS many, [{2**60 + 1}, NULL] AS large, CAST('NaN' AS double) AS ratio"
    row = delivered(warehouse.harness(sql=sql, watermark="id", **warehouse.options))["1"]["row"]
    assert (row["many"], row["large"], row["ratio"]) == (list(range(2000)), [2**60 + 1, None], "nan")


@pytest.mark.parametrize("warehouse", [oracle], indirect=True)
def test_an_oracle_lob_is_read(warehouse, server, monkeypatch):
    import oracledb

    monkeypatch.setattr(oracledb.LOB, "read", lambda self: self._impl.content)

    def lob(content):
        return oracledb.LOB._from_impl(mock.Mock(content=content))

    def run(_, sql, parameters):
        result = server.execute(re.sub(r":(\w+)", r"$\1", sql), parameters)
        rows = [(*row[:2], *map(lob, row[2:])) for row in result.fetchall()]
        batches = [rows, []]
        return SimpleNamespace(description=result.description, fetchmany=lambda _: batches.pop(0))

    monkeypatch.setattr(oracledb, "connect", lambda **_: stub("oracledb.connection", run))
    sql = "SELECT 1 AS id, 1 AS updated_at, unhex('ff') AS data, 'é' AS note FROM dual"
    assert delivered(warehouse.harness(sql=sql))["1"]["row"] == {"id": 1, "updated_at": 1, "data": "/w==", "note": "é"}


@pytest.mark.parametrize(
    ("scale", "stored", "value"),
    [(2, "5", 5.0), (-127, "5", 5), (-127, "0.1", 0.1), (9, "1234567890.123456789", Decimal("1234567890.123456789"))],
)
def test_an_oracle_number_is_a_float_only_if_that_keeps_its_digits(scale, stored, value):
    oracledb = pytest.importorskip("oracledb")
    cursor, connection = mock.Mock(), SimpleNamespace()
    set_up("oracledb", connection)
    assert connection.outputtypehandler(cursor, SimpleNamespace(type_code=oracledb.DB_TYPE_NUMBER, scale=0)) is None
    connection.outputtypehandler(cursor, SimpleNamespace(type_code=oracledb.DB_TYPE_NUMBER, scale=scale))
    (kind,), options = cursor.var.call_args
    assert repr(options["outconverter"](kind(stored))) == repr(value)


@pytest.fixture
def bigquery(connect, monkeypatch):
    module = pytest.importorskip("airflow.providers.google.cloud.hooks.bigquery")
    service, fields = mock.MagicMock(), [{"name": "id", "type": "INTEGER"}, {"name": "state", "type": "STRING"}]
    page = {"schema": {"fields": fields}, "rows": [{"f": [{"v": "1"}, {"v": "done"}]}]}
    service.jobs().getQueryResults().execute.return_value = page
    monkeypatch.setattr(module, "build", lambda *_, **__: service)
    for name in ("_authorize", "insert_job"):
        monkeypatch.setattr(module.BigQueryHook, name, mock.Mock())
    monkeypatch.setattr(module.BigQueryHook, "project_id", "project")
    return connect(conn_type="gcpbigquery", extra={"use_legacy_sql": False})


def test_bigquery_gives_statuses_and_is_refused_for_rows(bigquery):
    hook = bigquery("SELECT id, state FROM orders WHERE state = %(state)s", parameters={"state": "done"})
    assert hook.get_status() == {1: "done"}
    with pytest.raises(ConfigurationError, match="cannot read BigQuery"):
        Orders("bigquery", hook.conn_id, None).harness().poke()
