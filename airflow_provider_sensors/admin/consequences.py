"""
Describes what will be processed again or skipped if a whole cursor is reset, replaced or deleted.

``commands.py`` and ``owners.py`` put the text into a ``Result``, which the user reads before confirming. This module
changes nothing. The text is part of the confirmation's digest, so it must stay the same while the cursor does.
"""

from __future__ import annotations

from collections.abc import Callable

from airflow_provider_sensors.admin.models import ResetTo
from airflow_provider_sensors.admin.view import entry_noun
from airflow_provider_sensors.admin.words import counted, timestamp
from airflow_provider_sensors.cursor.cursor import Cursor
from airflow_provider_sensors.cursor.queue import QUEUED

_UNPROCESSED = """SELECT name, fingerprint FROM present_entries WHERE cursor_id = :cursor AND fingerprint IS NOT NULL
    AND COALESCE(key, name) IN (SELECT key FROM items WHERE cursor_id = :cursor AND state <> 'clean_up')"""
_FINISHED = "SELECT name, fingerprint FROM idle_entries WHERE cursor_id = :cursor"
#: The queued items that no scan would find again, as their entries have gone or are in an earlier source.
_OUT_OF_SIGHT = f"""SELECT key, stamp FROM items AS item WHERE cursor_id = :cursor AND {QUEUED}
    AND NOT EXISTS (
        SELECT 1 FROM present_entries
        WHERE cursor_id = :cursor AND source = item.source AND state IN ('steady', 'open') AND name = item.key
    )
    AND NOT EXISTS (
        SELECT 1 FROM present_entries
        WHERE cursor_id = :cursor AND source = item.source AND key = item.key AND state || '' <> 'vanished'
    )"""


def of_reset(own: Cursor, to: ResetTo) -> str:
    if own.source is None:
        return f"Everything that is in the source will be {'processed' if to == 'reprocess' else 'skipped'}."
    if to == "reprocess":
        lost = own.query(_OUT_OF_SIGHT)
        return f"All {counted(own.source.total, entry_noun(own))} will be processed again.{_dropped(len(lost))}"
    return f"{_unprocessed(own)} will be skipped, and so will any that arrive before the next poll."


def of_replacing_by(other: Cursor) -> Callable[[Cursor], str]:
    """
    Return a function that describes the effect of replacing a sensor's own cursor with ``other``.

    ``other`` is a backup or another sensor's cursor. It is read at once, so it may be closed before the function is
    called.
    """
    origin, finished_there, noun = _origin(other), set(other.query(_FINISHED)), entry_noun(other)
    items_there = set(other.query("SELECT key, stamp FROM items WHERE cursor_id = :cursor"))

    def compare(own: Cursor) -> str:
        if own.source is None:
            return (
                f"{origin} It has finished {counted(len(finished_there), noun)}, which will be skipped, and all else "
                f"will be processed. If this sensor reads another source, all of that source will be processed."
            )
        finished, own_noun = set(own.query(_FINISHED)), entry_noun(own)
        again, skipped = finished - finished_there, finished_there.intersection(own.query(_UNPROCESSED))
        if other.state.code_version not in (None, own.state.code_version):  # The next poll takes that for new code.
            again, skipped = finished, set()
        # A scan finds a removal again, by comparing the source with the other cursor's entries.
        lost = set(own.query(f"{_OUT_OF_SIGHT} AND remains")) - items_there
        differs = other.source and other.source.label != own.source.label
        warning = f" Warning: this sensor has another source, {own.source.label}." if differs else ""
        return (
            f"{origin}{warning} {'All ' if again and again == finished else ''}"
            f"{counted(len(again), f'finished {own_noun}')} will be processed again, and "
            f"{counted(len(skipped), f'unprocessed {own_noun}')} will be skipped.{_dropped(len(lost))}"
        )

    return compare


def of_deleting(cursor: Cursor) -> str:
    return (
        f"{_origin(cursor)} {_unprocessed(cursor)} will be forgotten. A sensor that was to go on from it will start "
        f"afresh: all {counted(cursor.counts().tracked, entry_noun(cursor))} will be processed again, or skipped if "
        f"it starts from a baseline."
    )


def _origin(cursor: Cursor) -> str:
    state, last = cursor.state, cursor.value("SELECT MAX(at) FROM deliveries WHERE cursor_id = :cursor")
    source = cursor.source.label if cursor.source else "no source"
    when = f"last delivered at {timestamp(last)}" if last else "has no delivery on record"
    return f"The cursor is from {state.dag_id} / {state.task_id}, which read {source} and {when}."


def _unprocessed(cursor: Cursor) -> str:
    to_redeliver = cursor.value("SELECT COUNT(*) FROM idle_entries WHERE cursor_id = :cursor AND redeliver IS NOT NULL")
    count = cursor.summary.waiting + cursor.summary.quarantined + to_redeliver
    return counted(count, f"unprocessed {entry_noun(cursor)}")


def _dropped(count: int) -> str:
    """Return a further sentence on the items that would be lost, or "" if there are none."""
    return f" {counted(count, 'unfinished change')} that the source no longer shows will be dropped." if count else ""
