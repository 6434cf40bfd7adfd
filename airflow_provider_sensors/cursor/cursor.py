"""
Defines ``Cursor``, through which polls, commands and the page read and write a sensor's stored state.

An open cursor is a transaction in SQLite or in PostgreSQL, and a home's ``open`` makes one. Nothing is stored until
``commit``, after which the same object can be used for a further transaction. Each commit that changes anything raises
the cursor's version. Of two writers that overlap, one gets a ``CursorConflict``, and should open the cursor again and
repeat its work.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, Self, TypeVar

import msgspec

from airflow_provider_sensors.common.errors import CursorConflict, DamagedCursor
from airflow_provider_sensors.cursor.database import Database, Values, long, searchable, short
from airflow_provider_sensors.cursor.model import CursorState, Delivery, Row, Source, Summary
from airflow_provider_sensors.cursor.summary import summarize

R = TypeVar("R", bound=Row)


class Counts(NamedTuple):
    #: How many entries of the present source have a fingerprint.
    tracked: int
    waiting: int
    in_flight: int
    quarantined: int
    rejected: int
    #: When the oldest waiting item was found.
    oldest: float | None


class Cursor:
    """
    Runs statements on one cursor, and reads and writes its rows as the objects of ``model.py``.

    ``state``, ``source`` and ``open_deliveries`` are read on opening, and stay readable after ``close``. Edit those
    objects in place, and ``commit`` stores them. That only updates rows, so a new source or delivery must be inserted
    first. Any other object is stored only by ``insert`` or ``update``.

    Every statement can use ``:cursor`` for the cursor's id. It must select by that id, because all cursors share the
    same tables in PostgreSQL.
    """

    def __init__(self, database: Database, cursor_id: str) -> None:
        self.id, self.database, self._own = cursor_id, database, {"cursor": int(cursor_id, 16)}
        self._is_writing = self._is_closed = False
        self._summary: Summary | None = None
        try:
            self.read_again()
        except BaseException:
            database.close()
            raise

    def read_again(self) -> None:
        """Read ``state``, ``source`` and ``open_deliveries`` from the transaction. Unwritten edits are lost."""
        self.state = next(iter(self.select(CursorState)), CursorState())
        sources = self.select(Source, "id = :id", id=self.state.source) if self.state.source is not None else []
        #: The source that the sensor points at. It is None before the first poll and after a reset.
        self.source = next(iter(sources), None)
        self.open_deliveries = self.select(Delivery, "state IN ('open', 'replay') ORDER BY at")
        self._stored = self._as_stored()
        if not self._is_writing:
            self._summary = self.state.summary

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Drop all that is not committed."""
        if not self._is_closed:
            self._is_closed = True
            self.database.close()

    @property
    def exists(self) -> bool:
        """Whether the cursor has ever been committed."""
        # ``begin_writing`` has already added 1 to the version, for a commit that has yet to happen.
        return self.state.version > self._is_writing

    @property
    def summary(self) -> Summary:
        """The counts and due times. The stored summary needs no query, but it is worked out again after a write."""
        if self._summary is None:
            self._summary = summarize(self)
        return self._summary

    def counts(self) -> Counts:
        summary, source = self.summary, self.source
        return Counts(
            tracked=source.total if source else 0,
            waiting=summary.waiting,
            in_flight=sum(each.open_count for each in self.open_deliveries),
            quarantined=summary.quarantined,
            rejected=source.rejected_count if source else 0,
            oldest=summary.oldest,
        )

    def query(self, sql: str, **values: Any) -> list[Any]:
        return self.database.query(sql, values | self._own)

    def column(self, sql: str, **values: Any) -> list[Any]:
        """Return the first value of each row."""
        return [row[0] for row in self.query(sql, **values)]

    def value(self, sql: str, **values: Any) -> Any:
        """Return the first value of the first row, or None if there is no row."""
        return next(iter(self.column(sql, **values)), None)

    def change(self, sql: str, **values: Any) -> int:
        """Run a statement that writes, and return how many rows it changed."""
        self.begin_writing()
        return self.database.change(sql, values | self._own)

    def change_each(self, sql: str, each: Sequence[Values]) -> None:
        if each:
            self.begin_writing()
            self.database.change_each(sql, ({**values, **self._own} for values in each))

    def insert_rows(self, table: str, columns: Iterable[str], rows: Sequence[Sequence[Any]]) -> None:
        """Insert rows, which have a value for every column but ``cursor_id``."""
        if rows:
            self.begin_writing()
            own = self._own["cursor"]
            self.database.insert(table, ["cursor_id", *columns], ((own, *row) for row in rows))

    def select(self, kind: type[R], condition: str = "TRUE", **values: Any) -> list[R]:
        """Return the rows of a table that meet ``condition``, which may end with an order and a limit."""
        fields = kind.__struct_fields__
        columns = ", ".join("COALESCE(long_key, key) AS whole_key" if each == "key" else each for each in fields)
        rows = self.query(f"SELECT {columns} FROM {kind.table} WHERE cursor_id = :cursor AND {condition}", **values)
        records = [dict(zip(fields, row, strict=True)) for row in rows]
        try:
            for record in records:
                record.update((name, msgspec.json.decode(record[name])) for name in kind.json_columns)
            return msgspec.convert(records, list[kind], strict=False)  # type: ignore[valid-type]
        except (msgspec.DecodeError, TypeError, RecursionError) as error:
            raise DamagedCursor.because(f"a row of {kind.table} cannot be read: {error}") from error

    def insert(self, rows: Sequence[Row]) -> None:
        """Insert rows of one table."""
        if stored := list(map(columns_of, rows)):
            self.insert_rows(rows[0].table, stored[0], [tuple(each.values()) for each in stored])

    def update(self, rows: Sequence[Row], condition: str = "id = :id") -> None:
        """Store rows of one table, each in the place of the row that meets ``condition``."""
        if stored := list(map(columns_of, rows)):
            assignments = ", ".join(f"{name} = :{name}" for name in stored[0] if name != "id")
            sql = f"UPDATE {rows[0].table} SET {assignments} WHERE cursor_id = :cursor AND {condition}"
            self.change_each(sql, stored)

    def begin_writing(self) -> None:
        """
        Raise the version, if this is the transaction's first write, and have the summary worked out again.

        Every method that writes calls this. In PostgreSQL it locks out other writers, or raises ``CursorConflict`` if
        another was first. In Variables each writer has a copy of its own, so a conflict may only show at the commit.
        """
        self._summary = None
        if self._is_writing:
            return
        read = self.state.version
        if read:
            sql = "UPDATE cursors SET version = version + 1 WHERE cursor_id = :cursor AND version = :version"
            values = {"version": read}
        else:
            values = columns_of(CursorState(version=1))
            columns, marks = ", ".join(values), ", ".join(f":{name}" for name in values)
            sql = f"INSERT INTO cursors (cursor_id, {columns}) VALUES (:cursor, {marks}) ON CONFLICT DO NOTHING"
        if not self.database.change(sql, values | self._own):
            raise CursorConflict
        self.state.version, self._is_writing = read + 1, True

    def savepoint(self) -> Callable[[], None]:
        """
        Return a function that undoes the statements from here on, and the edits of ``state`` and ``source``.

        Only the function from the latest call works. It does not undo edits within a list or a nested object, such as
        ``state.alerts``, or edits of ``open_deliveries``.
        """
        self.database.change("SAVEPOINT attempt", {})
        was_writing, summary = self._is_writing, self._summary
        edited = [(row, copy.copy(row)) for row in (self.state, self.source) if row]

        def undo() -> None:
            self.database.change("ROLLBACK TO SAVEPOINT attempt", {})
            self._is_writing, self._summary = was_writing, summary
            for row, before in edited:
                for name in row.__struct_fields__:
                    setattr(row, name, getattr(before, name))

        return undo

    def write_objects(self) -> None:
        """Write the edits of ``state``, ``source`` and ``open_deliveries``, and the summary, without a commit."""
        if self._as_stored() == self._stored and not self._is_writing:
            return
        self.begin_writing()
        for row in (self.source, *self.open_deliveries):
            if row and msgspec.to_builtins(row) not in self._stored:
                self.update([row])
        self.state.source = self.source.id if self.source else None
        self.state.summary = self.summary
        self.update([self.state], "TRUE")
        self._stored, self._summary = self._as_stored(), self.state.summary

    def commit(self) -> None:
        """Store all that has changed, if anything has."""
        self.write_objects()
        if self._is_writing:
            self.database.commit()
            self._is_writing = False

    def _as_stored(self) -> list[object]:
        """
        Return plain copies of the objects that are edited in place, by which a later edit can be detected.

        Comparing encoded bytes would show false edits, because a stored 0 is read back as 0.0.
        """
        return list(map(msgspec.to_builtins, (self.state, self.source, *self.open_deliveries)))


def columns_of(row: Row) -> dict[str, Any]:
    """Return the value to store in each column of a row. A ``key`` also fills ``long_key`` and ``search``."""
    values = msgspec.structs.asdict(row)
    for name in row.json_columns:
        values[name] = msgspec.json.encode(values[name]).decode()
    if (key := values.get("key")) is not None:
        values["key"], values["long_key"], values["search"] = short(key), long(key), searchable(key)
    return values
