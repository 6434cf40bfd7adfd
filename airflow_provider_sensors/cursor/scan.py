"""
Defines the values that pass between a hook and the cursor when the hook scans its source.

The hook gives the ``Snapshot`` a ``Record`` for each entry that differs, and ends by returning a ``Scan``. The snapshot
makes a ``Change`` of each new fingerprint. ``delivery/intake.py`` then turns the changes into items, each of which has
an ``EntryChange`` for each of its entries. The scanning itself is done by the hooks.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import msgspec

#: The JSON fields that a source adds to an item, or None if it adds none.
Data = Mapping[str, Any] | None


class Record(NamedTuple):
    """
    What is known of one entry.

    .. code-block:: python

        snapshot.put(order.id, Record(fingerprint=order.state))

    :param fingerprint: Text that differs whenever the entry's content does. None if the content was never read.
    :param key: The entry's partition, if that is not its name.
    :param stamp: A number of 64 bits for what a listing shows of the entry, if its fingerprint takes a read.
    :param note: Bytes that the hook keeps for itself.
    :param problem: Why the entry is rejected.
    :param since: Since when the entry has been waiting for something, or has been gone.
    :param lacks: What the entry is waiting for, such as "its marker". None if users need not know.
    :param baseline: True if a baseline recorded the entry, and it has not changed since. The snapshot sets this.
    :param redeliver: Why the entry is to be delivered again, if it is. The snapshot keeps this.
    :param removal: The data of the item for a removal that a later poll has yet to confirm.
    """

    fingerprint: str | None = None
    key: str | None = None
    stamp: int | None = None
    note: bytes | None = None
    problem: str | None = None
    since: float | None = None
    lacks: str | None = None
    baseline: bool | None = None
    redeliver: str | None = None
    removal: bytes | None = None


class Change(msgspec.Struct, gc=False):
    """One entry that differs from what the hook saw before. Names, keys and data must pass ``xcom_problem``."""

    name: str
    #: The old and the new fingerprint. None means that the entry was absent, or now is.
    before: str | None
    after: str | None
    #: The entry's partition, where that is not its name.
    key: str | None = None
    #: The JSON fields for the item. The item of a partition has the data of its latest change.
    data: Mapping[str, Any] | None = None


class Scan(msgspec.Struct):
    """
    The result of a successful scan. The cursor stores all that the scan told the snapshot, or none of it.

    .. code-block:: python

        return Scan(version=str(last_event_id))

    :param version: A short text by which the hook can tell cheaply that nothing has changed, or from which it goes on.
    :param again_in: Seconds after which to scan again even if the source stays as it is, as for a file being uploaded.
    :param note: A few words to add to the poll's line in the log.
    :param settles_in: Seconds until the files that may still be uploading have had their ``settle_time``.
    :param to_quarantine: The data of newly rejected entries that are to be moved to quarantine.
    :param absence_counts: An entry that has gone is new when it returns, unless over half of all went at once.
    """

    version: str
    again_in: float | None = None
    note: str = ""
    settles_in: float | None = None
    to_quarantine: dict[str, Any] = {}
    absence_counts: bool = False


class EntryChange(msgspec.Struct, array_like=True, gc=False):
    """An entry of an item, with the fingerprints that it went from and to."""

    name: str
    before: str | None
    after: str | None
