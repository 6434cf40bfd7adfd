"""
Turns the changes of one scan into new items, and merges a new item with an unfinished item for the same key.

All the changed entries of a partition make one item. A new entry is a rename, and makes no item, if an entry with the
same fingerprint has vanished from the same partition. This module stores no items: ``recording.py`` and
``requeueing.py`` put them into the queue.
"""

from __future__ import annotations

from collections.abc import Iterable

import msgspec

from airflow_provider_sensors.cursor.model import QUARANTINED, Item, new_stamp
from airflow_provider_sensors.cursor.scan import Change, Data, EntryChange
from airflow_provider_sensors.cursor.snapshot import Snapshot


class Intake:
    """Collects the items that one poll makes."""

    def __init__(self, source: int, now: float) -> None:
        self.items: dict[str, Item] = {}
        #: For each partition, the new name of each renamed entry by its old name.
        self.renames: dict[str, dict[str, str]] = {}
        self.source, self._now, self._stamp = source, now, new_stamp()
        #: The keys of the items that are partitions, which can have several entries.
        self._partitions: set[str] = set()

    def read(self, snapshot: Snapshot) -> None:
        """Make items of a scan's additions and modifications."""
        added = {each.key for each in snapshot.changes if each.key and not each.before} if snapshot.has_vanished else ()
        gone: dict[tuple[str | None, str | None], list[str]] = {}
        for name, record in snapshot.members(added, vanished=True) if added else ():
            gone.setdefault((record.key, record.fingerprint), []).append(name)
        for change in snapshot.changes:
            if gone and change.key and change.before is None and (names := gone.get((change.key, change.after))):
                snapshot.take_vanished(old_name := names.pop())
                self.renames.setdefault(change.key, {})[old_name] = change.name
            else:
                self.add(change)

    def remove(self, snapshot: Snapshot, names: Iterable[tuple[str, Data]]) -> None:
        """Make items that remove vanished entries. An entry that returns after this counts as new."""
        for name, data in list(names):
            if record := snapshot.get_vanished(name):
                snapshot.take_vanished(name)
                self.add(Change(name, record.fingerprint, None, record.key, data))

    def add(self, change: Change) -> None:
        key, entry = change.key or change.name, EntryChange(change.name, change.before, change.after)
        existed, remains = change.before is not None, change.after is not None
        data = msgspec.json.encode(dict(change.data)) if change.data else b""
        if (item := self.items.get(key)) is None:
            self.items[key] = Item(key, [entry], self.source, self._stamp, self._now, existed, remains, data)
            if change.key:
                self._partitions.add(key)
        else:
            item.entries.append(entry)
            item.existed |= existed
            item.remains |= remains
            item.data = data or item.data

    def mark_partitions(self, snapshot: Snapshot) -> None:
        """
        Correct ``existed`` and ``remains`` for the partitions, by also counting their entries that did not change.

        A partition that has only gained or lost some of its entries is then "modified", and not "added" or "removed".
        """
        items = self.items
        lost = (snapshot.get_vanished(name) for name in snapshot.lost) if self._partitions else ()
        for key in self._partitions & {*snapshot.returned_to, *self.renames, *(each.key for each in lost if each)}:
            items[key].existed = True
        unsure = {key for key in self._partitions if not (items[key].existed and items[key].remains)}
        changed = {entry.name for key in unsure for entry in items[key].entries}
        for name, record in snapshot.members(unsure) if unsure else ():
            if record.key in unsure and name not in changed and record.fingerprint is not None:
                items[record.key].existed = items[record.key].remains = True
                unsure.remove(record.key)
                if not unsure:
                    return


def is_same_change(old: Item, new: Item) -> bool:
    """
    Say whether ``new`` only reports that the entry of ``old`` is back from ``quarantine_to``, unedited.

    The source has then released ``old`` from quarantine, and has given it the fingerprint that the entry has now.
    """
    is_released = old.quarantined_at is not None and old.state != QUARANTINED
    return is_released and new.entries == [EntryChange(entry.name, None, entry.after) for entry in old.entries]


def merged(old: Item, new: Item) -> Item | None:
    """
    Return one item for an unfinished change and a later change to the same key, or None if the two cancel out.

    The result has the place of ``old`` in the queue, and the run key and the attempts of ``new``.
    """
    if is_same_change(old, new):
        return msgspec.structs.replace(old, data=new.data)
    entries, changed_back = {entry.name: entry for entry in old.entries}, old.changed_back or new.changed_back
    for entry in new.entries:
        # A task may have acted on a removal that was delivered, so the entry's return is not merged with that removal.
        if (prior := entries.pop(entry.name, None)) is None or (old.delivery and prior.after is None):
            entries[entry.name] = entry
        elif prior.before != entry.after:
            entries[entry.name] = EntryChange(entry.name, prior.before, entry.after)
        elif old.delivery or old.changed_back or None not in (prior.before, prior.after):
            # The entry has changed back. Only an entry that came and went before any task saw it needs no item.
            entries[entry.name] = entry
            changed_back = True
    if not entries:
        return None
    # For the same reason, a key whose removal was delivered counts as added when it returns.
    existed = old.existed and (old.remains or not old.delivery)
    return msgspec.structs.replace(
        new,
        id=old.id,
        rank=old.rank,
        entries=list(entries.values()),
        since=old.since,
        existed=existed,
        delivery=old.delivery,
        changed_back=changed_back,
    )


def renamed(item: Item, names: dict[str, str]) -> Item:
    entries = [EntryChange(names.get(entry.name, entry.name), entry.before, entry.after) for entry in item.entries]
    return msgspec.structs.replace(item, entries=entries)
