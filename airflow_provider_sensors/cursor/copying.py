"""
Copies a whole cursor, to move it to another home, to export it as a SQLite file, or to restore it from one.

A copy goes row by row, so it works between SQLite and PostgreSQL in either direction. An exported file comes from a
user, so ``open_export`` checks it before anything is copied. The module also makes the temporary cursors that exist
only in memory.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Collection, Iterator
from typing import Any

from airflow_provider_sensors.common.errors import CursorUnavailable, DamagedCursor
from airflow_provider_sensors.cursor import batches
from airflow_provider_sensors.cursor.blocks import BlockFile
from airflow_provider_sensors.cursor.cursor import Cursor
from airflow_provider_sensors.cursor.database import TABLES, schema
from airflow_provider_sensors.cursor.homes import new_id
from airflow_provider_sensors.cursor.model import Delivery, Item, Source
from airflow_provider_sensors.cursor.sqlite import SqliteDatabase

SQLITE_HEADER = b"SQLite format 3\0"
#: The largest export that the command line imports. The API takes less.
MAX_EXPORT_BYTES = 1 << 30
#: Fewer rows are copied at a time from the tables whose rows can be large.
_ROWS_AT_ONCE = {"batches": 4, "saved": 4, "items": 2_000}
#: For each type of column, the SQL condition that finds a value which does not belong in such a column.
_WRONG_VALUE = {
    "BIGINT": "typeof({0}) NOT IN ('null', 'integer')",
    "BOOLEAN": "{0} NOT IN (0, 1)",
    "DOUBLE PRECISION": "typeof({0}) NOT IN ('null', 'real')",
    "TEXT": "typeof({0}) NOT IN ('null', 'text') OR instr(CAST({0} AS BLOB), x'00')",
    "BYTEA": "typeof({0}) NOT IN ('null', 'blob')",
}


def scratch(file: BlockFile | None = None) -> Cursor:
    """Open a temporary cursor that has a new id and belongs to no home. It is empty. The caller closes it."""
    return Cursor(SqliteDatabase(file or BlockFile()), new_id())


class ReadOnly(BlockFile):
    """
    The file of a cursor that has no home yet, such as a cursor that was just converted from an old format.

    Statements can change the file in memory. A commit fails, so that no caller believes its changes to be stored.
    """

    def store(self, changed: dict[int, bytearray], count: int) -> None:
        raise CursorUnavailable("the sensor has no cursor in this release's format yet")


def copy(origin: Cursor, target: Cursor, but: Collection[str] = ()) -> None:
    """
    Replace the rows of ``target`` with those of ``origin``, except in the tables ``but``. The caller commits.

    The target keeps its id, and gets the higher of the two versions. A sensor would stop if its version fell.
    """
    target.begin_writing()
    origin.write_objects()
    version = max(origin.state.version, target.state.version)
    for table in (each for each in TABLES if each not in but):
        target.change(f"DELETE FROM {table} WHERE cursor_id = :cursor")
        for rows in _rows_of(origin, table):
            target.insert_rows(table, _columns(table)[0], rows)
    target.read_again()
    target.state.version = version


def export(cursor: Cursor) -> bytes:
    """Return a SQLite file that holds the cursor."""
    with scratch(file := BlockFile()) as exported:
        copy(cursor, exported)
        exported.commit()
        return file.read_all()


def open_export(content: bytes) -> Cursor:
    """Open a file that ``export`` wrote, after checking every page and value of it. The caller closes the cursor."""
    database = SqliteDatabase(BlockFile(content))
    try:
        [(verdict,)] = database.query("PRAGMA integrity_check(1)", {})
        ids = database.query("SELECT cursor_id FROM cursors WHERE typeof(cursor_id) = 'integer' AND cursor_id >= 0", {})
        if verdict != "ok" or len(ids) != 1:
            raise DamagedCursor.because(verdict if verdict != "ok" else "it does not hold exactly one cursor")
        _check_values(cursor := Cursor(database, f"{ids[0][0]:012x}"))
    except BaseException:
        database.close()
        raise
    return cursor


def _check_values(cursor: Cursor) -> None:
    """
    Raise ``DamagedCursor`` if a value has the wrong type, or a row cannot be decoded.

    SQLite takes any value in any column. PostgreSQL would refuse a wrong value, and a poll would fail on it.
    """
    for table in TABLES:
        columns = cursor.query(f"PRAGMA table_info({table})")
        wrong = " OR ".join(_WRONG_VALUE[kind].format(name) for _, name, kind, *_ in columns)
        if cursor.query(f"SELECT 1 FROM {table} WHERE {wrong} LIMIT 1"):
            raise DamagedCursor.because(f"the table {table} has a value of the wrong type")
    cursor.select(Source)
    for delivery in cursor.select(Delivery):
        batches.items_of(cursor, delivery)
    items = cursor.select(Item, "TRUE ORDER BY id LIMIT 1")
    while items:
        items = cursor.select(Item, "id > :last ORDER BY id LIMIT 2000", last=items[-1].id)


@functools.cache
def _columns(table: str) -> tuple[list[str], list[str]]:
    """Return the columns of a table and those of its primary key, both without ``cursor_id``."""
    [statement] = (each for each in schema() if each.startswith(f"CREATE TABLE {table} "))
    columns = re.findall(r"(\w+) (?:BIGINT|TEXT|BOOLEAN|DOUBLE|BYTEA)", statement)
    key = re.search(r"PRIMARY KEY \(cursor_id, (.*?)\)", statement)
    return columns[1:], key[1].split(", ") if key else []


def _rows_of(cursor: Cursor, table: str) -> Iterator[list[Any]]:
    """Yield the rows of a table in parts, in the order of its primary key."""
    (columns, key), most = _columns(table), _ROWS_AT_ONCE.get(table, 20_000)
    select, order = f"SELECT {', '.join(columns)} FROM {table} WHERE cursor_id = :cursor", ", ".join(key or columns[:1])
    rows = cursor.query(f"{select} ORDER BY {order} LIMIT {most}")
    while len(rows) == most:
        yield rows
        last = {name: rows[-1][columns.index(name)] for name in key}
        after = f"({order}) > ({', '.join(f':{name}' for name in key)})"
        rows = cursor.query(f"{select} AND {after} ORDER BY {order} LIMIT {most}", **last)
    yield rows
