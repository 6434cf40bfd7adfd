"""
Defines the hook of ``SqlChangeSensor``, which finds the rows of a query that are new, changed or removed.

A poll usually reads only the recent rows, from the watermark that ``position.py`` chooses, and compares them with the
snapshot. A "reconciliation" compares all rows. It happens at the first poll, after each ``reconcile_every``, and when
the loss of most rows has to be confirmed. Only a read of all rows finds removed rows, and changes that did not raise
the watermark.
"""

from __future__ import annotations

import time
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec

from airflow_provider_sensors.cursor.scan import Scan
from airflow_provider_sensors.runtime.change_hook import ChangeHook
from airflow_provider_sensors.runtime.sql_hook import SqlHook

if TYPE_CHECKING:
    from airflow_provider_sensors.common.sql.client import Parameters
    from airflow_provider_sensors.cursor.scan import Data, Record
    from airflow_provider_sensors.cursor.snapshot import Snapshot
    from airflow_provider_sensors.sources.rows.compare import FetchedRows
    from airflow_provider_sensors.sources.rows.position import Position
    from airflow_provider_sensors.sources.rows.query import Query, Row

T = TypeVar("T")


@dataclass(kw_only=True, eq=False, repr=False)
class RowsHook(SqlHook, ChangeHook):
    """
    The source of ``SqlChangeSensor``, which describes the arguments. Durations are in seconds.

    A record's name is its row's key as text, and its fingerprint is a digest of the row. Its note has the key's
    "letters", one for the type of each column, so that the name can be turned back into values to look the row up. The
    methods import the other modules late, to keep DAG parsing fast.
    """

    snapshot_kind = "rows"
    recall_may_miss = True
    keeps_content = False
    template_fields = ("conn_id", "sql", "parameters", "hook_params")
    tuning = ("watermark", "lag", "reconcile_every", "query_timeout")

    conn_id: str
    sql: str
    key: Sequence[str]
    watermark: str
    lag: float
    reconcile_every: float | None
    query_timeout: float
    parameters: Parameters = None
    hook_params: Mapping[str, Any] | None = None

    def __post_init__(self) -> None:
        self.timeout = self.query_timeout

    def scan(self, snapshot: Snapshot) -> Scan | None:
        old, now = self._position(snapshot.version), snapshot.clock()
        # ``in_doubt`` means that most rows have vanished. If they are loaded again, they have their old watermarks, so
        # only a read of all rows can confirm the loss.
        reconcile = self._is_reconciliation_due(old, now) or snapshot.in_doubt
        new, rows, is_whole = self._read(lambda query: self._fetch(query, old, reconcile))
        new.reconciled, new.key = now if reconcile else old.reconciled, list(self.key)
        if rows:
            with closing(rows):
                if is_whole:
                    rows.put_all(snapshot, has_same_key=old.key in ([], new.key))
                else:
                    rows.put_some(snapshot, self._find_repeated)
        elif new == old:
            return None
        return Scan(msgspec.json.encode(new).decode(), note="compared all rows" if is_whole else "")

    def changed(self, version: str | None) -> bool:
        from airflow_provider_sensors.sources.rows.position import Window

        def differs(query: Query) -> bool:
            window = Window(query, self.lag)
            # Without a mark, every poll reads all rows. Only a worker can store the first mark, so wake a worker.
            can_read_less = position.mark is None and window.has_waited(position)
            return can_read_less or window.clock_went_back(position) or window.digest(position) != position.rows

        if version is None:
            return self._read(lambda query: any(query.since(None)))
        position = self._position(version)
        return self._is_reconciliation_due(position, time.time()) or self._read(differs)

    def recall(self, records: Mapping[str, Record]) -> Mapping[str, Data]:
        from airflow_provider_sensors.sources.rows.values import unpacked

        with closing(self._by_key((name, each.note.decode()) for name, each in records.items() if each.note)) as rows:
            found = {name: unpacked(letters, content, rows.columns) for name, letters, content in rows}
        return {name: {"row": values} for name, (values, problem) in found.items() if name in records and not problem}

    def _fetch(self, query: Query, old: Position, reconcile: bool) -> tuple[Position, FetchedRows | None, bool]:
        """
        Return the next position, the rows to compare, and whether those are all the rows of the query.

        The rows are None if their digest shows that nothing has changed.
        """
        from airflow_provider_sensors.sources.rows.compare import FetchedRows
        from airflow_provider_sensors.sources.rows.position import Window

        window = Window(query, self.lag)
        reconcile = reconcile or window.clock_went_back(old)
        floor = None if reconcile else window.floor(old)
        new = window.advanced(old, floor)
        # The digest is taken before the rows are read, so a change in between shows at the next poll.
        new.rows = window.digest(new)
        if not reconcile and (new.mark, new.rows) == (old.mark, old.rows):
            return new, None, False
        return new, FetchedRows(query, query.since(floor)), floor is None

    def _find_repeated(self, rows: list[Row]) -> set[str]:
        """Return the names of the rows whose key another row has too, however old that row's watermark is."""
        from airflow_provider_sensors.sources.rows.compare import REPEATED

        with closing(self._by_key(row[:2] for row in rows)) as found:
            return {name for name, letters, _ in found if letters == REPEATED}

    def _by_key(self, names: Iterable[tuple[str, str]]) -> FetchedRows:
        """Fetch the rows that have these names, each given with the letters of its key. Unusable keys are left out."""
        from airflow_provider_sensors.sources.rows.compare import FetchedRows
        from airflow_provider_sensors.sources.rows.values import UNUSABLE, key_of

        keys = [key_of(name, letters) for name, letters in names if not letters.startswith(UNUSABLE)]
        return self._read(lambda query: FetchedRows(query, query.with_keys(keys)))

    def _read(self, work: Callable[[Query], T]) -> T:
        from airflow_provider_sensors.sources.rows.query import Query

        arguments = self.statement, self.parameters, self.key, self.watermark
        return self.client().read(lambda session: work(Query(session, *arguments)))

    def _position(self, version: str | None) -> Position:
        """Return the stored position. Return an empty position if none is stored for this source and this watermark."""
        from airflow_provider_sensors.sources.rows.position import Position

        query = f"{zlib.crc32(f'{self.source} {self.watermark}'.encode()):x}"
        position = msgspec.json.decode(version or "{}", type=Position)
        return position if position.query == query else Position(query, key=position.key)

    def _is_reconciliation_due(self, position: Position, now: float) -> bool:
        """Say whether it is time to compare all rows. The first comparison is due even without ``reconcile_every``."""
        every = self.reconcile_every
        return not position.reconciled or (every is not None and abs(now - position.reconciled) >= every)
