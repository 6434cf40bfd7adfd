"""
Compares the rows that ``RowsHook`` has fetched with the snapshot, and records the differences there.

There may be millions of rows, so they wait in a temporary SQLite file and are compared a part at a time. Only
``put_all`` removes entries, because a read of some rows cannot show that a row has gone. A row whose key is null,
unusable or not unique is rejected. ``values.py`` explains a row's name and letters.
"""

from __future__ import annotations

import sqlite3
from collections.abc import Callable, Iterable, Iterator

from more_itertools import constrained_batches, flatten
from xxhash import xxh3_64_hexdigest as fingerprint

from airflow_provider_sensors.common.errors import PassingFault
from airflow_provider_sensors.cursor.database import short
from airflow_provider_sensors.cursor.scan import Record
from airflow_provider_sensors.cursor.snapshot import Snapshot
from airflow_provider_sensors.sources.rows.query import Query, Row
from airflow_provider_sensors.sources.rows.values import UNUSABLE, as_json, key_of, unpacked

#: A row has this in the place of its letters if its key is not unique. The row is then rejected with this reason.
REPEATED = f"{UNUSABLE}several rows have this key"
#: The most rows, and the most bytes of rows, that are compared and queued at a time, however many have changed.
_ROWS_AT_ONCE, _BYTES_AT_ONCE = 10_000, 8 << 20


class FetchedRows:
    """Rows in a temporary file, which has no name and is deleted when it is closed."""

    def __init__(self, query: Query, rows: Iterable[Row]) -> None:
        self.columns, self.key = query.columns, query.key
        self._file = sqlite3.connect("", check_same_thread=False)
        self.close = self._file.close
        try:
            self._file.create_function("short", 1, short, deterministic=True)
            self._file.execute("CREATE TABLE rows (name, letters, content)")
            self._file.executemany("INSERT INTO rows VALUES (?, ?, ?)", rows)
        except BaseException:
            self.close()
            raise

    def __iter__(self) -> Iterator[Row]:
        """
        Yield one row for each name, in the order of the snapshot's names, which the source's database cannot give.

        For a name that several rows have, the letters are ``REPEATED``.
        """
        try:
            # ``UNUSABLE`` sorts before all letters, so min() keeps the reason why a key is unusable.
            by_name = "SELECT name, min(letters), content, count(*) FROM rows GROUP BY short(name) ORDER BY short(name)"
            for name, letters, content, count in self._file.execute(by_name):
                yield (name, letters, content) if count == 1 or letters.startswith(UNUSABLE) else (name, REPEATED, b"")
        except sqlite3.OperationalError as error:
            raise PassingFault(f"the rows cannot be sorted in a temporary file: {error}") from error

    def put_some(self, snapshot: Snapshot, find_repeated: Callable[[list[Row]], set[str]]) -> None:
        """
        Record the changed rows in the snapshot, and remove nothing. Use this if only some of the rows were fetched.

        :param find_repeated: Returns the names of the rows whose key is not unique in the whole query.
        """
        for part in _in_parts(snapshot, self):
            changed = [row for row in part if _differs(row, snapshot.get(row[0]))]
            repeated = find_repeated(changed) if changed else set()
            for name, letters, content in changed:
                self._put(snapshot, name, REPEATED if name in repeated else letters, content)

    def put_all(self, snapshot: Snapshot, has_same_key: bool) -> None:
        """
        Record the changed rows in the snapshot, and remove the missing rows. Use this only if all rows were fetched.

        :param has_same_key: False after an edit of ``key``. The old keys are then gone, but no row has been removed.
        """
        gone: list[str] = []
        for row in flatten(_in_parts(snapshot, self._differing(snapshot, gone))):
            self._put(snapshot, *row)
        snapshot.prefetch(gone)
        for name in gone:
            old = snapshot.get(name)
            key = key_of(name, old.note.decode()) if old and old.note else []
            snapshot.remove(name, {"row": dict(zip(self.key, as_json(key), strict=False))}, deliver=has_same_key)

    def _differing(self, snapshot: Snapshot, gone: list[str]) -> Iterator[Row]:
        """
        Yield the rows that differ from their records, and add each name that has no row to ``gone``.

        The rows and the records are sorted alike, so one pass merges them. ``gone`` is complete only at the end.
        """
        rejected, records = dict(snapshot.open), snapshot.column("fingerprint")
        record = next(records, None)
        for row in self:
            name, _, content = row
            while record and record[0] != name and short(record[0]) < short(name):
                gone.append(record[0])
                record = next(records, None)
            rejected.pop(name, None)
            if record != (name, fingerprint(content)):
                yield row
            if record and record[0] == name:
                record = next(records, None)
        if record:
            gone.append(record[0])
        gone += [*(name for name, _ in records), *rejected]

    def _put(self, snapshot: Snapshot, name: str, letters: str, content: bytes) -> None:
        values, problem = unpacked(letters, content, self.columns)
        if problem:
            snapshot.reject(name, problem)
        else:
            snapshot.put(name, Record(fingerprint(content), note=letters.encode()), {"row": values})


def _differs(row: Row, record: Record | None) -> bool:
    return record is None or record.problem is not None or record.fingerprint != fingerprint(row[2])


def _in_parts(snapshot: Snapshot, rows: Iterable[Row]) -> Iterator[tuple[Row, ...]]:
    """
    Yield some rows at a time, with their records prefetched.

    After each part, the changes that the caller has put into the snapshot are queued, which frees their memory.
    """
    for part in constrained_batches(rows, _BYTES_AT_ONCE, _ROWS_AT_ONCE, lambda row: len(row[2]), strict=False):
        snapshot.prefetch(row[0] for row in part)
        yield part
        snapshot.spill()
