"""
Stores what a successful scan has found: the entries in the snapshot, and an item in the queue for each change.

``runtime/poll/source.py`` calls this module after each scan. A baseline stores the entries and queues nothing. If over
half of the entries vanish at once, the read may be wrong, so their removals are queued only once a later scan has
confirmed them. That scan can be in another run at once, or in the same run after ``confirm_after`` seconds.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable

import msgspec

from airflow_provider_sensors.cursor import batches, entries, queue
from airflow_provider_sensors.cursor.cursor import Cursor
from airflow_provider_sensors.cursor.model import FOLLOWING, MISSED, Item, Source
from airflow_provider_sensors.cursor.rules import Rules
from airflow_provider_sensors.cursor.scan import Change, Scan
from airflow_provider_sensors.cursor.snapshot import Snapshot
from airflow_provider_sensors.delivery.failures import note_replaced
from airflow_provider_sensors.delivery.intake import Intake, is_same_change, merged, renamed
from airflow_provider_sensors.delivery.requeueing import release_followers

#: The vanished entries whose removal a later scan has yet to confirm.
_UNCONFIRMED = "state = 'vanished' AND removal IS NOT NULL"


def expire(cursor: Cursor, source: Source, forget_after: float, now: float) -> None:
    """Forget the entries that vanished about ``forget_after`` seconds ago, unless their removal is unconfirmed."""
    if source.vanished_since is None or now - source.vanished_since <= forget_after:
        return
    vanished = "FROM entries WHERE cursor_id = :cursor AND source = :source AND state = 'vanished'"
    # Entries go up to a tenth early, so that a steady trickle of vanished entries does not cause a write at every poll.
    oldest = now - forget_after * 0.9
    cursor.change(f"DELETE {vanished} AND since <= :oldest AND removal IS NULL", source=source.id, oldest=oldest)
    source.vanished_since = cursor.value(f"SELECT MIN(since) {vanished}", source=source.id)


def record(
    cursor: Cursor, source: Source, snapshot: Snapshot, scan: Scan | None, rules: Rules, run_id: str, now: float
) -> bool:
    """
    Store a successful scan, and queue its changes. Say whether the source has had a change of its own.

    ``scan`` is None if the hook found the source unchanged.
    """
    intake = Intake(source.id, now)
    if snapshot.changes and not snapshot.baseline:
        intake.read(snapshot)
    _pass_over_own_clean_up(cursor, source, snapshot)
    if source.confirm_at is not None:
        snapshot.flush()
        unconfirmed = entries.select(cursor, source.id, _UNCONFIRMED)
        if not unconfirmed or now >= source.confirm_at or run_id != source.held_by:
            snapshot.prefetch(name for name, _ in unconfirmed)
            intake.remove(snapshot, ((name, msgspec.json.decode(each.removal or b"")) for name, each in unconfirmed))
            source.confirm_at = None
    if snapshot.lost:
        _take_losses(source, snapshot, intake, scan, rules, run_id, now)
    if snapshot.total_before or snapshot.has_vanished:
        intake.mark_partitions(snapshot)
    back_from_quarantine = enqueue(cursor, intake, rules.changes)
    snapshot.flush()
    if scan:
        release_followers(cursor)
    source.rescan_at = None if scan is None or scan.again_in is None else now + scan.again_in
    source.version = scan.version if scan else source.version
    cursor.state.baseline = False  # A source that has nothing to give yet has an empty baseline.
    has_removals = bool(snapshot.lost) and "removed" in rules.changes
    return len(snapshot.changes) > back_from_quarantine or snapshot.has_spilled or has_removals


def _take_losses(
    source: Source, snapshot: Snapshot, intake: Intake, scan: Scan | None, rules: Rules, run_id: str, now: float
) -> None:
    """
    Make items for the entries that this scan found gone, or have a later scan confirm their removal first.

    A sensor that delivers no removals needs neither. It only forgets the entries, if ``scan.absence_counts`` asks for
    that and at most half of the entries have gone.
    """
    few = (len(snapshot.lost) + snapshot.others_lost) * 2 <= snapshot.total_before
    if "removed" not in rules.changes:
        for name in list(snapshot.lost) if few and scan and scan.absence_counts else ():
            snapshot.take_vanished(name)
    elif few and source.confirm_at is None:
        intake.remove(snapshot, snapshot.lost.items())
    else:
        source.confirm_at, source.held_by = now + rules.confirm_after, run_id
        for name, data in snapshot.lost.items():
            if gone := snapshot.get_vanished(name):
                snapshot.put_vanished(name, gone._replace(removal=msgspec.json.encode(data)))


def _pass_over_own_clean_up(cursor: Cursor, source: Source, snapshot: Snapshot) -> None:
    """Report no removal for an entry that the sensor's own clean-up took away, even if that clean-up was cut off."""
    begun = "state = 'clean_up' AND begun AND source = :source"
    for item in cursor.select(Item, begun, source=source.id) if snapshot.lost else ():
        if item.key in snapshot.lost:
            del snapshot.lost[item.key]
            snapshot.others_lost += 1


def intake_of(source: Source, changes: Iterable[Change], now: float, due: float = 0) -> Intake:
    """Return the items for ``changes``, each due at ``due``. Unlike ``Intake.read``, this finds no renames."""
    intake = Intake(source.id, now)
    for change in changes:
        intake.add(change)
    for item in intake.items.values():
        item.due = due
    return intake


def enqueue(cursor: Cursor, intake: Intake, kinds: Collection[str]) -> int:
    """
    Queue the items whose change is one of ``kinds``. A change of another kind only updates an unfinished item.

    A change to a key that is queued keeps that key's place, and starts again at the first attempt. A change to a key
    that a run has is queued as ``following``. Return how many changes were only returns from ``quarantine_to``.
    """
    new, renames = intake.items, intake.renames
    if not new and not renames:
        return 0
    earlier, taken = queue.queued(cursor, intake.source, [*new, *renames]), batches.all_keys_taken(cursor)
    for item in new.values():
        item.state = FOLLOWING if item.key in taken else item.state
    updated, dropped = [], []
    for key, old in earlier.items():
        kept: Item | None = renamed(old, renames[key]) if key in renames else old
        if kept and key in new:
            kept = merged(kept, new[key])
            note_replaced(cursor.state, old)
        if kept and (kept.change in kinds or old.change not in kinds):
            updated.append(kept)
        else:
            dropped.append(old)
    cursor.update(updated)
    queue.delete(cursor, dropped)
    # A change of another kind is queued if its key is in flight, to replace the item in flight should that item fail.
    fresh = (item for key, item in new.items() if key not in earlier)
    queue.add(cursor, [item for item in fresh if item.change in kinds or item.key in taken or _was_missed(item)])
    return sum(is_same_change(old, new[key]) for key, old in earlier.items() if key in new)


def _was_missed(item: Item) -> bool:
    """Say whether ``item`` is only a late delivery to a new ``code_version``, which does not depend on ``changes``."""
    return item.remains and item.entries[0].before == MISSED
