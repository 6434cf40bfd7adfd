"""
Reads and writes the table ``entries``, in which a cursor remembers each file, row or other entry of a source.

An entry is passed as its name and a ``Record``, and these functions take care of long names and of unsigned stamps.
They do not update the counts in the source's row, such as ``total``. ``Snapshot`` does, so most code should change
entries through a snapshot.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from airflow_provider_sensors.cursor.cursor import Cursor
from airflow_provider_sensors.cursor.database import long, searchable, short
from airflow_provider_sensors.cursor.scan import Record

STEADY, OPEN, VANISHED = "steady", "open", "vanished"
_ROWS_AT_ONCE = 50_000
_FIELDS = {field: field for field in Record._fields} | {"key": "COALESCE(long_key, key)"}
_RECORD = ", ".join(_FIELDS.values())
_COLUMNS = ("source", "state", "name", *Record._fields, "long_name", "long_key", "search")
#: A stamp is an unsigned number of 64 bits, but a BIGINT is signed. So a stamp of 2**63 or more is stored as a negative
#: number.
_STAMPS = 2**64


def select(cursor: Cursor, source: int, condition: str, **values: Any) -> list[tuple[str, Record]]:
    """Return the entries of a source that meet ``condition``, which may end with an order and a limit."""
    return list(_records(cursor.query(_select(_RECORD, condition), source=source, **values)))


def read(cursor: Cursor, source: int, state: str, names: list[str]) -> Iterator[tuple[str, Record]]:
    """Yield the entries of these names that are in ``state``. Any other name is left out."""
    for some in _in_parts(names):
        yield from select(cursor, source, "state = :state AND name IN :names", state=state, names=some)


def read_all(cursor: Cursor, source: int, state: str) -> Iterator[tuple[str, Record]]:
    return _records(_all_rows(cursor, source, state, _RECORD))


def read_column(cursor: Cursor, source: int, state: str, field: str) -> Iterator[tuple[str, Any]]:
    rows = _all_rows(cursor, source, state, _FIELDS[field])
    return ((name, stamp and stamp % _STAMPS) for name, stamp in rows) if field == "stamp" else rows


def _select(columns: str, condition: str) -> str:
    return f"""SELECT COALESCE(long_name, name) AS whole_name, {columns} FROM entries
        WHERE cursor_id = :cursor AND source = :source AND {condition}"""


def _all_rows(cursor: Cursor, source: int, state: str, columns: str) -> Iterator[Any]:
    """
    Yield the name and some columns of each entry in a state, one page of rows at a time.

    The last row of a full page is not yielded, because the next page begins with that row.
    """
    sql, first = _select(columns, f"state = :state AND name >= :first ORDER BY name LIMIT {_ROWS_AT_ONCE}"), ""
    while len(rows := cursor.query(sql, source=source, state=state, first=first)) == _ROWS_AT_ONCE:
        first = short(rows.pop()[0])
        yield from rows
    yield from rows


def _records(rows: Iterable[Any]) -> Iterator[tuple[str, Record]]:
    for name, fingerprint, key, stamp, *rest in rows:
        yield name, Record(fingerprint, key, stamp and stamp % _STAMPS, *rest)


def insert(cursor: Cursor, source: int, state: str, records: Iterable[tuple[str, Record | None]]) -> None:
    """Store new entries. A name whose record is None is left out."""
    cursor.insert_rows("entries", _COLUMNS, [_row(source, state, name, record) for name, record in records if record])


def delete(cursor: Cursor, source: int, state: str, names: list[str]) -> None:
    sql = "DELETE FROM entries WHERE cursor_id = :cursor AND source = :source AND state = :state AND name IN :names"
    for some in _in_parts(names):
        cursor.change(sql, source=source, state=state, names=some)


def mark(cursor: Cursor, source: int, names: list[str], redeliver: str | None) -> None:
    """
    Set the reason for which these entries are to be delivered again, or clear it with None.

    The reason is ``model.ASKED`` for a user's retry, or ``model.NEW_CODE`` for a new ``code_version``.
    Vanished entries are left alone.
    """
    sql = """UPDATE entries SET redeliver = :redeliver
        WHERE cursor_id = :cursor AND source = :source AND state IN ('steady', 'open') AND name IN :names
            AND COALESCE(redeliver, '') <> COALESCE(:redeliver, '')"""
    for some in _in_parts(names):
        cursor.change(sql, source=source, names=some, redeliver=redeliver)


def _row(source: int, state: str, name: str, record: Record) -> tuple[Any, ...]:
    fingerprint, key, stamp, *rest = record
    if stamp and stamp >= _STAMPS // 2:
        stamp -= _STAMPS
    search = searchable(f"{key}\n{name}" if key else name)
    return source, state, short(name), fingerprint, key and short(key), stamp, *rest, long(name), long(key), search


def _in_parts(names: list[str]) -> Iterator[list[str]]:
    return (list(map(short, names[n : n + _ROWS_AT_ONCE])) for n in range(0, len(names), _ROWS_AT_ONCE))
