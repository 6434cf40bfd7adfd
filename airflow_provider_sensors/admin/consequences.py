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

_UNPROCESSED = """SELECT name, fingerprint FROM present_entries WHERE cursor_id = :cursor AND fingerprint IS NOT NULL
    AND COALESCE(key, name) IN (SELECT key FROM items WHERE cursor_id = :cursor AND state <> 'clean_up')"""
_FINISHED = "SELECT name, fingerprint FROM idle_entries WHERE cursor_id = :cursor"


def of_reset(own: Cursor, to: ResetTo) -> str:
    if own.source is None:
        return f"Everything that is in the source will be {'processed' if to == 'reprocess' else 'skipped'}."
    if to == "reprocess":
        return f"All {counted(own.source.total, entry_noun(own))} will be processed again."
    return f"{_unprocessed(own)} will be skipped, and so will any that arrive before the next poll."


def of_replacing_by(other: Cursor) -> Callable[[Cursor], str]:
    """
    Return a function that describes the effect of replacing a sensor's own cursor with ``other``.

    ``other`` is a backup or another sensor's cursor. It is read at once, so it may be closed before the function is
    called.
    """
    origin, finished_there, noun = _origin(other), set(other.query(_FINISHED)), entry_noun(other)

    def compare(own: Cursor) -> str:
        if own.source is None:
            return (
                f"{origin} It has finished {counted(len(finished_there), noun)}, which will be skipped, and all else "
                f"will be processed. If this sensor reads another source, all of that source will be processed."
            )
        finished, own_noun = set(own.query(_FINISHED)), entry_noun(own)
        again, skipped = finished - finished_there, finished_there.intersection(own.query(_UNPROCESSED))
        differs = other.source and other.source.label != own.source.label
        warning = f" Warning: this sensor has another source, {own.source.label}." if differs else ""
        return (
            f"{origin}{warning} {'All ' if again and again == finished else ''}"
            f"{counted(len(again), f'finished {own_noun}')} will be processed again, and "
            f"{counted(len(skipped), f'unprocessed {own_noun}')} will be skipped."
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
    return counted(cursor.summary.waiting + cursor.summary.quarantined, f"unprocessed {entry_noun(cursor)}")
