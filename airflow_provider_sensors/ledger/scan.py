"""What passes between a hook and the ledger."""

from __future__ import annotations

import time
from collections.abc import Callable, Collection, Mapping
from typing import Any

import msgspec


class Change(msgspec.Struct, gc=False):
    """One entry that differs from what the hook saw before. Names, keys and data must pass ``xcom_problem``."""

    name: str
    #: The fingerprints then and now; None where the entry was or is absent. The ledger only compares them.
    before: str | None
    after: str | None
    #: The entry's partition, where that is not its name.
    key: str | None = None
    #: JSON that is kept until the item is delivered. A partition keeps that of its latest change.
    data: Mapping[str, Any] | None = None
    #: Whether the partition also holds entries that did not change, so that it is neither new nor gone.
    siblings: bool = False


class Memory(msgspec.Struct):
    """What the hook saved after its last scan of this source."""

    #: None before the first scan.
    version: str | None = None
    #: Returns a saved blob, or None. Each call reads from the database, so an idle scan should make none.
    load: Callable[[str], bytes | None] = lambda name: None
    #: Returns the entries that the last scan rejected. It reads from the database too.
    rejected: Callable[[], Mapping[str, str]] = dict
    #: True when this scan only records what exists, so that its changes will be ignored.
    baseline: bool = False
    #: The ledger's clock, for a hook that times something across scans. The test harness can move it.
    clock: Callable[[], float] = time.time


class Scan(msgspec.Struct):
    """One complete, good read of a source. The ledger stores all of it or none of it."""

    #: A short text by which the hook can tell cheaply that nothing has changed since.
    version: str
    #: How many entries the source holds now.
    total: int
    #: Every difference from the last scan, removals included, oldest first.
    changes: list[Change] = []
    #: Blobs to replace, or with None to delete; the others are kept. They are compressed for storage.
    save: Mapping[str, bytes | None] = {}
    #: Every entry that cannot be read now, and why. Such an entry keeps its last good fingerprint. None: as before.
    rejected: Mapping[str, str] | None = None
    #: Seconds after which to scan again even if the source stays as it is, as for a file that is settling.
    again_in: float | None = None
    #: For a hook that reports only some entries: how many others have vanished, and which reported removals have come
    #: back as such others. The first counts towards a sudden loss, and the second are no longer removed.
    others_lost: int = 0
    returned: Collection[str] = ()
    #: A few words to add to the look's line.
    note: str = ""


class EntryChange(msgspec.Struct, array_like=True, gc=False):
    """An entry of an item, with the fingerprints that it went from and to."""

    name: str
    before: str | None
    after: str | None
