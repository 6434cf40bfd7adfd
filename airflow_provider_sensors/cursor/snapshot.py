"""
Defines ``Snapshot``, through which a hook reads the entries that the cursor remembers and reports what it sees now.

An entry is steady once it has been read, open while it is rejected or is waiting for something, and vanished after it
has left the source. The snapshot collects new fingerprints in ``changes`` and removals in ``lost``, and
``delivery/recording.py`` turns those into items after the scan. Changed entries stay in memory until ``flush`` writes
them into the cursor's transaction, and the snapshot never commits. Commands and alerts also read entries through a
snapshot.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import cached_property
from itertools import chain, filterfalse
from typing import Any

import msgspec
import xxhash

from airflow_provider_sensors.cursor import entries
from airflow_provider_sensors.cursor.cursor import Cursor
from airflow_provider_sensors.cursor.database import short
from airflow_provider_sensors.cursor.entries import OPEN, STEADY, VANISHED
from airflow_provider_sensors.cursor.model import Item, Source
from airflow_provider_sensors.cursor.scan import Change, Data, Record


class Snapshot:
    """
    What is known of a source. A scan tells the snapshot what the source holds, and the snapshot finds the changes.

    Call ``put`` or ``remove`` for each entry that differs. If the source cannot tell which do, ``compare`` finds them
    in a whole listing. Nothing is read from the cursor until it is needed, so an idle scan should ask for nothing.

    .. code-block:: python

        def scan(self, snapshot):
            events = client().events(after=snapshot.version)
            for event in events:
                snapshot.put(event.key, Record(event.state))
            return Scan(events[-1].id) if events else None
    """

    def __init__(
        self,
        cursor: Cursor,
        source: Source,
        clock: Callable[[], float] = time.time,
        *,
        due_again: Callable[[], set[str]] = set,
        leaving: Callable[[], set[str]] = set,
        enqueue: Callable[[list[Change]], None] | None = None,
    ) -> None:
        """
        :param due_again: Returns the keys that are about to be delivered again. A change to one replaces its item.
        :param leaving: Returns the keys whose clean-up is about to begin.
        :param enqueue: Queues changes before the scan has ended, for ``spill``.
        """
        self._cursor, self._source, self._enqueue = cursor, source, enqueue
        self.due_again, self.leaving = due_again, leaving
        #: What the last scan returned; None before the first.
        self.version = source.version
        #: True when this scan only records what exists.
        self.baseline = cursor.state.baseline
        #: The sensor's clock, for timing something across scans. The test harness can move it.
        self.clock = clock
        #: How many entries have a fingerprint, and how many had one before this scan.
        self.total = self.total_before = source.total
        #: An earlier scan found most entries gone. This scan may confirm that, so it has to read the whole source.
        self.in_doubt = source.confirm_at is not None
        #: The additions and modifications that have yet to be queued, oldest first, and whether ``spill`` has already
        #: queued others.
        self.changes: list[Change] = []
        self.has_spilled = False
        #: The entries that this scan found gone, with the data for their items. ``others_lost`` counts the further
        #: entries that have gone and are to get no item.
        self.lost: dict[str, Data] = {}
        self.others_lost = 0
        #: The keys to which a vanished entry has returned in this scan.
        self.returned_to: set[str] = set()
        #: The records that have been read or written, by state and name. None stands for a record that is absent.
        self._known: dict[str, dict[str, Record | None]] = {STEADY: {}, VANISHED: {}}
        #: The names that have been written since the last flush, by state. A value is True if the table may have a row
        #: for the name, which ``flush`` must delete first.
        self._written: dict[str, dict[str, bool]] = {STEADY: {}, OPEN: {}, VANISHED: {}}

    @classmethod
    def of(cls, cursor: Cursor, clock: Callable[[], float] = time.time) -> Snapshot:
        """Open the snapshot of the source that the sensor points at. It is empty if there is none yet."""
        return cls(cursor, cursor.source or Source(0, "", ""), clock)

    @property
    def rejected(self) -> dict[str, str]:
        """Why each rejected entry is rejected."""
        records = self.open if self._source.rejected_count or self._written[OPEN] else {}
        return {name: record.problem for name, record in records.items() if record.problem is not None}

    @property
    def incomplete_keys(self) -> set[tuple[int, str]]:
        """The source's id with each key that has an entry which waits for something, such as the end of its upload."""
        records = self.open if self._source.lacking_count or self._written[OPEN] else {}
        return {(self._source.id, record.key or name) for name, record in records.items() if record.lacks}

    @cached_property
    def open(self) -> dict[str, Record]:
        """The entries that are rejected, or are waiting for something."""
        # An empty ``open_digest`` means that the source has no open entries, which saves the query.
        return dict(entries.read_all(self._cursor, self._source.id, OPEN) if self._source.open_digest else ())

    @property
    def has_vanished(self) -> bool:
        """Whether any entry may have vanished."""
        return self._source.vanished_since is not None

    @property
    def is_empty(self) -> bool:
        return not (self.total or self.open or self.has_vanished)

    def prefetch(self, names: Iterable[str]) -> None:
        """Read the records of these names in one query, and not one by one when they are asked for."""
        names = list(names)
        for state in STEADY, VANISHED:
            known = self._known[state]
            if self._may_have(state) and (unknown := list(filterfalse(known.__contains__, names))):
                known.update(dict.fromkeys(unknown))
                known.update(entries.read(self._cursor, self._source.id, state, unknown))

    def _may_have(self, state: str) -> bool:
        return bool(self._source.total) if state == STEADY else self.has_vanished

    def _get(self, state: str, name: str) -> Record | None:
        if name not in self._known[state] and self._may_have(state):
            self.prefetch([name])
        return self._known[state].get(name)

    def get(self, name: str) -> Record | None:
        """Return an entry that is in the source."""
        return self.open.get(name) or self._get(STEADY, name)

    def get_vanished(self, name: str) -> Record | None:
        """Return an entry that has gone, as it was, and ``since`` when."""
        return self._get(VANISHED, name)

    def last_fingerprint(self, name: str) -> str | None:
        """Return the last good fingerprint of an entry, even if it has vanished since."""
        record = self.get(name)
        record = record if record and record.fingerprint is not None else self.get_vanished(name)
        return record.fingerprint if record else None

    def records(self) -> Iterator[tuple[str, Record]]:
        """Yield every entry that is in the source, in bounded memory."""
        self.flush()
        return chain(entries.read_all(self._cursor, self._source.id, STEADY), list(self.open.items()))

    def column(self, field: str, state: str = STEADY) -> Iterator[tuple[str, Any]]:
        """Yield the name and one field of each entry in a state, in bounded memory."""
        self.flush()
        return entries.read_column(self._cursor, self._source.id, state, field)

    def tracked(self) -> dict[str, str]:
        """Return the fingerprint of every entry in the source that has one."""
        of_open = {name: record.fingerprint for name, record in self.open.items() if record.fingerprint is not None}
        return dict(self.column("fingerprint")) | of_open

    def members(self, keys: Collection[str], vanished: bool = False) -> list[tuple[str, Record]]:
        """Return the entries whose ``key`` is in ``keys``: either the present entries, or the vanished ones."""
        self.flush()
        condition = f"key IN :keys AND (state = 'vanished') = {vanished}"
        return entries.select(self._cursor, self._source.id, condition, keys=list(map(short, keys)))

    def named(self, asked: Collection[str]) -> dict[str, Record]:
        """Return the entries with a fingerprint that have one of ``asked`` as their name or as their key."""
        self.prefetch(asked)
        found = {name: record for name in asked if (record := self.get(name))} | dict(self.members(asked))
        return {name: record for name, record in sorted(found.items()) if record.fingerprint is not None}

    def compare(self, listing: Mapping[str, Any], field: str = "fingerprint") -> tuple[list[str], list[str]]:
        """
        Compare a whole listing with one field of the records. Return two sorted lists of names.

        The first has the listed entries that are new, differ or are open. The second has the entries that the listing
        lacks. A name is returned by every comparison until its record agrees with the listing.
        """
        differing, unseen, absent = set(self.open), dict(listing), object()
        if self.total:
            differing.update(name for name, value in self.column(field) if unseen.pop(name, absent) != value)
        ordered = sorted(differing.union(unseen))
        # The names that are left in ``unseen`` have no steady record, so ``prefetch`` need not ask for one.
        self._known[STEADY].update(dict.fromkeys(unseen) if self._source.total else ())
        self.prefetch(ordered)
        return list(filter(listing.__contains__, ordered)), list(filterfalse(listing.__contains__, ordered))

    def put(self, name: str, record: Record, data: Data = None, *, deliver: bool = True) -> None:
        """
        Store an entry. A new fingerprint makes it a change. A record with no fingerprint keeps the last one.

        :param data: JSON for its item. Names, keys and data must pass ``xcom_problem``.
        """
        # ``old`` is the present record. ``last`` is the record to compare with, which may be a vanished one.
        old = last = self.get(name)
        if record.fingerprint is None and old:
            record = record._replace(fingerprint=old.fingerprint, key=record.key or old.key)
        elif record.fingerprint is not None and (old is None or old.fingerprint is None):
            self.total += 1
            if last := self.get_vanished(name):
                self.take_vanished(name)
                self.returned_to.add(record.key or name)
        before = last.fingerprint if last else None
        if self.baseline or (last and last.baseline and before == record.fingerprint):
            record = record._replace(baseline=True)
        elif deliver and before != record.fingerprint:
            self.changes.append(Change(name, before, record.fingerprint, record.key, data))
        # A pending redelivery outlasts the new record. An unconfirmed removal does not, as the entry is back.
        if last and (last.redeliver or record.removal):
            record = record._replace(redeliver=last.redeliver, removal=None)
        self._replace(name, old, record)

    def reject(self, name: str, why: str) -> None:
        """Report an entry that cannot be read. All else that is known of it stays."""
        self.put(name, (self.get(name) or Record())._replace(problem=why, since=None, lacks=None))

    def remove(self, name: str, data: Data = None, *, deliver: bool = True) -> None:
        """
        Note that an entry has gone.

        It is no change if it returns as it was, unless its removal has become an item or ``forget_after`` has passed.
        """
        old = self.get(name)
        self.forget(name)
        if old and old.fingerprint is not None:
            self.put_vanished(name, old._replace(problem=None, lacks=None, since=self.clock()))
            if deliver:
                self.lost[name] = data
            else:
                self.others_lost += 1

    def forget(self, name: str) -> None:
        """Drop an entry without a trace: it is no removal, and it is new if it comes again."""
        old = self.get(name)
        self.total -= bool(old and old.fingerprint is not None)
        self._replace(name, old, None)

    def put_vanished(self, name: str, record: Record) -> None:
        self._written[VANISHED].setdefault(name, True)
        self._known[VANISHED][name] = record
        self._source.vanished_since = min(record.since or 0, self._source.vanished_since or float("inf"))

    def take_vanished(self, name: str) -> None:
        """Forget a vanished entry, so that it is new if it comes again."""
        self._written[VANISHED].setdefault(name, True)
        self._known[VANISHED][name] = None
        self.lost.pop(name, None)

    def load(self, name: str) -> bytes | None:
        """Return the bytes that a scan has saved under ``name``."""
        sql = "SELECT content FROM saved WHERE cursor_id = :cursor AND source = :source AND name = :name"
        content: bytes | None = self._cursor.value(sql, source=self._source.id, name=name)
        return content

    def save(self, name: str, content: bytes | None) -> None:
        """Keep some bytes beside the entries, or with None delete them."""
        sql = "DELETE FROM saved WHERE cursor_id = :cursor AND source = :source AND name = :name"
        self._cursor.change(sql, source=self._source.id, name=name)
        if content is not None:
            self._cursor.insert_rows("saved", ("source", "name", "content"), [(self._source.id, name, content)])

    def edit_items(self, edit: Callable[[str, dict[str, Any]], dict[str, Any]]) -> None:
        """Replace the data of each unfinished item whose entry is present with ``edit(key, data)``."""
        items = self._cursor.select(Item, "source = :source AND state <> 'clean_up'", source=self._source.id)
        self.prefetch(item.key for item in items)
        present = [item for item in items if item.remains and self.get(item.key)]
        for item in present:
            item.data = msgspec.json.encode(edit(item.key, msgspec.json.decode(item.data)))
        self._cursor.update(present)

    def _replace(self, name: str, old: Record | None, record: Record | None) -> None:
        # A record with no fingerprint, problem or wait says nothing, so it is not stored.
        if record and record.fingerprint is None and record.problem is None and record.since is None:
            record = None
        if record == old:
            return
        if old:
            self._written[_state_of(old)].setdefault(name, True)
        if record:
            self._written[_state_of(record)].setdefault(name, False)
        if record and _state_of(record) == OPEN:
            self.open[name], self._known[STEADY][name] = record, None
        else:
            self.open.pop(name, None)
            self._known[STEADY][name] = record

    def flush(self) -> None:
        """Write what has changed into the cursor's transaction."""
        source = self._source
        for state, written in self._written.items():
            if written:
                records: Mapping[str, Record | None] = self.open if state == OPEN else self._known[state]
                entries.delete(self._cursor, source.id, state, list(filter(written.get, written)))
                entries.insert(self._cursor, source.id, state, [(name, records.get(name)) for name in sorted(written)])
        if self._written[OPEN]:
            rejected = sorted(name for name, record in self.open.items() if record.problem is not None)
            lacking = [(r.since or 0, name, r.lacks) for name, r in self.open.items() if r.lacks and not r.problem]
            source.rejected_count, source.lacking_count = len(rejected), len(lacking)
            source.longest_lacking = min(lacking, default=None)
            source.open_digest = xxhash.xxh3_64_hexdigest(ascii((rejected, lacking)).encode()) if self.open else ""
        source.total, self._written = self.total, {state: {} for state in self._written}

    def spill(self) -> None:
        """Queue the changes so far, and free their memory. This is for millions of entries that have no ``key``."""
        self.flush()
        self._known = {state: {} for state in self._known}
        if self._enqueue and self.changes:
            self._enqueue(self.changes)
            self.changes, self.has_spilled = [], True


def _state_of(record: Record) -> str:
    return STEADY if record.problem is None and record.since is None else OPEN
