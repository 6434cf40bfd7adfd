"""
Keeps the order of the items of a sensor that has ``ordered=True``.

Every item has a ``rank``, and no item is delivered ahead of an unfinished item of lower rank. A rank is the number of
the source, followed by the key in a spelling that sorts "2" before "10". The sources are numbered as the sensor comes
to them, so the unfinished items of an earlier source go first. ``delivery/picking.py`` fills each batch in that order,
and a new key that ranks below a finished key of the present source is quarantined.
"""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from airflow_provider_sensors.cursor.model import QUARANTINED, WAITING, Blocker, CursorState, Item, Summary

if TYPE_CHECKING:
    from airflow_provider_sensors.cursor.cursor import Cursor

#: The SQL condition for the unfinished items. Of the clean-ups, only a return from quarantine counts, because its file
#: is going to be delivered again.
UNFINISHED = "rank IS NOT NULL AND (state <> 'clean_up' OR clean_up = 'return')"
_SOURCE_DIGITS = 8
#: PostgreSQL cannot index long text.
_LONGEST_RANK = 600
_NUMBER = re.compile(r"0*([0-9]+)")


def rank_of(state: CursorState, key: str) -> str:
    """Return the rank of a key of the present source. Each number gets its length in front, to sort by value."""
    natural = _NUMBER.sub(lambda number: f"{len(number[1]):03}{number[1]}", key)
    return (state.last_rank[:_SOURCE_DIGITS] + natural)[:_LONGEST_RANK]


def start(cursor: Cursor) -> None:
    """
    Give the present source the next number, and rank its items and any other items that have no rank.

    A poll calls this when ``ordered`` is turned on, when the source changes, and after a baseline. The steady entries
    that have no item count as finished.
    """
    state, source = cursor.state, cursor.source.id if cursor.source else 0
    # last_rank is the source's number, followed by its highest finished key. The next number begins with no key.
    state.last_rank = f"{int(state.last_rank[:_SOURCE_DIGITS] or 0) + 1:0{_SOURCE_DIGITS}}"
    items = cursor.query(
        """SELECT id, COALESCE(long_key, key) FROM items
        WHERE cursor_id = :cursor AND (source = :source OR rank IS NULL)""",
        source=source,
    )
    ranks = [{"id": item_id, "rank": rank_of(state, key)} for item_id, key in items]
    cursor.change_each("UPDATE items SET rank = :rank WHERE cursor_id = :cursor AND id = :id", ranks)
    tracked = cursor.column(
        """SELECT COALESCE(long_key, key, long_name, name) FROM entries
        WHERE cursor_id = :cursor AND source = :source AND state = 'steady'""",
        source=source,
    )
    finished = set(tracked).difference(key for _, key in items)
    state.last_rank = max((rank_of(state, key) for key in finished), default=state.last_rank)


def note_finished(state: CursorState, items: list[Item]) -> None:
    state.last_rank = max([state.last_rank, *(item.rank for item in items if item.rank)])


def first_item(cursor: Cursor) -> Item | None:
    return next(iter(cursor.select(Item, f"{UNFINISHED} ORDER BY rank, id LIMIT 1")), None)


def first_open_entry(cursor: Cursor) -> Blocker | None:
    """
    Return the first entry that is rejected or settling, of those that rank after all finished keys.

    Such an entry has no item yet, but it keeps the items of later keys waiting.
    """
    rows = cursor.query(
        """SELECT COALESCE(long_key, key, long_name, name), problem FROM entries
        WHERE cursor_id = :cursor AND source = :source AND state = 'open'
            AND (problem IS NOT NULL OR since IS NOT NULL)""",
        source=cursor.source.id if cursor.source else 0,
    )
    entries = (
        Blocker(key, rank_of(cursor.state, key), "is rejected" if problem else "is not complete yet", bool(problem))
        for key, problem in rows
    )
    ahead = (entry for entry in entries if entry.rank > cursor.state.last_rank)
    return min(ahead, key=lambda entry: entry.rank, default=None)


def add_to_summary(cursor: Cursor, summary: Summary) -> None:
    """Make only the first unfinished item count as due, and name any key that keeps later items waiting."""
    if (first := first_item(cursor)) is None:
        return
    entry = first_open_entry(cursor)
    earlier_entry = entry if entry and entry.rank <= (first.rank or "") else None
    may_go = first.state == WAITING and not (earlier_entry or cursor.open_deliveries)
    summary.due = (first.due or summary.new_due) if may_go else None
    blocker = earlier_entry or _as_blocker(first)
    # The cursor's only item keeps no other item waiting.
    is_alone = blocker is not None and blocker.key == first.key and cursor.state.item_count == 1
    summary.blocker = None if is_alone else blocker


def _as_blocker(first: Item) -> Blocker | None:
    """Describe the first item as a blocker if it has failed or is quarantined. Otherwise return None."""
    rank = first.rank or ""
    if first.state == QUARANTINED or (first.quarantined_at and first.has_failed):  # It may be having a trial.
        return Blocker(first.key, rank, "is quarantined", needs_person=True)
    return Blocker(first.key, rank, "has failed", needs_person=False) if first.has_failed else None


def quarantine_late(cursor: Cursor, now: float) -> None:
    """
    Quarantine the new items of the present source that rank below a finished key.

    A removal, for which ``remains`` is false, is left alone. Only an item whose ``due`` is 0 counts as new.
    A user's retry sets ``due``, so a retried item is delivered.
    """
    late = "state = 'waiting' AND due = 0 AND remains AND rank IS NOT NULL AND rank > :source AND rank < :last"
    last = cursor.state.last_rank
    items = cursor.select(Item, late, source=last[:_SOURCE_DIGITS], last=last)
    for item in items:
        item.state, item.quarantined_at, item.is_final = QUARANTINED, now, True
        item.why = "it arrived after a later key was done, so only a retry delivers it, out of order"
    cursor.update(items)
