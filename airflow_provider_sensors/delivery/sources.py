"""
Decides which of a cursor's stored sources the sensor is reading, for ``runtime/poll/source.py``.

A cursor keeps separate entries for each source that its sensor has pointed at lately, such as one folder for each date.
A source is found by its ``source_id``, or else by its label, which is the hook's ``source`` with the templates filled
in. If an edit of the DAG leads to an unknown label, ``is_same`` compares the old and the new entries to tell a moved
source from a different source. If the entries leave that open, the sensor fails until a user sets ``source_id``.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import xxhash

from airflow_provider_sensors.common.errors import CursorError
from airflow_provider_sensors.common.identity import differ_only_in_secrets
from airflow_provider_sensors.cursor.cursor import Cursor
from airflow_provider_sensors.cursor.entries import VANISHED
from airflow_provider_sensors.cursor.model import Source
from airflow_provider_sensors.cursor.snapshot import Snapshot

#: The most sources that a cursor keeps besides the present source. The least recently used are dropped first.
MAX_PARKED_SOURCES = 1_000
#: Two sources count as the same if at least this many entries are equal in both, and no shared entry differs.
_MANY = 10
#: Matches a ``source_id`` that the error of ``is_same`` offers. Such a value decides one edit, and names no source.
_ANSWER = re.compile(r"(same|new) source after edit [0-9a-f]{8}")


class Identity(NamedTuple):
    """What a sensor says of its source. The first four fields are as in ``Source``."""

    label: str
    kind: str
    name: str | None
    written: str | None
    #: Says whether a label is the one that release 0.1 gave this source.
    is_old_label: Callable[[str], bool]


def name_in(source_id: str | None) -> str | None:
    """Return the name that a ``source_id`` gives its source. Return None if it is unset, or only decides an edit."""
    return None if _ANSWER.fullmatch(source_id or "") else source_id


def point_at(cursor: Cursor, identity: Identity, forget_after: float, now: float) -> Source:
    """
    Make the source that ``identity`` describes the cursor's present source, and create it if it is unknown.

    A source that is created after an edit gets ``edited_from``, and the caller asks ``is_same`` once a scan has found
    entries. Sources that were left more than ``forget_after`` seconds ago are dropped.
    """
    current = cursor.source
    if current and (current.label, current.kind, current.name) == identity[:3]:
        return _named(current, identity)
    if current:
        current.left_at = now
        cursor.update([current])
    known = cursor.select(Source, "TRUE ORDER BY left_at DESC")
    of_its_kind = {each.id: each for each in known if each.kind == identity.kind}
    edited = of_its_kind.get(current.edited_from or current.id) if current else None
    if edited and _template_moved(edited, identity):
        edited = None
    if not (source := _known_as(identity, list(of_its_kind.values()), edited)):
        # The id follows from the label, so that a source has its history again after a reset.
        source = Source(xxhash.xxh3_64_intdigest(ascii(identity[:2]).encode()) >> 1, "", identity.kind)
        while any(each.id == source.id for each in known):
            source.id += 1
        source.edited_from = edited.id if edited else None
        cursor.insert([source])
    if identity.name is not None:
        source.edited_from = None
    former = enumerate(each for each in known if each is not source)
    drop(cursor, [each.id for n, each in former if n >= MAX_PARKED_SOURCES or now - each.left_at > forget_after])
    cursor.source = source
    return _named(source, identity)


def _known_as(identity: Identity, sources: list[Source], edited: Source | None) -> Source | None:
    """
    Find a stored source by its ``source_id``, or else by its label. Return None if the source is new.

    :param edited: The source that the sensor had before. If it has no name yet, an unknown ``source_id`` names it.
    """
    has_name, found = identity.name is not None, []
    if has_name:
        found = [each for each in sources if each.name == identity.name]
        sources = [each for each in sources if each.name is None]
    found += [each for each in sources if each.label == identity.label]
    found += [each for each in sources if each.migrated and identity.is_old_label(each.label)]
    return next(iter(found), edited if has_name and edited in sources else None)


def _template_moved(source: Source, identity: Identity) -> bool:
    """Say whether an unchanged template now gives another folder or URL, which always counts as another source."""
    # Release 0.1 did not store the template.
    same_template = identity.written is not None and (source.migrated or source.written == identity.written)
    return same_template and not differ_only_in_secrets(source.label, identity.label)


def _named(source: Source, identity: Identity) -> Source:
    source.label, source.name, source.written, source.migrated = identity.label, identity.name, identity.written, False
    return source


def drop(cursor: Cursor, ids: list[int]) -> None:
    """Forget some sources and their entries. Their items are still delivered."""
    for table, column in (("sources", "id"), ("entries", "source"), ("saved", "source")) if ids else ():
        cursor.change(f"DELETE FROM {table} WHERE cursor_id = :cursor AND {column} IN :ids", ids=ids)


def is_same(cursor: Cursor, source: Source, snapshot: Snapshot, source_id: str | None) -> bool:
    """
    Say whether a source that an edit has led to is the source from before the edit, judging by its first entries.

    :raises CursorError: If the entries leave that open.
    """
    if not (edited := next(iter(cursor.select(Source, "id = :id", id=source.edited_from)), None)):
        return False
    edit = xxhash.xxh32_hexdigest(ascii([each.written or each.label for each in (edited, source)]).encode())
    same, new = f"same source after edit {edit}", f"new source after edit {edit}"
    if source_id in (same, new):
        return source_id == same
    old = Snapshot(cursor, edited)
    before, after = dict(old.column("fingerprint", VANISHED)) | old.tracked(), snapshot.tracked()
    common = before.keys() & (after.keys() | snapshot.open.keys())
    verdicts = Counter(before[name] == after[name] for name in common if name in after)
    if not common or (verdicts[True] >= _MANY and not verdicts[False]):
        return bool(common)
    raise CursorError(
        f"An edit has pointed this sensor from {edited.label} to {source.label}. They share {len(common):,} of their "
        f"entries, such as {min(common)!r}, of which {verdicts[False]:,} differ. That does not tell whether they are "
        f"one source, so nothing was delivered. To go on with what it has seen, give the sensor "
        f"source_id={same!r}. To have every entry delivered as new, give it source_id={new!r}."
    )


def go_back(cursor: Cursor, source: Source, identity: Identity) -> Source:
    """Drop a new source that has proved to be the source from before the edit. Return the old source, relabelled."""
    [cursor.source] = cursor.select(Source, "id = :id", id=source.edited_from)
    drop(cursor, [source.id])
    return _named(cursor.source, identity)
