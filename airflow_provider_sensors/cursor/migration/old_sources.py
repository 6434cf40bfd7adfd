"""
Converts one source of an old cursor, with its entries and the blobs that its hook saved, for ``converter.py``.

``format_1.py`` reads the entries of format 1, and this module reads the tables of format 2. The conversion makes no
items. If format 2 had a change that was pending without an item, the entry is converted so that the next scan finds the
change again.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

import msgspec

from airflow_provider_sensors.cursor import entries
from airflow_provider_sensors.cursor.cursor import Cursor
from airflow_provider_sensors.cursor.migration import format_1
from airflow_provider_sensors.cursor.migration.blobs import Blobs
from airflow_provider_sensors.cursor.model import NEW_CODE, Source
from airflow_provider_sensors.cursor.scan import Record
from airflow_provider_sensors.cursor.snapshot import Snapshot

#: For each kind of source, the prefixes of the names of format 2's blobs that no hook reads any more.
_UNUSED_BLOBS = {"checksums": ("base/", "patch/"), "statuses": ("column",), "rows": ("keys",)}
_ROWS_AT_ONCE = 20_000


def convert(blobs: Blobs, cursor: Cursor, old: dict[str, Any], stored_format: int, dismissed: set[str]) -> Source:
    """
    Insert a source, its entries and its saved blobs into ``cursor``, and return the source.

    :param old: The source's old record.
    :param dismissed: The keys that a pending dismissal gives up. Their pending changes are not found again.
    """
    source = msgspec.convert(old | {"total": 0, "rejected_count": 0, "vanished_since": None}, Source)
    unused = _UNUSED_BLOBS.get(source.kind, ()) if stored_format == 2 else ()
    saved = {name: blobs.content(ref) for name, ref in old.get("blobs", {}).items() if not name.startswith(unused)}
    if stored_format == 1:
        present, vanished = format_1.read(blobs, old, source, saved)
    else:
        present, vanished = _read_tables(blobs, cursor, old, source, dismissed)
    if source.kind == "checksums" and "lines" in saved and source.version:
        # The old formats have a blob that says whether the manifest's last line ends. Format 3 has that in the version.
        habit = {"usually_ended": not msgspec.msgpack.decode(saved.pop("lines")).get("open_end")}
        source.version = msgspec.json.encode(msgspec.json.decode(source.version) | habit).decode()
    snapshot = Snapshot(cursor, source)
    for name, record in present.items():
        snapshot.put(name, record, deliver=False)
    for name, record in vanished.items():
        snapshot.put_vanished(name, record)
    for name, content in saved.items():
        snapshot.save(name, content)
    snapshot.flush()
    cursor.insert([source])
    return source


def _read_tables(
    blobs: Blobs, cursor: Cursor, old: dict[str, Any], source: Source, dismissed: set[str]
) -> tuple[format_1.Entries, format_1.Entries]:
    """Store the steady entries of format 2, which may be millions. Return the open entries and the vanished ones."""
    index = blobs.read(old.get("entries"), {})
    is_for_new_code = _test_for_new_code(blobs, old, cursor.state.code_changes)

    def table(name: str) -> Iterator[tuple[str, Record]]:
        return _records(blobs.rows(index.get(name, {})), is_for_new_code, dismissed)

    steady = table("steady")
    while some := list(islice(steady, _ROWS_AT_ONCE)):
        entries.insert(cursor, source.id, entries.STEADY, some)
        source.total += len(some)
    present, vanished = dict(table("open")), dict(table("vanished"))
    # Format 2 has a table of the removals that await a confirming poll. Format 3 keeps each with its vanished entry.
    for name, removal in table("unconfirmed"):
        if name in vanished:
            vanished[name] = vanished[name]._replace(removal=removal.note)
    # "owed" counts the pending rows. Only a comparison of all rows finds them again, so make that comparison due.
    if old.get("owed") and source.version:
        source.version = msgspec.json.encode(msgspec.json.decode(source.version) | {"reconciled": 0}).decode()
    return present, vanished


def _records(
    rows: Iterator[tuple[str, Any]], is_for_new_code: Callable[[str], bool], dismissed: set[str]
) -> Iterator[tuple[str, Record]]:
    """
    Convert the rows of a table, in which a change could be pending without an item.

    The next scan must find such a change again. So a modified row gets a fingerprint that matches nothing, and any
    other pending row is left out, to be found as new.
    """
    for name, (*fields, pending) in rows:
        record = Record(*fields)
        if not pending or name in dismissed:
            yield name, record._replace(redeliver=NEW_CODE) if record.fingerprint and is_for_new_code(name) else record
        elif pending == "modified":
            yield name, record._replace(fingerprint="earlier")


def _test_for_new_code(blobs: Blobs, old: dict[str, Any], code_changes: int) -> Callable[[str], bool]:
    """
    Return a test for the entries that have yet to be delivered to a new ``code_version``.

    Format 2 delivered the entries again in the order of their names, and called that a walk. The walk had reached the
    name ``after``. It had passed over the names in ``owed``, and the names in ``delivered`` needed no further delivery.
    """
    is_yet_to_begin = old.get("code_changes", code_changes) != code_changes
    if is_yet_to_begin or not (walk := old.get("walk")):
        return lambda name: is_yet_to_begin
    delivered, left_out = dict(blobs.rows(walk["delivered"])), set(walk["owed"])
    return lambda name: name in left_out or not (walk["ended"] or name <= (walk["after"] or "") or name in delivered)
