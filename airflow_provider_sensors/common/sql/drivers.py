"""
Sets up the database drivers that would otherwise alter values, so that they return each value as it is stored.

``client.py`` calls ``set_up`` on each new connection, and wraps a DuckDB connection in ``DuckDBCursor``. Other drivers
are left as they are. Sensors compare values between polls, so a value must not be rounded or depend on the session's
encoding and date style. Where the driver allows it, invalid text is returned with surrogates, so that one bad row does
not fail the whole query.
"""

from __future__ import annotations

import re
from decimal import Decimal
from functools import cache, partial
from itertools import cycle
from typing import Any

from airflow_provider_sensors.common.sql.text import READERS, read_number

#: These settings end with the transaction, so a connection pooler passes them to no other client.
_POSTGRES_STYLES = "SET LOCAL DateStyle = ISO; SET LOCAL IntervalStyle = postgres; SET LOCAL extra_float_digits = 2"
#: Asks for ``bytea`` as hex, because in the escape format psycopg 3.3.4 reads past the end of an array's element. The
#: statement does nothing on a server that lacks this setting.
_BYTES_AS_HEX = "SELECT set_config(name, 'hex', true) FROM pg_settings WHERE name = 'bytea_output'"
#: psycopg reads these types exactly, so they keep its own loaders. Other types go through ``READERS`` or stay text.
_PSYCOPG_EXACT = r"int\d|float\d|oid|numeric|bool|bytea|uuid|record"
#: The MySQL protocol's codes for TIMESTAMP, DATE and DATETIME.
MYSQL_TIMESTAMP = 7
_MYSQL_READERS = {MYSQL_TIMESTAMP: READERS["timestamp"], 10: READERS["date"], 12: READERS["timestamp"]}
#: The protocol's codes for the types of text and bytes, and the two marks of a column that holds bytes.
_MYSQL_STRINGS = (15, *range(249, 255))
_MYSQL_BINARY_FLAG, _MYSQL_BINARY_CHARSET = 128, 63
#: Matches the name of a type of time or interval. Its group is a quoted name, which is to be passed over.
_DUCKDB_TIME = re.compile(r"""("[^"]*"|'[^']*')|\b(?:DATE|INTERVAL|TIME\w*(?: WITH TIME ZONE)?)(?=[,)[]|$)""")


def _decoded(data: bytes, encoding: str = "utf-8") -> str:
    """Decode text. An invalid byte becomes a surrogate, for which its row is rejected later."""
    return str(data, encoding, "surrogateescape")


def set_up(driver: str, connection: Any) -> None:
    """Prepare a new connection. ``driver`` is the name of its package."""
    match driver:
        case "psycopg":
            _set_up_psycopg(connection)
        case "psycopg2":
            _set_up_psycopg2(connection)
        case "MySQLdb":
            connection.set_character_set("utf8mb4")
            connection.converter |= _MYSQL_READERS  # The driver's own readers give None for a date such as 0000-00-00.
            connection.converter |= dict.fromkeys(_MYSQL_STRINGS, ((_MYSQL_BINARY_FLAG, bytes), (None, _decoded)))
        case "mysql":
            _set_up_mysql_connector(connection)
        case "sqlite3":
            connection.text_factory = _decoded
        case "databricks":
            connection.disable_pandas = True  # pandas turns NaN into null, and integers beside a null into floats.
        case "oracledb":
            connection.outputtypehandler = _oracle_variable


def _set_up_psycopg(connection: Any) -> None:
    connection.execute(f"{_POSTGRES_STYLES}; {_BYTES_AS_HEX}")
    # A server that converts text fails the whole query for one bad character, so the text is fetched as it is stored.
    # SQL_ASCII means that the server does not know the encoding. Then use the connection's, or else UTF-8.
    if (stored := connection.info.parameter_status("server_encoding")) != "SQL_ASCII":
        connection.execute(f"SET LOCAL client_encoding = {stored}")
    loader = _psycopg_loader(connection.info.encoding.replace("ascii", "utf-8"))
    exact = _PSYCOPG_EXACT + ("|text|varchar" if stored == "UTF8" else "")
    inexact = [each.oid for each in connection.adapters.types if not re.fullmatch(exact, each.name)]
    for oid in (0, *inexact):  # 0 stands for every type that psycopg does not know.
        connection.adapters.register_loader(oid, loader)


@cache
def _psycopg_loader(encoding: str) -> Any:
    """Return a loader's class. psycopg keeps each such class for ever, so one for each poll would leak memory."""
    from psycopg.adapt import Loader
    from psycopg.postgres import types

    readers = {each.oid: READERS.get(each.name, str) for each in types}

    class TextLoader(Loader):
        def load(self, data: Any) -> Any:
            return readers.get(self.oid, str)(_decoded(data, encoding))

    return TextLoader


def _set_up_psycopg2(connection: Any) -> None:
    from psycopg2.extensions import cursor, new_array_type, new_type, register_type

    connection.set_client_encoding("UTF8")
    types = cursor(connection)
    types.execute(f"{_POSTGRES_STYLES}; SELECT typname, oid FROM pg_type WHERE oid < 10000")  # The built-in types.
    oids = dict(types)

    def cast(name: str, text: str | None, _: Any) -> Any:
        return text and READERS.get(name, str)(text)

    for name in oids:
        if name in READERS or re.fullmatch(r"(?!any|_)\w+range", name):
            caster = new_type((oids[name],), name, partial(cast, name))
            register_type(caster, connection)
            register_type(new_array_type((oids[f"_{name}"],), name, caster), connection)


def _set_up_mysql_connector(connection: Any) -> None:
    from mysql.connector.conversion import MySQLConverter

    class Converter(MySQLConverter):
        @staticmethod
        def _date_to_python(value: Any, dsc: Any = None) -> Any:
            return _MYSQL_READERS[dsc[1]](_decoded(value))

        _datetime_to_python = _timestamp_to_python = _date_to_python

        def _string_to_python(self, value: Any, dsc: Any = None) -> Any:
            text = super()._string_to_python(value, dsc)  # It leaves text that is not valid as bytes.
            return _decoded(text) if isinstance(text, bytes) and dsc[8] != _MYSQL_BINARY_CHARSET else text

        _var_string_to_python = _string_to_python

    connection.set_charset_collation("utf8mb4")
    connection.converter_class = Converter


def _oracle_variable(cursor: Any, column: Any) -> Any:
    """Fetch a NUMBER that may have a fraction as a decimal. The driver would round it to a float."""

    def read(number: Decimal) -> Any:
        # A NUMBER that is declared with no scale has a negative one, and the driver gives its whole values as integers.
        return int(number) if column.scale < 0 and number == int(number) else read_number(number)

    has_fraction = column.type_code.name == "DB_TYPE_NUMBER" and column.scale
    return cursor.var(Decimal, arraysize=cursor.arraysize, outconverter=read) if has_fraction else None


class DuckDBCursor:
    """
    Takes the place of DuckDB's own cursor, which clamps infinity, and drops months and nanoseconds.

    If a query's result has times or intervals, this cursor runs the query a second time with those cast to text.
    """

    def __init__(self, connection: Any) -> None:
        self._connection = connection

    def execute(self, sql: str, parameters: Any = None) -> None:
        self.description = self._connection.execute(sql, parameters).description
        self._types = [column[1] for column in self.description or ()]
        columns = ", ".join(f"#{n}{_cast_of_times(str(each))}" for n, each in enumerate(self._types, 1))
        if "::" in columns:
            self._connection.execute(f"SELECT {columns} FROM (\n{sql}\n)", parameters)

    def fetchmany(self, size: int) -> list[Any]:
        return [list(map(_from_duckdb, row, self._types)) for row in self._connection.fetchmany(size)]


def _cast_of_times(kind: str) -> str:
    """Return the cast that turns the times and intervals in a DuckDB type into text, or "" if it has none."""
    as_text = _DUCKDB_TIME.sub(lambda found: found[1] or "VARCHAR", kind)
    return "" if as_text == kind else f"::{as_text}"


def _from_duckdb(value: Any, kind: Any) -> Any:
    """Read the times and intervals in a value, at any depth. ``kind`` is the type that the column really has."""
    if isinstance(value, str):
        return READERS.get(kind.id.partition("_")[0].replace(" with time zone", "tz"), str)(value)
    is_tuple = kind.id == "struct" and isinstance(value, tuple)  # Before DuckDB 2, a tuple is a struct without names.
    if value and (is_tuple or kind.id in ("list", "array", "tuple")):
        return list(map(_from_duckdb, value, cycle(child for name, child in kind.children if name != "size")))
    if value and kind.id in ("struct", "map"):
        children = dict(kind.children)
        return {name: _from_duckdb(value[name], children["value" if kind.id == "map" else name]) for name in value}
    return value
